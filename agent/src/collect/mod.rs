//! Reads the node: its beans, then its Kafka listener, then the host and the derived series.
//!
//! Every wanted series has exactly one reading in a snapshot. A series that no source gave is
//! unreadable, unless this node or this config cannot have it at all, which makes it absent.

pub mod broker_log;
mod budget;
mod capacity;
pub mod catalog;
mod changes;
mod computed;
mod deadlines;
mod groups;
mod host;
mod jmx;
mod listener;
mod process;
mod round;
mod source_health;
mod stats;
mod tiered;
mod wanted;

use std::{path::Path, sync::Arc, time::Instant};

use broker_log::BrokerLog;
use capacity::Capacity;
use catalog::{Catalog, Source};
use deadlines::Deadlines;
use host::{HostEvidence, LogDirSpace, NetworkCards, OtherDisks};
pub use host::{link_speeds, properties_paths};
use jmx::JmxSource;
pub(crate) use jmx::RUNNING;
pub use jmx::{JmxAccess, OneShotSession};
use listener::Listener;
use process::ProcessWatch;
use round::{KafkaRound, Readings, Round, SourceOutput, partition_of};
use tiered::TieredSource;
use tokio::runtime::Handle;
use wanted::WantedSeries;

use crate::{
    config::Config,
    kafka::Client,
    model::{
        Bean, BrokerSettings, DataSource, Node, ReadPlan, Snapshot, SourceHealth, Sources,
        TopicSettings,
    },
    series::{Coverage, Gap, Reading, Timestamp},
    tls,
};

pub struct Collector {
    config: Config,
    /// The built-in series and the operator's.
    configured: Arc<Catalog>,
    /// Those, and the series from `declared_beans`.
    catalog: Arc<Catalog>,
    declared_beans: Vec<Bean>,
    runtime: Handle,
    node: Node,
    jmx: JmxSource,
    listener: Option<Listener>,
    local: LocalSources,
    process: Option<ProcessWatch>,
    broker_log: BrokerLog,
    pacing: budget::DetailPacing,
    is_scraped: bool,
}

/// The sources that need no connection of their own, with what they remember between rounds.
#[derive(Default)]
struct LocalSources {
    network: NetworkCards,
    log_dir_space: LogDirSpace,
    other_disks: OtherDisks,
    evidence: HostEvidence,
    capacity: Capacity,
    tiered: TieredSource,
}

impl Collector {
    /// `node` is the last known identity of the node. Another thread must be driving `runtime`.
    pub fn new(config: &Config, catalog: Catalog, node: Node, runtime: Handle) -> Self {
        let catalog = Arc::new(catalog);
        Self {
            config: config.clone(),
            configured: catalog.clone(),
            catalog,
            declared_beans: Vec::new(),
            runtime,
            node,
            jmx: JmxSource::new(config.jmx.clone()),
            listener: config.kafka.as_ref().map(Client::new).map(Listener::new),
            local: LocalSources::default(),
            process: None,
            broker_log: BrokerLog::default(),
            pacing: budget::DetailPacing::default(),
            is_scraped: false,
        }
    }

    /// From now on, snapshots tell when the node's process starts, freezes and exits.
    pub fn watch_process(&mut self, state_dir: &Path) {
        self.process = Some(ProcessWatch::new(state_dir, self.runtime.clone()));
        self.broker_log.remember_in(state_dir);
    }

    /// From now on, snapshots also have what only `[prometheus]` needs.
    pub fn read_for_scrapes(&mut self) {
        self.is_scraped = true;
    }

    /// When the next round should begin at the latest, if the process has just exited or frozen.
    pub fn next_look(&self) -> Option<Instant> {
        self.process.as_ref()?.next_look()
    }

    pub fn client(&self) -> Option<&Client> {
        self.listener.as_ref().map(|listener| &listener.client)
    }

