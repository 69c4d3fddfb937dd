//! A config, together with the parts that are built from it and checked before use.

use std::{env, path::Path, sync::Arc};

use super::{process_metrics, sinks::history};
use crate::{
    alert::{self, Receivers},
    collect::catalog::Catalog,
    config::{self, Config, toml_file::Invalid},
    engine::{self, AGENT_POLICY, agent_rules},
    export::{self, Destination},
    policy::KnownSeries,
    prometheus,
    series::Metric,
};

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub catalog: Catalog,
    pub destination: Option<Destination>,
    pub receivers: Receivers,
    /// Why some receivers are off.
    pub route_errors: Vec<Invalid>,
    /// Why `[otlp]` cannot be used.
    pub export_error: Option<Invalid>,
}

/// The agent's series that are not in the catalog.
pub fn own_metrics() -> Vec<Arc<Metric>> {
    [
        process_metrics::metrics(),
        engine::metrics(),
        export::metrics(),
        alert::metrics(),
        history::metrics(),
    ]
    .concat()
}

/// What a policy may read on an agent that has this catalog.
pub fn known_series(catalog: &Catalog) -> Vec<KnownSeries> {
    let collected = catalog.entries().filter(|entry| !entry.internal).map(|entry| KnownSeries {
        labels: Some(entry.labels.clone()),
        on_request: entry.on_request,
        ..KnownSeries::from(&*entry.metric)
    });
    collected.chain(own_metrics().iter().map(|metric| KnownSeries::from(&**metric))).collect()
}

impl Setup {
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        Self::new(Config::load(path)?)
    }

    /// Fails on any part that cannot be used.
    pub fn new(config: Config) -> Result<Self, config::Error> {
        let setup = Self::with_usable_parts(config)?;
        if let Some(invalid) = setup.unusable().next() {
            return Err(setup.config.origin.error(invalid.clone()));
        }
        if let Some(section) = &setup.config.prometheus {
            prometheus::check(section).map_err(|invalid| setup.config.origin.error(invalid))?;
        }
        Ok(setup)
    }

    /// Leaves out a route or an export that cannot be used, since its files may appear later.
    pub fn with_usable_parts(config: Config) -> Result<Self, config::Error> {
        let locate = |invalid| config.origin.error(invalid);
        config.policies().tune(AGENT_POLICY, &agent_rules()).map_err(locate)?;
        let catalog = Catalog::with_beans(&config.beans).map_err(locate)?;
        let (destination, export_error) =
            match Destination::resolve(&config.otlp, |name| env::var(name).ok()) {
                Ok(destination) => (destination, None),
                Err(invalid) => (None, Some(invalid)),
            };
        let (receivers, route_errors) = Receivers::open(&config);
        Ok(Self { config, catalog, destination, receivers, route_errors, export_error })
    }

    pub fn unusable(&self) -> impl Iterator<Item = &Invalid> {
        self.export_error.iter().chain(&self.route_errors)
    }

    pub fn series_names(&self) -> Vec<KnownSeries> {
        known_series(&self.catalog)
    }
}
