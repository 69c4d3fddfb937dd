//! Decides which events stay where there is no room for all.

use std::{collections::HashMap, time::Duration};

use super::period::Period;
use crate::{
    model::{Event, EventKind},
    series::Timestamp,
    timeline::{Entry, Incident},
};

const KEY_EVENTS: usize = 12;

/// The most important is 0.
fn rank(event: &Event) -> u8 {
    let label = |key| event.labels.get(key).unwrap_or_default();
    match event.kind {
        EventKind::BrokerExit | EventKind::BrokerFrozen | EventKind::BrokerStart => 0,
        EventKind::Finding if label("shadow") == "true" || label("severity") == "info" => 5,
        EventKind::Finding if label("severity") == "critical" => 1,
        EventKind::Config | EventKind::Quota | EventKind::Maintenance => 2,
        EventKind::Finding | EventKind::Action => 3,
        EventKind::AgentStart | EventKind::AgentStop | EventKind::Gap => 3,
        EventKind::Log if ["FATAL", "ERROR"].contains(&&*label("level").to_uppercase()) => 4,
        EventKind::Leader | EventKind::Isr | EventKind::PeerFinding => 4,
        _ => 5,
    }
}

/// Cuts `items`, which are in the order of time, and returns how many from `from` on were cut.
///
/// Of events that are equally important, those nearest to a death or a finding stay. The last
/// event counts as one, since a death may follow it.
pub(super) fn cut<T>(
    items: &mut Vec<T>,
    most: usize,
    from: Timestamp,
    event_of: impl Fn(&T) -> &Event,
) -> usize {
    if items.len() <= most {
        return 0;
    }
    let events = || items.iter().map(&event_of);
    let is_trouble =
        |event: &&Event| matches!(event.kind, EventKind::BrokerExit | EventKind::Finding);
    let troubles = events().filter(is_trouble).chain(events().next_back());
    let troubles = Vec::from_iter(troubles.map(|event| event.at));
    let keys = events().enumerate().map(|(index, event)| {
        (
            event.at < from,
            rank(event),
            distance_to_nearest(&troubles, event.at),
            items.len() - index,
        )
    });
    let keys = Vec::from_iter(keys);
    let first_cut = *keys.clone().select_nth_unstable(most).1;
    let mut stays = keys.iter().map(|key| *key < first_cut);
    items.retain(|_| stays.next() == Some(true));
    keys.iter().filter(|key| **key >= first_cut && !key.0).count()
}

fn distance(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

fn distance_to_nearest(times: &[Timestamp], at: Timestamp) -> Duration {
    let next = times.partition_point(|time| *time < at);
    let around = times.iter().skip(next.saturating_sub(1)).take(2);
    around.map(|time| distance(*time, at)).min().unwrap_or_default()
}

/// The few entries that tell the story of an incident, in the order of time.
pub(super) fn key_events(incident: &Incident, period: Period) -> Vec<Entry> {
    let mut entries = Vec::from_iter(incident.timeline.iter().enumerate());
    entries.retain(|(_, entry)| is_part_of(entry, incident, period));
    entries.sort_by_key(|(_, entry)| (rank(&entry.event), distance(entry.at, incident.began)));
    let mut taken = HashMap::new();
    entries.retain(|(_, Entry { event, .. })| {
        let most = match event.kind {
            EventKind::BrokerExit | EventKind::BrokerStart | EventKind::Action => 4,
            EventKind::Config | EventKind::Quota | EventKind::Maintenance => 3,
            EventKind::Log if rank(event) == 4 => 2,
            EventKind::Log => 0,
            _ => 1,
        };
        let likeness = ["rule", "state"].map(|key| event.labels.get(key));
        let count = taken.entry((event.kind, likeness)).or_insert(0);
        *count += 1;
        *count <= most
    });
    entries.truncate(KEY_EVENTS);
    entries.sort_by_key(|(index, _)| *index);
    entries.into_iter().map(|(_, entry)| entry.clone()).collect()
}

/// An incident's timeline also has what merely happened at about the same time.
fn is_part_of(entry: &Entry, incident: &Incident, period: Period) -> bool {
    let is_after = incident.ended.is_some_and(|ended| entry.at > ended);
    let label = |key| entry.event.labels.get(key).unwrap_or_default();
    match entry.event.kind {
        EventKind::Finding if is_after && label("state") == "firing" => false,
        EventKind::Finding => {
            incident.others.iter().chain([&incident.main]).any(|span| span.rule == label("rule"))
        }
        EventKind::AgentStart | EventKind::AgentStop => entry.at >= incident.began && !is_after,
        EventKind::BrokerStart => entry.at >= period.from,
        EventKind::Log => !is_after,
        _ => true,
    }
}
