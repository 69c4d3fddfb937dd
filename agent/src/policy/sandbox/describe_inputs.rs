//! The calls by which a plugin declares what it reads.

use std::collections::BTreeSet;

use wasmtime::{Result, component::Resource, ensure};

use super::{
    bindings::brokerguard::policy::manifest as wit,
    budget::VISIT,
    describe::{add, at_most_a_week},
    host_state::HostState,
    text,
};
use crate::{
    model::{Bean, Extras, may_be_secret, text::suggestion},
    names::exporter,
    policy::{CallError, Input, KnownSeries, limits},
};

/// A series, and the keys of its labels if they are known.
pub(super) type NamedSeries = (String, Option<Vec<String>>);

impl HostState {
    pub(super) fn declare_setting(
        &mut self,
        key: String,
        keys_of: fn(&mut Extras) -> &mut BTreeSet<String>,
    ) -> Result<()> {
        text::ascii_word("key of a setting", &key, 255)?;
        ensure!(!may_be_secret(&key), CallError::SecretSetting(key));
        let keys = keys_of(&mut self.manifest(&key)?.extras);
        keys.insert(key);
        Ok(text::at_most(keys.len(), limits::SETTING_KEYS, "settings to read")?)
    }

    /// A Collector can be set to add no suffixes, so a name without them counts too.
    pub(super) fn find_by_prometheus_name(
        &mut self,
        name: &str,
    ) -> Result<Result<Vec<NamedSeries>, String>> {
        self.budget.call([name])?;
        let known = &self.draft()?.known_series;
        let is_spelt = |it: &&KnownSeries| {
            it.name.len() == name.len() && (*it.name == *name || it.name.replace('.', "_") == name)
        };
        let own = known
            .iter()
            .find(|it| it.in_prometheus == name)
            .or_else(|| known.iter().find(is_spelt));
        let theirs = exporter::find(name)
            .filter(|it| own.is_none_or(|own| it.is_exact && *own.name != *name));
        let own = own.map(|own| (own.name.to_string(), own.labels.clone()));
        let found =
            Vec::from_iter(own.into_iter().chain(theirs.map(|it| (name.into(), Some(it.labels)))));
        let work = VISIT * known.len() as u64;
        if !found.is_empty() {
            self.budget.charge(work)?;
            return Ok(Ok(found));
        }
        let near_miss = suggestion(name, known.iter().map(|it| &*it.in_prometheus));
        self.budget.charge(10 * work)?;
        let hint = if near_miss.is_empty() {
            "; if a bean has it, add a [[bean]] to the config"
        } else {
            &near_miss
        };
        Ok(Err(format!("the agent has no series {name}{hint}")))
    }

    fn bean(&mut self, handle: Resource<wit::Bean>, text: &str) -> Result<&mut Bean> {
        Ok(&mut self.manifest(text)?.extras.beans[handle.rep() as usize])
    }
}

impl wit::HostInput for HostState {
    fn new(&mut self, name: String) -> Result<Resource<wit::Input>> {
        let input = Input {
            name: text::series_name("series name", &name)?.into(),
            history: None,
            every_point: false,
            labels: None,
            on_request: false,
        };
        add(&mut self.manifest(&name)?.inputs, input, limits::INPUTS, "series to read")
    }

    fn history(&mut self, input: Resource<wit::Input>, millis: u64) -> Result<()> {
        let history = at_most_a_week(millis, "history")?;
        self.manifest("")?.inputs[input.rep() as usize].history = Some(history);
        Ok(())
    }

    fn every_point(&mut self, input: Resource<wit::Input>) -> Result<()> {
        self.manifest("")?.inputs[input.rep() as usize].every_point = true;
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Input>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostBean for HostState {
    fn new(
        &mut self,
        name: String,
        pattern: String,
        attribute: String,
    ) -> Result<Resource<wit::Bean>> {
        wit::HostInput::new(self, name.clone())?;
        self.manifest(&attribute)?;
        let beans = &mut self.manifest(&pattern)?.extras.beans;
        add(beans, Bean { name, pattern, attribute, ..Bean::default() }, limits::BEANS, "beans")
    }

    fn member(&mut self, bean: Resource<wit::Bean>, member: String) -> Result<()> {
        self.bean(bean, &member)?.member = Some(member.clone());
        Ok(())
    }

    fn kind(&mut self, bean: Resource<wit::Bean>, kind: String) -> Result<()> {
        self.bean(bean, &kind)?.kind = text::choice(&kind)?;
        Ok(())
    }

    fn label(&mut self, bean: Resource<wit::Bean>, key: String, value: String) -> Result<()> {
        text::series_name("label key", &key)?;
        let labels = &mut self.bean(bean, &value)?.labels;
        labels.insert(key, value);
        Ok(text::at_most(labels.len(), limits::LABELS, "labels")?)
    }

    fn scale(&mut self, bean: Resource<wit::Bean>, factor: f64) -> Result<()> {
        self.bean(bean, "")?.scale = Some(factor);
        Ok(())
    }

    fn optional(&mut self, bean: Resource<wit::Bean>) -> Result<()> {
        self.bean(bean, "")?.optional = true;
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Bean>) -> Result<()> {
        Ok(())
    }
}
