//! How long the topics on which a group is behind keep their records. Most have no replica on the
//! group's coordinator, so their settings are not among those that it reads anyway.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::tracker::{Position, TRANSACTION_MARKER};
use crate::{
    collect::KafkaRound,
    kafka::Settings,
    series::{Gap, Labels, Reading, Timestamp},
};

pub(super) const SERIES: &str = "kafka.topic.retention.time";

/// While every group keeps up, nothing is asked.
const BEHIND: Duration = Duration::from_secs(60);
const ASK_EVERY: Duration = Duration::from_secs(60);
const TOPICS_PER_ROUND: usize = 100;
const KEYS: [&str; 2] = ["cleanup.policy", "retention.ms"];

#[derive(Default)]
pub(super) struct RetentionTimes(BTreeMap<Arc<str>, TopicRetention>);

#[derive(Default)]
struct TopicRetention {
    asked: Option<Timestamp>,
    seconds: Option<f64>,
}

impl RetentionTimes {
    pub(super) async fn read(&mut self, round: &KafkaRound<'_>) -> Reading {
        let due = self.take_due(round.at);
        let names = Vec::from_iter(due.iter().map(|name| &**name));
        let request = round.client.topic_settings(&names, &KEYS);
        // The source of the local topics' settings already warns about any failure.
        if Instant::now() < round.deadline
            && let Ok(Ok(answers)) = timeout_at(round.deadline, request).await
        {
            for (topic, settings) in answers {
                if let Some(known) = self.0.get_mut(&topic) {
                    known.seconds = settings.ok().as_ref().and_then(seconds);
                }
            }
        }

        let mut reading = round.absent(SERIES);
        for (topic, known) in &self.0 {
            let labels = Labels::new([("topic", topic.clone())]);
            match known.seconds {
                Some(seconds) => reading.values.push((labels, seconds)),
                None => reading.mark_partial(Gap::Unreadable),
            }
        }
        reading
    }

    pub(super) fn track_lagging_topics(&mut self, positions: &[Position]) {
        let behind = positions.iter().filter(|position| {
            position.lag > Some(TRANSACTION_MARKER)
                && position.behind.is_none_or(|age| age >= BEHIND)
        });
        let topics = BTreeSet::from_iter(behind.map(|position| &position.partition.topic));
        self.0.retain(|topic, _| topics.contains(topic));
        for topic in topics {
            self.0.entry(topic.clone()).or_default();
        }
    }

    /// The topics that have waited longest come first.
    fn take_due(&mut self, at: Timestamp) -> Vec<Arc<str>> {
        let mut due = Vec::from_iter(self.0.iter_mut());
        due.retain(|(_, known)| known.asked.is_none_or(|asked| at.since(asked) >= ASK_EVERY));
        due.sort_by_key(|(_, known)| known.asked);
        let mut names = Vec::new();
        for (topic, known) in due.into_iter().take(TOPICS_PER_ROUND) {
            known.asked = Some(at);
            names.push(topic.clone());
        }
        names
    }
}

fn seconds(settings: &Settings) -> Option<f64> {
    let [cleanup, millis] = KEYS.map(|key| settings.get(key).and_then(|it| it.value.as_deref()));
    let millis: i64 = millis?.parse().ok()?;
    Some(if cleanup?.contains("delete") && millis >= 0 { millis as f64 / 1e3 } else { -1.0 })
}
