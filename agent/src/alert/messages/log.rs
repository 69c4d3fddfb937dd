//! What one receiver has been sent, and what it must still be sent.
//!
//! A message holds the difference from the present state. So a receiver that was away gets no
//! backlog, and no finding that still fires is ever dropped. A message that is refused is split,
//! until the finding that the receiver objects to is alone and delays no other.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::message::FINDINGS_LISTED;
use crate::{
    alert::{
        AlertRound, endpoint::FailureKind, is_page, remove_least_important, routing::RoutedRound,
    },
    model::{Alert, AlertState, Severity, Transition},
    series::Timestamp,
};

pub(in crate::alert) const MAX_ENDED: usize = 1_000;
/// A finding that ended this long ago, and was never sent, is sent only as resolved.
const STALE: Duration = Duration::from_secs(10 * 60);
/// The end of a finding is given up once the receiver has refused it for this long.
const REFUSED_END_KEPT: Duration = Duration::from_secs(24 * 3600);

/// A message has one of these.
const STATES: [AlertState; 3] = [AlertState::Firing, AlertState::Resolved, AlertState::Withdrawn];

/// The part that outlasts a restart. Both are by [`Alert::identity`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::alert) struct SavedLog {
    #[serde(rename = "told")]
    notified: BTreeMap<String, Severity>,
    ended: BTreeMap<String, Transition>,
}

#[derive(Default)]
pub(in crate::alert) struct NotificationLog {
    pub saved: SavedLog,
    firing: BTreeMap<String, Alert>,
    now: Timestamp,
    timers: BTreeMap<AlertState, GroupTimer>,
    /// The most findings in one message, after a refusal.
    limit: Option<usize>,
    /// The findings that were refused in a message of their own.
    refused: BTreeMap<String, Refusals>,
    /// Ends that were dropped since the last message.
    dropped: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Refusals {
    count: u64,
    was_too_large: bool,
}

/// The findings of one message, worst first. All have `state`.
#[derive(Debug, Default)]
pub(in crate::alert) struct Batch {
    pub state: AlertState,
    pub alerts: Vec<Alert>,
    /// How many others the receiver knows to be firing.
    pub others: usize,
    /// How many findings of this state are left for further messages.
    pub left_over: usize,
    /// How many ends the receiver will never be sent.
    pub dropped: usize,
    /// The receiver found these too large with all their words.
    pub is_brief: bool,
}

/// Decides when the changes of one state are sent.
#[derive(Default)]
struct GroupTimer {
    known: BTreeSet<String>,
    /// When the first and the last change came.
    span: Option<(Timestamp, Timestamp)>,
    last_sent: Option<(Timestamp, Severity)>,
    is_due: bool,
}

impl NotificationLog {
    pub(in crate::alert) fn resume(saved: SavedLog) -> Self {
        Self { saved, ..Self::default() }
    }

    /// The findings that the receiver has been sent, and not the end of.
    pub(in crate::alert) fn sent(&self) -> BTreeMap<String, Severity> {
        self.saved.notified.clone()
    }

    /// Another agent has sent it, so the receiver is to get only its end.
    pub(in crate::alert) fn adopt(&mut self, alert: &Alert) {
        self.saved.notified.insert(alert.identity(), alert.severity);
    }

    /// Returns how many findings were dropped.
    pub(in crate::alert) fn observe(&mut self, routed: &RoutedRound) -> usize {
        let RoutedRound { firing, round, .. } = routed;
        let firing = firing.iter().map(|it| (it.alert.identity(), it.alert.clone())).collect();
        let before = std::mem::replace(&mut self.firing, firing);
        let SavedLog { notified, ended } = &mut self.saved;
        for change in round.transitions.iter().filter(|change| !change.alert.shadow) {
            let key = change.alert.identity();
            let must_send = match change.alert.state {
                AlertState::Resolved => notified.contains_key(&key) || before.contains_key(&key),
                AlertState::Withdrawn => notified.contains_key(&key),
                AlertState::Pending | AlertState::Firing => false,
            };
            if must_send {
                ended.insert(key, change.clone());
            }
        }
        ended.retain(|key, _| !self.firing.contains_key(key));
        let given_up = ended.extract_if(.., |key, change| {
            self.refused.contains_key(key) && round.at.since(change.at) > REFUSED_END_KEPT
        });
        let importance = |change: &Transition| (change.alert.severity, change.at);
        let dropped = given_up.count() + remove_least_important(ended, MAX_ENDED, importance).len();
        self.dropped += dropped;
        self.refused.retain(|key, _| self.firing.contains_key(key) || ended.contains_key(key));
        // The end of a finding is sent even if it has fallen below its route's severity.
        if !notified.is_empty() {
            let live = round.alerts.iter().filter(|alert| alert.is_live());
            let live: BTreeSet<_> = live.map(Alert::identity).collect();
            notified.retain(|key, _| {
                live.contains(key) || self.firing.contains_key(key) || ended.contains_key(key)
            });
        }

        self.now = round.at;
        for state in STATES {
            let changes = self.unsent(state).map(|(key, it)| (key.clone(), it.severity)).collect();
            self.timers.entry(state).or_default().observe(changes, round);
        }
        dropped
    }

