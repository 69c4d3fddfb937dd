//! The calls by which a plugin declares itself.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use wasmtime::{Result, bail, component::Resource, ensure};

use super::{
    bindings::brokerguard::policy::manifest as wit, budget::OVERHEAD, describe_inputs::NamedSeries,
    host_state::HostState, safe_text, text,
};
use crate::{
    config::Policies,
    model::{ActionKind, Rule, Severity, text::suggestion},
    policy::{CallError, KnownSeries, Manifest, Output, limits, listed_files},
    series::{Kind, Metric, Scope},
};

pub(super) struct ManifestDraft {
    pub policies: Policies,
    pub known_series: Vec<KnownSeries>,
    pub manifest: Manifest,
}

impl ManifestDraft {
    pub(super) fn finish(&mut self) -> Result<Manifest, CallError> {
        let manifest = std::mem::take(&mut self.manifest);
        if manifest.name.is_empty() {
            return Err(CallError::NotIdentifiedOnce);
        }
        let rules = manifest.rules.iter().map(|rule| ("rule", &rule.name));
        let outputs = manifest.outputs.iter().map(|output| ("series", &output.metric.name));
        if let Some((what, name)) = rules.chain(outputs).duplicates().next() {
            return Err(CallError::DeclaredTwice { what, name: name.clone() });
        }
        Ok(manifest)
    }
}

