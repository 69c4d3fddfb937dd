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
    sync::Arc,
    time::{Duration, Instant},
};

use estimate::Estimate;
use exact::{Exact, Inexact};
use settings::{BrokerSettings, Topics};
use tokio::runtime::Handle;
use transactions::Transactions;

use super::{Found, Round, Wanted, jmx::RUNNING, listener::Listener};
use crate::{model::Version, series::Timestamp};

const STATE: &str = "kafka.broker.state";
const ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";

/// Kafka has these for untiered topics too.
const GAUGES: [&str; 3] =
    ["kafka.tiered.copy.lag.reported", "kafka.tiered.delete.lag", "kafka.tiered.size"];

/// A short failure leaves a gap. After this long, an estimate is better than none.
const LONGEST_GAP: Duration = Duration::from_secs(60);

type Names = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct Tiered {
    topics: Topics,
    broker: BrokerSettings,
    exact: Exact,
    failing_since: Option<Timestamp>,
    /// Only while the exact count is not to be had.
    estimate: Option<Estimate>,
    transactions: Transactions,
}

impl Tiered {
    /// Has per-partition beans read only for the topics that need them.
    pub(super) fn focus(&self, mut wanted: Wanted) -> Wanted {
        GAUGES.iter().for_each(|name| wanted.skip_topics(name, &self.topics.untiered));
        if !self.topics.tiered.is_empty() {
            wanted.add_topics(transactions::INPUT, &self.transactions.topics);
        }
        if let Some(estimate) = self.estimate.as_ref().filter(|each| !each.topics.is_empty()) {
            for name in estimate::INPUTS {
                wanted.add_topics(name, &estimate.topics);
            }
        }
        wanted
    }

    /// Blocks for at most `allowance`.
    pub(super) fn read(
        &mut self,
        round: Round,
        listener: Option<&Listener>,
        runtime: &Handle,
        allowance: Duration,
    ) -> Found {
        if !round.node.tiered {
            *self = Self::default();
            let own = lag::SERIES.iter().chain(&settings::SERIES);
            let own = own.chain(&[ESTIMATED, transactions::SERIES]);
            let known = round.node.broker || round.node.controller;
            return own.filter(|_| known).map(|name| round.absent(name)).collect();
        }
        let deadline = Instant::now() + allowance;
        self.topics.update(round, listener.map(|listener| &listener.topology.settings));
        let (counted, mut found) = match listener {
            None => (Err(Inexact::Lasting(NO_LISTENER.into())), Found::default()),
            Some(listener) => runtime.block_on(async {
                let (exact, interval) = (&mut self.exact, self.broker.task_interval());
                let count = async {
                    if round.node.release().is_some_and(|release| release < Version(3, 9)) {
                        return Err(Inexact::Lasting(TOO_OLD.into()));
                    }
                    exact.count(round, listener, &self.topics, interval, deadline).await
                };
                tokio::join!(count, self.broker.read(round, &listener.client, deadline))
            }),
        };

        let answers = counted.as_ref().is_ok_and(|lags| !lags.topics.is_empty());
        if round.readings.value(STATE).is_none() && !answers {
            // The broker is away, which others say. Nothing that is remembered of it goes out.
            self.failing_since = None;
            return Found::default();
        }
        let lags = match counted {
            Ok(lags) => {
                (self.failing_since, self.estimate) = (None, None);
                lags
            }
            Err(Inexact::Passing(reason)) if self.may_pass(round) => {
                return found.and(Found::warning(format!("cannot read copy lag: {reason}")));
            }
            Err(Inexact::Passing(reason) | Inexact::Lasting(reason)) => {
                if !self.topics.tiered.is_empty() {
                    found.warnings.push(format!("copy lag is an estimate, because {reason}"));
                }
                let estimate = self.estimate.get_or_insert_default();
                estimate.update(round, &self.topics, self.broker.task_interval())
            }
        };
        found.readings.push(round.single(ESTIMATED, f64::from(self.estimate.is_some())));
        found.readings.push(self.transactions.read(round, &lags));
        found.readings.extend(lags.readings(round));
        found.warnings.extend(lags.warning);
        found
    }

    /// The time that a broker takes to restart does not count.
    fn may_pass(&mut self, round: Round) -> bool {
        if round.readings.value(STATE) != Some(RUNNING) {
            self.failing_since = None;
        }
        let since = *self.failing_since.get_or_insert(round.at);
        self.estimate.is_none() && round.at.since(since) < LONGEST_GAP
    }
}

const NO_LISTENER: &str = "the config has no [kafka]; add it for the exact figure";
const TOO_OLD: &str = "Kafka before 3.9 does not tell how far a partition is uploaded";
