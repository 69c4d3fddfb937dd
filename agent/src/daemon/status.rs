//! What the running agent sees. This is `status --json`, so a field is never renamed or removed.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::overview::Overview;
use crate::{
    engine::{Health, Outcome},
    model::{ActionState, Alert, Maintenance, Node, PolicyStatus, Sight, Snapshot, Undecided},
    remedy::Pause,
    series::Timestamp,
};

const SCHEMA: u32 = 1;
/// Beyond three intervals, what the deadlines of one round can add up to.
const LATE: Duration = Duration::from_secs(60);
const UNDECIDED_PER_POLICY: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub schema: u32,
    pub health: Health,
    pub rounds: u64,
    /// When the last round began.
    pub at: Option<Timestamp>,
    pub interval_seconds: f64,
    pub broker: Broker,
    /// While it, or its grace, lasts.
    pub maintenance: Option<Maintenance>,
    pub policies: Vec<PolicyStatus>,
    /// The gravest first.
    pub findings: Vec<Alert>,
    pub undecided: Vec<Unjudged>,
    pub actions: Vec<ActionState>,
    /// New actions, across the cluster.
    pub paused: Option<Pause>,
    pub warnings: Vec<String>,
    pub overview: Overview,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub up: bool,
    /// Why it is not up.
    pub error: Option<String>,
    #[serde(flatten)]
    pub node: Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unjudged {
    pub policy: Arc<str>,
    #[serde(flatten)]
    pub what: Undecided,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            schema: SCHEMA,
            health: Health::Unknown,
            rounds: 0,
            at: None,
            interval_seconds: 0.0,
            broker: Broker::default(),
            maintenance: None,
            policies: Vec::new(),
            findings: Vec::new(),
            undecided: Vec::new(),
            actions: Vec::new(),
            paused: None,
            warnings: Vec::new(),
            overview: Overview::default(),
        }
    }
}

impl Status {
    pub(crate) fn new(
        rounds: u64,
        interval: Duration,
        snapshot: Snapshot,
        outcome: Outcome,
    ) -> Self {
        let undecided = outcome.verdicts.into_iter().flat_map(|verdict| {
            let first = verdict.undecided.into_iter().take(UNDECIDED_PER_POLICY);
            first.map(move |what| Unjudged { policy: verdict.policy.clone(), what })
        });
        let mut findings = outcome.alerts;
        findings.sort_by_key(|alert| std::cmp::Reverse((alert.is_live(), alert.severity)));
        let listener = snapshot.listener.reason().map(String::from);
        Self {
            schema: SCHEMA,
            health: outcome.health,
            rounds,
            at: Some(snapshot.at),
            interval_seconds: interval.as_secs_f64(),
            broker: Broker {
                up: snapshot.sight == Sight::Clear,
                error: snapshot.sight.reason().map(String::from),
                node: snapshot.node,
            },
            maintenance: None,
            policies: outcome.policies,
            findings,
            undecided: undecided.collect(),
            actions: outcome.actions,
            paused: None,
            warnings: listener.into_iter().chain(snapshot.warnings).collect(),
            overview: Overview::default(),
        }
    }

    /// When the last round began, if the next should long have ended.
    pub(super) fn stuck_since(&self, now: Timestamp) -> Option<Timestamp> {
        let limit = Duration::from_secs_f64(3.0 * self.interval_seconds) + LATE;
        self.at.filter(|&at| now.since(at) > limit)
    }

    /// A verdict does not outlive the round that should have replaced it.
    pub(super) fn seen_at(mut self, now: Timestamp) -> Self {
        if let Some(at) = self.stuck_since(now) {
            (self.health, self.overview) = (Health::Unknown, Overview::default());
            self.warnings
                .insert(0, format!("no round has begun and ended since {at}; restart the agent"));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_of_a_stuck_agent_turns_unknown() {
        let outcome = Outcome { health: Health::Ok, ..Outcome::default() };
        let status = Status::new(1, Duration::from_secs(10), Snapshot::default(), outcome);
        let after =
            |seconds: u64| status.clone().seen_at(Timestamp::from_millis(seconds * 1000)).health;
        assert_eq!([after(90), after(91)], [Health::Ok, Health::Unknown]);
    }
}
