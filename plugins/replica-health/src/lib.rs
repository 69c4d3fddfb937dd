//! Pages when partitions lose replicas, or when a node stops working.

mod down;
mod elections;
mod follower;
mod metadata;
mod node;
mod partitions;
mod probe;
mod quorum;
mod second_broker;
mod stuck;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};

/// `docs/policies/replica-health.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct ReplicaHealth {
    controller_silence: Period,
    voter_silence: Period,
    voter_lag: u32,
    churn_cycles: u32,
    follower_lag: u32,
}

impl Default for ReplicaHealth {
    fn default() -> Self {
        Self {
            // The controller writes two metadata records a second.
            controller_silence: Period(seconds(15)),
            voter_silence: Period(minutes(1)),
            voter_lag: 1_000,
            churn_cycles: 3,
            follower_lag: 10_000,
        }
    }
}

impl Policy for ReplicaHealth {
    fn describe(&self, policy: &mut Manifest<Self>) {
        down::describe(policy);
        node::describe(policy);
        stuck::describe(policy);
        probe::describe(policy);
        partitions::describe(policy);
        second_broker::describe(policy);
        elections::describe(policy);
        quorum::describe(policy);
        follower::describe(policy);
        metadata::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        let long_enough = |silence: Period| *silence >= seconds(2);
        require(long_enough(self.controller_silence), "controller_silence", "must be 2s or more")?;
        require(long_enough(self.voter_silence), "voter_silence", "must be 2s or more")?;
        require(self.churn_cycles >= 2, "churn_cycles", "must be 2 or more: a restart makes one")
    }
}

export!(ReplicaHealth);

/// Declares a critical rule that links to its runbook entry.
fn rule<'p>(
    policy: &'p mut Manifest<ReplicaHealth>,
    name: &str,
    judge: fn(&ReplicaHealth, &Round) -> Judged,
) -> &'p mut Rule {
    let runbook = format!("docs/policies/replica-health.md#{name}");
    policy.rule(name, judge).severity(Severity::Critical).runbook(runbook)
}

/// Declares a rule that needs no history, so it can judge right after the agent restarts.
fn instant_rule<'p>(
    policy: &'p mut Manifest<ReplicaHealth>,
    name: &str,
    judge: fn(&ReplicaHealth, &Round) -> Judged,
) -> &'p mut Rule {
    rule(policy, name, judge).window(seconds(1))
}

/// An absent count is 0. That is normal on a node with another role.
fn count(round: &Round, name: &str) -> Result<f64, Unknown> {
    Ok(round.query(name).value()?.unwrap_or_default())
}

/// Use this when the fault may continue, but this node can no longer see it.
fn withdraw_all(round: &Round) {
    for alert in round.alerts() {
        round.withdraw(alert.labels);
    }
}

/// Returns the label that names this node as the one at fault.
fn this_broker(round: &Round) -> Labels {
    round.node().id.map_or(Labels::NONE, |id| Labels::NONE.with("broker", id))
}

#[cfg(test)]
mod tests;