    pub fn reconfigure(&mut self, config: &Config, catalog: Catalog) {
        self.jmx.reconfigure(&config.jmx);
        if self.config.kafka != config.kafka {
            let client = config.kafka.as_ref().map(|kafka| match &self.listener {
                Some(listener) => listener.client.reconfigured(kafka),
                None => Client::new(kafka),
            });
            self.listener = client.map(Listener::new);
        }
        self.config = config.clone();
        self.configured = Arc::new(catalog);
        self.declare(self.declared_beans.clone());
    }

    fn declare(&mut self, beans: Vec<Bean>) {
        self.catalog = Arc::new(self.configured.with_declared(&beans));
        self.declared_beans = beans;
        self.jmx.keep_bindings_of(&self.catalog);
    }

    /// Blocks, until the end of its [`Deadlines`] at the latest.
    pub fn collect(&mut self, plan: &ReadPlan, at: Timestamp) -> Snapshot {
        let began = Instant::now();
        let beans = plan.extras().beans;
        if beans != self.declared_beans {
            self.declare(beans);
        }
        let catalog = self.catalog.clone();
        let mut wanted = WantedSeries::new(&catalog, &self.config.export, plan);
        let prometheus = self.config.prometheus.as_ref().filter(|_| self.is_scraped);
        self.jmx.plan_exporter_series(prometheus, &catalog, &mut wanted);
        self.jmx.plan_named_series(&catalog, &mut wanted);
        self.local.tiered.select_topics(&mut wanted);
        self.pacing.begin_round(at, &catalog, &mut wanted);
        let deadlines = if self.process.as_ref().is_some_and(ProcessWatch::is_still_frozen) {
            Deadlines::for_frozen_process(began)
        } else {
            Deadlines::new(began, self.config.interval, self.config.jmx.timeout)
        };
        let mut round = Round {
            at,
            catalog: &catalog,
            wanted: &wanted,
            deadlines,
            node: self.node.clone(),
            readings: Readings::default(),
            events: Vec::new(),
            warnings: Vec::new(),
            cuts: budget::Cuts::new(),
            stats: stats::CollectionStats::default(),
        };

        let health = self.read_broker(&mut round);
        self.read_local_sources(&mut round);
        if let Some(process) = &mut self.process {
            round.add(process.read(&round, began, self.local.evidence.process_folder()));
        }
        // The log is read last, so that it has the last words of an exit that this round has seen.
        let pid = self.process.as_ref().and_then(ProcessWatch::living_pid);
        round.add(self.broker_log.read(&round, &self.config.broker, pid));
        let named = self.jmx.read_named_series(&mut round, self.listener.is_some());
        let exporter_series = self.jmx.read_exporter_series(&mut round);
        round.add(round.stats.read(&round));

        self.node.clone_from(&round.node);
        let mut snapshot = Snapshot { exporter_series, ..self.snapshot(round, health) };
        snapshot.readings.extend(named);
        snapshot
    }

    /// Reads JMX, then the listener, and then from JMX whatever the listener did not give.
    fn read_broker(&mut self, round: &mut Round) -> Sources {
        let started = Instant::now();
        let jmx = self.jmx.scrape(round);
        let jmx_time = started.elapsed();

        let kafka = self.read_listener(round);

        let resumed = Instant::now();
        let jmx = jmx.and(self.jmx.scrape_fallbacks(round)).err().unwrap_or_default();
        round.stats.record("jmx", jmx_time + resumed.elapsed(), jmx.is_up());

        let (jmx, kafka) = source_health::cross_check(jmx, kafka, round.is_broker_running());
        round.add(source_health::read(round, &jmx));
        [(DataSource::Jmx, jmx), (DataSource::Kafka, kafka)].into()
    }

    /// Returns `None` if this node has no listener to ask.
    fn read_listener(&mut self, round: &mut Round) -> Option<SourceHealth> {
        if round.is_controller_only() {
            return None;
        }
        let listener = self.listener.as_mut()?;
        // A command could not wait for a probe's end, so only the daemon, which watches the process, probes.
        listener.probes.enable(self.config.probe.enabled && self.process.is_some());
        listener.review_overdue(|request| self.jmx.request_totals(request));
        listener.log_dirs.delay_first_request(|| self.local.log_dir_space.has_hung_disk(round));

        let started = Instant::now();
        let (output, health) = self.runtime.block_on(listener.read(round));
        let succeeded = health.is_up() && output.warnings.is_empty();
        round.stats.record("kafka", started.elapsed(), succeeded);
        round.add(output);
        Some(health)
    }

