//! The settings of topics and of the broker that decide when Kafka uploads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::timeout_at;

use super::Names;
use crate::{
    collect::{KafkaRound, Round, SourceOutput},
    kafka::Settings,
    model::{TopicSettings, Version},
    series::{Labels, Timestamp},
};

pub(super) const SERIES: [&str; 4] = [
    "kafka.tiered.copier.threads",
    "kafka.tiered.reader.threads",
    "kafka.tiered.copy.quota",
    "kafka.tiered.task.interval",
];

/// Kafka makes these beans, or moves them from 0, only for a tiered topic.
const TIERED_EVIDENCE: [(&str, f64); 4] = [
    ("kafka.tiered.topic.request.count", 0.0),
    ("kafka.tiered.topic.request.failed", 0.0),
    ("kafka.tiered.topic.led", 1.0),
    ("kafka.tiered.size", 1.0),
];

const DEFAULT_TASK_INTERVAL: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_secs(10);

/// When a rolled segment is due for upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UploadDue {
    AtOnce,
    /// It is due once its last record is this old, or this many bytes are newer.
    After {
        time: Option<Duration>,
        bytes: Option<u64>,
    },
    /// The topic's settings cannot be read.
    Unknown,
}

impl UploadDue {
    pub(super) const NEVER: Self = Self::After { time: None, bytes: None };

    /// Returns `None` for a topic that is not tiered.
    fn of(settings: &BTreeMap<String, String>) -> Option<Self> {
        let is =
            |key| settings.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        // -1 and -2 each stand for the next setting in line.
        let delay = |unit: &str| {
            let number = |key| settings.get(&format!("{key}.{unit}"))?.trim().parse::<i64>().ok();
            let value = match number("remote.copy.lag").unwrap_or(0) {
                -1 => number("local.retention").filter(|&it| it != -2).or(number("retention"))?,
                value => value,
            };
            u64::try_from(value).ok()
        };
        is("remote.storage.enable").then(|| match (delay("ms"), delay("bytes")) {
            _ if is("remote.log.copy.disable") => Self::NEVER,
            (Some(0), _) | (_, Some(0)) => Self::AtOnce,
            (millis, bytes) => Self::After { time: millis.map(Duration::from_millis), bytes },
        })
    }
}

/// Which topics are tiered. Their settings decide, or their beans if the settings are unknown.
#[derive(Default)]
pub(super) struct TieredTopics {
    pub tiered: BTreeMap<Arc<str>, UploadDue>,
    pub untiered: Arc<Names>,
    settings: Arc<TopicSettings>,
}

impl TieredTopics {
    pub(super) fn segment_bytes(&self, topic: &str) -> Option<u64> {
        self.settings.known.get(topic)?.get("segment.bytes")?.trim().parse().ok()
    }

    pub(super) fn update(&mut self, round: &Round, settings: Option<&Arc<TopicSettings>>) {
        let settings = settings.cloned().unwrap_or_default();
        if !Arc::ptr_eq(&self.settings, &settings) {
            self.tiered
                .retain(|topic, due| *due == UploadDue::Unknown && !settings.contains_key(topic));
            let mut untiered = Names::new();
            for (topic, own) in settings.iter() {
                if let Some(due) = UploadDue::of(own) {
                    self.tiered.insert(topic.as_str().into(), due);
                } else {
                    untiered.insert(topic.as_str().into());
                }
            }
            self.untiered = Arc::new(untiered);
            self.settings = settings;
        }

        // While JMX is unreadable, a missing bean proves nothing.
        if TIERED_EVIDENCE.iter().all(|(name, _)| round.readings.all(name).is_some()) {
            self.tiered.retain(|_, due| *due != UploadDue::Unknown);
        }
        for (name, least) in TIERED_EVIDENCE {
            let values = round.readings.get(name).into_iter().flat_map(|each| &each.values);
            let shown = values.filter(|(_, value)| *value >= least);
            for topic in shown.filter_map(|(labels, _)| labels.get("topic")) {
                if !self.settings.contains_key(topic) {
                    self.tiered.insert(topic.into(), UploadDue::Unknown);
                }
            }
        }
    }
}

