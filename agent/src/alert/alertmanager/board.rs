//! What one Alertmanager should hold, in its own terms.
//!
//! Alertmanager notifies again whenever an alert joins a group, and inhibition only works one way
//! round. So the many reports of one absent broker cannot be made one page by rules alone. Every
//! agent therefore adds a *page* to its *reports*, with labels that are the same on every host.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    alert::{Round, receivers::Routed, reporter::Reporter, shed},
    model::{Alert, AlertState, Muting, Severity},
};

pub(in crate::alert) type Pairs = BTreeMap<String, String>;

/// The label that marks what one broker's absence causes, and its values.
pub(super) const ABSENCE: &str = "absence";
const REPORT: &str = "report";
const PAGE: &str = "page";
/// What a page has in common with its reports, beside the broker.
const AUDIENCE: [&str; 3] = ["cluster", "team", "severity"];
/// Beside those that the sandbox refuses, a plugin's label must not pass for one of these.
const OWN_LABELS: [&str; 4] = [ABSENCE, "drill", "instance", "node"];
/// An end that is dropped still comes about, when the alert expires.
const MAX_ENDED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(in crate::alert) struct Entry {
    pub labels: Pairs,
    pub annotations: Pairs,
    /// Only of one that Alertmanager lists.
    pub status: Value,
    #[serde(skip)]
    identity: String,
    #[serde(skip)]
    severity: Severity,
}

#[derive(Default)]
pub(in crate::alert) struct Board {
    firing: BTreeMap<Pairs, Entry>,
    ended: BTreeMap<Pairs, Entry>,
}

impl Board {
    /// Returns whether any label set began or ended, and how many ends were dropped.
    pub(in crate::alert) fn observe(&mut self, firing: &[Routed], round: &Round) -> (bool, usize) {
        let reporter = Reporter::of(round.node);
        let entries = firing.iter().map(|routed| Entry::new(routed, &reporter));
        let firing = entries.map(|entry| (entry.labels.clone(), entry)).collect();
        let mut before = std::mem::replace(&mut self.firing, firing);
        if before.keys().eq(self.firing.keys()) {
            return (false, 0);
        }
        let all = round.alerts.iter().chain(round.transitions.iter().map(|change| &change.alert));
        let fates: HashMap<_, _> = all.map(|alert| (alert.identity(), alert)).collect();
        before.retain(|labels, _| !self.firing.contains_key(labels));
        for entry in before.values_mut() {
            entry.end(fates.get(&entry.identity).copied());
        }
        self.ended.append(&mut before);
        self.ended.retain(|labels, _| !self.firing.contains_key(labels));
        (true, shed(&mut self.ended, MAX_ENDED, |entry| entry.severity))
    }

    /// The pages come first, since they inhibit their reports.
    pub(in crate::alert) fn firing(&self) -> Vec<Entry> {
        let pages = self.firing.values().filter_map(Entry::page);
        let pages: BTreeMap<_, _> = pages.map(|page| (page.labels.clone(), page)).collect();
        pages.into_values().chain(self.firing.values().cloned()).collect()
    }

    pub(in crate::alert) fn ended(&self) -> Vec<Entry> {
        self.ended.values().cloned().collect()
    }

    pub(super) fn owed(&self) -> usize {
        self.ended.len()
    }

    pub(in crate::alert) fn settle(&mut self, ended: &[Entry]) {
        ended.iter().for_each(|entry| drop(self.ended.remove(&entry.labels)));
    }
}