    /// Each source sees the readings of those before it.
    fn read_local_sources(&mut self, round: &mut Round) {
        let listener = if round.is_controller_only() { None } else { self.listener.as_ref() };
        let log_dirs = listener.map(|listener| &listener.topology.dirs[..]);
        let socket = self.config.log_dirs_socket.as_deref();

        round.add(computed::read(round));
        round.add(self.local.network.read(round));
        round.add(self.local.log_dir_space.read(round));
        round.add(self.local.other_disks.read(round));
        let client = listener.map(|listener| &listener.client);
        round.add(self.local.evidence.read(round, client, self.config.interval, &self.runtime));
        round.add(self.local.capacity.read(round, log_dirs));
        round.add(self.local.tiered.read(round, listener, socket, &self.runtime));
    }

    fn snapshot(&mut self, mut round: Round, sources: Sources) -> Snapshot {
        let listener = if round.is_controller_only() { None } else { self.listener.as_ref() };
        let topics = match listener {
            Some(listener) => listener.topology.settings.clone(),
            None if round.is_controller_only() => Arc::new(TopicSettings::from_iter([])),
            None => Arc::new(TopicSettings::unknown(Gap::NotCollected)),
        };
        let broker_settings = match listener {
            Some(listener) => listener.broker_settings.latest(round.at),
            None if round.is_controller_only() => {
                let known = round.wanted.extras.broker_keys.iter().map(|key| (key.clone(), None));
                Arc::new(BrokerSettings { known: known.collect(), ..BrokerSettings::default() })
            }
            None => {
                Arc::new(BrokerSettings { gap: Gap::NotCollected, ..BrokerSettings::default() })
            }
        };
        let mut certificates = self.jmx.certificates.clone();
        certificates.extend(listener.iter().flat_map(|listener| listener.client.certificates()));
        // One certificate must not raise a finding of the agent and one of a policy.
        if let Some(kafka) = &self.config.kafka
            && self.local.evidence.listeners.is_judged_by_policy(&round, kafka.bootstrap.1)
        {
            certificates.retain(|certificate| certificate.name != tls::LISTENER_CERTIFICATE);
        }

        let mut readings = take_wanted_readings(&mut round, listener.is_some());
        let limited = budget::enforce(&mut readings, &round);
        let detail_time = listener.and_then(|listener| listener.details.requested_time);
        self.pacing.end_round(&round, &mut readings, detail_time);
        let Round { at, catalog, node, events, mut warnings, .. } = round;
        readings.push(budget::cuts_reading(catalog, limited.cuts));
        warnings.extend(limited.warnings);
        warnings.extend(self.config.jmx.warning().map(String::from));
        warnings.extend(self.config.export.partitions.misspelt(catalog.names()));
        let unexported = limited.unexported;
        Snapshot {
            at,
            node,
            sources,
            readings,
            unexported,
            exporter_series: None,
            topics,
            broker_settings,
            certificates,
            events,
            warnings,
            stop_leases: Vec::new(),
            cluster: None,
        }
    }
}

/// Returns one reading for each series that is exported or that a policy reads.
fn take_wanted_readings(round: &mut Round, has_listener: bool) -> Vec<Reading> {
    let mut readings = Vec::new();
    for entry in round.catalog.entries() {
        let metric = &entry.metric;
        if round.wanted.keeps(&metric.name) && &*metric.name != budget::SERIES {
            let is_absent =
                entry.source == Source::Cluster || (entry.source == Source::Kafka && !has_listener);
            let coverage = if is_absent { Coverage::Complete } else { Coverage::Partial };
            let given = round.readings.take(&metric.name);
            readings.push(given.unwrap_or_else(|| Reading::new(metric, coverage, [])));
        }
    }
    readings
}
