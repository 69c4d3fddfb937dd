//! What one Alertmanager should hold, and the ends that it must still be sent.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    api_alert::{ApiAlert, LabelMap},
    pages::{Held, Pages},
};
use crate::{
    alert::{is_page, remove_least_important, routing::RoutedRound},
    model::Severity,
    series::Timestamp,
};

/// An end that is dropped still happens, when the alert expires.
pub(in crate::alert) const MAX_ENDED: usize = 10_000;

#[derive(Default)]
pub(in crate::alert) struct AlertmanagerState {
    firing: BTreeMap<LabelMap, ApiAlert>,
    ended: BTreeMap<LabelMap, ApiAlert>,
    pub pages: Pages,
    /// The time and the wait_unit of the last round.
    pub last_round: Option<(Timestamp, Duration)>,
}

/// The part that outlasts a restart, so that the next run ends what this one began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::alert) struct SavedAlertmanager {
    firing: Vec<ApiAlert>,
    ended: Vec<ApiAlert>,
    pages: Pages,
}

impl AlertmanagerState {
    pub(in crate::alert) fn resume(saved: SavedAlertmanager) -> Self {
        let SavedAlertmanager { firing, ended, pages } = saved;
        Self { firing: by_labels(firing), ended: by_labels(ended), pages, last_round: None }
    }

    pub(in crate::alert) fn posted(&self) -> SavedAlertmanager {
        let firing = most_severe_first(&self.firing);
        SavedAlertmanager { firing, ended: self.ended(), pages: self.pages.clone() }
    }

    /// Returns whether any label set began or ended or got a new cause, and how many ends were dropped.
    pub(in crate::alert) fn observe(&mut self, routed: &RoutedRound) -> (bool, usize) {
        let RoutedRound { firing, round, reporter } = routed;
        self.last_round = Some((round.at, round.wait_unit()));
        let firing = by_labels(firing.iter().map(|routed| ApiAlert::new(routed, reporter)));
        let mut before = std::mem::replace(&mut self.firing, firing);
        if before.keys().eq(self.firing.keys()) {
            let mut pairs = before.values().zip(self.firing.values());
            let differ = |(old, new): (&ApiAlert, &ApiAlert)| {
                old.annotations.get("cause") != new.annotations.get("cause")
            };
            return (pairs.any(differ), 0);
        }
        self.pages.observe(&reports(&self.firing), round.at);
        let all = round.alerts.iter().chain(round.transitions.iter().map(|change| &change.alert));
        let latest: HashMap<_, _> = all.map(|alert| (alert.identity(), alert)).collect();
        before.retain(|labels, _| !self.firing.contains_key(labels));
        for entry in before.values_mut() {
            entry.end(latest.get(&entry.identity).copied());
        }
        self.ended.append(&mut before);
        self.ended.retain(|labels, _| !self.firing.contains_key(labels));
        (true, remove_least_important(&mut self.ended, MAX_ENDED, |entry| entry.severity).len())
    }

    /// The cluster, if this agent reports an absent broker in it.
    pub(super) fn reported_cluster(&self) -> Option<String> {
        reports(&self.firing).first()?.label("cluster").map(String::from)
    }

    /// What to post. The pages come first, since they inhibit their reports.
    pub(in crate::alert) fn pages_and_firing(&mut self, held: Held) -> Vec<ApiAlert> {
        let pages = self.pages.agree(&reports(&self.firing), held);
        pages.into_iter().chain(most_severe_first(&self.firing)).collect()
    }

    pub(in crate::alert) fn sent(&self) -> BTreeMap<String, Severity> {
        self.firing.values().map(|entry| (entry.identity.clone(), entry.severity)).collect()
    }

    pub(in crate::alert) fn ended(&self) -> Vec<ApiAlert> {
        most_severe_first(&self.ended)
    }

    pub(in crate::alert) fn queued(&self) -> usize {
        self.ended.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.firing.is_empty() && self.ended.is_empty()
    }

    pub(in crate::alert) fn has_page(&self) -> bool {
        self.firing.values().any(|it| is_page(it.label("rule").unwrap_or_default(), it.severity))
    }

    pub(in crate::alert) fn mark_delivered(&mut self, ended: &[ApiAlert]) {
        for entry in ended {
            self.ended.remove(&entry.labels);
        }
    }
}

fn by_labels(entries: impl IntoIterator<Item = ApiAlert>) -> BTreeMap<LabelMap, ApiAlert> {
    entries.into_iter().map(|entry| (entry.labels.clone(), entry)).collect()
}

fn reports(entries: &BTreeMap<LabelMap, ApiAlert>) -> Vec<&ApiAlert> {
    entries.values().filter(|entry| entry.is_report()).collect()
}

/// If Alertmanager fails in the middle of a long list, it has those that matter most.
fn most_severe_first(entries: &BTreeMap<LabelMap, ApiAlert>) -> Vec<ApiAlert> {
    entries.values().sorted_by_key(|entry| Reverse(entry.severity)).cloned().collect()
}
