//! What one webhook has been told, and what it is owed.
//!
//! The news is the difference between the two, so a receiver that was away gets two messages and
//! not a backlog, and no finding that still fires is ever dropped.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    alert::{Round, shed},
    model::{Alert, AlertState, Severity, Transition},
    series::Timestamp,
};

pub(in crate::alert) const MAX_ENDED: usize = 1_000;
/// A finding that came and went unheard this long ago is told only as resolved.
const STALE: Duration = Duration::from_secs(10 * 60);
/// Waits are counted in rounds, but in rounds of no more than this.
const LONGEST_PACE: Duration = Duration::from_secs(10);

/// The part that outlasts a restart. Both are by [`Alert::identity`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::alert) struct Record {
    told: BTreeMap<String, Severity>,
    ended: BTreeMap<String, Transition>,
}

#[derive(Default)]
pub(in crate::alert) struct Ledger {
    pub record: Record,
    firing: BTreeMap<String, Alert>,
    now: Timestamp,
    began: Gathering,
    ended: Gathering,
}

/// The findings of one message, worst first. All have `state`.
#[derive(Debug)]
pub(in crate::alert) struct Batch {
    pub state: AlertState,
    pub alerts: Vec<Alert>,
    /// How many others the receiver knows to be firing.
    pub others: usize,
}

/// When the news of one state is due.
#[derive(Default)]
struct Gathering {
    known: BTreeSet<String>,
    /// When the first and the last of it came.
    span: Option<(Timestamp, Timestamp)>,
    last_sent: Option<(Timestamp, Severity)>,
    is_due: bool,
}

impl Ledger {
    pub(in crate::alert) fn resume(record: Record) -> Self {
        Self { record, ..Self::default() }
    }

    /// `firing` is what the routes give this receiver. Returns how many findings were dropped.
    pub(in crate::alert) fn observe<'a>(
        &mut self,
        firing: impl IntoIterator<Item = &'a Alert>,
        round: &Round,
    ) -> usize {
        let firing = firing.into_iter().map(|alert| (alert.identity(), alert.clone())).collect();
        let before = std::mem::replace(&mut self.firing, firing);
        let Record { told, ended } = &mut self.record;
        let resolved = round.transitions.iter().filter(|it| it.alert.state == AlertState::Resolved);
        for change in resolved.filter(|change| !change.alert.shadow) {
            let key = change.alert.identity();
            if told.contains_key(&key) || before.contains_key(&key) {
                ended.insert(key, change.clone());
            }
        }
        ended.retain(|key, _| !self.firing.contains_key(key));
        let dropped = shed(ended, MAX_ENDED, |change| (change.alert.severity, change.at));
        // One that has fallen below its route's severity is still owed its end. One that was
        // withdrawn is owed nothing: nobody knows it to be mended.
        let live = round.alerts.iter().filter(|alert| alert.is_live());
        let live: BTreeSet<_> = live.filter(|_| !told.is_empty()).map(Alert::identity).collect();
        told.retain(|key, _| live.contains(key) || ended.contains_key(key));

        self.now = round.at;
        let pace = round.interval.min(LONGEST_PACE);
        let outline =
            |state| self.news(state).map(|(key, it)| (key.clone(), it.severity)).collect();
        let (began, ended) = (outline(AlertState::Firing), outline(AlertState::Resolved));
        self.began.observe(began, round.at, pace);
        self.ended.observe(ended, round.at, pace);
        dropped
    }

    /// Findings that the receiver has yet to hear of.
    pub(in crate::alert) fn owed(&self) -> usize {
        self.news(AlertState::Firing).count() + self.news(AlertState::Resolved).count()
    }

    pub(in crate::alert) fn is_due(&self) -> bool {
        self.began.is_due || self.ended.is_due
    }

    /// The next message, until it is [settled](Self::settle).
    pub(in crate::alert) fn due(&self) -> Option<Batch> {
        let states = [(AlertState::Firing, &self.began), (AlertState::Resolved, &self.ended)];
        let (state, _) = states.into_iter().find(|(_, gathering)| gathering.is_due)?;
        let news = self.news(state).map(|(_, alert)| Alert { state, ..alert.clone() });
        let mut alerts: Vec<_> = news.collect();
        alerts.sort_by_key(|alert| (Reverse(alert.severity), alert.rank));
        let is_known = |(key, alert): &(&String, &Alert)| self.has_told(key, alert);
        let others = self.firing.iter().filter(is_known).count();
        (!alerts.is_empty()).then_some(Batch { state, alerts, others })
    }

    /// The batch was delivered, or is given up.
    pub(in crate::alert) fn settle(&mut self, batch: &Batch) {
        for alert in &batch.alerts {
            let key = alert.identity();
            if batch.state == AlertState::Firing {
                self.record.told.insert(key, alert.severity);
            } else {
                self.record.told.remove(&key);
                self.record.ended.remove(&key);
            }
        }
        let last_sent = batch.alerts.first().map(|worst| (self.now, worst.severity));
        let gathering =
            if batch.state == AlertState::Firing { &mut self.began } else { &mut self.ended };
        *gathering = Gathering { last_sent, ..Gathering::default() };
    }

    fn has_told(&self, key: &str, alert: &Alert) -> bool {
        self.record.told.get(key).is_some_and(|&told| told >= alert.severity)
    }

    fn news(&self, state: AlertState) -> impl Iterator<Item = (&String, &Alert)> {
        let began = self.firing.iter().filter(|(key, alert)| !self.has_told(key, alert));
        let ended = self.record.ended.iter().map(|(key, change)| {
            let is_unheard =
                !self.record.told.contains_key(key) && self.now.since(change.at) < STALE;
            (is_unheard, (key, &change.alert))
        });
        let all = began.map(|news| (true, news)).chain(ended);
        all.filter(move |(begins, _)| *begins == (state == AlertState::Firing))
            .map(|(_, news)| news)
    }
}

impl Gathering {
    /// News is due once no more has come for a few rounds, but not soon after a message that was
    /// as grave. It is due at the latest when the first of it has waited that long.
    fn observe(&mut self, news: BTreeMap<String, Severity>, now: Timestamp, pace: Duration) {
        let Some(&gravest) = news.values().max() else {
            *self = Self { last_sent: self.last_sent, ..Self::default() };
            return;
        };
        let (first, last) = self.span.get_or_insert((now, now));
        if news.keys().any(|key| !self.known.contains(key)) {
            *last = now;
        }
        let (quiet, longest) = if gravest == Severity::Critical { (2, 6) } else { (5, 18) };
        // Rounds are not evenly spaced to the millisecond.
        let has_waited = |since, rounds: u32| now.since(since) + pace / 2 >= pace * rounds;
        let is_spaced = self
            .last_sent
            .is_none_or(|(at, severity)| severity < gravest || has_waited(at, longest));
        self.is_due |= has_waited(*first, longest) || (has_waited(*last, quiet) && is_spaced);
        self.known = news.into_keys().collect();
    }
}
