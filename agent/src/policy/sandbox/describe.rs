//! The calls by which a plugin declares itself.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use wasmtime::{Result, bail, component::Resource, ensure, format_err};

use super::{bindings::brokerguard::policy::manifest as wit, bounded, session::Session, text};
use crate::{
    config::Policies,
    model::{ACTION_KINDS, Rule, Severity, text::suggestion},
    policy::{Input, Manifest, Output, limits},
    series::{Kind, Metric, Scope, is_series_name},
};

pub(super) struct Draft {
    policies: Policies,
    manifest: Manifest,
}

impl Draft {
    pub(super) fn new(policies: Policies) -> Box<Self> {
        Box::new(Self { policies, manifest: Manifest::default() })
    }

    pub(super) fn finish(&mut self) -> Result<Manifest> {
        let manifest = std::mem::take(&mut self.manifest);
        ensure!(!manifest.name.is_empty(), "its describe never called identify");
        let mut seen = BTreeSet::new();
        let rules = manifest.rules.iter().map(|rule| ("rule", &rule.name));
        let outputs = manifest.outputs.iter().map(|output| ("series", &output.metric.name));
        if let Some((what, name)) = rules.chain(outputs).find(|&each| !seen.insert(each)) {
            bail!("it declares the {what} {name} twice");
        }
        Ok(manifest)
    }
}

impl Session {
    /// Charges for a call that passes `text`.
    fn manifest(&mut self, text: &str) -> Result<&mut Manifest> {
        self.meter.keep([text])?;
        Ok(&mut self.draft()?.manifest)
    }

    fn rule(&mut self, handle: Resource<wit::Rule>, text: &str) -> Result<&mut Rule> {
        Ok(&mut self.manifest(text)?.rules[handle.rep() as usize])
    }

    fn output(&mut self, handle: Resource<wit::Output>, text: &str) -> Result<&mut Output> {
        Ok(&mut self.manifest(text)?.outputs[handle.rep() as usize])
    }

    fn metric(&mut self, handle: Resource<wit::Output>, text: &str) -> Result<&mut Metric> {
        Ok(Arc::make_mut(&mut self.output(handle, text)?.metric))
    }
}

fn add<T, R: 'static>(list: &mut Vec<T>, item: T, most: usize, what: &str) -> Result<Resource<R>> {
    ensure!(list.len() < most, "it declares more than {most} {what}");
    list.push(item);
    Ok(Resource::new_own(list.len() as u32 - 1))
}

fn series_name(name: &str) -> Result<Arc<str>> {
    ensure!(
        is_series_name(name),
        "a series' name is up to 128 lower-case letters, digits, '.' and '_', not {name:?}"
    );
    Ok(name.into())
}

fn at_most_a_week(millis: u64, what: &str) -> Result<Duration> {
    let duration = Duration::from_millis(millis);
    ensure!(duration <= *Rule::WINDOWS.end(), "it declares a {what} of more than 7d");
    Ok(duration)
}

impl wit::Host for Session {
    fn identify(&mut self, name: String, version: String) -> Result<()> {
        ensure!(self.policy.is_empty(), "only describe may call identify, and only once");
        ensure!(name != "agent", "the name \"agent\" is the agent's own; choose another");
        ensure!(
            version.len() <= limits::NAME_BYTES && version.chars().all(|c| c.is_ascii_graphic()),
            "a version is up to {} ASCII characters with no spaces",
            limits::NAME_BYTES
        );
        let name: Arc<str> = text::name(&name)?.into();
        let draft = self.draft()?;
        (draft.manifest.name, draft.manifest.version) = (name.clone(), version);
        self.settings = draft.policies.get(&name).settings;
        self.policy = name;
        Ok(())
    }

    fn summary(&mut self, text: String) -> Result<()> {
        self.manifest(&text)?.summary = bounded(&text);
        Ok(())
    }

    fn default_settings(&mut self, json: String) -> Result<()> {
        // Parsed, it takes many times the room.
        self.meter.hold(json.len() * 32)?;
        self.manifest(&json)?.default_settings = serde_json::from_str(&json)
            .map_err(|error| format_err!("its default settings are no JSON object: {error}"))?;
        Ok(())
    }

