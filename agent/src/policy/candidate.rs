use std::{collections::BTreeSet, sync::Arc};

use super::{LoadError, Manifest, Plugin, Source, plugin::Compiled};
use crate::config::Policies;

/// A component that is compiled once, and may then be tried under many configs.
pub struct Candidate(pub(super) Compiled);

impl Candidate {
    pub fn source(&self) -> &Source {
        &self.0.source
    }

    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// It answers even if the plugin refuses its settings.
    pub fn describe(&self, policies: &Policies) -> Result<Manifest, LoadError> {
        self.0.code.describe(policies).map_err(LoadError::Plugin)
    }

    pub fn configure(
        &self,
        policies: &Policies,
        known_series: &BTreeSet<Arc<str>>,
    ) -> Result<Plugin, LoadError> {
        Plugin::new(self.0.clone(), self.describe(policies)?, policies, known_series)
    }
}
