//! Finds changes to what was set at run time: on topics, on the broker, and as quotas.

use std::{collections::BTreeMap, sync::Arc};

use brokerguard_sdk::human;
use itertools::Itertools;

use super::Between;
use crate::{
    collect::broker_log::mask,
    kafka::{Each, Entity, Name, Quotas, Setting, SettingSource, Settings},
    model::{Event, EventKind, TopicSettings, may_be_secret, text},
    series::Timestamp,
};

/// For topics, for the broker and for quotas, in one round. One more event counts the rest.
const MOST_EVENTS: usize = 10;
const NAMED: usize = 3;
const LONGEST_TEXT: usize = 100;
const HIDDEN: &str = "a hidden value";
/// Kafka shows these as set whenever the same setting in milliseconds is.
const SYNONYMS: [&str; 3] = [".hours", ".minutes", "log.flush.scheduler.interval.ms"];

type Values = BTreeMap<String, String>;
/// The values of each topic or client.
type Table = BTreeMap<Arc<str>, Values>;

/// What is set on the topics themselves. A default that changes is a change of the broker.
pub(in crate::collect) struct TopicOverrides {
    table: Table,
    /// Otherwise only [`TopicSettings::KEYS`] were read.
    has_all_keys: bool,
}

impl TopicOverrides {
    pub(in crate::collect) fn new(replies: &Each<Arc<str>, Settings>, has_all_keys: bool) -> Self {
        let own = |settings: &Settings| -> Values {
            let own = settings.iter().filter(|(_, it)| it.source == SettingSource::Topic);
            own.map(|(key, setting)| (key.clone(), value_of(key, setting).into())).collect()
        };
        let read =
            replies.iter().filter_map(|(name, it)| Some((name.clone(), own(it.as_ref().ok()?))));
        Self { table: read.collect(), has_all_keys }
    }
}

#[derive(Default)]
pub(super) struct SettingChanges {
    topics: Option<(Timestamp, TopicOverrides)>,
    broker: Option<(Timestamp, Values)>,
    quotas: Option<(Timestamp, Table)>,
}

#[derive(Clone, Copy)]
enum Scope {
    Topic,
    Broker,
    Quota,
}

struct Change<'a> {
    subject: &'a str,
    key: &'a str,
    from: Option<&'a str>,
    to: Option<&'a str>,
}

impl SettingChanges {
    pub(super) fn topics(&mut self, at: Timestamp, now: TopicOverrides) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some((then, before)) = &self.topics {
            // A topic that is new here may be old elsewhere, so its settings are no change.
            let both =
                now.table.iter().filter_map(|(name, it)| Some((name, before.table.get(name)?, it)));
            let changes = both.flat_map(|(name, old, new)| differences(name, old, new));
            let has_all_keys = before.has_all_keys && now.has_all_keys;
            let changes =
                changes.filter(|it| has_all_keys || TopicSettings::KEYS.contains(&it.key));
            events = Scope::Topic.events(changes, Between { before: *then, now: at });
        }
        self.topics = Some((at, now));
        events
    }

    pub(super) fn broker(&mut self, at: Timestamp, all: &Settings, id: Option<i32>) -> Vec<Event> {
        let Some(id) = id else { return Vec::new() };
        let dynamic = all.iter().filter_map(|(key, setting)| {
            let level = match setting.source {
                SettingSource::Broker => format!("broker {id}"),
                SettingSource::Cluster => "all brokers".into(),
                _ => return None,
            };
            let is_synonym = SYNONYMS.iter().any(|end| key.ends_with(end));
            (!is_synonym).then(|| (key.clone(), format!("{} for {level}", value_of(key, setting))))
        });
        let now = Values::from_iter(dynamic);
        let mut events = Vec::new();
        if let Some((then, before)) = &self.broker {
            let between = Between { before: *then, now: at };
            events = Scope::Broker.events(differences("", before, &now), between);
        }
        self.broker = Some((at, now));
        events
    }

    pub(super) fn quotas(&mut self, at: Timestamp, quotas: &Quotas) -> Vec<Event> {
        let now = Table::from_iter(quotas.iter().map(|(entity, limits)| {
            let values = limits.iter().map(|(key, limit)| (key.clone(), limit.to_string()));
            (name_of(entity).into(), values.collect())
        }));
        let mut events = Vec::new();
        if let Some((then, before)) = &self.quotas {
            let none = Values::new();
            let changes = before.keys().merge(now.keys()).dedup().flat_map(|name| {
                differences(name, before.get(name).unwrap_or(&none), now.get(name).unwrap_or(&none))
            });
            events = Scope::Quota.events(changes, Between { before: *then, now: at });
        }
        self.quotas = Some((at, now));
        events
    }
}

