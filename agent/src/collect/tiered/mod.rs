//! True copy lag: the rolled segments of partitions led here that are not yet uploaded.
//!
//! Kafka's own gauge stands still while uploads hang or fail. So the agent counts the segments on
//! disk where it can, and otherwise estimates from what it has watched.

mod estimate;
mod exact;
mod lag;
mod settings;
mod transactions;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use estimate::{LagEstimator, OffsetsByPartition};
use exact::{CountError, ExactCounter};
use settings::{BrokerSettings, TieredTopics};
use tokio::{runtime::Handle, time::timeout_at};
use transactions::OpenTransactions;

use super::{KafkaRound, Round, SourceOutput, WantedSeries, catalog::Source, listener::Listener};
use crate::series::Timestamp;

const ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";

/// Kafka has these for untiered topics too.
const GAUGES: [&str; 3] =
    ["kafka.tiered.copy.lag.reported", "kafka.tiered.delete.lag", "kafka.tiered.size"];

/// A short failure leaves a gap. After this long, an estimate is better than none.
const LONGEST_GAP: Duration = Duration::from_secs(60);

type Names = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct TieredSource {
    topics: TieredTopics,
    broker: BrokerSettings,
    exact: ExactCounter,
    failing_since: Option<Timestamp>,
    /// It exists only while the exact count is not available.
    estimate: Option<LagEstimator>,
    transactions: OpenTransactions,
}

impl TieredSource {
    /// Limits the per-partition beans to the topics that need them.
    pub(super) fn select_topics(&self, wanted: &mut WantedSeries) {
        for name in GAUGES {
            wanted.skipped.insert(name, self.topics.untiered.clone());
        }
        if !self.topics.tiered.is_empty() {
            wanted.added.insert(transactions::INPUT, self.transactions.topics.clone());
        }
        if let Some(estimate) = self.estimate.as_ref().filter(|each| !each.topics.is_empty()) {
            for name in estimate::INPUTS {
                wanted.added.insert(name, estimate.topics.clone());
            }
        }
    }

    pub(super) fn read(
        &mut self,
        round: &Round,
        listener: Option<&Listener>,
        socket: Option<&Path>,
        runtime: &Handle,
    ) -> SourceOutput {
        if !round.node.tiered {
            *self = Self::default();
            if !round.node.broker && !round.node.controller {
                return SourceOutput::default();
            }
            let own = round.catalog.entries().filter(|entry| entry.source != Source::Jmx);
            let own = own.filter(|entry| entry.metric.name.starts_with("kafka.tiered."));
            return own.map(|entry| round.absent(&entry.metric.name)).collect();
        }
        let deadline = Instant::now() + round.deadlines.copy_lag_allowance(Instant::now());
        self.topics.update(round, listener.map(|listener| &listener.topology.settings));
        let (counted, mut output) = match listener {
            None => (Err(CountError::NoListener), SourceOutput::default()),
            Some(listener) => runtime.block_on(async {
                let round =
                    &KafkaRound { round, client: &listener.client, deadline: deadline.into() };
                let interval = self.broker.task_interval();
                let count = self.exact.count(round, listener, &self.topics, socket, interval);
                tokio::join!(count, self.broker.read(round))
            }),
        };

        if let Some(listener) = listener {
            let segments = &self.exact.oldest_segments;
            output.readings.extend(listener.details.timestamps.oldest_ages(round, segments));
        }

        let listener_answers = counted.as_ref().is_ok_and(|lags| !lags.topics.is_empty());
        if round.readings.value("kafka.broker.state").is_none() && !listener_answers {
            // The broker is down, which other series report. No remembered value is given.
            self.failing_since = None;
            return SourceOutput::default();
        }
        let mut positions = OffsetsByPartition::new();
        if let (Err(CountError::NoAccess { led, .. }), Some(listener)) = (&counted, listener) {
            let request = estimate::positions(&listener.client, led);
            let asked = runtime.block_on(async { timeout_at(deadline.into(), request).await });
            positions = asked.ok().and_then(Result::ok).unwrap_or_default();
        }
        let lags = match counted {
            Ok(lags) => {
                self.failing_since = None;
                self.estimate = None;
                lags
            }
            Err(error) if error.is_temporary() && self.failure_is_recent(round) => {
                output.warnings.push(format!("cannot read copy lag: {error}"));
                return output;
            }
            Err(error) => {
                if !self.topics.tiered.is_empty() {
                    output.warnings.push(format!("copy lag is an estimate, because {error}"));
                }
                let estimate = self.estimate.get_or_insert_default();
                estimate.update(round, &self.topics, self.broker.task_interval(), &positions)
            }
        };
        output.readings.push(round.single(ESTIMATED, f64::from(self.estimate.is_some())));
        output.readings.push(self.transactions.read(round, &lags));
        output.readings.extend(lags.readings(round));
        if let Some(error) = lags.error {
            output.warnings.push(format!("cannot read copy lag: {error}"));
        }
        output
    }

    /// The time that a broker takes to restart does not count.
    fn failure_is_recent(&mut self, round: &Round) -> bool {
        if !round.is_broker_running() {
            self.failing_since = None;
        }
        let since = *self.failing_since.get_or_insert(round.at);
        self.estimate.is_none() && round.at.since(since) < LONGEST_GAP
    }
}
