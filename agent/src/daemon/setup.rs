//! A config, with everything that can be made of it and checked before it is put to use.

use std::{collections::BTreeSet, env, path::Path, sync::Arc};

use super::vitals;
use crate::{
    alert::{self, Receivers},
    collect::catalog::Catalog,
    config::{self, Config},
    engine::{self, AGENT_POLICY, agent_rules},
    export::{self, Destination},
    series::Metric,
};

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub catalog: Catalog,
    pub destination: Option<Destination>,
    pub receivers: Receivers,
}

/// The agent's series that are not in the catalog.
pub fn own_metrics() -> Vec<Arc<Metric>> {
    [vitals::metrics(), engine::metrics(), export::metrics(), alert::metrics()].concat()
}

/// What a policy may read on an agent that has this catalog.
pub fn known_series(catalog: &Catalog) -> BTreeSet<Arc<str>> {
    catalog.names().chain(own_metrics().iter().map(|metric| metric.name.clone())).collect()
}

impl Setup {
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        Self::new(Config::load(path)?)
    }

    pub fn new(config: Config) -> Result<Self, config::Error> {
        let locate = |invalid| config.origin.error(invalid);
        config.policies().tune(AGENT_POLICY, &agent_rules()).map_err(locate)?;
        let catalog = Catalog::with_beans(&config.beans).map_err(locate)?;
        let destination =
            Destination::resolve(&config.otlp, |name| env::var(name).ok()).map_err(locate)?;
        let receivers = Receivers::open(&config.routes).map_err(locate)?;
        Ok(Self { config, catalog, destination, receivers })
    }

    pub fn series_names(&self) -> impl Iterator<Item = Arc<str>> {
        known_series(&self.catalog).into_iter()
    }
}
