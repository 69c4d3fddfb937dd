//! Counts the producer ids of each topic that has a replica here.
//!
//! This is wanted just when the broker is short of heap. So each request is for one topic, none is
//! sent unless the heap has room, and the more ids the broker has, the less often it is asked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;

use super::{attempt, heap, reading, requested};
use crate::{
    collect::{KafkaRound, Round, SourceOutput, listener::topology::Topology},
    kafka::{Error, Producer, Producers, Result},
    series::{Gap, Labels, Timestamp, WallTime},
};

const COUNT: &str = "kafka.topic.producer.count";
const RATE: &str = "kafka.topic.producer.rate";
const USUAL_RATE: &str = "kafka.topic.producer.usual_rate";

/// On average, the broker lists at most this many ids in a second.
const IDS_PER_SECOND: f64 = 10_000.0;
/// A topic with this share of the broker's ids is read as often as that allows.
const LARGE_SHARE: f64 = 0.1;
/// Besides those, a round reads this many topics for the first time, and this many again.
const MAX_NEW: usize = 100;
const MAX_REPEATED: usize = 10;
/// An answer or a refusal stands for this long.
const MEMORY: Duration = Duration::from_secs(10 * 60);

const HOUR: u64 = 3600;
const MIN_HOURS: usize = 3;
/// Kafka remembers an id for a day by default.
const MAX_HOURS: usize = 24;

/// Topics, each with its partitions that have a replica here.
type Topics = Vec<(Arc<str>, Vec<i32>)>;

#[derive(Default)]
pub(super) struct ProducerIds {
    asked_at: BTreeMap<Arc<str>, Timestamp>,
    counts: BTreeMap<Arc<str>, Count>,
    refusals: BTreeMap<Arc<str>, Timestamp>,
}

#[derive(Clone, Copy)]
struct Count {
    at: Timestamp,
    replicas: usize,
    ids: f64,
    rate: Option<f64>,
    usual_rate: Option<f64>,
}

impl ProducerIds {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        self.forget_old(round.at);
        let requests = [COUNT, RATE, USUAL_RATE].map(|name| round.wanted.requests(name)).concat();
        if requests.is_empty() {
            return SourceOutput::default();
        }
        // A count for a part of a topic would pass for that of the whole.
        let requests = Vec::from_iter(requests.iter().map(|each| each.only(&["topic"])));
        let ids = requested(&requests, &topology.hosted).into_iter();
        let mut topics = Topics::from_iter(ids.map(|id| (id.topic, id.index)).into_group_map());
        sort_busiest_first(round, &mut topics);

