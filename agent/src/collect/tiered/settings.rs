//! The settings of topics and of the broker that decide when Kafka uploads.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::timeout_at;

use super::Names;
use crate::{
    collect::{Found, Round},
    kafka::{Client, Settings},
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
const SIGNS: [(&str, f64); 4] = [
    ("kafka.tiered.topic.request.count", 0.0),
    ("kafka.tiered.topic.request.failed", 0.0),
    ("kafka.tiered.topic.led", 1.0),
    ("kafka.tiered.size", 1.0),
];

const USUAL_TASK_INTERVAL: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_secs(10);

/// When a rolled segment is due for upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    AtOnce,
    /// Once its last record is this old, or this many bytes are newer. With neither, never.
    After {
        time: Option<Duration>,
        bytes: Option<u64>,
    },
    /// The topic's settings cannot be read.
    Unknown,
}

impl Due {
    pub(super) const NEVER: Self = Self::After { time: None, bytes: None };

    /// `None` for a topic that is not tiered.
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

/// Which topics are tiered: by their settings, or failing those by their beans.
#[derive(Default)]
pub(super) struct Topics {
    pub tiered: BTreeMap<Arc<str>, Due>,
    pub untiered: Arc<Names>,
    settings: Arc<TopicSettings>,
}

impl Topics {
    pub(super) fn update(&mut self, round: Round, settings: Option<&Arc<TopicSettings>>) {
        let settings = settings.cloned().unwrap_or_default();
        if !Arc::ptr_eq(&self.settings, &settings) {
            self.tiered
                .retain(|topic, due| *due == Due::Unknown && !settings.contains_key(&**topic));
            let mut untiered = Names::new();
            for (topic, own) in settings.iter() {
                match Due::of(own) {
                    Some(due) => drop(self.tiered.insert(topic.as_str().into(), due)),
                    None => drop(untiered.insert(topic.as_str().into())),
                }
            }
            (self.untiered, self.settings) = (Arc::new(untiered), settings);
        }

        // While JMX is unreadable, a sign that is missing proves nothing.
        if SIGNS.iter().all(|(name, _)| round.readings.all(name).is_some()) {
            self.tiered.retain(|_, due| *due != Due::Unknown);
        }
        for (name, least) in SIGNS {
            let values = round.readings.get(name).into_iter().flat_map(|each| &each.values);
            let shown = values.filter(|(_, value)| *value >= least);
            for topic in shown.filter_map(|(labels, _)| labels.get("topic")) {
                if !self.settings.contains_key(topic) {
                    self.tiered.insert(topic.into(), Due::Unknown);
                }
            }
        }
    }
}

/// In the order of [`SERIES`].
type Figures = [Option<f64>; 4];

#[derive(Default)]
pub(super) struct BrokerSettings(Option<(Timestamp, Figures)>);

impl BrokerSettings {
    pub(super) fn task_interval(&self) -> Duration {
        let seconds = self.0.and_then(|(_, [.., interval])| interval);
        seconds.map_or(USUAL_TASK_INTERVAL, Duration::from_secs_f64)
    }

    pub(super) async fn read(
        &mut self,
        round: Round<'_>,
        client: &Client,
        deadline: Instant,
    ) -> Found {
        if self.0.is_none_or(|(at, _)| round.at.since(at) >= REFRESH) {
            match timeout_at(deadline.into(), client.broker_settings()).await {
                Ok(Ok(all)) => self.0 = Some((round.at, figures(&all, round.node.release()))),
                Ok(Err(error @ crate::kafka::Error::Denied(_))) => {
                    return Found::warning(format!("cannot read the tiering settings: {error}"));
                }
                // The listener's other readers say why.
                _ => return Found::default(),
            }
        }
        let figures = self.0.iter().flat_map(|(_, figures)| figures).zip(SERIES);
        figures
            .map(|(figure, name)| round.complete(name, figure.map(|it| (Labels::default(), it))))
            .collect()
    }
}

fn figures(settings: &Settings, release: Option<Version>) -> Figures {
    let number = |key: &str| {
        let text = settings.get(&format!("remote.log.{key}"))?.value.as_ref()?;
        let value = text.trim().parse::<i64>().ok()?;
        (1..i64::MAX).contains(&value).then_some(value as f64)
    };
    // 3.8 has the copier's key and ignores it.
    let own_pool = release.is_none_or(|release| release >= Version(3, 9));
    let copier = number("manager.copier.thread.pool.size").filter(|_| own_pool);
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
    use crate::kafka::{Setting, Source};

    fn pairs(text: &str) -> impl Iterator<Item = (String, String)> {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.into(), value.into()))
    }

    fn due(settings: &str) -> Option<Due> {
        Due::of(&pairs("remote.storage.enable=true").chain(pairs(settings)).collect())
    }

    #[test]
    fn a_topics_settings_say_when_its_segments_are_due() {
        assert_eq!(due("remote.storage.enable=false"), None);
        assert_eq!(due(""), Some(Due::AtOnce));
        assert_eq!(due("remote.log.copy.disable=true"), Some(Due::NEVER));
        assert_eq!(due("remote.copy.lag.ms=0 remote.copy.lag.bytes=500"), Some(Due::AtOnce));
        assert_eq!(
            due("remote.copy.lag.ms=-1 local.retention.ms=-2 retention.ms=9000 \
                 remote.copy.lag.bytes=-1 local.retention.bytes=-2 retention.bytes=-1"),
            Some(Due::After { time: Some(Duration::from_secs(9)), bytes: None })
        );
    }

    #[test]
    fn the_copier_pool_is_sized_by_the_key_that_this_release_obeys() {
        let threads = |copier: i32, minor| {
            let text = format!("thread.pool.size=4 copier.thread.pool.size={copier}");
            let settings = pairs(&text).map(|(key, value)| {
                let setting = Setting { value: Some(value), source: Source::File };
                (format!("remote.log.manager.{key}"), setting)
            });
            figures(&settings.collect(), Some(Version(3, minor)))[0]
        };
        assert_eq!([threads(10, 8), threads(-1, 9), threads(10, 9)], [4.0, 4.0, 10.0].map(Some));
    }
}
