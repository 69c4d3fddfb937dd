//! What the rules share: what is known of each group, and what becomes of one that leaves.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use brokerguard_sdk::{Alert, prelude::*};
use wildmatch::WildMatch;

use crate::{
    ConsumerLag, LAG, LAG_TIME, MEMBERS, STALL_TIME,
    table::{Sorted, Table},
};

/// When thousands of groups fail at once, one round's fuel judges one rule, so they take turns.
pub(crate) fn wait_for_turn(policy: &ConsumerLag, round: &Round, turn: u8) -> Judged {
    let behind = round.query(LAG_TIME).above(policy.min_delay.as_secs_f64()).top(policy.max_behind);
    let counted: u8 = round.recall("turn");
    let now = round.now().as_millis() as u64;
    let current = if round.recall::<u64>("turn-at") == now { counted } else { (counted + 1) % 3 };
    round.remember("turn", &current);
    round.remember("turn-at", &now);
    if current == turn || behind.answer().seen().len() < policy.max_behind as usize {
        return Ok(());
    }
    Err(Unknown::new("so many groups are behind that each rule is judged only every third round"))
}

/// One rule's look at the groups that this broker coordinates.
pub(crate) struct Survey<'r> {
    pub policy: &'r ConsumerLag,
    pub round: &'r Round<'r>,
    pub lag_time: Table<'r>,
    pub stall_time: Table<'r>,
    members: Table<'r>,
    alerts: Sorted<Alert>,
    listed: Vec<WildMatch>,
}

impl<'r> Survey<'r> {
    pub(crate) fn new(policy: &'r ConsumerLag, round: &'r Round<'r>) -> Self {
        let alerts = round.alerts().into_iter().map(|alert| (alert.labels.clone(), alert));
        Self {
            policy,
            round,
            lag_time: Table::new(round.query(LAG_TIME)),
            stall_time: Table::new(round.query(STALL_TIME).above(0.0)),
            members: Table::new(round.query(MEMBERS)),
            alerts: Sorted::new(BTreeMap::from_iter(alerts)),
            listed: policy.critical_groups.iter().map(|glob| WildMatch::new(glob)).collect(),
        }
    }

    pub(crate) fn is_open(&self, labels: &Labels) -> bool {
        self.alerts.get(labels).is_some()
    }

    pub(crate) fn is_firing(&self, labels: &Labels) -> bool {
        self.alerts.get(labels).is_some_and(|alert| alert.firing)
    }

    /// Whether it has been firing for longer than the agent has `watched`, as after a restart.
    pub(crate) fn predates(&self, labels: &Labels, watched: Duration) -> bool {
        let is_older = |alert: &Alert| alert.firing && alert.since + watched < self.round.now();
        self.alerts.get(labels).is_some_and(is_older)
    }

    /// Whether all unread data is known to be younger. In health it is, and no row need be copied.
    pub(crate) fn all_is_younger_than(&self, age: Duration) -> bool {
        let older = self.round.query(LAG_TIME).above(age.as_secs_f64().next_down()).top(1);
        matches!(older.answer(), Answer::Values { rows, partial: false, .. } if rows.is_empty())
    }

    pub(crate) fn members(&self, labels: &Labels) -> Option<f64> {
        self.members.latest(&labels.only(["group"]))
    }

    /// It has no members, and nobody said that it must.
    pub(crate) fn is_unattended(&self, labels: &Labels) -> bool {
        let group = labels.get("group").unwrap_or_default();
        self.members(labels) == Some(0.0) && !self.listed.iter().any(|glob| glob.matches(group))
    }

    /// Withdraws the finding of a group that has been given up, since nothing was mended.
    pub(crate) fn gives_up(&self, labels: &Labels) -> bool {
        if !self.is_unattended(labels) {
            return false;
        }
        // A consumer that assigns itself its partitions commits without being a member.
        let Some(stalled) = self.stall_time.latest(labels) else {
            return false;
        };
        // The age is unknown for a backlog that was there before the agent, on a topic gone quiet.
        let unknown = if self.is_open(labels) { 0.0 } else { f64::INFINITY };
        let age = self.lag_time.latest(labels).unwrap_or(unknown).max(stalled);
        let abandoned = age >= self.policy.abandoned_after.as_secs_f64();
        if abandoned && self.is_open(labels) {
            self.round.withdraw(labels);
        }
        abandoned
    }

    /// Reports as many as are allowed. `write` is called only for those.
    pub(crate) fn report<T>(&self, mut cases: Vec<(&Row, T)>, write: impl Fn(&Row, T) -> Finding) {
        let most = self.policy.max_findings.into();
        if cases.len() > most {
            cases.sort_by_cached_key(|(row, _)| {
                Reverse((self.is_open(&row.labels), row.value.abs() as u64))
            });
        }
        for (row, case) in cases.into_iter().take(most) {
            self.round.report(write(row, case).labels(&row.labels));
        }
    }

    /// A group that leaves this coordinator has not recovered. Its findings stand for as long as
    /// the next one's agent needs to find them again, and are then withdrawn.
    pub(crate) fn hand_over(&self, key: &'static str) {
        let round = self.round;
        let before: BTreeMap<String, u64> = round.recall(key);
        let mut left_at = BTreeMap::new();
        let groups =
            (!self.alerts.entries.is_empty()).then(|| round.query(LAG).sum_by(["group"]).answer());
        let here: BTreeSet<_> = match groups {
            None => BTreeSet::new(),
            Some(all @ (Answer::Absent | Answer::Values { partial: false, .. })) => {
                all.seen().into_iter().map(|row| row.labels).collect()
            }
            Some(_) => return,
        };
        for (_, alert) in &self.alerts.entries {
            if here.contains(&alert.labels.only(["group"])) || self.members(&alert.labels).is_some()
            {
                continue;
            }
            let group = alert.labels.get("group").unwrap_or_default();
            let since = before.get(group).copied().unwrap_or(round.now().as_secs());
            let stands_for =
                round.window_for(&alert.labels).unwrap_or_default() * self.policy.handover_windows;
            if alert.firing && round.now() < seconds(since) + stands_for {
                left_at.insert(group.to_owned(), since);
                round.report(moved(alert));
            } else {
                round.withdraw(&alert.labels);
            }
        }
        round.remember(key, &left_at);
    }
}

fn moved(alert: &Alert) -> Finding {
    let summary =
        format!("{} was still behind when it left this coordinator", subject(&alert.labels));
    let advice = "It has moved to another broker, whose agent judges it from now on, or it has been deleted. See where it stands with kafka-consumer-groups --describe.";
    Finding::new(summary)
        .labels(&alert.labels)
        .cause("coordinator-moved")
        .advice(advice)
        .severity(alert.severity)
}

pub(crate) fn subject(labels: &Labels) -> String {
    let label = |key| labels.get(key).unwrap_or_default();
    format!("{} on {}", label("group"), label("topic"))
}
