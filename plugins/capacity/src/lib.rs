//! Watches the free space on disks, the use of links, and this broker's share of the load.

mod balance;
mod causes;
mod disks;
mod filling;
mod forecast;
mod kept;
mod links;
mod low_space;
mod reassignments;
mod recovery;
mod throttling;
mod trend;

use brokerguard_sdk::{Alert, Rule, prelude::*};
use serde::{Deserialize, Serialize};

const REPLICATION: &str = "kafka.replication.io";
const REASSIGNMENT: &str = "kafka.reassignment.io";

/// `docs/policies/capacity.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct Capacity {
    free_warning: f64,
    free_critical: f64,
    free_margin: f64,
    full_warning: Period,
    full_critical: Period,
    swing_memory: Period,
    link_use: f64,
    link_speed: Size,
    skew: f64,
    skew_partitions: u32,
    traffic_skew: f64,
    traffic_floor: Size,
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
        policy.reads([REPLICATION, REASSIGNMENT]);
        disks::describe(policy);
        self.throttle.describe_for_disks(policy);
        kept::describe(policy);
        low_space::describe(policy);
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
        let free = self.free_critical <= self.free_warning;
        let full = self.full_critical <= self.full_warning;
        require(free, "free_critical", "must not be above free_warning")?;
        require(full, "full_critical", "must not be above full_warning")?;
        require(self.traffic_skew > 1.0, "traffic_skew", "must be above 1")?;
        self.throttle.check()
    }
}

export!(Capacity);

impl Capacity {
    /// Returns the factor for a limit, so that a firing finding does not flap around it.
    fn limit_factor(&self, firing: bool) -> f64 {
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

fn value_of(rows: &[Row], labels: &Labels) -> Option<f64> {
    rows.iter().find(|row| row.labels == *labels).map(|row| row.value)
}

fn firing_alert(round: &Round, labels: &Labels) -> Option<Alert> {
    round.alerts().into_iter().find(|alert| alert.firing && alert.labels == *labels)
}

fn firing_severity(round: &Round, labels: &Labels) -> Option<Severity> {
    firing_alert(round, labels).map(|alert| alert.severity)
}

/// Returns 0 for a counter that cannot be read, so use it only to explain a finding.
fn rate(round: &Round, name: &str, key: &str, value: &str) -> f64 {
    round.query(name).matching(key, value).rate().answer().sum().unwrap_or_default()
}

#[cfg(test)]
mod tests;
