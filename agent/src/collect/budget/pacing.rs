//! Keeps the detail that policies request from the Kafka listener to a small share of its time.
//!
//! After detail was slow to read, the next rounds do not ask for it, and repeat the last answers.
//! JMX needs no pacing, because `max_beans` bounds what it reads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    collect::{
        Round, WantedSeries,
        catalog::{Catalog, Source},
    },
    series::{Gap, Kind, Labels, Reading, Timestamp},
};

/// A read of detail and the pause after it take this many times as long as the read.
const PAUSE_FACTOR: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::collect) struct DetailPacing {
    next_read: Timestamp,
    last_answers: Vec<Reading>,
    /// The requests that this round does not pass on to the sources.
    postponed: BTreeMap<Arc<str>, Vec<Labels>>,
}

impl DetailPacing {
    /// Call it before any source reads.
    pub(in crate::collect) fn begin_round(
        &mut self,
        at: Timestamp,
        catalog: &Catalog,
        wanted: &mut WantedSeries,
    ) {
        self.postponed.clear();
        if at >= self.next_read {
            return;
        }
        for entry in catalog.entries().filter(|entry| entry.source == Source::Kafka) {
            if let Some(requests) = wanted.postpone(&entry.metric.name) {
                self.postponed.insert(entry.metric.name.clone(), requests);
            }
        }
    }

    /// Call it after [`super::enforce`], with the readings of the snapshot. `took` is the time that
    /// the detail took, or `None` if the broker could not be asked for any.
    pub(in crate::collect) fn end_round(
        &mut self,
        round: &Round,
        readings: &mut Vec<Reading>,
        took: Option<Duration>,
    ) {
        if took.is_none() {
            self.forget_answers();
        }
        let is_detail = |reading: &&Reading| {
            let entry = round.catalog.get(&reading.metric.name);
            entry.is_some_and(|entry| entry.on_request && entry.source == Source::Kafka)
        };
        let answers = Vec::from_iter(readings.iter().filter(is_detail).cloned());
        if answers.is_empty() {
            readings.extend(self.repeated_answers());
            return;
        }
        self.next_read = round.at + (took.unwrap_or_default() * PAUSE_FACTOR).min(LONGEST_PAUSE);
        self.last_answers = answers;
    }

    /// This also ends the pause, since there is nothing left to repeat.
    fn forget_answers(&mut self) {
        self.next_read = Timestamp::default();
        for answer in &mut self.last_answers {
            answer.values.clear();
            answer.mark_partial(Gap::Unreadable);
        }
    }

    fn repeated_answers(&self) -> impl Iterator<Item = Reading> {
        self.last_answers.iter().filter_map(|answer| {
            let asked = self.postponed.get(&answer.metric.name)?;
            let mut reading = answer.clone();
            reading.keep_requested(asked);
            if reading.metric.kind == Kind::Counter {
                for (_, increase) in &mut reading.values {
                    *increase = 0.0;
                }
            }
            Some(reading)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        collect::budget,
        model::{Demand, ReadPlan},
    };

    const AGE: &str = "kafka.partition.oldest.age";

    fn topic(name: &str) -> Labels {
        Labels::new([("topic", name)])
    }

    /// Rounds that are 10 s apart, in which a silent peer keeps the listener busy for 4 s.
    #[derive(Default)]
    struct Rounds {
        pacing: DetailPacing,
        at: Timestamp,
        reads: usize,
        is_down: bool,
    }

    impl Rounds {
        /// The value of each topic is the number of the read that gave it.
        fn run(&mut self, topics: &[&str], detail_millis: u64) -> Option<Reading> {
            self.at = self.at + Duration::from_secs(10);
            let catalog = Catalog::built_in();
            let plan = ReadPlan(vec![Demand::requesting(AGE, topics.iter().map(|it| topic(it)))]);
            let mut wanted = WantedSeries::new(&catalog, &Default::default(), &plan);
            self.pacing.begin_round(self.at, &catalog, &mut wanted);

            let mut round = Round::fake(self.at, &catalog, &wanted);
            let (mut readings, mut millis) = (Vec::new(), 0);
            if wanted.keeps(AGE) {
                self.reads += 1;
                millis += detail_millis;
                let values = wanted.requests(AGE).iter().map(|it| (it.clone(), self.reads as f64));
                readings.push(round.complete(AGE, values));
            }
            round.stats.record("kafka", Duration::from_secs(4), true);
            budget::enforce(&mut readings, &round);
            let took = (!self.is_down).then_some(Duration::from_millis(millis));
            self.pacing.end_round(&round, &mut readings, took);
            readings.pop()
        }
    }

    #[test]
    fn detail_that_is_always_requested_takes_at_most_a_tenth_of_the_time() {
        for (detail_millis, reads) in [(50, 60), (1_000, 60), (2_000, 30), (4_000, 15)] {
            let mut rounds = Rounds::default();
            assert_eq!(rounds.run(&[], 0), None);
            for _ in 0..60 {
                assert_eq!(rounds.run(&["a"], detail_millis).unwrap().values.len(), 1);
            }
            assert_eq!(rounds.reads, reads, "{detail_millis} ms");
        }
    }

    #[test]
    fn no_answer_is_repeated_while_the_listener_is_down() {
        let mut rounds = Rounds::default();
        rounds.run(&["a"], 4_000);
        rounds.is_down = true;
        assert!(rounds.run(&["a"], 0).unwrap().is_unreadable());
        rounds.is_down = false;
        assert_eq!(rounds.run(&["a"], 0).unwrap().values, [(topic("a"), 2.0)]);
    }

    #[test]
    fn a_pause_repeats_only_what_was_answered_and_is_still_requested() {
        let mut rounds = Rounds::default();
        rounds.run(&["a", "b"], 3_900);

        let repeated = rounds.run(&["b", "c"], 0).unwrap();
        assert_eq!(repeated.values, [(topic("b"), 1.0)]);
        assert_eq!(repeated.answered, Some(vec![topic("b")]));
        assert_eq!(rounds.run(&[], 0), None);
        assert_eq!(rounds.run(&["c"], 0).unwrap().answered, Some(vec![]));
        assert_eq!(rounds.run(&["c"], 0).unwrap().values, [(topic("c"), 2.0)]);
    }
}
