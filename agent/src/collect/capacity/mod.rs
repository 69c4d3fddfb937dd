//! The figures that capacity is planned by.

mod factors;
mod flow;
mod moves;
mod shares;
mod sizes;

use factors::Factors;
use flow::Flow;
pub(super) use moves::Moves;
pub(super) use shares::Shares;
pub(super) use sizes::{REPLICA_SIZE, by_partition as log_sizes};

use super::{Found, Round};
use crate::kafka::LogDir;

#[derive(Default)]
pub(super) struct Capacity {
    flow: Flow,
}

impl Capacity {
    /// `dirs` are as the broker last described them, and `None` if there is no listener to ask.
    pub(super) fn read(&mut self, round: Round, dirs: Option<&[LogDir]>) -> Found {
        let factors = Factors::read(round);
        let mut found = self.flow.read(round, factors.as_ref());
        found.readings.extend(sizes::by_topic(round));
        found.readings.extend(match dirs {
            Some(dirs) => sizes::by_dir(round, dirs),
            None => {
                factors.map(|factors| round.complete(shares::FAIR_LEADERS, factors.fair_leaders()))
            }
        });
        found
    }
}

#[cfg(test)]
mod tests;
