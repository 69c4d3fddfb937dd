//! Queries many topics at once, and keeps an outage of many topics to a few findings.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Alert, Query, prelude::*};

use crate::TieredStorage;

/// The label of the finding that stands for the topics that have none of their own.
const OTHERS: [(&str, &str); 1] = [("topics", "others")];

/// Holds a figure for each topic. A topic without one reads as 0.
pub(crate) struct ByTopic(BTreeMap<String, Row>);

impl ByTopic {
    /// Use this for data that the rule can judge without.
    pub(crate) fn seen(query: Query) -> Self {
        Self::of(query.answer().seen())
    }

    pub(crate) fn of(rows: Vec<Row>) -> Self {
        Self(rows.into_iter().map(|row| (row.label("topic").to_owned(), row)).collect())
    }

    pub(crate) fn row(&self, topic: &str) -> Option<&Row> {
        self.0.get(topic)
    }

    pub(crate) fn get(&self, topic: &str) -> f64 {
        self.row(topic).map_or(0.0, |row| row.value)
    }

    pub(crate) fn time(&self, topic: &str) -> Duration {
        duration(self.get(topic))
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// Queries the increase of one operation's counters, leaving out those that did not rise.
pub(crate) fn rise<'r>(round: &'r Round, name: &str, operation: &str, over: Duration) -> Query<'r> {
    round.query(name).matching("operation", operation).over(over).increase().above(0)
}

/// Groups the topics by their configured window, so that each group needs only one query.
pub(crate) fn by_window<'t>(
    round: &Round,
    topics: impl Iterator<Item = &'t str>,
) -> BTreeMap<Duration, Vec<&'t str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for topic in topics {
        if let Some(window) = round.window_for(&labels(topic)) {
            groups.entry(window).or_default().push(topic);
        }
    }
    groups
}

pub(crate) fn labels(topic: &str) -> Labels {
    [("topic", topic)].into()
}

/// This rule's pending and firing findings, by topic.
pub(crate) fn alerts(round: &Round) -> BTreeMap<String, Alert> {
    let alerts = round.alerts().into_iter();
    alerts.filter_map(|alert| Some((alert.labels.get("topic")?.to_owned(), alert))).collect()
}

/// The fault of one topic. Its text is built only if it is reported.
pub(crate) struct TopicFault<'a> {
    pub topic: &'a str,
    pub severity: Severity,
    /// Among faults of equal severity, a higher weight is worse.
    pub weight: f64,
    pub finding: Box<dyn FnOnce() -> Finding + 'a>,
}

/// A topic keeps its own finding while its fault lasts, so that it does not seem fixed. `what`
/// begins the sentence "... in 12 more topics".
pub(crate) fn report(policy: &TieredStorage, round: &Round, mut all: Vec<TopicFault>, what: &str) {
    all.sort_by_key(|each| Reverse((each.severity, each.weight as u64)));
    let open = alerts(round);
    let (mut named, mut rest): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|each| open.contains_key(each.topic));
    let room = (policy.max_topics as usize).saturating_sub(named.len());
    // The other topics now get their own findings, so the shared one is not resolved.
    if !rest.is_empty() && rest.len() <= room && round.is_firing(OTHERS) {
        round.withdraw(OTHERS);
    }
    named.extend(rest.drain(..room.min(rest.len())));
    for TopicFault { topic, severity, finding, .. } in named {
        round.report(finding().label("topic", topic).severity(severity));
    }

    let count = human::count(rest.len() as f64, "more topic");
    let names = human::list(rest.iter().map(|each| each.topic), 3);
    if let Some(TopicFault { severity, finding, .. }) = rest.into_iter().next() {
        let mut worst = finding().labels(&OTHERS.into()).severity(severity);
        worst.summary = format!("{what} in {count} ({names}). The worst: {}", worst.summary);
        round.report(worst);
    }
}
