//! The host's side of one export, and the calls that every export may make.

use std::sync::Arc;

use wasmtime::{Result, bail, component::ResourceTable, ensure};

use super::{
    bindings::brokerguard::policy::host, bounded, describe::Draft, evidence::View, meter::Meter,
    verdict::Said,
};
use crate::{config, policy::limits};

pub(super) struct Session {
    pub meter: Meter,
    /// Queries and answers. Every other handle is an index into what the phase holds.
    pub table: ResourceTable,
    /// Empty until the plugin has identified itself.
    pub policy: Arc<str>,
    pub settings: toml::Table,
    phase: Phase,
    log_lines: usize,
}

pub(super) enum Phase {
    Describe(Box<Draft>),
    Check,
    Evaluate(Box<(View, Said)>),
}

impl Session {
    pub(super) fn new(phase: Phase, policy: Arc<str>, config: &config::Policy) -> Self {
        let (meter, settings) = (Meter::new(config), config.settings.clone());
        Self { meter, table: ResourceTable::new(), policy, settings, phase, log_lines: 0 }
    }

    pub(super) fn draft(&mut self) -> Result<&mut Draft> {
        match &mut self.phase {
            Phase::Describe(draft) => Ok(draft),
            _ => bail!("only describe may declare anything"),
        }
    }

    pub(super) fn round(&mut self) -> Result<&mut (View, Said)> {
        match &mut self.phase {
            Phase::Evaluate(round) => Ok(round),
            _ => bail!("only evaluate may ask for evidence or give a verdict"),
        }
    }
}

impl host::Host for Session {
    fn settings(&mut self) -> Result<String> {
        ensure!(!self.policy.is_empty(), "it asked for its settings before it called identify");
        let json = serde_json::to_string(&self.settings)?;
        // Encoding costs more than copying.
        self.meter.copy(json.len() * 8)?;
        Ok(json)
    }

    fn log(&mut self, level: String, message: String) -> Result<()> {
        self.meter.call([&*level, &message])?;
        self.log_lines += 1;
        let policy = &*self.policy;
        if self.log_lines <= limits::LOG_LINES {
            let message = bounded(&message);
            match &*level {
                "debug" => tracing::debug!(policy, "{message}"),
                "warn" => tracing::warn!(policy, "{message}"),
                "error" => tracing::error!(policy, "{message}"),
                _ => tracing::info!(policy, "{message}"),
            }
        } else if self.log_lines == limits::LOG_LINES + 1 {
            tracing::warn!(
                policy,
                "more than {} log lines; the rest are dropped",
                limits::LOG_LINES
            );
        }
        Ok(())
    }

    fn abort(&mut self, message: String) -> Result<()> {
        bail!("{message}")
    }
}
