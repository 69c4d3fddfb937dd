//! Reads the node: its beans, then its Kafka listener, then what follows from those.
//!
//! Every wanted series has exactly one reading in a snapshot. One that no source could show is
//! unreadable, unless this node or this config cannot have it at all, which makes it absent.

mod budget;
mod capacity;
pub mod catalog;
mod computed;
mod effort;
mod groups;
mod host;
mod jmx;
mod listener;
mod pause;
mod round;
mod sight;
mod tiered;
mod wanted;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use capacity::Capacity;
use catalog::{Catalog, Entry, Source};
use effort::Effort;
use host::Host;
use jmx::Jmx;
pub(crate) use jmx::RUNNING;
pub use jmx::{Access as JmxAccess, Glance};
use listener::Listener;
use pause::Pause;
use round::{Found, Readings, Round, partition_of};
use tiered::Tiered;
use tokio::runtime::Handle;
use wanted::Wanted;

use crate::{
    config::Config,
    model::{Node, ReadPlan, Sight, Snapshot},
    series::{Reading, Timestamp},
};

/// However short the interval, a busy broker gets this long before its values count as unreadable.
const LEAST_ALLOWANCE: Duration = Duration::from_secs(4);

pub struct Collector {
    config: Config,
    catalog: Catalog,
    runtime: Handle,
    node: Node,
    jmx: Jmx,
    listener: Option<Listener>,
    host: Host,
    capacity: Capacity,
    tiered: Tiered,
}

impl Collector {
    /// `node` is what was last known of it. Another thread must be driving `runtime`.
    pub fn new(config: &Config, catalog: Catalog, node: Node, runtime: Handle) -> Self {
        let (jmx, listener) =
            (Jmx::new(config.jmx.clone()), config.kafka.as_ref().map(Listener::new));
        let (host, capacity, tiered) = Default::default();
        Self {
            config: config.clone(),
            catalog,
            runtime,
            node,
            jmx,
            listener,
            host,
            capacity,
            tiered,
        }
    }

    pub fn reconfigure(&mut self, config: &Config, catalog: Catalog) {
        self.jmx.reconfigure(&config.jmx, &catalog);
        if self.config.kafka != config.kafka {
            self.listener = config.kafka.as_ref().map(Listener::new);
        }
        (self.config, self.catalog) = (config.clone(), catalog);
    }

    /// Blocks. JMX and the listener each get two fifths of the interval, and copy lag the last.
    pub fn collect(&mut self, plan: &ReadPlan, at: Timestamp) -> Snapshot {
        let (catalog, started) = (&self.catalog, Instant::now());
        let wanted = &self.tiered.focus(Wanted::new(catalog, &self.config.export, plan));
        let allowance = (self.config.interval * 2 / 5).max(LEAST_ALLOWANCE);

        let request = jmx::Request { at, catalog, wanted, allowance };
        let (mut harvest, mut sight) = self.jmx.read(&request, &mut self.node);

        let (node, mut effort, mut heard) = (&self.node, Effort::default(), None);
        let mut listener = self.listener.as_mut().filter(|_| node.broker || !node.controller);
        let mut listening = Duration::ZERO;
        if let Some(listener) = &mut listener {
            let started = Instant::now();
            let round = Round { at, catalog, wanted, node, readings: &harvest.readings };
            let (found, seen) = self.runtime.block_on(listener.read(round, allowance));
            listening = started.elapsed();
            effort.note("kafka", listening, seen == Sight::Clear && found.warnings.is_empty());
            harvest.readings.extend(found.readings);
            harvest.warnings.extend(found.warnings);
            heard = Some(seen);
        }
        sight = self.jmx.fill_in(&request, node, &mut harvest).err().unwrap_or(sight);
        effort.note("jmx", started.elapsed() - listening, sight == Sight::Clear);
        (effort.reads, effort.losses) = (harvest.reads(), harvest.losses);
        let (mut readings, mut cuts, mut warnings) =
            (harvest.readings, harvest.cuts, harvest.warnings);

        let running = readings.value("kafka.broker.state") == Some(RUNNING);
        let (sight, listener_sight) = match heard {
            Some(heard) => sight::together(sight, heard, running),
            None => (sight, Sight::Clear),
        };
        let sizes = capacity::log_sizes(Round { at, catalog, wanted, node, readings: &readings });
        readings.extend(sizes);

        let round = Round { at, catalog, wanted, node, readings: &readings };
        let listener = listener.as_deref();
        let found = computed::read(round)
            .and(self.host.read(round))
            .and(self.capacity.read(round, listener.map(|each| &each.topology.dirs[..])))
            .and(self.tiered.read(round, listener, &self.runtime, allowance / 2))
            .and(sight::read(round, &sight))
            .and(effort.read(round));
        readings.extend(found.readings);
        warnings.extend(found.warnings);

        let mut readings = complete(catalog, wanted, readings, listener.is_some());
        budget::enforce(&mut readings, self.config.export.max_series, &mut cuts);
        warnings.extend(budget::warning(&cuts));
        warnings.extend(self.config.jmx.warning().map(String::from));
        warnings.extend(self.config.export.partitions.misspelt(catalog.names()));
        readings.push(budget::reading(catalog, cuts));

        let certificates = listener.into_iter().flat_map(Listener::certificates);
        Snapshot {
            at,
            node: node.clone(),
            sight,
            listener: listener_sight,
            readings,
            topics: listener.map(|each| each.topology.settings.clone()).unwrap_or_default(),
            certificates: self.jmx.certificates.iter().cloned().chain(certificates).collect(),
            warnings,
        }
    }
}

/// One reading for each series that is wanted for its own sake.
fn complete(
    catalog: &Catalog,
    wanted: &Wanted,
    mut readings: Readings,
    has_listener: bool,
) -> Vec<Reading> {
    let kept = catalog.entries().filter(|entry| wanted.keeps(&entry.metric.name));
    let kept = kept.filter(|entry| &*entry.metric.name != budget::SERIES);
    let reading = |entry: &Arc<Entry>| {
        readings.take(&entry.metric.name).unwrap_or_else(|| match entry.source {
            Source::Kafka if !has_listener => Reading::complete(&entry.metric, []),
            _ => Reading::unreadable(&entry.metric),
        })
    };
    kept.map(reading).collect()
}
