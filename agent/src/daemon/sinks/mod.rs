//! The outputs of a round.

mod alerts;
mod export;
mod log;
mod node_file;
mod recorders;

use std::sync::Arc;

pub(super) use alerts::AlertSink;
pub(super) use export::ExportSink;
pub(super) use log::LogSink;
pub(super) use node_file::NodeFile;
pub(super) use recorders::{MAX_RECORDERS, Recorders};

use super::{Setup, actions::ReconcilerHandle};
use crate::{
    config::{self, Config},
    engine::Outcome,
    model::{SelfReport, Snapshot},
    series::Store,
};

/// A finished round: what was read, and what the engine made of it.
pub(super) struct Round<'a> {
    /// Counted from 1, since the agent started.
    pub number: u64,
    pub config: &'a Arc<Config>,
    pub snapshot: &'a Snapshot,
    pub self_report: &'a SelfReport,
    pub outcome: &'a Outcome,
    /// Every series, with this round's values.
    pub store: &'a Store,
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
    pub export: ExportSink,
    pub node_file: NodeFile,
    pub recorders: Recorders,
    pub log: LogSink,
}

impl Sinks {
    /// The most urgent come first.
    pub(super) fn all(&mut self) -> [&mut dyn Sink; 6] {
        let Self { actions, alerts, export, node_file, recorders, log } = self;
        [actions, alerts, export, node_file, recorders, log]
    }
}
