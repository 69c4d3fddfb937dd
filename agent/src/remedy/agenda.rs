//! What a round hands to the steward.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::gate::Obstacle;
use crate::{
    config::{self, Config, Remedy},
    model::{
        ActionState, Demand, Mode, Node, Stage,
        action_kind::{
            LIMIT_REMOTE_FETCH, RUN_HOOK, SHED_LEADERS, THROTTLE_CONSUMER, THROTTLE_PRODUCER,
        },
    },
    series::{Answer, Labels, Query, Reduction, Store, Timestamp},
};

const CLIENT_RATE: &str = "kafka.client.byte_rate";
const TOPIC_BYTES: &str = "kafka.topic.io";
const REMOTE_BYTES: &str = "kafka.tiered.io";
const RATES_OVER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Agenda {
    pub(super) at: Timestamp,
    pub(super) node: Node,
    pub(super) items: Vec<Item>,
    pub(super) measures: Measures,
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub want: Want,
    /// When an evaluation last wished for it, if one has since the agent started.
    pub stated: Option<Timestamp>,
    pub obstacle: Option<Obstacle>,
}

/// A policy's wish, brought within the operator's bounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Want {
    /// The same on every agent.
    pub(super) id: String,
    pub(super) policy: Arc<str>,
    pub(super) rule: Arc<str>,
    pub(super) kind: Arc<str>,
    pub(super) target: Labels,
    pub(super) value: Option<u64>,
    pub(super) reason: String,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(super) data: Labels,
}

/// In bytes a second, on this broker.
#[derive(Clone, Debug, Default)]
pub(super) struct Measures {
    pub clients: Vec<(Labels, f64)>,
    pub topics: Vec<(Labels, f64)>,
    pub remote_fetch: Option<f64>,
}

/// What the steward needs of the config.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub(super) remedy: Remedy,
    pub(super) kafka: Option<config::Kafka>,
    pub(super) interval: Duration,
    /// Some policy is allowed an action, so this agent also undoes what a dead one has left.
    pub(super) allows: bool,
    /// Some policy is in `enforce` and is allowed an action in Kafka.
    pub(super) enforces: bool,
}

impl Want {
    pub(super) fn state(&self, state: Stage, obstacle: Option<String>) -> ActionState {
        ActionState {
            id: self.id.clone(),
            policy: self.policy.clone(),
            rule: self.rule.clone(),
            kind: self.kind.clone(),
            target: self.target.clone(),
            state,
            value: self.value.map(|value| value as f64),
            reason: self.reason.clone(),
            obstacle,
            ..ActionState::default()
        }
    }
}

impl Measures {
    /// What must be read to carry out actions of these kinds, whatever their policies read.
    pub(super) fn demand<'a>(kinds: impl Iterator<Item = &'a str>) -> Demand {
        let needed = kinds.filter_map(|kind| match kind {
            THROTTLE_PRODUCER | THROTTLE_CONSUMER => Some(CLIENT_RATE.into()),
            SHED_LEADERS => Some(TOPIC_BYTES.into()),
            LIMIT_REMOTE_FETCH => Some(REMOTE_BYTES.into()),
            _ => None,
        });
        let mut series: Vec<Arc<str>> = needed.collect();
        series.sort();
        series.dedup();
        Demand { series, history: RATES_OVER, beans: usize::MAX, ..Demand::default() }
    }

    pub(super) fn take(store: &Store) -> Self {
        let rows = |query: Query| match store.answer(&query).0 {
            Answer::Values { rows, .. } => {
                rows.into_iter().map(|row| (row.labels, row.value)).collect()
            }
            Answer::Absent | Answer::Unreadable => Vec::new(),
        };
        let latest = |name: &str| Query { name: name.into(), ..Query::default() };
        let rate = |name| Query { reduction: Reduction::Rate, window: RATES_OVER, ..latest(name) };
        let fetches = Labels::new([("operation", "fetch")]);
        Self {
            clients: rows(latest(CLIENT_RATE)),
            topics: rows(Query { sum_by: Some(vec!["topic".into()]), ..rate(TOPIC_BYTES) }),
            remote_fetch: rows(Query { matching: fetches, ..rate(REMOTE_BYTES) })
                .first()
                .map(|(_, rate)| *rate),
        }
    }
}

impl Terms {
    pub fn of(config: &Config) -> Self {
        let enforces = |policy: &config::Policy| {
            policy.mode == Some(Mode::Enforce) && policy.allow.iter().any(|kind| kind != RUN_HOOK)
        };
        Self {
            remedy: config.remedy.clone(),
            kafka: config.kafka.clone(),
            interval: config.interval,
            allows: config.policy.values().any(|policy| !policy.allow.is_empty()),
            enforces: config.policy.values().any(enforces),
        }
    }

    /// For how long after a round its wishes may begin or renew an action.
    pub(super) fn fresh_for(&self) -> Duration {
        (3 * self.interval + Duration::from_secs(30)).min(self.lease())
    }

    /// A lease is renewed by rounds, so it outlasts a few.
    pub(super) fn lease(&self) -> Duration {
        self.remedy.lease.max(3 * self.interval)
    }
}
