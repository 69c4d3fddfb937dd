//! The timestamps that decide when Kafka deletes a segment: the largest, and the first.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{attempt, gap_after, labels_of, reading, requested};
use crate::{
    collect::{KafkaRound, Round, SourceOutput, listener::topology::Topology},
    kafka::{PartitionId, RecordTime, Result},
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
    answers: BTreeMap<PartitionId, Answer>,
    /// This round wants the oldest record of these partitions, each with whether it is tiered.
    oldest_wanted: Vec<(PartitionId, Option<bool>)>,
    gap: Option<Gap>,
}

struct Answer {
    at: Timestamp,
    round: u64,
    ahead: Duration,
    oldest: Oldest,
}

#[derive(Clone, Copy, PartialEq)]
enum Oldest {
    NotRead,
    NoRecord,
    Age(Duration),
}

impl RecordTimes {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        self.rounds += 1;
        self.answers.retain(|_, answer| round.at.since(answer.at) < MEMORY);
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
            let value = |id| Some((labels_of(id), self.answers.get(id)?.ahead.as_secs_f64()));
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
            let oldest = match is_tiered {
                Some(true) => segments.get(id).map(|&age| Oldest::Age(age)),
                Some(false) => Some(self.answers.get(id).map_or(Oldest::NotRead, |it| it.oldest)),
                None => None,
            };
            match oldest {
                Some(Oldest::Age(age)) => values.push((labels_of(id), age.as_secs_f64())),
                Some(Oldest::NoRecord) => {}
                Some(Oldest::NotRead) => gap = gap.or(Some(Gap::Cut)),
                None => gap = Some(Gap::Unreadable),
            }
        }
        (values, gap)
    }

    /// Returns the partitions to ask about, each with whether to ask for its first record too.
    fn due(&self, ahead_wanted: &[PartitionId]) -> Vec<(PartitionId, bool)> {
        let untiered = self.oldest_wanted.iter().filter(|(_, is_tiered)| *is_tiered == Some(false));
        let mut named = BTreeSet::new();
        let wanted = untiered.map(|(id, _)| (id, true));
        let wanted = wanted.chain(ahead_wanted.iter().map(|id| (id, false)));
        let mut due = Vec::new();
        for (id, with_first) in wanted.filter(|&(id, _)| named.insert(id)) {
            let answer = self.answers.get(id);
            let answer = answer.filter(|answer| !with_first || answer.oldest != Oldest::NotRead);
            let read_in = answer.map(|answer| answer.round);
            if read_in.is_none_or(|round| self.rounds - round >= REFRESH_ROUNDS) {
                due.push((read_in, id, with_first));
            }
        }
        due.sort_by_key(|&(read_in, ..)| read_in);
        due.into_iter().take(PER_ROUND).map(|(_, id, first)| (id.clone(), first)).collect()
    }

    async fn update(&mut self, round: &KafkaRound<'_>, ahead_wanted: &[PartitionId]) -> Result<()> {
        for chunk in self.due(ahead_wanted).chunks(PER_REQUEST) {
            let ids = Vec::from_iter(chunk.iter().map(|(id, _)| id.clone()));
            let largest = round.client.record_times(RecordTime::Largest, &ids).await?;
            // Kafka would search a whole segment for a first timestamp where there is none.
            let timed = chunk.iter().filter(|(id, _)| matches!(largest[id], Ok(Some(_))));
            let ids = Vec::from_iter(timed.filter(|(_, first)| *first).map(|(id, _)| id.clone()));
            let first = round.client.record_times(RecordTime::First, &ids).await?;

            // The round may have begun seconds ago, and a record written since is not ahead.
            let now = WallTime::now();
            for (id, with_first) in chunk {
                let oldest = match first.get(id).cloned().unwrap_or(Ok(None)) {
                    Ok(Some(time)) => Oldest::Age(now.since(time)),
                    Ok(None) if *with_first => Oldest::NoRecord,
                    _ => Oldest::NotRead,
                };
                match &largest[id] {
                    Ok(time) => {
                        let ahead = time.map_or(Duration::ZERO, |time| time.since(now));
                        let answer = Answer { at: round.at, round: self.rounds, ahead, oldest };
                        self.answers.insert(id.clone(), answer);
                    }
                    Err(error) => {
                        self.answers.remove(id);
                        self.gap = Some(gap_after(error));
                    }
                }
            }
        }
        Ok(())
    }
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
            let due = source.due(&ids);
            for (id, _) in &due {
                let (at, ahead, oldest) = (Timestamp::default(), Duration::ZERO, Oldest::NotRead);
                let answer = Answer { at, round: source.rounds, ahead, oldest };
                source.answers.insert(id.clone(), answer);
            }
            due.len()
        });
        assert_eq!(Vec::from_iter(asked), [200, 200, 50, 0, 0, 0, 200, 200]);
    }

    #[test]
    fn the_first_record_is_looked_up_only_where_the_topic_is_known_to_be_untiered() {
        let ids = partitions(3);
        let oldest_wanted = ids.iter().cloned().zip([Some(false), Some(true), None]).collect();
        let source = RecordTimes { oldest_wanted, ..RecordTimes::default() };
        let with_first = source.due(&ids).into_iter().map(|(_, with_first)| with_first);
        assert_eq!(Vec::from_iter(with_first), [true, false, false]);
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
