//! Series that are computed from other series of the same round.

use std::collections::BTreeMap;

use super::{Round, SourceOutput};
use crate::series::Reading;

pub(super) fn read(round: &Round) -> SourceOutput {
    let readings = [offline_replicas(round), most_missing_replicas(round), busiest_listener(round)];
    readings.into_iter().flatten().collect()
}

fn offline_replicas(round: &Round) -> Option<Reading> {
    const NAME: &str = "kafka.replica.offline";
    let readings = &round.readings;
    Some(match readings.all("kafka.log_dir.offline.count")? {
        [] => round.absent(NAME),
        [(_, 0.0)] => round.single(NAME, 0.0),
        _ => {
            let online: f64 = readings.all("kafka.replica.online")?.iter().map(|(_, n)| n).sum();
            round.single(NAME, (readings.value("kafka.partition.count")? - online).max(0.0))
        }
    })
}

fn most_missing_replicas(round: &Round) -> Option<Reading> {
    const NAME: &str = "kafka.replica.missing.max";
    let readings = &round.readings;
    if readings.all("kafka.partition.under_replicated")?.is_empty() {
        return Some(round.absent(NAME));
    }
    let in_sync = readings.all("kafka.replica.in_sync")?;
    let in_sync = BTreeMap::from_iter(in_sync.iter().map(|(labels, count)| (labels, count)));
    // A partition whose leader moved between the two reads is in only one of them.
    let assigned = readings.all("kafka.replica.assigned")?.iter();
    let missing = assigned.filter_map(|(labels, count)| Some(count - *in_sync.get(labels)?));
    Some(round.single(NAME, missing.fold(0.0, f64::max)))
}

fn busiest_listener(round: &Round) -> Option<Reading> {
    let listeners = &round.readings.get("kafka.listener.idle")?.values;
    let least_idle = listeners.iter().map(|&(_, idle)| idle).reduce(f64::min)?;
    Some(round.single("kafka.network_processor.idle", least_idle))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::round::FakeRound;

    #[test]
    fn the_most_missing_replicas_are_those_of_the_worst_partition_still_led_here() {
        let counts = |all: &[(&'static str, f64)]| {
            Vec::from_iter(
                all.iter().map(|&(topic, count)| ([("topic", topic), ("partition", "0")], count)),
            )
        };
        let mut fake = FakeRound::default();
        fake.given("kafka.partition.under_replicated", [([], 2.0)]);
        fake.given("kafka.replica.assigned", counts(&[("a", 3.0), ("b", 4.0), ("moved", 5.0)]));
        fake.run(read);
        assert_eq!(fake.value("kafka.replica.missing.max", &[]), None);

        fake.given("kafka.replica.in_sync", counts(&[("a", 2.0), ("b", 2.0)]));
        fake.run(read);
        assert_eq!(fake.value("kafka.replica.missing.max", &[]), Some(2.0));
    }
}