        let (failure, mut output) =
            attempt(round, "producer ids", self.update(round, &topics)).await;
        let mut gap = failure.or(topology.gap(round));
        // The ACL also allows reading records, so many clusters withhold it. That is no warning.
        if topics.iter().any(|(name, _)| self.refusals.contains_key(name)) {
            gap = gap.or(Some(Gap::Forbidden));
        }
        let known = Vec::from_iter(topics.iter().filter_map(|(name, _)| {
            Some((Labels::new([("topic", name.clone())]), self.counts.get(name)?))
        }));
        let mut add = |name, figure: fn(&Count) -> Option<f64>, must_exist: bool| {
            let values = known.iter().filter_map(|(at, count)| Some((at.clone(), figure(count)?)));
            let values = Vec::from_iter(values);
            let answered = if must_exist { values.len() } else { known.len() };
            let gap = gap.or((answered < topics.len()).then_some(Gap::Cut));
            output.readings.push(reading(round, name, values, gap));
        };
        add(COUNT, |count| Some(count.ids), true);
        add(RATE, |count| count.rate, true);
        add(USUAL_RATE, |count| count.usual_rate, false);
        output
    }

    async fn update(&mut self, round: &KafkaRound<'_>, topics: &Topics) -> Result<()> {
        if heap::has_room_for_producers(round) != Some(true) {
            return Ok(());
        }
        let total = round.readings.value(heap::TOTAL_IDS).unwrap_or_default();
        for (name, partitions) in self.due(topics, total, round.at) {
            self.asked_at.insert(name.clone(), round.at);
            match round.client.producers(name, partitions).await {
                Ok(producers) => self.record(name, partitions.len(), &producers, round.at),
                // Each refusal is a line in the authorizer's log, so a round stops at the first.
                Err(Error::Denied(_)) => {
                    self.refusals.insert(name.clone(), round.at);
                    break;
                }
                // A replica has just moved or was deleted.
                Err(error) if error.is_not_led_here() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn forget_old(&mut self, now: Timestamp) {
        self.asked_at.retain(|_, at| now.since(*at) < MEMORY);
        self.counts.retain(|_, count| now.since(count.at) < MEMORY);
        self.refusals.retain(|_, at| now.since(*at) < MEMORY);
    }

    /// Every topic waits for as long as the broker's total needs, since together they list it all.
    fn due<'a>(
        &self,
        topics: &'a Topics,
        total: f64,
        now: Timestamp,
    ) -> Vec<&'a (Arc<str>, Vec<i32>)> {
        let (mut large, mut new, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
        for topic in topics.iter().filter(|(name, _)| !self.refusals.contains_key(name)) {
            let ids = self.counts.get(&topic.0).map_or(0.0, |count| count.ids);
            match self.asked_at.get(&topic.0) {
                None => new.push(topic),
                Some(&at) if now.since(at).as_secs_f64() < total / IDS_PER_SECOND => {}
                Some(_) if ids > total * LARGE_SHARE => large.push(topic),
                Some(&at) => repeated.push((at, topic)),
            }
        }
        repeated.sort_by_key(|&(at, _)| at);
        large.extend(new.into_iter().take(MAX_NEW));
        large.extend(repeated.into_iter().map(|(_, topic)| topic).take(MAX_REPEATED));
        large
    }

    fn record(&mut self, name: &Arc<str>, replicas: usize, producers: &Producers, now: Timestamp) {
        let earlier = self.counts.get(name).filter(|earlier| earlier.replicas == replicas);
        let (ids, usual_rate) = match producers {
            Producers::Listed(all) => (all.len() as f64, usual_rate(all, now.to_wall())),
            Producers::Counted(ids) => (*ids as f64, earlier.and_then(|it| it.usual_rate)),
        };
        let rate = earlier.and_then(|earlier| {
            let seconds = now.since(earlier.at).as_secs_f64();
            // Kafka drops expired ids in bulk, which hides how many arrived meanwhile.
            if ids < earlier.ids || seconds == 0.0 {
                return earlier.rate;
            }
            Some((ids - earlier.ids) / seconds)
        });
        self.counts.insert(name.clone(), Count { at: now, replicas, ids, rate, usual_rate });
    }
}

/// Each new id writes at least one record, so the topics that get the most are the likeliest.
fn sort_busiest_first(round: &Round, topics: &mut Topics) {
    let records = round.readings.get("kafka.topic.message.count").into_iter();
    let records = records.flat_map(|reading| &reading.values);
    let records: BTreeMap<_, _> =
        records.filter_map(|(labels, count)| Some((labels.get("topic")?, *count))).collect();
    let of = |name: &str| records.get(name).copied().unwrap_or(0.0);
    topics.sort_by(|(a, _), (b, _)| of(b).total_cmp(&of(a)).then_with(|| a.cmp(b)));
}

/// An id that last wrote in some hour was left behind in that hour. The latest hour also has the
/// producers that are still at work, and the oldest is not whole, so neither counts.
fn usual_rate(producers: &[Producer], now: WallTime) -> Option<f64> {
    let mut by_hour = [0_u32; MAX_HOURS];
    for at in producers.iter().filter_map(|producer| producer.last_write) {
        if let Some(ids) = by_hour.get_mut((now.since(at).as_secs() / HOUR) as usize) {
            *ids += 1;
        }
    }
    let oldest = by_hour.iter().rposition(|&ids| ids > 0).filter(|&hour| hour >= MIN_HOURS)?;
    let hours = &mut by_hour[1..oldest];
    hours.sort_unstable();
    Some(f64::from(hours[(hours.len() - 1) / 2]) / HOUR as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Timestamp {
        Timestamp::from_millis(second * 1000)
    }

    /// Returns how often each topic is asked about in 9 minutes. Only the first has ids.
    fn requests(topics: usize, ids: usize) -> Vec<usize> {
        let topics = Topics::from_iter((0..topics).map(|name| (name.to_string().into(), vec![0])));
        let (mut source, mut asked) = (ProducerIds::default(), vec![0; topics.len()]);
        for now in (0..540).step_by(10).map(at) {
            let due = source.due(&topics, ids as f64, now);
            assert!(due.len() <= 1 + MAX_NEW + MAX_REPEATED);
            for (name, _) in due {
                let index: usize = name.parse().unwrap();
                source.asked_at.insert(name.clone(), now);
                source.record(name, 1, &Producers::Counted(if index == 0 { ids } else { 0 }), now);
                asked[index] += 1;
            }
        }
        asked
    }

    #[test]
    fn every_topic_gets_a_turn_and_the_large_one_gets_every_round() {
        let asked = requests(1000, 50_000);
        assert_eq!(asked[0], 54);
        assert!(asked[1..].iter().all(|count| (1..=3).contains(count)));
    }

    #[test]
    fn a_million_ids_are_listed_once_in_100_seconds() {
        assert_eq!(requests(2, 1_000_000), [6, 6]);
    }

    #[test]
    fn neither_expiry_nor_a_new_replica_makes_a_false_rate() {
        let (mut source, name) = (ProducerIds::default(), Arc::from("audit"));
        let readings = [(0, 1, 1000), (10, 1, 1700), (20, 1, 300), (30, 2, 9000), (40, 2, 9000)];
        let rates = readings.map(|(second, replicas, ids)| {
            source.record(&name, replicas, &Producers::Counted(ids), at(second));
            source.counts[&name].rate
        });
        assert_eq!(rates, [None, Some(70.0), Some(70.0), None, Some(0.0)]);
    }

    #[test]
    fn the_usual_rate_is_that_of_the_hours_before_a_flood() {
        let now = WallTime::from_millis(100 * HOUR * 1000);
        let wrote = |seconds_ago| Producer {
            id: 1,
            last_write: Some(now - Duration::from_secs(seconds_ago)),
            transaction_start: None,
        };
        let flood = Vec::from_iter((0..2 * HOUR).map(wrote));
        let usual = Vec::from_iter((0..24 * HOUR).step_by(100).map(wrote));
        assert_eq!(usual_rate(&flood, now), None);
        assert_eq!(usual_rate(&[flood, usual].concat(), now), Some(0.01));
    }
}
