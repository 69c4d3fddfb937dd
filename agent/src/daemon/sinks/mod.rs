//! The outputs of a round.

mod alerts;
mod export;
pub(super) mod history;
mod log;
mod node_file;
mod prometheus;
mod recorders;

use std::sync::Arc;

pub(super) use alerts::AlertSink;
pub(super) use export::ExportSink;
pub(super) use history::HistorySink;
pub(super) use log::LogSink;
pub(super) use node_file::NodeFile;
pub(super) use prometheus::PrometheusSink;
pub(super) use recorders::{MAX_RECORDERS, Recorders};

use super::{Setup, actions::ReconcilerHandle, cluster::ClusterSink, stops::StopRights};
use crate::{
    config::{self, Config},
    engine::Outcome,
    model::{DataSource, Event, Maintenance, SelfReport, Snapshot},
    recording::{Frame, RoundStatus},
    series::{Reading, Store},
};

/// A finished round: what was read, and what the engine made of it.
pub(super) struct Round<'a> {
    /// Counted from 1, since the agent started.
    pub number: u64,
    pub config: &'a Arc<Config>,
    pub snapshot: &'a Snapshot,
    pub self_report: &'a SelfReport,
    /// The latest one, even if it has ended.
    pub maintenance: Option<Maintenance>,
    pub outcome: &'a Outcome,
    /// The other nodes' findings that started or ended. They are only recorded.
    pub peer_events: &'a [Event],
    /// Every series, with this round's values.
    pub store: &'a Store,
}

impl Round<'_> {
    /// The round as it is recorded, but without its [readings](Self::readings), which are large.
    fn frame(&self) -> Frame {
        let Snapshot { at, node, sources, topics, warnings, .. } = self.snapshot;
        let warnings = warnings.iter().chain(&self.self_report.warnings).map(String::as_str);
        let warnings = sources.get(DataSource::Kafka).reason().into_iter().chain(warnings);
        let maintenance = self.maintenance.filter(|it| *at < it.silenced_until);
        let snapshot = Snapshot {
            at: *at,
            node: node.clone(),
            sources: sources.clone(),
            topics: topics.clone(),
            ..Snapshot::default()
        };
        Frame {
            number: self.number,
            interval: self.config.interval,
            snapshot,
            events: [&self.outcome.events, self.peer_events].concat(),
            status: Some(RoundStatus::new(self.outcome, maintenance, warnings)),
            thinned: Vec::new(),
        }
    }

    /// Policies can read the agent's own series and each other's, so a replay needs those too.
    fn readings(&self) -> impl Iterator<Item = &Reading> {
        let emitted = self.outcome.verdicts.iter().flat_map(|verdict| &verdict.series);
        self.snapshot.readings.iter().chain(&self.self_report.readings).chain(emitted)
    }
}

/// An output of the agent. Every sink keeps this contract:
///
/// - It gets every round once, in order, on the rounds' thread.
/// - Only `stop` waits for the network or for another thread. Slow work goes to a bounded queue.
/// - It cannot fail a round. It keeps trying, and puts its failures in its self-report.
/// - It does not depend on any other sink.
pub(super) trait Sink {
    fn accept(&mut self, round: &Round);

    /// Called once before each evaluation. A counter gives its increase since the last call.
    fn self_report(&mut self) -> SelfReport {
        SelfReport::default()
    }

    /// Called between two rounds. After an error, the sink works as it did before.
    fn reconfigure(&mut self, _setup: &Setup) -> Result<(), config::Error> {
        Ok(())
    }

    /// Called after the last round. It may take a few seconds to deliver or store its queue.
    fn stop(&mut self) {}
}

pub(super) struct Sinks {
    pub actions: Arc<ReconcilerHandle>,
    pub alerts: AlertSink,
    /// It comes after `alerts`, whose claims of this round it publishes.
    pub cluster: ClusterSink,
    pub export: ExportSink,
    pub history: HistorySink,
    pub node_file: NodeFile,
    pub prometheus: PrometheusSink,
    pub recorders: Recorders,
    pub stops: StopRights,
    pub log: LogSink,
}

impl Sinks {
    /// The most urgent come first.
    pub(super) fn all(&mut self) -> [&mut dyn Sink; 10] {
        let Self {
            actions,
            alerts,
            cluster,
            export,
            history,
            node_file,
            prometheus,
            recorders,
            stops,
            log,
        } = self;
        [actions, alerts, cluster, export, history, node_file, prometheus, recorders, stops, log]
    }
}