impl HostState {
    /// Charges for a call that passes `text`, which the host keeps until the export ends.
    pub(super) fn manifest(&mut self, text: &str) -> Result<&mut Manifest> {
        self.budget.call([text])?;
        self.budget.hold(OVERHEAD + 32 + text.len())?;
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

pub(super) fn add<T, R>(
    list: &mut Vec<T>,
    item: T,
    limit: usize,
    what: &'static str,
) -> Result<Resource<R>>
where
    R: 'static,
{
    list.push(item);
    text::at_most(list.len(), limit, what)?;
    Ok(Resource::new_own(list.len() as u32 - 1))
}

pub(super) fn at_most_a_week(millis: u64, what: &'static str) -> Result<Duration> {
    let duration = Duration::from_millis(millis);
    text::check(duration <= *Rule::WINDOWS.end(), what, "7d or less", duration)?;
    Ok(duration)
}

impl wit::Host for HostState {
    fn identify(&mut self, name: String, version: String) -> Result<()> {
        ensure!(self.policy.is_empty(), CallError::NotIdentifiedOnce);
        ensure!(name != "agent", CallError::Reserved { what: "name", name: "agent" });
        text::ascii_word("version", &version, limits::NAME_BYTES)?;
        let name: Arc<str> = text::name(&name)?.into();
        let draft = self.draft()?;
        draft.manifest.name = name.clone();
        draft.manifest.version = version;
        self.settings = draft.policies.get(&name).settings;
        self.policy = name;
        Ok(())
    }

    fn summary(&mut self, text: String) -> Result<()> {
        self.manifest(&text)?.summary = safe_text(&text);
        Ok(())
    }

    fn default_settings(&mut self, json: String) -> Result<()> {
        // The parsed value takes many times more memory than the text.
        self.budget.hold(json.len() * 32)?;
        let parsed = serde_json::from_str(&json);
        text::check(parsed.is_ok(), "set of default settings", "a JSON object", &json)?;
        self.manifest(&json)?.default_settings = parsed?;
        Ok(())
    }

    fn action(&mut self, name: String) -> Result<()> {
        let Ok(kind) = name.parse() else {
            let hint = suggestion(&name, ActionKind::NAMES.iter().copied());
            bail!(CallError::UnknownValue(format!("this agent has no action {name:?}{hint}")));
        };
        let actions = &mut self.manifest(&name)?.actions;
        if !actions.contains(&kind) {
            actions.push(kind);
        }
        Ok(())
    }

    fn topic_setting(&mut self, key: String) -> Result<()> {
        self.declare_setting(key, |extras| &mut extras.topic_keys)
    }

    fn broker_setting(&mut self, key: String) -> Result<()> {
        self.declare_setting(key, |extras| &mut extras.broker_keys)
    }

    fn prometheus_series(&mut self, name: String) -> Result<Result<Vec<NamedSeries>, String>> {
        self.find_by_prometheus_name(&name)
    }

    fn files(&mut self) -> Result<Vec<(String, Result<String, String>)>> {
        ensure!(!self.policy.is_empty(), CallError::NotIdentifiedOnce);
        let draft = self.draft()?;
        let listed = listed_files::read(&draft.policies.get(&draft.manifest.name));
        draft.manifest.reads_files = true;
        // Reading a file costs far more than copying its text.
        let bytes =
            listed.texts.iter().map(|(_, text)| text.as_ref().map_or(0, String::len) + 50_000);
        self.budget.copy(bytes.sum())?;
        listed.warnings.into_iter().try_for_each(|text| self.warn(text))?;
        Ok(listed.texts)
    }

    fn prepare(&mut self, data: Vec<u8>) -> Result<()> {
        self.budget.copy(data.len())?;
        self.draft()?.manifest.prepared = data.into();
        Ok(())
    }

    fn warn(&mut self, text: String) -> Result<()> {
        let warnings = &mut self.manifest(&text)?.warnings;
        match warnings.len() {
            ..limits::WARNINGS => warnings.push(safe_text(&text)),
            limits::WARNINGS => warnings.push("more warnings are not shown".into()),
            _ => {}
        }
        Ok(())
    }
}

impl wit::HostOutput for HostState {
    fn new(&mut self, name: String) -> Result<Resource<wit::Output>> {
        let metric = Metric::own(text::series_name("series name", &name)?, Kind::Gauge, "", "");
        let output = Output { metric, labels: Vec::new() };
        add(&mut self.manifest(&name)?.outputs, output, limits::OUTPUTS, "series to emit")
    }

    fn kind(&mut self, output: Resource<wit::Output>, kind: String) -> Result<()> {
        self.metric(output, &kind)?.kind = text::choice(&kind)?;
        Ok(())
    }

    fn unit(&mut self, output: Resource<wit::Output>, unit: String) -> Result<()> {
        text::ascii_word("unit", &unit, 63)?;
        self.metric(output, &unit)?.unit = unit.as_str().into();
        Ok(())
    }

    fn help(&mut self, output: Resource<wit::Output>, text: String) -> Result<()> {
        self.metric(output, &text)?.help = safe_text(&text).into();
        Ok(())
    }

    fn label(&mut self, output: Resource<wit::Output>, key: String) -> Result<()> {
        text::series_name("label key", &key)?;
        let Output { metric, labels } = self.output(output, &key)?;
        labels.push(key);
        text::at_most(labels.len(), limits::LABELS, "labels")?;
        Arc::make_mut(metric).scope = Scope::of_labels(labels.iter().map(String::as_str));
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Output>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostRule for HostState {
    fn new(&mut self, name: String) -> Result<Resource<wit::Rule>> {
        let rule = Rule::new(text::rule_name(&name)?, Severity::Warning);
        add(&mut self.manifest(&name)?.rules, rule, limits::RULES, "rules")
    }

    fn summary(&mut self, rule: Resource<wit::Rule>, text: String) -> Result<()> {
        self.rule(rule, &text)?.summary = safe_text(&text);
        Ok(())
    }

    fn severity(&mut self, rule: Resource<wit::Rule>, severity: String) -> Result<()> {
        self.rule(rule, &severity)?.severity = text::choice(&severity)?;
        Ok(())
    }

    fn window(&mut self, rule: Resource<wit::Rule>, millis: u64) -> Result<()> {
        let window = at_most_a_week(millis, "window")?;
        text::check(Rule::WINDOWS.contains(&window), "window", "1s or more", window)?;
        self.rule(rule, "")?.window = window;
        Ok(())
    }

    fn hold(&mut self, rule: Resource<wit::Rule>, millis: u64) -> Result<()> {
        self.rule(rule, "")?.hold = at_most_a_week(millis, "hold")?;
        Ok(())
    }

    fn keep_firing(&mut self, rule: Resource<wit::Rule>, millis: u64) -> Result<()> {
        self.rule(rule, "")?.keep_firing = Some(at_most_a_week(millis, "time to keep firing")?);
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
        self.rule(rule, &link)?.runbook = (!link.is_empty()).then(|| safe_text(&link));
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Rule>) -> Result<()> {
        Ok(())
    }
}