/// A secret is neither kept nor compared. So history shows only that it was set or removed.
fn value_of<'a>(key: &str, setting: &'a Setting) -> &'a str {
    match setting.value.as_deref() {
        _ if may_be_secret(key) => HIDDEN,
        None => HIDDEN,
        Some("") => "an empty value",
        Some(value) => value,
    }
}

fn name_of(entity: &Entity) -> String {
    let parts = [("user", &entity.user), ("client-id", &entity.client_id)];
    let mut parts = parts.into_iter().filter_map(|(kind, name)| match name.as_ref()? {
        Name::Default => Some(format!("the default {kind}")),
        Name::Exact(name) => Some(format!("{kind} {name:?}")),
    });
    parts.join(" with ")
}

fn differences<'a>(
    subject: &'a str,
    before: &'a Values,
    now: &'a Values,
) -> impl Iterator<Item = Change<'a>> {
    before.keys().merge(now.keys()).dedup().filter_map(move |key| {
        let [from, to] = [before, now].map(|values| values.get(key).map(String::as_str));
        (from != to).then_some(Change { subject, key, from, to })
    })
}

impl Scope {
    /// One key that changed on many topics or clients is one event.
    fn events<'a>(self, changes: impl Iterator<Item = Change<'a>>, between: Between) -> Vec<Event> {
        let changes = changes.sorted_by_key(|change| change.key).collect_vec();
        let by_key = changes.chunk_by(|one, other| one.key == other.key);
        let is_apart = |all: &[Change]| all.len() <= NAMED && !is_alike(all);
        let mut groups =
            by_key.flat_map(|all| all.chunks(if is_apart(all) { 1 } else { all.len() }));
        let first = groups.by_ref().take(MOST_EVENTS);
        let mut events = Vec::from_iter(first.map(|group| self.event(group, between)));
        let rest = groups.flatten().collect_vec();
        if !rest.is_empty() {
            let keys = human::list(rest.iter().map(|change| shortened(change.key)).dedup(), NAMED);
            let text = format!("{}, to {keys}", human::count(rest.len() as f64, "more change"));
            events.push(between.event(self.kind(), vec![("count", rest.len().to_string())], text));
        }
        events
    }

    /// `group` is not empty, and has one key.
    fn event(self, group: &[Change], between: Between) -> Event {
        let Change { subject, key, from, to } = group[0];
        let (subject, key) = (shortened(subject), shortened(key));
        let mut labels = vec![("key", key.clone()), ("count", group.len().to_string())];
        let names = human::list(group.iter().map(|change| shortened(change.subject)), NAMED);
        let whose = match (self, group.len()) {
            (Self::Broker, _) => "Broker config".into(),
            (Self::Topic, 1) => {
                labels.push(("topic", subject));
                format!("Config of topic {names}")
            }
            (Self::Topic, _) => format!("Config of topics {names}"),
            (Self::Quota, count) => {
                labels.extend((count == 1).then_some(("entity", subject)));
                format!("Quota of {names}")
            }
        };
        let [from, to] = [from, to].map(|value| value.map(|value| shortened(&mask(value))));
        let what = match (&from, &to) {
            (Some(from), Some(to)) if is_alike(group) => format!("changed from {from} to {to}"),
            (None, Some(to)) if is_alike(group) => format!("was set to {to}"),
            (Some(from), None) if is_alike(group) => format!("was removed; it was {from}"),
            _ => "changed".into(),
        };
        if is_alike(group) {
            labels
                .extend(from.map(|from| ("from", from)).into_iter().chain(to.map(|to| ("to", to))));
        }
        between.event(self.kind(), labels, format!("{whose}: {key} {what}"))
    }

    fn kind(self) -> EventKind {
        match self {
            Self::Topic | Self::Broker => EventKind::Config,
            Self::Quota => EventKind::Quota,
        }
    }
}

fn is_alike(changes: &[Change]) -> bool {
    changes.iter().map(|change| (change.from, change.to)).all_equal()
}

