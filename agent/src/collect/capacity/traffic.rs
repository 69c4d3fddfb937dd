//! Disk use per day, egress and fan-out, averaged so that one burst does not distort them.

use std::{collections::VecDeque, time::Duration};

use super::ReplicationFactors;
use crate::{
    collect::{Round, SourceOutput},
    series::{Labels, Timestamp},
};

const DISK: &str = "kafka.capacity.disk_per_day";
const EGRESS: &str = "kafka.capacity.egress";
const FAN_OUT: &str = "kafka.capacity.fan_out";

const SPAN: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(crate) struct TrafficRates {
    stored: Rate,
    produced: Rate,
    consumed: Rate,
    replicated: Rate,
}

impl TrafficRates {
    pub(super) fn read(
        &mut self,
        round: &Round,
        factors: Option<&ReplicationFactors>,
    ) -> SourceOutput {
        if round.is_controller_only() {
            return [DISK, EGRESS, FAN_OUT].map(|name| round.absent(name)).into_iter().collect();
        }
        let sum = |name, direction, weight: &dyn Fn(&Labels) -> f64| {
            let all = round.readings.all(name)?.iter();
            let one_way = all.filter(|(labels, _)| labels.get("direction") == Some(direction));
            Some(one_way.fold(0.0, |sum, (labels, bytes)| sum + bytes * weight(labels)))
        };
        let total = |name, direction| sum(name, direction, &|_| 1.0);
        let stored = factors.and_then(|factors| {
            sum("kafka.topic.io", "in", &|topic| factors.of(topic).unwrap_or(1.0))
        });

        let stored = self.stored.add(round.at, stored);
        let produced = self.produced.add(round.at, total("kafka.network.io", "in"));
        let consumed = self.consumed.add(round.at, total("kafka.network.io", "out"));
        let replicated = self.replicated.add(round.at, total("kafka.replication.io", "out"));
        let fan_out = |(consumed, produced)| match produced {
            0.0 => round.absent(FAN_OUT),
            _ => round.single(FAN_OUT, consumed / produced),
        };
        let readings = [
            stored.map(|rate| round.single(DISK, rate * 86_400.0)),
            consumed.zip(replicated).map(|(one, other)| round.single(EGRESS, one + other)),
            consumed.zip(produced).map(fan_out),
        ];
        readings.into_iter().flatten().collect()
    }
}

/// What a counter gained in recent rounds.
#[derive(Default)]
struct Rate {
    /// Each step has its start, its length and the counter's increase.
    steps: VecDeque<(Timestamp, Duration, f64)>,
    /// This is the time of the last round, unless the counter could not be read in it.
    last: Option<Timestamp>,
}

impl Rate {
    /// An increase across a gap took an unknown time, so it is left out.
    fn add(&mut self, now: Timestamp, increase: Option<f64>) -> Option<f64> {
        let last = std::mem::replace(&mut self.last, increase.map(|_| now));
        self.steps.retain(|&(start, ..)| now.since(start) <= SPAN);
        let increase = increase?;
        if let Some(last) = last {
            self.steps.push_back((last, now.since(last), increase));
        }
        let time: Duration = self.steps.iter().map(|step| step.1).sum();
        let gained: f64 = self.steps.iter().map(|step| step.2).sum();
        (!time.is_zero()).then(|| gained / time.as_secs_f64())
    }
}
