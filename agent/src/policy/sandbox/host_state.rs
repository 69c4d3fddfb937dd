//! The host's side of one export, and the calls that every export may make.

use std::sync::Arc;

use wasmtime::{Result, bail, component::ResourceTable, ensure};

use super::{
    bindings::brokerguard::policy::host,
    budget::Budget,
    describe::ManifestDraft,
    log::PluginLog,
    text::{self, Pairs},
    verdict_builder::VerdictBuilder,
};
use crate::{
    config,
    policy::{CallError, limits},
    series::Labels,
};

pub(super) struct HostState {
    pub budget: Budget,
    /// This holds queries and answers. Every other handle is an index into what the phase holds.
    pub table: ResourceTable,
    /// It is empty until the plugin has identified itself.
    pub policy: Arc<str>,
    pub settings: toml::Table,
    pub prepared: Arc<[u8]>,
    pub log: PluginLog,
    phase: Phase,
}

pub(super) enum Phase {
    Describe(Box<ManifestDraft>),
    CheckSettings,
    Evaluate(Box<VerdictBuilder>),
}

impl HostState {
    pub(super) fn new(phase: Phase, policy: Arc<str>, config: &config::Policy) -> Self {
        let (budget, settings) = (Budget::new(config), config.settings.clone());
        let log = PluginLog::default();
        Self {
            budget,
            table: ResourceTable::new(),
            policy,
            settings,
            prepared: Arc::default(),
            log,
            phase,
        }
    }

    pub(super) fn draft(&mut self) -> Result<&mut ManifestDraft, CallError> {
        match &mut self.phase {
            Phase::Describe(draft) => Ok(draft),
            _ => Err(CallError::OnlyAllowedIn("describe")),
        }
    }

    pub(super) fn verdict(&mut self) -> Result<&mut VerdictBuilder, CallError> {
        match &mut self.phase {
            Phase::Evaluate(verdict) => Ok(verdict),
            _ => Err(CallError::OnlyAllowedIn("evaluate")),
        }
    }

    /// Charges for a call that passes these labels, and checks them.
    pub(super) fn receive_labels(&mut self, pairs: Pairs) -> Result<Labels> {
        self.budget.pairs(&pairs)?;
        text::at_most(pairs.len(), limits::LABELS, "labels")?;
        for (key, _) in &pairs {
            text::label_key(key)?;
        }
        // The values stay as they are, since an action must name its exact target.
        Ok(Labels::new(pairs))
    }
}

impl host::Host for HostState {
    fn settings(&mut self) -> Result<String> {
        ensure!(!self.policy.is_empty(), CallError::NotIdentifiedOnce);
        let json = serde_json::to_string(&self.settings)?;
        // Encoding costs more than copying.
        self.budget.copy(json.len() * 8)?;
        Ok(json)
    }

    fn prepared(&mut self) -> Result<Vec<u8>> {
        self.budget.copy(self.prepared.len())?;
        Ok(self.prepared.to_vec())
    }

    fn log(&mut self, level: String, message: String) -> Result<()> {
        self.budget.call([&*level, &message])?;
        self.log.add(&level, &message);
        Ok(())
    }

    fn abort(&mut self, message: String) -> Result<()> {
        bail!("{message}")
    }
}
