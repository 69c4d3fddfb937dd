//! Says how much room is left on disks and links, and how evenly this broker is loaded.

mod balance;
mod culprits;
mod descent;
mod filling;
mod headroom;
mod links;
mod moves;
mod rescue;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};

const USABLE: &str = "kafka.log_dir.usable";
const CAPACITY: &str = "kafka.log_dir.capacity";
const OFFLINE: &str = "kafka.log_dir.offline";
const REPLICATION: &str = "kafka.replication.io";
const REASSIGNMENT: &str = "kafka.reassignment.io";

#[derive(Serialize, Deserialize)]
struct Capacity {
    /// Shares of a disk that are free.
    free_warning: f64,
    free_critical: f64,
    /// A change in free space of less than this share of a disk is no recovery.
    free_margin: f64,
    /// Times until a disk is full.
    full_warning: Period,
    full_critical: Period,
    /// How long a low that a disk has come back from counts as part of its normal swing.
    swing_memory: Period,
    /// The share of a link's speed that saturates it.
    link_use: f64,
    /// In bytes a second, for every card, in place of what its driver says. 0 leaves it to the driver.
    link_speed: Size,
    /// How far from a fair count is uneven: as a share of it, and in partitions.
    skew: f64,
    skew_partitions: u32,
    /// How many times more this broker may replicate out than in, or in than out.
    traffic_skew: f64,
    /// Less replication than this, a second, is never uneven.
    traffic_floor: Size,
    /// A finding that fires ends only this share short of its limit on time, link use or skew.
    slack: f64,
    throttle: Throttle,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            free_warning: 0.2,
            free_critical: 0.1,
            free_margin: 0.01,
            full_warning: Period(hours(24)),
            full_critical: Period(hours(4)),
            swing_memory: Period(hours(48)),
            link_use: 0.8,
            link_speed: Size(0),
            skew: 0.25,
            skew_partitions: 10,
            traffic_skew: 2.0,
            traffic_floor: Size::mib(10),
            slack: 0.1,
            throttle: Throttle::default(),
        }
    }
}

impl Policy for Capacity {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([USABLE, REPLICATION, REASSIGNMENT]);
        policy.reads_latest([CAPACITY, OFFLINE]);
        self.throttle.describe_for_disks(policy);
        headroom::describe(policy);
        filling::describe(policy);
        links::describe(policy);
        balance::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in [
            ("free_warning", self.free_warning),
            ("free_critical", self.free_critical),
            ("free_margin", self.free_margin),
            ("link_use", self.link_use),
            ("skew", self.skew),
            ("slack", self.slack),
        ] {
            require((0.0..1.0).contains(&share), key, "must be from 0 to under 1, such as 0.2")?;
        }
        let (free, full) =
            (self.free_critical <= self.free_warning, self.full_critical <= self.full_warning);
        require(free, "free_critical", "must not be above free_warning")?;
        require(full, "full_critical", "must not be above full_warning")?;
        require(self.traffic_skew > 1.0, "traffic_skew", "must be above 1")?;
        self.throttle.check()
    }
}

export!(Capacity);

impl Capacity {
    /// What a limit is multiplied by.
    fn leeway(&self, firing: bool) -> f64 {
        if firing { 1.0 - self.slack } else { 1.0 }
    }
}

fn rule<'p>(
    policy: &'p mut Manifest<Capacity>,
    name: &str,
    judge: fn(&Capacity, &Round) -> Judged,
) -> &'p mut Rule {
    policy.rule(name, judge).runbook(format!("docs/policies/capacity.md#{name}"))
}

/// The free space of each log dir over the window, with the size of its disk.
fn disks(round: &Round) -> Result<Vec<(Row, f64)>, Unknown> {
    // A dir that fails for lack of space has no figures any more, and has not recovered.
    let alerts = round.alerts();
    for failed in round.query(OFFLINE).above(0.0).answer().seen() {
        if alerts.iter().any(|alert| alert.labels == failed.labels) {
            round.undecided(failed.labels, "the log dir has failed");
        }
    }
    let sizes = round.query(CAPACITY).above(0.0).rows()?;
    let sized =
        |dir: Row| Some((value_of(&sizes, &dir.labels)?, dir)).map(|(size, dir)| (dir, size));
    Ok(round.query(USABLE).points().rows()?.into_iter().filter_map(sized).collect())
}

fn value_of(rows: &[Row], labels: &Labels) -> Option<f64> {
    rows.iter().find(|row| row.labels == *labels).map(|row| row.value)
}

/// That of the finding with these labels, if it is firing.
fn firing_severity(round: &Round, labels: &Labels) -> Option<Severity> {
    let firing = round.alerts().into_iter().find(|alert| alert.firing && alert.labels == *labels);
    firing.map(|alert| alert.severity)
}

/// A counter's recent bytes a second, where it is only evidence.
fn rate(round: &Round, name: &str, key: &str, value: &str) -> f64 {
    round.query(name).matching(key, value).rate().answer().sum().unwrap_or_default()
}

#[cfg(test)]
mod tests;
