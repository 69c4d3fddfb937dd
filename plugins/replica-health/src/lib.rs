//! Pages on lost redundancy, and on nothing that a healthy cluster does.

mod follower;
mod node;
mod partitions;
mod quorum;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct ReplicaHealth {
    /// How long a node may go without a metadata record. The controller writes two a second.
    controller_silence: Period,
    /// How far a voter may be behind, in time and in offsets.
    voter_silence: Period,
    voter_lag: u32,
    /// Shrinks, each followed by an expansion, in one window.
    churn_cycles: u32,
    /// How far a follower here may stay behind, in records.
    follower_lag: u32,
}

impl Default for ReplicaHealth {
    fn default() -> Self {
        Self {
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
        node::describe(policy);
        partitions::describe(policy);
        quorum::describe(policy);
        follower::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        let long_enough = |silence: Period| *silence >= seconds(2);
        require(long_enough(self.controller_silence), "controller_silence", "must be 2s or more")?;
        require(long_enough(self.voter_silence), "voter_silence", "must be 2s or more")?;
        require(self.churn_cycles >= 2, "churn_cycles", "must be 2 or more: a restart makes one")
    }
}

export!(ReplicaHealth);

/// A rule that pages, with its entry in the runbook.
fn rule<'p>(
    policy: &'p mut Manifest<ReplicaHealth>,
    name: &str,
    judge: fn(&ReplicaHealth, &Round) -> Judged,
) -> &'p mut Rule {
    let runbook = format!("docs/policies/replica-health.md#{name}");
    policy.rule(name, judge).severity(Severity::Critical).runbook(runbook)
}

/// One that needs no history, so that after a restart of the agent it need not wait for any.
fn instant_rule<'p>(
    policy: &'p mut Manifest<ReplicaHealth>,
    name: &str,
    judge: fn(&ReplicaHealth, &Round) -> Judged,
) -> &'p mut Rule {
    rule(policy, name, judge).window(seconds(1))
}

/// A count that is absent by design, as on a node of another role, is none.
fn count(round: &Round, name: &str) -> Result<f64, Unknown> {
    Ok(round.query(name).value()?.unwrap_or_default())
}

/// The label that puts the blame on this node.
fn this_broker(round: &Round) -> Labels {
    round.node().id.map_or(Labels::NONE, |id| Labels::NONE.with("broker", id))
}

#[cfg(test)]
mod tests;