fn shortened(text: &str) -> String {
    text::shortened(text, LONGEST_TEXT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Error;

    const AT: fn(u64) -> Timestamp = Timestamp::from_millis;

    fn settings(source: SettingSource, values: &[(&str, &str)]) -> Settings {
        let setting = |value: &str| Setting { value: Some(value.into()), source };
        values.iter().map(|(key, value)| (key.to_string(), setting(value))).collect()
    }

    fn topics(count: usize, values: &[(&str, &str)], has_all_keys: bool) -> TopicOverrides {
        let topic =
            |number| (format!("t{number:03}").into(), Ok(settings(SettingSource::Topic, values)));
        TopicOverrides::new(&(0..count).map(topic).collect(), has_all_keys)
    }

    fn texts(events: Vec<Event>) -> Vec<String> {
        events.into_iter().map(|event| event.text).collect()
    }

    #[test]
    fn one_change_to_many_topics_is_one_event_and_a_new_topic_is_none() {
        let mut changes = SettingChanges::default();
        assert!(changes.topics(AT(1), topics(1, &[("retention.ms", "9")], true)).is_empty());
        assert!(changes.topics(AT(2), topics(500, &[("retention.ms", "9")], true)).is_empty());
        let events = changes.topics(AT(3), topics(500, &[("retention.ms", "1")], true));
        assert_eq!(events[0].labels.get("unchanged_at"), Some("1970-01-01T00:00:00.002Z"));
        let text =
            "Config of topics t000, t001, t002 and 497 more: retention.ms changed from 9 to 1";
        assert_eq!(texts(events), [text]);
    }

    #[test]
    fn what_was_not_read_has_not_been_removed() {
        let mut changes = SettingChanges::default();
        let set = || topics(1, &[("flush.ms", "1")], true);
        let refused = Each::from([("t000".into(), Err(Error::Failed(-1)))]);
        for now in [set(), topics(1, &[], false), set(), TopicOverrides::new(&refused, true), set()]
        {
            assert!(changes.topics(AT(1), now).is_empty());
        }
        let removed = texts(changes.topics(AT(2), topics(1, &[], true)));
        assert_eq!(removed, ["Config of topic t000: flush.ms was removed; it was 1"]);
    }

    #[test]
    fn a_login_inside_an_ordinary_setting_is_masked() {
        let mut changes = SettingChanges::default();
        changes.topics(AT(1), topics(1, &[], true));
        let url = [("mirror.url", "https://user:hunter2@example.org")];
        let events = format!("{:?}", changes.topics(AT(2), topics(1, &url, true)));
        assert!(events.contains("example.org") && !events.contains("hunter2"), "{events}");
    }

    #[test]
    fn only_dynamic_broker_settings_count_and_a_secret_is_never_shown() {
        let mut changes = SettingChanges::default();
        let mut see =
            |source, values: &[_]| changes.broker(AT(1), &settings(source, values), Some(2));
        assert!(see(SettingSource::File, &[("num.io.threads", "8")]).is_empty());
        assert!(see(SettingSource::File, &[("num.io.threads", "9")]).is_empty());
        let values = [("log.retention.hours", "168"), ("my.Password", "hunter2"), ("x", "1")];
        let events = see(SettingSource::Cluster, &values);
        assert!(!format!("{events:?}").contains("hunter2"));
        assert_eq!(
            texts(events),
            [
                "Broker config: my.Password was set to a hidden value for all brokers",
                "Broker config: x was set to 1 for all brokers"
            ]
        );
    }

    #[test]
    fn events_are_bounded_in_number_and_size() {
        let mut changes = SettingChanges::default();
        changes.topics(AT(1), topics(1, &[], true));
        let (keys, long) = ((10..60).map(|n| format!("k{n}")).collect_vec(), "é".repeat(9000));
        let values = keys.iter().map(|key| (&**key, &*long)).collect_vec();
        let events = texts(changes.topics(AT(2), topics(1, &values, true)));
        assert_eq!(events[MOST_EVENTS..], ["40 more changes, to k20, k21, k22 and 37 more"]);
        assert!(events.iter().all(|text| text.len() < 300));
    }

    #[test]
    fn a_quota_is_told_when_it_is_set_changed_and_removed() {
        let entity = Entity { user: Some(Name::Default), client_id: Some(Name::Exact("a".into())) };
        let mut changes = SettingChanges::default();
        let mut see = |limit: Option<f64>| {
            let quota = limit.map(|limit| (entity.clone(), [("rate".to_owned(), limit)].into()));
            texts(changes.quotas(AT(1), &Quotas::from_iter(quota))).concat()
        };
        assert_eq!([see(None), see(None)], ["", ""]);
        let whose = "Quota of the default user with client-id \"a\"";
        assert_eq!(see(Some(1e6)), format!("{whose}: rate was set to 1000000"));
        assert_eq!(see(Some(0.5)), format!("{whose}: rate changed from 1000000 to 0.5"));
        assert_eq!(see(None), format!("{whose}: rate was removed; it was 0.5"));
    }
}