    fn action(&mut self, kind: String) -> Result<()> {
        ensure!(
            ACTION_KINDS.contains(&&*kind),
            "this agent has no action {kind:?}{}",
            suggestion(&kind, ACTION_KINDS)
        );
        let actions = &mut self.manifest(&kind)?.actions;
        if !actions.iter().any(|each| **each == kind) {
            actions.push(kind.into());
        }
        Ok(())
    }
}

impl wit::HostInput for Session {
    fn new(&mut self, name: String) -> Result<Resource<wit::Input>> {
        let input = Input { name: series_name(&name)?, history: None };
        add(&mut self.manifest(&name)?.inputs, input, limits::INPUTS, "series to read")
    }

    fn history(&mut self, input: Resource<wit::Input>, millis: u64) -> Result<()> {
        let history = at_most_a_week(millis, "history")?;
        self.manifest("")?.inputs[input.rep() as usize].history = Some(history);
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Input>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostOutput for Session {
    fn new(&mut self, name: String) -> Result<Resource<wit::Output>> {
        let metric = Metric {
            name: series_name(&name)?,
            kind: Kind::Gauge,
            unit: "".into(),
            help: "".into(),
            scope: Scope::Broker,
        };
        let output = Output { metric: metric.into(), labels: Vec::new() };
        add(&mut self.manifest(&name)?.outputs, output, limits::OUTPUTS, "series to emit")
    }

    fn kind(&mut self, output: Resource<wit::Output>, kind: String) -> Result<()> {
        self.metric(output, &kind)?.kind = text::choice(&kind)?;
        Ok(())
    }

    fn unit(&mut self, output: Resource<wit::Output>, unit: String) -> Result<()> {
        ensure!(
            unit.len() < 64 && unit.chars().all(|c| c.is_ascii_graphic()),
            "a unit is up to 63 ASCII characters with no spaces, not {unit:?}"
        );
        self.metric(output, &unit)?.unit = unit.as_str().into();
        Ok(())
    }

    fn help(&mut self, output: Resource<wit::Output>, text: String) -> Result<()> {
        self.metric(output, &text)?.help = bounded(&text).into();
        Ok(())
    }

    fn label(&mut self, output: Resource<wit::Output>, key: String) -> Result<()> {
        let Output { metric, labels } = self.output(output, text::label_key(&key)?)?;
        ensure!(labels.len() < limits::LABELS, "it gave more than {} labels", limits::LABELS);
        labels.push(key);
        Arc::make_mut(metric).scope = Scope::of_labels(labels.iter().map(String::as_str));
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Output>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostRule for Session {
    fn new(&mut self, name: String) -> Result<Resource<wit::Rule>> {
        let rule = Rule::new(text::name(&name)?, Severity::Warning);
        add(&mut self.manifest(&name)?.rules, rule, limits::RULES, "rules")
    }

    fn summary(&mut self, rule: Resource<wit::Rule>, text: String) -> Result<()> {
        self.rule(rule, &text)?.summary = bounded(&text);
        Ok(())
    }

    fn severity(&mut self, rule: Resource<wit::Rule>, severity: String) -> Result<()> {
        self.rule(rule, &severity)?.severity = text::choice(&severity)?;
        Ok(())
    }

    fn window(&mut self, rule: Resource<wit::Rule>, millis: u64) -> Result<()> {
        let window = at_most_a_week(millis, "window")?;
        ensure!(Rule::WINDOWS.contains(&window), "it declares a window of less than 1s");
        self.rule(rule, "")?.window = window;
        Ok(())
    }

    fn hold(&mut self, rule: Resource<wit::Rule>, millis: u64) -> Result<()> {
        self.rule(rule, "")?.hold = at_most_a_week(millis, "hold")?;
        Ok(())
    }

    fn owner(&mut self, rule: Resource<wit::Rule>, owner: String) -> Result<()> {
        self.rule(rule, &owner)?.owner = text::choice(&owner)?;
        Ok(())
    }

    fn muting(&mut self, rule: Resource<wit::Rule>, reach: String) -> Result<()> {
        self.rule(rule, &reach)?.muting = text::choice(&reach)?;
        Ok(())
    }

    fn runbook(&mut self, rule: Resource<wit::Rule>, link: String) -> Result<()> {
        self.rule(rule, &link)?.runbook = (!link.is_empty()).then(|| bounded(&link));
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Rule>) -> Result<()> {
        Ok(())
    }
}
