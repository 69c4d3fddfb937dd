//! Series that follow from others of the same round.

use super::{Found, Round};
use crate::series::Reading;

pub(super) fn read(round: Round) -> Found {
    [offline_replicas(round), busiest_listener(round)].into_iter().flatten().collect()
}

fn offline_replicas(round: Round) -> Option<Reading> {
    const NAME: &str = "kafka.replica.offline";
    let readings = round.readings;
    Some(match readings.all("kafka.log_dir.offline.count")? {
        [] => round.absent(NAME),
        [(_, 0.0)] => round.single(NAME, 0.0),
        _ => {
            let online: f64 = readings.all("kafka.replica.online")?.iter().map(|(_, n)| n).sum();
            round.single(NAME, (readings.value("kafka.partition.count")? - online).max(0.0))
        }
    })
}

fn busiest_listener(round: Round) -> Option<Reading> {
    let listeners = &round.readings.get("kafka.listener.idle")?.values;
    let least_idle = listeners.iter().map(|&(_, idle)| idle).reduce(f64::min)?;
    Some(round.single("kafka.network_processor.idle", least_idle))
}
