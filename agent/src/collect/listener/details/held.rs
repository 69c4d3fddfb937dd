//! Finds the partitions led here whose last stable offset stands still behind an open transaction.
//!
//! Kafka has no broker-wide figure for this. So each round asks about a slice of the partitions,
//! and about those that had an open transaction when they were last seen. The first round asks
//! about all, so that a hold from before the agent's start does not seem to have ended.

use std::{collections::BTreeMap, time::Duration};

use super::{attempt, gap_after, labels_of, reading};
use crate::{
    collect::{KafkaRound, SourceOutput, listener::topology::Topology},
    kafka::{Broker, Offsets, PartitionId},
    series::{Gap, Labels, Timestamp},
};

const NAME: &str = "kafka.partition.transaction.held";

/// Every partition is seen within this time.
const SWEEP: Duration = Duration::from_secs(120);
/// A smaller request costs hardly less, so a small broker is seen whole in each round.
const MIN_SLICE: usize = 100;
/// The most partitions that are asked about in every round.
const MAX_FOLLOWED: usize = 5000;

#[derive(Default)]
pub(super) struct HeldOffsets {
    followed: BTreeMap<PartitionId, Followed>,
    /// The next slice starts after this partition. An index would skip some when leaders move.
    cursor: Option<PartitionId>,
    read_at: Option<Timestamp>,
}

struct Followed {
    offset: i64,
    since: Timestamp,
    seen_at: Timestamp,
}

impl Followed {
    fn is_held(&self) -> bool {
        self.seen_at > self.since
    }
}

