//! Turns events into the lines of a timeline, and picks those of one incident.

use std::{
    collections::{HashMap, HashSet},
    ops::{Range, RangeInclusive},
    time::Duration,
};

use brokerguard_sdk::human;

use super::{Host, Incident, Span, UNCHANGED_AT, spans::time_in, time::clock, utc};
use crate::{
    model::{Event, EventKind, Severity},
    series::{Labels, Timestamp},
};

/// Each agent looks for changes once a minute, so two can see the same one this far apart.
const SEEN_APART: Duration = Duration::from_secs(90);
/// What people do can take this long to have an effect.
const CHANGES_FROM: Duration = Duration::from_secs(60 * 60);

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The event's time, except for a change that was noticed after an incident that it may precede.
    pub at: Timestamp,
    /// It can be read alone. For a finding, it adds the rule and the state to the event's text.
    pub text: String,
    /// The hosts that saw it.
    pub hosts: Vec<String>,
    /// The first of the events that it stands for.
    pub event: Event,
}

/// The events of all hosts, in the order of time. What several of them saw is one entry.
pub fn merge(hosts: &[Host]) -> Vec<Entry> {
    let mut all = Vec::from_iter(hosts.iter().flat_map(of_host));
    all.sort_by_key(|entry| entry.at);
    if hosts.len() == 1 {
        return all;
    }
    let mut merged: Vec<Entry> = Vec::new();
    let mut latest = HashMap::<(EventKind, String), usize>::new();
    let mut seen = HashSet::new();
    for entry in all {
        // Two recordings of one host may overlap.
        if !seen.insert((entry.hosts.clone(), entry.at, entry.text.clone())) {
            continue;
        }
        let key = (entry.event.kind, entry.text.clone());
        if is_seen_by_all(entry.event.kind)
            && let Some(first) = latest.get(&key).map(|&index| &mut merged[index])
            && entry.at.since(first.at) <= SEEN_APART
            && !first.hosts.contains(&entry.hosts[0])
        {
            first.hosts.extend(entry.hosts);
            continue;
        }
        latest.insert(key, merged.len());
        merged.push(entry);
    }
    merged
}

fn is_seen_by_all(kind: EventKind) -> bool {
    use EventKind::{Action, Config, Finding, Isr, Leader, Log, Quota};
    matches!(kind, Finding | Action | Log | Config | Quota | Leader | Isr)
}

fn of_host(host: &Host) -> Vec<Entry> {
    let entry =
        |event: Event, text| Entry { at: event.at, text, hosts: vec![host.name.to_owned()], event };
    let mut entries = Vec::new();
    let mut is_agent_running = false;
    for event in host.events.iter().filter(|event| event.kind != EventKind::PeerFinding) {
        let text = match event.kind {
            EventKind::Finding => describe_finding(event),
            EventKind::AgentStart if is_agent_running => format!(
                "{}. Its last run has no end in history: it was killed, it crashed, or the host went down",
                event.text.trim_end_matches('.')
            ),
            _ => event.text.clone(),
        };
        if matches!(event.kind, EventKind::AgentStart | EventKind::AgentStop) {
            is_agent_running = event.kind == EventKind::AgentStart;
        }
        entries.push(entry(event.clone(), text));
    }
    for gap in host.gaps.iter().map(gap) {
        let text = gap.text.clone();
        entries.push(entry(gap, text));
    }
    entries
}

fn gap(Range { start, end }: &Range<Timestamp>) -> Event {
    let length = human::duration(end.since(*start));
    Event {
        at: *start,
        kind: EventKind::Gap,
        labels: Labels::new([("until", end.to_string())]),
        text: format!("Nothing was recorded for {length}, until {}", utc(*end)),
    }
}

fn describe_finding(event: &Event) -> String {
    let finding = Span::stated_by(event, "");
    let is_shadow = event.labels.get("shadow") == Some("true");
    match event.labels.get("state") {
        Some("resolved") => format!("{} resolved", finding.name()),
        Some("withdrawn") => format!("{} was withdrawn, and may not be over", finding.name()),
        _ => describe_firing(&finding, is_shadow),
    }
}

fn describe_firing(finding: &Span, is_shadow: bool) -> String {
    let notes =
        [finding.cause.as_deref(), finding.muted.then_some("muted"), is_shadow.then_some("shadow")];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" [{note}]")).collect();
    format!("{} {}{notes}: {}", finding.severity, finding.rule, finding.summary)
}