    /// Findings that the receiver has not been sent yet.
    pub(in crate::alert) fn queued(&self) -> usize {
        STATES.into_iter().map(|state| self.unsent(state).count()).sum()
    }

    pub(in crate::alert) fn has_queued_page(&self) -> bool {
        self.unsent(AlertState::Firing).any(|(_, alert)| is_page(&alert.rule, alert.severity))
    }

    pub(in crate::alert) fn is_due(&self) -> bool {
        self.timers.values().any(|timer| timer.is_due)
    }

    /// The next message. It stays due until it is delivered. What was refused least goes first.
    pub(in crate::alert) fn due(&self, max_findings: usize) -> Option<Batch> {
        let refusals = |key: &String| self.refused.get(key).copied().unwrap_or_default();
        let due_states = self.timers.iter().filter(|(_, timer)| timer.is_due);
        let (fewest, state) = due_states
            .flat_map(|(&state, _)| self.unsent(state).map(move |(key, _)| (refusals(key), state)))
            .min()?;
        let changes = self.unsent(state).filter(|(key, _)| refusals(key) == fewest);
        let mut alerts: Vec<_> = changes.map(|(_, alert)| alert).collect();
        alerts.sort_by_key(|alert| (Reverse(alert.severity), alert.rank));
        alerts.truncate(self.limit.unwrap_or(usize::MAX).min(max_findings).max(1));
        let is_known = |(key, alert): &(&String, &Alert)| self.has_notified(key, alert);
        Some(Batch {
            state,
            others: self.firing.iter().filter(is_known).count(),
            left_over: self.unsent(state).count() - alerts.len(),
            dropped: self.dropped,
            is_brief: fewest.was_too_large,
            alerts: alerts.into_iter().map(|alert| Alert { state, ..alert.clone() }).collect(),
        })
    }

    pub(in crate::alert) fn mark_delivered(&mut self, batch: &Batch) {
        for alert in &batch.alerts {
            let key = alert.identity();
            self.refused.remove(&key);
            if batch.state == AlertState::Firing {
                self.saved.notified.insert(key, alert.severity);
            } else {
                self.saved.notified.remove(&key);
                self.saved.ended.remove(&key);
            }
        }
        self.dropped = self.dropped.saturating_sub(batch.dropped);
        let last_sent = batch.alerts.first().map(|worst| (self.now, worst.severity));
        if batch.left_over == 0 {
            self.timers.insert(batch.state, GroupTimer { last_sent, ..GroupTimer::default() });
            self.limit = None;
        } else {
            self.limit = self.limit.map(|limit| limit.saturating_mul(2));
        }
    }

    /// The batch was not delivered, and stays queued. Returns whether there is a smaller one to try.
    pub(in crate::alert) fn shrink(&mut self, batch: &Batch, reason: FailureKind) -> bool {
        if reason == FailureKind::Unavailable {
            return false;
        }
        let [only] = &batch.alerts[..] else {
            self.limit = Some(batch.alerts.len().min(FINDINGS_LISTED) / 2);
            return true;
        };
        let refusals = self.refused.entry(only.identity()).or_default();
        if reason == FailureKind::TooLarge && !refusals.was_too_large {
            refusals.was_too_large = true;
            return true;
        }
        refusals.count += 1;
        false
    }

    fn has_notified(&self, key: &str, alert: &Alert) -> bool {
        self.saved.notified.get(key).is_some_and(|&notified| notified >= alert.severity)
    }

    fn unsent(&self, state: AlertState) -> impl Iterator<Item = (&String, &Alert)> {
        let began = self.firing.iter().filter(|(key, alert)| !self.has_notified(key, alert));
        let ended = self.saved.ended.iter().map(|(key, change)| {
            let was_never_sent =
                !self.saved.notified.contains_key(key) && self.now.since(change.at) < STALE;
            let state = if was_never_sent { AlertState::Firing } else { change.alert.state };
            (state, (key, &change.alert))
        });
        let all = began.map(|changes| (AlertState::Firing, changes)).chain(ended);
        all.filter(move |(own, _)| *own == state).map(|(_, changes)| changes)
    }
}

impl GroupTimer {
    /// Changes are due once no more have come for `quiet` rounds, unless a message of the same
    /// severity went out within `longest` rounds. No change waits more than `longest` rounds.
    fn observe(&mut self, changes: BTreeMap<String, Severity>, round: &AlertRound) {
        let Some(&highest) = changes.values().max() else {
            *self = Self { last_sent: self.last_sent, ..Self::default() };
            return;
        };
        let (first, last) = self.span.get_or_insert((round.at, round.at));
        if changes.keys().any(|key| !self.known.contains(key)) {
            *last = round.at;
        }
        let (quiet, longest) = if highest == Severity::Critical { (2, 6) } else { (5, 18) };
        let has_waited = |since, rounds| round.has_waited(since, rounds);
        let allows_next = |(at, severity)| highest > severity || has_waited(at, longest);
        let is_spaced = self.last_sent.is_none_or(allows_next);
        self.is_due |= has_waited(*first, longest) || (has_waited(*last, quiet) && is_spaced);
        self.known = changes.into_keys().collect();
    }
}