impl HeldOffsets {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        if !round.wanted.contains(NAME) {
            *self = Self::default();
            return SourceOutput::default();
        }
        let mut gap = topology.gap(round);
        let update = async {
            // Without a list of partitions, the first round would pass without having seen any.
            if gap.is_none() || !topology.led.is_empty() {
                let slice = self.slice(&topology.led, round.at);
                let asked = Vec::from_iter(slice.iter().chain(self.followed.keys()).cloned());
                let offsets = round.client.held_offsets(Broker::Local, &asked).await?;
                let unanswered = self.observe(offsets, round.at);
                let unseen = self.advance(&topology.led, slice, round.at);
                gap = gap.or(unanswered).or(unseen);
            }
            Ok(())
        };
        let (failure, mut output) = attempt(round, "last stable offsets", update).await;
        output.readings.push(reading(round, NAME, self.values(round.at), failure.or(gap)));
        output
    }

    fn slice<'a>(&self, led: &'a [PartitionId], now: Timestamp) -> &'a [PartitionId] {
        let Some(read_at) = self.read_at else { return led };
        // After a pause, the broker may be sick, so the sweep does not catch up at once.
        let elapsed = now.since(read_at).min(SWEEP / 2);
        let size = (led.len() as f64 * elapsed.div_duration_f64(SWEEP)).ceil() as usize;
        let rest = &led[led.partition_point(|id| Some(id) <= self.cursor.as_ref())..];
        &rest[..size.max(MIN_SLICE).min(rest.len())]
    }

    /// Returns a gap if the first round finds an open transaction, which may be an old hold.
    fn advance(
        &mut self,
        led: &[PartitionId],
        slice: &[PartitionId],
        now: Timestamp,
    ) -> Option<Gap> {
        self.cursor = slice.last().filter(|&last| Some(last) != led.last()).cloned();
        let is_first = self.read_at.replace(now).is_none();
        (is_first && !self.followed.is_empty()).then_some(Gap::Cut)
    }

    /// Returns why a partition that is held may have no value in this round.
    fn observe(&mut self, offsets: Offsets, now: Timestamp) -> Option<Gap> {
        let mut gap = None;
        for (id, answer) in offsets {
            let earlier = self.followed.remove(&id);
            let next = match (answer, earlier) {
                (Ok(Some(offset)), None) => Some(Followed { offset, since: now, seen_at: now }),
                (Ok(Some(offset)), Some(earlier)) if offset == earlier.offset => {
                    Some(Followed { seen_at: now, ..earlier })
                }
                // A partition whose offset has moved waits for its next slice.
                (Ok(_), _) => None,
                (Err(error), _) if error.is_not_led_here() => None,
                (Err(error), earlier) => {
                    gap = Some(gap_after(&error));
                    earlier
                }
            };
            self.followed.extend(next.map(|next| (id, next)));
        }
        if self.followed.len() > MAX_FOLLOWED {
            let mut all = Vec::from_iter(std::mem::take(&mut self.followed));
            all.sort_by_key(|(_, each)| each.since);
            self.followed = all.into_iter().take(MAX_FOLLOWED).collect();
            gap = gap.or(Some(Gap::Cut));
        }
        gap
    }

    fn values(&self, now: Timestamp) -> Vec<(Labels, f64)> {
        let held = self.followed.iter().filter(|(_, each)| each.is_held() && each.seen_at == now);
        held.map(|(id, each)| (labels_of(id), now.since(each.since).as_secs_f64())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::{Error, Result};

    struct Seen {
        asked: usize,
        held: Vec<f64>,
        gap: Option<Gap>,
    }

    /// Plays rounds 10 s apart. `answer` is given the round's number and the partition's.
    fn play(
        partitions: i32,
        rounds: i64,
        answer: fn(i64, i32) -> Result<Option<i64>>,
    ) -> Vec<Seen> {
        let led = Vec::from_iter((0..partitions).map(|index| PartitionId::new("orders", index)));
        let mut source = HeldOffsets::default();
        let each = (0..rounds).map(|round| {
            let now = Timestamp::from_millis(round as u64 * 10_000);
            let slice = source.slice(&led, now);
            let asked = slice.iter().chain(source.followed.keys());
            let offsets: Offsets = asked.map(|id| (id.clone(), answer(round, id.index))).collect();
            let asked = offsets.len();
            let gap = source.observe(offsets, now).or(source.advance(&led, slice, now));
            Seen { asked, gap, held: source.values(now).into_iter().map(|(_, age)| age).collect() }
        });
        each.collect()
    }

    #[test]
    fn a_small_broker_shows_a_hold_in_the_second_round_and_its_end_at_once() {
        let seen = play(3, 4, |round, index| Ok((index == 1 && round < 3).then_some(7)));
        let held = Vec::from_iter(seen.iter().map(|each| each.held.clone()));
        assert_eq!(held, [vec![], vec![10.0], vec![20.0], vec![]]);
        assert_eq!((seen[0].gap, seen[1].gap), (Some(Gap::Cut), None));
        assert_eq!(play(3, 1, |_, _| Ok(None))[0].gap, None);
    }

    #[test]
    fn a_large_broker_is_swept_in_small_slices_within_two_minutes() {
        let seen = play(4000, 30, |round, index| Ok((round > 0 && index == 3999).then_some(7)));
        assert!(seen[1..].iter().all(|each| each.asked <= 335 && each.gap.is_none()));
        assert_eq!(seen.iter().position(|each| !each.held.is_empty()), Some(13));
        assert!(seen[13..].iter().all(|each| each.held.len() == 1));
    }

    #[test]
    fn a_hold_from_before_the_start_never_seems_absent() {
        let seen = play(4000, 2, |_, index| Ok((index == 3999).then_some(7)));
        assert_eq!((seen[0].gap, &seen[1].held[..]), (Some(Gap::Cut), &[10.0][..]));
    }

    #[test]
    fn transactions_that_keep_ending_are_neither_held_nor_followed_for_long() {
        let seen = play(4000, 40, |round, _| Ok(Some(round)));
        assert!(seen.iter().all(|each| each.held.is_empty()));
        assert!(seen[2..].iter().all(|each| each.asked <= 668 && each.gap.is_none()));
    }

    #[test]
    fn a_partition_without_an_answer_is_unknown_and_keeps_its_age() {
        let seen = play(1, 4, |round, _| match round {
            2 => Err(Error::Failed(-1)),
            _ => Ok(Some(7)),
        });
        assert_eq!((seen[2].held.len(), seen[2].gap), (0, Some(Gap::Unreadable)));
        assert_eq!(seen[3].held, [30.0]);
    }

    #[test]
    fn the_oldest_holds_survive_the_limit() {
        let seen = play(6000, 12, |_, _| Ok(Some(7)));
        assert_eq!((seen[11].held.len(), seen[11].gap), (MAX_FOLLOWED, Some(Gap::Cut)));
        assert!(seen[11].held.iter().all(|&age| age == 110.0));
    }
}
