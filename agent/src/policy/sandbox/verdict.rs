//! The calls by which a plugin gives its verdict.
//!
//! A verdict that is too long is cut, not refused: an outage is when a policy has most to say.
//! Whatever is cut becomes undecided, so that nothing resolves for lack of room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use wasmtime::{Result, bail, component::Resource, ensure};

use super::{
    bindings::brokerguard::policy::verdict as wit,
    bounded,
    session::Session,
    text::{self, Pairs},
};
use crate::{
    model::{Finding, Undecided, Verdict, Wish},
    policy::{Plugin, limits},
    series::{Coverage, Kind, Labels, Reading},
};

/// The agent gives every alert these, and routes by them.
const RESERVED_LABELS: [&str; 6] = ["alertname", "cluster", "policy", "rule", "severity", "team"];

#[derive(Default)]
pub(super) struct Said {
    pub state_before: Vec<u8>,
    state_after: Option<Vec<u8>>,
    findings: Vec<Finding>,
    wishes: Vec<Wish>,
    /// Reasons, by rule and labels.
    undecided: BTreeMap<(Arc<str>, Labels), String>,
    withdrawn: BTreeSet<(Arc<str>, Labels)>,
    /// By the place of their series in the manifest.
    values: BTreeMap<usize, BTreeMap<Labels, f64>>,
}

impl Said {
    pub(super) fn new(state: Vec<u8>) -> Self {
        Self { state_before: state, ..Self::default() }
    }

    pub(super) fn finish(mut self, plugin: &Plugin, state: &mut Vec<u8>) -> Verdict {
        let rule = |name: &str| plugin.rules.iter().find(|rule| &*rule.name == name);
        let tuned = |name: &str, labels: &Labels| rule(name)?.for_labels(labels);
        self.findings.retain(|finding| tuned(&finding.rule, &finding.labels).is_some());
        self.wishes.retain(|wish| tuned(&wish.rule, &wish.target).is_some());
        self.undecided.retain(|(name, _), _| rule(name).is_some());

        let mut overflowing = BTreeSet::new();
        if self.findings.len() > limits::FINDINGS {
            self.findings.sort_by_cached_key(|finding| {
                Reverse(finding.severity.or(rule(&finding.rule).map(|rule| rule.severity)))
            });
            overflowing.extend(self.findings.drain(limits::FINDINGS..).map(|each| each.rule));
        }
        if self.wishes.len() > limits::WISHES {
            overflowing.extend(self.wishes.drain(limits::WISHES..).map(|each| each.rule));
        }
        if self.undecided.len() > limits::UNDECIDED {
            let all = std::mem::take(&mut self.undecided);
            self.undecided
                .extend(all.into_iter().map(|((rule, _), why)| ((rule, Labels::default()), why)));
        }
        for rule in overflowing {
            let reason = format!(
                "the policy stated more than {} findings or {} wishes, and the rest were cut",
                limits::FINDINGS,
                limits::WISHES
            );
            self.undecided.insert((rule, Labels::default()), reason);
        }

        let mut room = limits::EMITTED_VALUES;
        let series = plugin.manifest.outputs.iter().enumerate().map(|(place, output)| {
            let values = self.values.remove(&place).unwrap_or_default();
            let whole = values.len() <= room && self.undecided.is_empty();
            let coverage = if whole { Coverage::Complete } else { Coverage::Partial };
            let reading = Reading::new(&output.metric, coverage, values.into_iter().take(room));
            room -= reading.values.len();
            reading
        });
        let series = series.collect();
        *state = self.state_after.unwrap_or(self.state_before);
        let undecided = self.undecided.into_iter();
        Verdict {
            findings: self.findings,
            withdrawn: self.withdrawn,
            wishes: self.wishes,
            undecided: undecided
                .map(|((rule, labels), reason)| Undecided { rule, labels, reason })
                .collect(),
            series,
            ..plugin.empty_verdict()
        }
    }
}

impl Session {
    /// Charges for a call that passes `text`.
    fn said(&mut self, text: &str) -> Result<&mut Said> {
        self.meter.keep([text])?;
        Ok(&mut self.round()?.1)
    }

    fn subject(&mut self, rule: &str, labels: Pairs) -> Result<(Arc<str>, Labels)> {
        Ok((self.round()?.0.declared_rule(rule)?, self.kept(labels)?))
    }

    fn kept(&mut self, labels: Pairs) -> Result<Labels> {
        self.meter.keep(text::strings(&labels))?;
        text::labels(labels)
    }

    fn finding(&mut self, handle: Resource<wit::Finding>, text: &str) -> Result<&mut Finding> {
        Ok(&mut self.said(text)?.findings[handle.rep() as usize])
    }