impl Entry {
    /// The cause is an annotation, so that a change of mind about it is no new alert.
    pub(in crate::alert) fn new(&Routed { team, alert }: &Routed, reporter: &Reporter) -> Self {
        let theirs = alert.labels.iter().map(|(key, value)| {
            let is_free = !OWN_LABELS.contains(&&**key) && key.starts_with(char::is_alphabetic);
            (format!("{}{key}", if is_free { "" } else { "label_" }), value.to_string())
        });
        let ours = pairs([
            ("alertname", Some(alert.rule.to_string())),
            ("policy", Some(alert.policy.to_string())),
            ("rule", Some(alert.rule.to_string())),
            ("severity", Some(alert.severity.to_string())),
            ("team", Some(team.into())),
            ("cluster", Some(reporter.cluster.clone())),
            ("node", reporter.node.map(|id| id.to_string())),
            ("instance", Some(reporter.host.clone())),
            (ABSENCE, (alert.muting == Muting::Fleet).then(|| REPORT.into())),
        ]);
        let annotations = pairs([
            ("summary", Some(alert.summary.clone())),
            ("description", Some(alert.advice.clone())),
            ("cause", alert.cause.clone()),
            ("runbook_url", alert.runbook.clone()),
            ("since", Some(alert.since.to_string())),
            ("rank", Some(alert.rank.to_string())),
            ("reported_by", Some(format!("{}/{} at {reporter}", alert.policy, alert.rule))),
        ]);
        let labels = theirs.chain(ours).collect();
        let (identity, severity) = (alert.identity(), alert.severity);
        Self { labels, annotations, status: Value::Null, identity, severity }
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn is_report(&self) -> bool {
        self.label(ABSENCE) == Some(REPORT)
    }

    fn page(&self) -> Option<Self> {
        let mut page = self.is_report().then(|| self.clone())?;
        page.labels.retain(|key, _| key == "broker" || AUDIENCE.contains(&key.as_str()));
        page.labels.insert("alertname".into(), "broker-away".into());
        page.labels.insert(ABSENCE.into(), PAGE.into());
        Some(page)
    }

    /// Alertmanager knows only one kind of end, so the text must tell the others from a recovery.
    fn end(&mut self, fate: Option<&Alert>) {
        let (outcome, preface) = match fate {
            Some(alert) if alert.state == AlertState::Resolved => ("resolved", String::new()),
            Some(alert) if alert.is_told() => {
                ("superseded", format!("Not mended, but goes on as {}: ", alert.severity))
            }
            _ => ("withdrawn", "No longer watched, and not known to be mended: ".into()),
        };
        self.annotations.insert("outcome".into(), outcome.into());
        self.annotations.entry("summary".into()).or_default().insert_str(0, &preface);
    }
}

/// Of the pages that Alertmanager holds, those that no agent has a report for any more. A report
/// that names no broker may be about any, but it must not keep a page alive past its silence.
pub(in crate::alert) fn idle_pages(held: &[Entry], just_ended: &[Entry]) -> Vec<Entry> {
    // Under a clock that is ahead of Alertmanager's, an end takes a moment to come about.
    let has_ended = |entry: &Entry| just_ended.iter().any(|each| each.labels == entry.labels);
    let reports: Vec<_> = held.iter().filter(|it| it.is_report() && !has_ended(it)).collect();
    let backs = |report: &Entry, page: &Entry| {
        let is_silenced = page.status["silencedBy"][0].is_string();
        let (blamed, paged) = (report.label("broker"), page.label("broker"));
        AUDIENCE.iter().all(|key| report.label(key) == page.label(key))
            && (blamed == paged || (!is_silenced && blamed.zip(paged).is_none()))
    };
    let last_words: Vec<_> = just_ended.iter().filter_map(Entry::page).collect();
    let pages = held.iter().filter(|entry| entry.label(ABSENCE) == Some(PAGE));
    let idle = pages.filter(|page| !reports.iter().any(|report| backs(report, page)));
    idle.map(|page| last_words.iter().find(|it| it.labels == page.labels).unwrap_or(page).clone())
        .collect()
}

fn pairs<const N: usize>(all: [(&str, Option<String>); N]) -> Pairs {
    let given = all.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    given.filter(|(_, value)| !value.is_empty()).collect()
}
