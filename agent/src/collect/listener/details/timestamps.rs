//! The timestamps that decide when Kafka deletes a segment: the largest, and the first.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{attempt, gap_after, labels_of, maps, reading, requested};
use crate::{
    collect::{KafkaRound, Round, SourceOutput, listener::topology::Topology},
    kafka::{Each, PartitionId, RecordTime, Result},
    series::{Gap, Labels, Reading, Timestamp, WallTime},
};

const AHEAD: &str = "kafka.partition.timestamp.ahead";
const OLDEST: &str = "kafka.partition.oldest.age";

/// Each lookup may read a cold disk. A small request soon frees its handler for other clients.
const PER_REQUEST: usize = 10;
const PER_ROUND: usize = 200;
/// An answer is repeated for this many rounds before the partition is asked again.
const REFRESH_ROUNDS: u64 = 6;
const MEMORY: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct RecordTimes {
    rounds: u64,
    ahead: Answers<Duration>,
    /// The value is `None` if no record has a timestamp.
    oldest: Answers<Option<Duration>>,
    /// The last lookup found no timestamp in these partitions.
    untimed: BTreeSet<PartitionId>,
    /// This round wants the oldest record of these partitions, each with whether it is tiered.
    oldest_wanted: Vec<(PartitionId, Option<bool>)>,
    gap: Option<Gap>,
}

type Answers<T> = BTreeMap<PartitionId, Answer<T>>;

struct Answer<T> {
    at: Timestamp,
    round: u64,
    value: T,
}

impl RecordTimes {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        self.rounds += 1;
        self.ahead.retain(|_, answer| round.at.since(answer.at) < MEMORY);
        self.oldest.retain(|_, answer| round.at.since(answer.at) < MEMORY);
        self.untimed.retain(|id| topology.hosted.binary_search(id).is_ok());
        let ahead_wanted = requested(round.wanted.requests(AHEAD), &topology.hosted);
        let is_tiered = |id: &PartitionId| {
            let setting = topology.settings.known.get(&*id.topic)?.get("remote.storage.enable");
            Some(setting.is_some_and(|value| value.eq_ignore_ascii_case("true")))
        };
        let led = requested(round.wanted.requests(OLDEST), &topology.led).into_iter();
        self.oldest_wanted = led.map(|id| (id.clone(), is_tiered(&id))).collect();
        self.gap = topology.gap(round);

        let update = self.update(round, &ahead_wanted);
        let (failure, mut output) = attempt(round, "record timestamps", update).await;
        self.gap = failure.or(self.gap);

        if !round.wanted.requests(AHEAD).is_empty() {
            let value = |id| Some((labels_of(id), self.ahead.get(id)?.value.as_secs_f64()));
            let values = Vec::from_iter(ahead_wanted.iter().filter_map(value));
            let gap = self.gap.or((values.len() < ahead_wanted.len()).then_some(Gap::Cut));
            output.readings.push(reading(round, AHEAD, values, gap));
        }
        output.readings.extend(self.oldest_ages(round, &BTreeMap::new()));
        output
    }

    /// To find a tiered partition's first record, Kafka would read the remote store. So its age
    /// comes from `segments`, which has the age of each oldest local segment that is known.
    pub(in crate::collect) fn oldest_ages(
        &self,
        round: &Round,
        segments: &BTreeMap<PartitionId, Duration>,
    ) -> Option<Reading> {
        if round.wanted.requests(OLDEST).is_empty() {
            return None;
        }
        let (values, gap) = self.oldest_values(segments);
        Some(reading(round, OLDEST, values, self.gap.or(gap)))
    }

    /// Call it before each round. One in which the listener does not answer then repeats nothing.
    pub(in crate::collect) fn begin_round(&mut self) {
        self.oldest_wanted.clear();
        self.gap = Some(Gap::Unreadable);
    }

    fn oldest_values(
        &self,
        segments: &BTreeMap<PartitionId, Duration>,
    ) -> (Vec<(Labels, f64)>, Option<Gap>) {
        let (mut values, mut gap) = (Vec::new(), None);
        for (id, is_tiered) in &self.oldest_wanted {
            let age = match is_tiered {
                Some(true) => segments.get(id).map(|&age| Some(age)).ok_or(Gap::Unreadable),
                Some(false) => self.oldest.get(id).map(|answer| answer.value).ok_or(Gap::Cut),
                None => Err(Gap::Unreadable),
            };
            match age {
                Ok(age) => values.extend(age.map(|age| (labels_of(id), age.as_secs_f64()))),
                Err(Gap::Cut) => gap = gap.or(Some(Gap::Cut)),
                Err(other) => gap = Some(other),
            }
        }
        (values, gap)
    }

    /// Returns the partitions to ask for their largest timestamp, and those to ask for their first.
    /// Without room for more maps, this forgets the answers that it cannot renew.
    fn due(&mut self, ahead_wanted: &[PartitionId], has_room: bool) -> [Vec<PartitionId>; 2] {
        if !has_room {
            self.ahead.clear();
            self.oldest.retain(|id, _| !self.untimed.contains(id));
        }
        let untiered = self.oldest_wanted.iter().filter(|(_, is_tiered)| *is_tiered == Some(false));
        let first = untiered.map(|(id, _)| id).filter(|id| has_room || !self.untimed.contains(*id));
        [
            next_turn(ahead_wanted.iter().filter(|_| has_room), &self.ahead, self.rounds),
            next_turn(first, &self.oldest, self.rounds),
        ]
    }

    async fn update(&mut self, round: &KafkaRound<'_>, ahead_wanted: &[PartitionId]) -> Result<()> {
        if ahead_wanted.is_empty() && self.oldest_wanted.is_empty() {
            return Ok(());
        }
        let has_room = maps::has_room_for_time_indexes(round, maps::limit()) == Some(true);
        let [largest, first] = self.due(ahead_wanted, has_room);
        for ids in largest.chunks(PER_REQUEST) {
            let times = round.client.record_times(RecordTime::Largest, ids).await?;
            self.record_largest(times, round.at);
        }
        for ids in first.chunks(PER_REQUEST) {
            // Kafka searches a whole segment for a first timestamp where there is none. So after one
            // such search, the largest timestamp must show that there is one now.
            let untimed =
                Vec::from_iter(ids.iter().filter(|id| self.untimed.contains(*id)).cloned());
            let mut times = round.client.record_times(RecordTime::Largest, &untimed).await?;
            times.retain(|_, time| !matches!(time, Ok(Some(_))));
            let ids = Vec::from_iter(ids.iter().filter(|id| !times.contains_key(*id)).cloned());
            times.extend(round.client.record_times(RecordTime::First, &ids).await?);
            self.record_first(times, round.at);
        }
        Ok(())
    }

    fn record_largest(&mut self, times: Each<PartitionId, Option<WallTime>>, at: Timestamp) {
        // The round may have begun seconds ago, and a record written since is not ahead.
        let now = WallTime::now();
        for (id, time) in times {
            self.ahead.remove(&id);
            match time {
                Ok(time) => {
                    let value = time.map_or(Duration::ZERO, |time| time.since(now));
                    self.ahead.insert(id, Answer { at, round: self.rounds, value });
                }
                Err(error) => self.gap = Some(gap_after(&error)),
            }
        }
    }

    fn record_first(&mut self, times: Each<PartitionId, Option<WallTime>>, at: Timestamp) {
        let now = WallTime::now();
        for (id, time) in times {
            self.oldest.remove(&id);
            match time {
                Ok(time) => {
                    if time.is_some() {
                        self.untimed.remove(&id);
                    } else {
                        self.untimed.insert(id.clone());
                    }
                    let value = time.map(|time| now.since(time));
                    self.oldest.insert(id, Answer { at, round: self.rounds, value });
                }
                Err(error) => self.gap = Some(gap_after(&error)),
            }
        }
    }
}