    fn wish(&mut self, handle: Resource<wit::Wish>, text: &str) -> Result<&mut Wish> {
        Ok(&mut self.said(text)?.wishes[handle.rep() as usize])
    }
}

impl wit::Host for Session {
    fn undecided(&mut self, rule: String, labels: Pairs, reason: String) -> Result<()> {
        let subject = self.subject(&rule, labels)?;
        self.said(&reason)?.undecided.entry(subject).or_insert_with(|| bounded(&reason));
        Ok(())
    }

    fn withdraw(&mut self, rule: String, labels: Pairs) -> Result<()> {
        let subject = self.subject(&rule, labels)?;
        self.said("")?.withdrawn.insert(subject);
        Ok(())
    }

    fn emit(&mut self, name: String, labels: Pairs, value: f64) -> Result<()> {
        let labels = self.kept(labels)?;
        let (view, said) = self.round()?;
        let mut outputs = view.manifest.outputs.iter().enumerate();
        let Some((place, output)) = outputs.find(|(_, output)| *output.metric.name == name) else {
            bail!("it did not declare that it emits {name:?}");
        };
        for (key, _) in labels.iter() {
            let declared = output.labels.iter().any(|each| **each == **key);
            ensure!(declared, "it did not declare the label {key:?} of {name}");
        }
        let falls = output.metric.kind == Kind::Counter && value < 0.0;
        if value.is_finite() && !falls {
            said.values.entry(place).or_default().insert(labels, value);
        }
        Ok(())
    }

    fn keep_state(&mut self, state: Vec<u8>) -> Result<()> {
        self.meter.copy(state.len())?;
        ensure!(
            state.len() <= limits::STATE_BYTES,
            "its state is larger than {} KiB",
            limits::STATE_BYTES >> 10
        );
        self.round()?.1.state_after = Some(state);
        Ok(())
    }
}

impl wit::HostFinding for Session {
    fn new(&mut self, rule: String, labels: Pairs) -> Result<Resource<wit::Finding>> {
        let (rule, labels) = self.subject(&rule, labels)?;
        if let Some(key) = RESERVED_LABELS.into_iter().find(|key| labels.get(key).is_some()) {
            bail!("the label {key:?} is the agent's own; give the finding another");
        }
        let findings = &mut self.said("")?.findings;
        findings.push(Finding { rule, labels, ..Finding::default() });
        Ok(Resource::new_own(findings.len() as u32 - 1))
    }

    fn summary(&mut self, finding: Resource<wit::Finding>, text: String) -> Result<()> {
        self.finding(finding, &text)?.summary = bounded(&text);
        Ok(())
    }

    fn advice(&mut self, finding: Resource<wit::Finding>, text: String) -> Result<()> {
        self.finding(finding, &text)?.advice = bounded(&text);
        Ok(())
    }

    fn cause(&mut self, finding: Resource<wit::Finding>, cause: String) -> Result<()> {
        self.finding(finding, &cause)?.cause = Some(text::name(&cause)?.to_owned());
        Ok(())
    }

    fn severity(&mut self, finding: Resource<wit::Finding>, severity: String) -> Result<()> {
        self.finding(finding, &severity)?.severity = Some(text::choice(&severity)?);
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Finding>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostWish for Session {
    fn new(&mut self, rule: String, kind: String, target: Pairs) -> Result<Resource<wit::Wish>> {
        let (rule, target) = self.subject(&rule, target)?;
        let mut declared = self.round()?.0.manifest.actions.iter();
        let Some(kind) = declared.find(|each| ***each == kind).cloned() else {
            bail!("it did not declare that it may wish for {kind:?}");
        };
        let wishes = &mut self.said("")?.wishes;
        wishes.push(Wish { rule, kind, target, ..Wish::default() });
        Ok(Resource::new_own(wishes.len() as u32 - 1))
    }

    fn value(&mut self, wish: Resource<wit::Wish>, value: f64) -> Result<()> {
        ensure!(value.is_finite(), "it wished for the value {value}");
        self.wish(wish, "")?.value = Some(value);
        Ok(())
    }

    fn reason(&mut self, wish: Resource<wit::Wish>, text: String) -> Result<()> {
        self.wish(wish, &text)?.reason = bounded(&text);
        Ok(())
    }

    fn data(&mut self, wish: Resource<wit::Wish>, data: Pairs) -> Result<()> {
        let data = self.kept(data)?;
        self.wish(wish, "")?.data = data;
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Wish>) -> Result<()> {
        Ok(())
    }
}