/// The lists are those of all hosts. `gaps` are apart, since one may begin long before the window.
pub(super) fn around(
    incident: &Incident,
    window: &RangeInclusive<Timestamp>,
    entries: &[Entry],
    gaps: &[&Entry],
    spans: &[&Span],
) -> Vec<Entry> {
    let mut timeline = Vec::from_iter(already_firing(incident, window, spans));
    let start = entries.partition_point(|entry| entry.at < incident.first_sign() - CHANGES_FROM);
    let end = entries.partition_point(|entry| entry.at <= *window.end() + CHANGES_FROM);
    let near = entries[start..end].iter().filter(|entry| is_relevant(entry, incident, window));
    timeline.extend(near.map(|entry| placed(entry, incident.began)));
    let is_in_window = |gap: &&Entry| {
        let until = time_in(&gap.event, "until");
        gap.at <= *window.end() && until.is_some_and(|until| until >= *window.start())
    };
    timeline.extend(gaps.iter().copied().filter(is_in_window).cloned());
    timeline.sort_by_key(|entry| entry.at);
    fold_repeats(timeline, incident.began)
}

/// These findings fired before the window, or before the oldest event that history still has.
fn already_firing<'a>(
    incident: &'a Incident,
    window: &'a RangeInclusive<Timestamp>,
    spans: &'a [&'a Span],
) -> impl Iterator<Item = Entry> + 'a {
    let earlier = spans.iter().filter(|span| span.fired < *window.start() || !span.has_event);
    let earlier = earlier.filter(|span| span.began <= *window.end() && !span.rule.is_empty());
    earlier.filter(|span| span.lasts_until(incident.began)).map(|span| {
        let severity = span.severity.to_string();
        let labels = [("policy", &*span.policy), ("rule", &*span.rule), ("severity", &*severity)];
        let labels = Labels::new(labels.into_iter().chain([("state", "firing")]));
        let (at, text) = (span.began, span.summary.clone());
        let event = Event { at, kind: EventKind::Finding, labels, text };
        Entry { at, text: describe_firing(span, false), hosts: vec![span.host.clone()], event }
    })
}

fn is_relevant(entry: &Entry, incident: &Incident, window: &RangeInclusive<Timestamp>) -> bool {
    let Entry { at, event, .. } = entry;
    match event.kind {
        EventKind::Config | EventKind::Quota => {
            at <= window.end()
                || time_in(event, UNCHANGED_AT).is_some_and(|it| it <= incident.began)
        }
        EventKind::Gap => false,
        EventKind::Finding => {
            window.contains(at)
                && event.labels.get("shadow") != Some("true")
                && event.labels.get("severity") != Some(&Severity::Info.to_string())
        }
        _ => window.contains(at),
    }
}

/// A setting is read once a minute, so its effect can be seen before the change is.
fn placed(entry: &Entry, began: Timestamp) -> Entry {
    let is_setting = matches!(entry.event.kind, EventKind::Config | EventKind::Quota);
    let mut entry = entry.clone();
    let Some(unchanged) = time_in(&entry.event, UNCHANGED_AT) else { return entry };
    let may_be_first = is_setting && (unchanged..=entry.at).contains(&began);
    if may_be_first || entry.at.since(unchanged) > SEEN_APART {
        let (from, to) = (clock(unchanged), clock(entry.at));
        entry.text += &format!(" (at some time between {from} and {to})");
    }
    if may_be_first {
        entry.at = began - Duration::from_millis(1);
    }
    entry
}

/// An error that is logged again and again, or a replica that keeps dropping out, is one entry.
/// What came before the start is never folded together with what followed.
fn fold_repeats(timeline: Vec<Entry>, began: Timestamp) -> Vec<Entry> {
    let mut folded: Vec<(Entry, u64, Timestamp)> = Vec::new();
    let mut places = HashMap::new();
    for entry in timeline {
        let (at, count) = (entry.at, entry.event.labels.get("count"));
        let (likeness, times) = match entry.event.kind {
            EventKind::Log => (
                entry.text.replace(|c: char| c.is_ascii_digit(), ""),
                count.and_then(|count| count.parse().ok()).unwrap_or(1),
            ),
            EventKind::Leader | EventKind::Isr => (entry.text.clone(), 1),
            _ => {
                folded.push((entry, 1, at));
                continue;
            }
        };
        let key = (entry.event.kind, likeness, entry.hosts.clone(), at < began);
        let place = *places.entry(key).or_insert(folded.len());
        match folded.get_mut(place) {
            Some((_, total, last)) => (*total, *last) = (total.saturating_add(times), at),
            None => folded.push((entry, times, at)),
        }
    }
    let finish = |(mut entry, total, last): (Entry, u64, Timestamp)| {
        if total > 1 {
            let until =
                if last > entry.at { format!(", until {}", clock(last)) } else { "".into() };
            entry.text += &format!(" ({} times{until})", human::number(total as f64));
        }
        entry
    };
    folded.into_iter().map(finish).collect()
}
