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
    series::{Kind, Labels, Reading, Timestamp},
};

/// A read of detail and the pause after it take this many times as long as the read.
const PAUSE_FACTOR: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::collect) struct DetailPacing {
    /// What the listener takes without detail. Its sources run at once, so detail is what is left.
    usual_time: Option<Duration>,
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

    /// Call it after [`super::enforce`], with the readings of the snapshot.
    pub(in crate::collect) fn end_round(&mut self, round: &Round, readings: &mut Vec<Reading>) {
        let is_detail = |reading: &&Reading| {
            let entry = round.catalog.get(&reading.metric.name);
            entry.is_some_and(|entry| entry.on_request && entry.source == Source::Kafka)
        };
        let answers = Vec::from_iter(readings.iter().filter(is_detail).cloned());
        let took = round.stats.duration_of("kafka");
        if answers.is_empty() {
            self.usual_time = Some(took);
            readings.extend(self.repeated_answers());
            return;
        }
        let usual_time = self.usual_time.unwrap_or_default().min(took);
        self.usual_time = Some(usual_time);
        self.next_read = round.at + ((took - usual_time) * PAUSE_FACTOR).min(LONGEST_PAUSE);
        self.last_answers = answers;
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

    /// Rounds that are 10 s apart, in which the listener takes 100 ms without detail.
    #[derive(Default)]
    struct Rounds {
        pacing: DetailPacing,
        at: Timestamp,
        reads: usize,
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
            let (mut readings, mut millis) = (Vec::new(), 100);
            if wanted.keeps(AGE) {
                self.reads += 1;
                millis += detail_millis;
                let values = wanted.requests(AGE).iter().map(|it| (it.clone(), self.reads as f64));
                readings.push(round.complete(AGE, values));
            }
            round.stats.record("kafka", Duration::from_millis(millis), true);
            budget::enforce(&mut readings, &round);
            self.pacing.end_round(&round, &mut readings);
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
