//! The series for capacity planning.

mod factors;
mod reassignments;
mod shares;
mod sizes;
mod traffic;

use factors::ReplicationFactors;
pub(super) use reassignments::Reassignments;
pub(super) use shares::ClusterShare;
pub(super) use sizes::REPLICA_SIZE;
pub(super) use traffic::TrafficRates;

use super::{Round, SourceOutput};
use crate::kafka::LogDir;

/// `dirs` are as the broker last described them, and `None` if there is no listener to ask.
pub(super) fn read(
    round: &Round,
    rates: &mut TrafficRates,
    dirs: Option<&[LogDir]>,
) -> SourceOutput {
    let factors = ReplicationFactors::read(round);
    let mut output = rates.read(round, factors.as_ref());
    output.readings.extend(sizes::by_partition(round));
    output.readings.extend(sizes::by_topic(round));
    output.readings.extend(match dirs {
        Some(dirs) => sizes::by_dir(round, dirs),
        None => factors.map(|it| round.complete(shares::FAIR_LEADERS, it.fair_leaders())),
    });
    output
}

#[cfg(test)]
mod tests;
