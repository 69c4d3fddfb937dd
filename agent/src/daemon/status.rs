//! What the running agent sees. This is `status --json`, so a field is never renamed or removed.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::overview::Overview;
use crate::{
    alert::MAX_ALERTS_PER_POLICY,
    engine::{Health, Outcome, RoundInput},
    model::{
        ActionState, Alert, Comparison, DataSource, Maintenance, Node, PolicyStatus, Undecided,
    },
    recording::{Frame, RoundStatus},
    remedy::Pause,
    series::{Store, Timestamp},
};

pub(super) const LOADING: &str =
    "loading the policies; they are compiled at the first start and after an upgrade";
const SCHEMA: u32 = 1;
/// The deadlines of one round can add up to three intervals and this much more.
const LATE: Duration = Duration::from_secs(60);
const UNDECIDED_PER_POLICY: usize = 100;

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[default(SCHEMA)]
    pub schema: u32,
    pub health: Health,
    pub rounds: u64,
    /// When the last round began.
    pub at: Option<Timestamp>,
    pub interval_seconds: f64,
    pub broker: Broker,
    /// Present until the maintenance and its grace period have ended.
    pub maintenance: Option<Maintenance>,
    pub policies: Vec<PolicyStatus>,
    /// The most severe come first.
    pub findings: Vec<Alert>,
    pub undecided: Vec<UndecidedRule>,
    pub actions: Vec<ActionState>,
    /// Present while new actions are paused across the cluster.
    pub paused: Option<Pause>,
    pub warnings: Vec<String>,
    /// What the operator should know, although it may be intended.
    pub notes: Vec<String>,
    pub overview: Overview,
    /// One for each new version of a policy that runs in shadow.
    pub comparisons: Vec<Comparison>,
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
pub struct UndecidedRule {
    pub policy: Arc<str>,
    #[serde(flatten)]
    pub what: Undecided,
}

impl Status {
    pub fn new(rounds: u64, interval: Duration, input: &RoundInput, outcome: Outcome) -> Self {
        let snapshot = input.snapshot;
        let undecided = outcome.verdicts.into_iter().flat_map(|verdict| {
            let first = verdict.undecided.into_iter().take(UNDECIDED_PER_POLICY);
            first.map(move |what| UndecidedRule { policy: verdict.policy.clone(), what })
        });
        let mut findings = outcome.alerts;
        findings.sort_by_key(|alert| std::cmp::Reverse((alert.is_live(), alert.severity)));

        let mut warnings =
            Vec::from_iter(snapshot.sources.get(DataSource::Kafka).reason().map(String::from));
        for (policy, count) in &outcome.dropped_alerts {
            warnings.push(format!(
                "{policy} has {count} more findings than the {MAX_ALERTS_PER_POLICY} that are kept. \
                 The least severe are not shown or sent. Switch its rules off for some topics or groups"
            ));
        }
        warnings.extend(snapshot.warnings.iter().chain(&input.self_report.warnings).cloned());
        let jmx = snapshot.sources.get(DataSource::Jmx);
        let error = jmx.reason().map(String::from);
        Self {
            health: outcome.health,
            rounds,
            at: Some(snapshot.at),
            interval_seconds: interval.as_secs_f64(),
            broker: Broker { up: jmx.is_up(), error, node: snapshot.node.clone() },
            policies: outcome.policies,
            findings,
            undecided: undecided.collect(),
            actions: outcome.actions,
            paused: outcome.paused,
            comparisons: outcome.comparisons,
            warnings,
            ..Self::default()
        }
    }

    /// What the agent showed after an earlier round. `store` has the series up to that round.
    pub fn from_history(frame: Frame, store: &Store) -> Self {
        let Frame { number, interval, snapshot, status, .. } = frame;
        let shown = status.unwrap_or_default();
        let error = if shown == RoundStatus::default() {
            Some("the agent had stopped recording".to_owned())
        } else {
            snapshot.sources.get(DataSource::Jmx).reason().map(String::from)
        };
        let undecided = shown.undecided.into_iter();
        let mut warnings = shown.warnings;
        if shown.more_findings > 0 {
            warnings.push(format!("history left out {} less severe findings", shown.more_findings));
        }
        Self {
            health: shown.health,
            rounds: number,
            at: Some(snapshot.at),
            interval_seconds: interval.as_secs_f64(),
            broker: Broker { up: error.is_none(), error, node: snapshot.node },
            maintenance: shown.maintenance,
            policies: shown.policies,
            findings: shown.findings,
            undecided: undecided.map(|(policy, what)| UndecidedRule { policy, what }).collect(),
            actions: shown.actions,
            paused: shown.paused,
            warnings,
            notes: vec!["this is from history, and not the present state".into()],
            overview: Overview::default().next(store),
            ..Self::default()
        }
    }

    /// The status while the policies are being loaded.
    pub(super) fn starting() -> Self {
        Self { warnings: vec![format!("the agent is starting: {LOADING}")], ..Self::default() }
    }

    /// When the last round began, if the next one is long overdue.
    pub(crate) fn stuck_since(&self, now: Timestamp) -> Option<Timestamp> {
        let limit = Duration::from_secs_f64(3.0 * self.interval_seconds) + LATE;
        self.at.filter(|&at| now.since(at) > limit)
    }

    /// If the rounds are stuck, the last verdict is too old to show.
    pub(super) fn seen_at(mut self, now: Timestamp) -> Self {
        if let Some(at) = self.stuck_since(now) {
            self.health = Health::Unknown;
            self.overview = Overview::default();
            self.warnings
                .insert(0, format!("no round has begun and ended since {at}; restart the agent"));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Snapshot;

    #[test]
    fn findings_past_the_limit_are_counted_in_a_warning() {
        let outcome = Outcome { dropped_alerts: [("lag".into(), 12)].into(), ..Outcome::default() };
        let status = Status::new(
            1,
            Duration::from_secs(10),
            &RoundInput::new(&Snapshot::default()),
            outcome,
        );
        assert!(status.warnings[0].starts_with("lag has 12 more findings than the 5000"));
    }

    #[test]
    fn the_verdict_of_a_stuck_agent_turns_unknown() {
        let outcome = Outcome { health: Health::Ok, ..Outcome::default() };
        let status = Status::new(
            1,
            Duration::from_secs(10),
            &RoundInput::new(&Snapshot::default()),
            outcome,
        );
        let after =
            |seconds: u64| status.clone().seen_at(Timestamp::from_millis(seconds * 1000)).health;
        assert_eq!([after(90), after(91)], [Health::Ok, Health::Unknown]);
    }
}