/// The values of [`SERIES`], in that order.
type SettingValues = [Option<f64>; 4];

#[derive(Default)]
pub(super) struct BrokerSettings(Option<(Timestamp, SettingValues)>);

impl BrokerSettings {
    pub(super) fn task_interval(&self) -> Duration {
        let seconds = self.0.and_then(|(_, [.., interval])| interval);
        seconds.map_or(DEFAULT_TASK_INTERVAL, Duration::from_secs_f64)
    }

    pub(super) async fn read(&mut self, round: &KafkaRound<'_>) -> SourceOutput {
        if self.0.is_none_or(|(at, _)| round.at.since(at) >= REFRESH) {
            match timeout_at(round.deadline, round.client.broker_settings()).await {
                Ok(Ok(all)) => self.0 = Some((round.at, figures(&all, round.node.release()))),
                Ok(Err(error @ crate::kafka::Error::Denied(_))) => {
                    let warning = format!("cannot read the tiering settings: {error}");
                    return SourceOutput::warning(warning);
                }
                // The listener's other sources report the reason.
                _ => return SourceOutput::default(),
            }
        }
        let figures = self.0.iter().flat_map(|(_, figures)| figures).zip(SERIES);
        let unlabelled = |value| (Labels::default(), value);
        figures.map(|(figure, name)| round.complete(name, figure.map(unlabelled))).collect()
    }
}

fn figures(settings: &Settings, release: Option<Version>) -> SettingValues {
    let number = |key: &str| {
        let text = settings.get(&format!("remote.log.{key}"))?.value.as_ref()?;
        let value = text.trim().parse::<i64>().ok()?;
        (1..i64::MAX).contains(&value).then_some(value as f64)
    };
    // 3.8 has the copier's key and ignores it.
    let own_pool = release.is_none_or(|release| release >= Version(3, 9));
    let copier = if own_pool { number("manager.copier.thread.pool.size") } else { None };
    [
        copier.or(number("manager.thread.pool.size")),
        number("reader.threads"),
        number("manager.copy.max.bytes.per.second"),
        number("manager.task.interval.ms").map(|millis| millis / 1000.0),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::{Setting, SettingSource};

    fn pairs(text: &str) -> impl Iterator<Item = (String, String)> {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.into(), value.into()))
    }

    fn due(settings: &str) -> Option<UploadDue> {
        UploadDue::of(&pairs("remote.storage.enable=true").chain(pairs(settings)).collect())
    }

    #[test]
    fn a_topics_settings_say_when_its_segments_are_due() {
        assert_eq!(due("remote.storage.enable=false"), None);
        assert_eq!(due(""), Some(UploadDue::AtOnce));
        assert_eq!(due("remote.log.copy.disable=true"), Some(UploadDue::NEVER));
        assert_eq!(due("remote.copy.lag.ms=0 remote.copy.lag.bytes=500"), Some(UploadDue::AtOnce));
        assert_eq!(
            due("remote.copy.lag.ms=-1 local.retention.ms=-2 retention.ms=9000 \
                 remote.copy.lag.bytes=-1 local.retention.bytes=-2 retention.bytes=-1"),
            Some(UploadDue::After { time: Some(Duration::from_secs(9)), bytes: None })
        );
    }

    #[test]
    fn the_copier_pool_is_sized_by_the_key_that_this_release_obeys() {
        let threads = |copier: i32, minor| {
            let text = format!("thread.pool.size=4 copier.thread.pool.size={copier}");
            let settings = pairs(&text).map(|(key, value)| {
                let setting = Setting { value: Some(value), source: SettingSource::File };
                (format!("remote.log.manager.{key}"), setting)
            });
            figures(&settings.collect(), Some(Version(3, minor)))[0]
        };
        assert_eq!([threads(10, 8), threads(-1, 9), threads(10, 9)], [4.0, 4.0, 10.0].map(Some));
    }
}
