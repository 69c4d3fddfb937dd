//! Reads the settings of topics, and leaves a rule undecided about those that are unknown.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use crate::{Gap, Labels, Round};

/// What the host knows of one setting of one topic.
#[derive(Clone, Debug, PartialEq)]
pub enum TopicSetting<T> {
    /// The topic has this value.
    Value(T),
    /// The topic certainly has no replica here, or no such setting.
    Absent,
    /// The setting could not be read.
    Unknown(Gap),
}

impl<T> TopicSetting<T> {
    /// Returns the value, if there is one. Use it for optional details, such as advice.
    pub fn seen(self) -> Option<T> {
        match self {
            Self::Value(value) => Some(value),
            Self::Absent | Self::Unknown(_) => None,
        }
    }
}

/// The topics whose settings a rule asked for and did not get.
#[derive(Default)]
pub(crate) struct UnknownTopics {
    reason: Option<String>,
    topics: BTreeSet<String>,
    /// If the rule asked about all topics, these are the ones that it got.
    all_but: Option<BTreeSet<String>>,
}

impl UnknownTopics {
    fn note(&mut self, key: &str, gap: Gap) {
        self.reason.get_or_insert_with(|| format!("the topic setting {key} {gap}"));
    }

    /// A finding or wish that names no topic may depend on any topic.
    fn may_concern(&self, labels: &Labels) -> bool {
        let Some(topic) = labels.get("topic") else { return true };
        self.topics.contains(topic) || self.all_but.as_ref().is_some_and(|got| !got.contains(topic))
    }
}

impl Round<'_> {
    /// Returns one setting of a topic that has a replica here. `key` is Kafka's name for it.
    ///
    /// If it is unknown, the result is `None`, and the rule is undecided about that topic.
    pub fn topic_setting<T: FromStr>(&self, topic: &str, key: &str) -> Option<T> {
        let setting = self.lookup_topic_setting(topic, key);
        if let TopicSetting::Unknown(gap) = setting {
            let mut missed = self.missed.borrow_mut();
            missed.note(key, gap);
            missed.topics.insert(topic.to_owned());
        }
        setting.seen()
    }

    /// Returns that setting for every topic that has it.
    ///
    /// If some topics are unknown, the rule is undecided about all that are not in the result.
    pub fn topic_settings<T: FromStr>(&self, key: &str) -> BTreeMap<String, T> {
        let (all, gap) = self.host.topic_settings(key);
        if let Some(gap) = gap {
            let mut missed = self.missed.borrow_mut();
            missed.note(key, gap);
            missed.all_but = Some(all.iter().map(|(topic, _)| topic.clone()).collect());
        }
        all.into_iter().filter_map(|(topic, value)| Some((topic, value.parse().ok()?))).collect()
    }

    /// Returns the host's answer, and marks nothing as undecided.
    pub fn lookup_topic_setting<T: FromStr>(&self, topic: &str, key: &str) -> TopicSetting<T> {
        match self.host.topic_setting(topic, key) {
            Ok(Some(text)) => text.parse().map_or(TopicSetting::Absent, TopicSetting::Value),
            Ok(None) => TopicSetting::Absent,
            Err(gap) => TopicSetting::Unknown(gap),
        }
    }

    pub(crate) fn leave_missed_topics_undecided(&self) {
        let missed = self.missed.take();
        let Some(reason) = &missed.reason else { return };
        // No finding has this label. The entry only shows the gap to the operator.
        self.undecided([("source", "topic settings")], reason);
        for labels in self.open_subjects() {
            if missed.may_concern(&labels) {
                self.undecided(labels, reason);
            }
        }
    }
}
