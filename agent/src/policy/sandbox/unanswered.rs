//! What a plugin asked for and did not get, through calls whose result cannot say "unknown".
//!
//! The host cannot tell which rule asked, so it leaves undecided whatever may depend on the answer.

use std::collections::BTreeSet;

use super::{undecided::UndecidedSet, view::RoundView};
use crate::{
    model::TopicSettings,
    series::{Gap, Labels},
};

/// Past these limits, all unknown topics count as asked about, which takes no memory.
const MAX_TOPICS: usize = 1_000;
const MAX_TOPIC_BYTES: usize = 255;

#[derive(Default)]
pub(super) struct UnansweredLookups {
    /// It asked for the node's role before the node was identified.
    pub role: bool,
    /// Why it did not get a topic setting.
    settings_reason: Option<String>,
    /// It asked for a setting that no topic has here, since the agent does not collect it.
    every_topic: bool,
    /// It asked about all topics, and some are unknown.
    unknown_topics: bool,
    topics: BTreeSet<String>,
}

impl UnansweredLookups {
    /// Records that it asked for `key` of one topic, or of all topics if `topic` is `None`.
    pub(super) fn record_setting(&mut self, all: &TopicSettings, topic: Option<&str>, key: &str) {
        if let Err(unknown) = TopicSettings::check_key(key) {
            self.every_topic = true;
            self.settings_reason = Some(super::safe_text(&unknown.to_string()));
            return;
        }
        let Some(gap) = all.gap else { return };
        match topic {
            Some(topic) if all.contains_key(topic) => return,
            Some(topic) if self.topics.len() < MAX_TOPICS && topic.len() <= MAX_TOPIC_BYTES => {
                self.topics.insert(topic.to_owned());
            }
            _ => self.unknown_topics = true,
        }
        self.settings_reason.get_or_insert_with(|| {
            let why = match gap {
                Gap::Unreadable => "could not be read",
                Gap::Cut => "was cut to stay within a limit",
                Gap::Forbidden => "is hidden by an ACL",
                Gap::NotCollected => "is not collected without [kafka] in the config",
                Gap::NotRequested => "was not requested",
            };
            format!("the topic setting {key} {why}")
        });
    }

    pub(super) fn mark(&self, marks: &mut UndecidedSet, view: &RoundView, all: &TopicSettings) {
        if let Some(reason) = &self.settings_reason {
            // These cover no finding. They are there for the operator to see.
            let source = Labels::new([("source", "topic settings")]);
            for rule in &view.manifest.rules {
                marks.add(rule.name.clone(), source.clone(), reason.clone());
            }
            for (rule, labels) in &view.open {
                if self.may_concern(labels, all) {
                    marks.add(rule.clone(), labels.clone(), reason.clone());
                }
            }
        }
        if self.role {
            for (rule, labels) in &view.open {
                marks.add(rule.clone(), labels.clone(), "the node is not yet identified".into());
            }
        }
    }

    /// A finding or wish that names no topic may depend on any topic.
    fn may_concern(&self, labels: &Labels, all: &TopicSettings) -> bool {
        let Some(topic) = labels.get("topic") else { return true };
        self.every_topic
            || self.topics.contains(topic)
            || (self.unknown_topics && !all.contains_key(topic))
    }
}