/// Returns those of `wanted` whose answers are missing or old, the oldest first.
fn next_turn<'a, T>(
    wanted: impl Iterator<Item = &'a PartitionId>,
    answers: &Answers<T>,
    round: u64,
) -> Vec<PartitionId> {
    let mut due = Vec::from_iter(wanted.map(|id| (answers.get(id).map(|it| it.round), id)));
    due.retain(|(read_in, _)| read_in.is_none_or(|then| round - then >= REFRESH_ROUNDS));
    due.sort_by_key(|&(read_in, _)| read_in);
    due.into_iter().take(PER_ROUND).map(|(_, id)| id.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partitions(count: i32) -> Vec<PartitionId> {
        (0..count).map(|index| PartitionId::new("orders", index)).collect()
    }

    #[test]
    fn many_partitions_take_turns_and_are_then_left_alone_for_some_rounds() {
        let (mut source, ids) = (RecordTimes::default(), partitions(450));
        let asked = (0..8).map(|_| {
            source.rounds += 1;
            let [due, _] = source.due(&ids, true);
            let times = due.iter().map(|id| (id.clone(), Ok(None)));
            source.record_largest(times.collect(), Timestamp::default());
            due.len()
        });
        assert_eq!(Vec::from_iter(asked), [200, 200, 50, 0, 0, 0, 200, 200]);
    }

    #[test]
    fn the_first_record_is_looked_up_only_where_the_topic_is_known_to_be_untiered() {
        let ids = partitions(3);
        let oldest_wanted = ids.iter().cloned().zip([Some(false), Some(true), None]).collect();
        let mut source = RecordTimes { oldest_wanted, ..RecordTimes::default() };
        assert_eq!(source.due(&[], true), [vec![], partitions(1)]);
    }

    #[test]
    fn a_broker_that_is_short_of_maps_is_asked_for_no_largest_timestamp() {
        let (ids, at) = (partitions(2), Timestamp::default());
        let oldest_wanted = ids.iter().map(|id| (id.clone(), Some(false))).collect();
        let mut source = RecordTimes { oldest_wanted, ..RecordTimes::default() };
        let times = Each::from_iter(ids.iter().cloned().zip([Ok(Some(at.to_wall())), Ok(None)]));
        source.record_largest(times.clone(), at);
        source.record_first(times, at);
        source.rounds += REFRESH_ROUNDS;
        assert_eq!(source.due(&ids, true), [ids.clone(), ids.clone()]);

        assert_eq!(source.due(&ids, false), [vec![], partitions(1)]);
        assert!(source.ahead.is_empty());
        let (ages, gap) = source.oldest_values(&BTreeMap::new());
        assert_eq!((ages.len(), gap), (1, Some(Gap::Cut)));
    }

    #[test]
    fn a_tiered_partition_has_the_age_of_its_segment_or_is_unknown() {
        let id = PartitionId::new("orders", 0);
        let oldest_wanted = vec![(id.clone(), Some(true))];
        let source = RecordTimes { oldest_wanted, ..RecordTimes::default() };
        assert_eq!(source.oldest_values(&BTreeMap::new()), (vec![], Some(Gap::Unreadable)));
        let segments = BTreeMap::from([(id.clone(), Duration::from_secs(90))]);
        assert_eq!(source.oldest_values(&segments), (vec![(labels_of(&id), 90.0)], None));
    }
}
