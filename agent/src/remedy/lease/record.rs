//! The records of the lease topic, in JSON. Every agent must apply them alike, so any change to
//! their meaning is a new format.

use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{LeaseTable, original::Original};
use crate::{
    remedy::{ActionRequest, Target, Value, target::quota::CONSUMER_RATE},
    series::WallTime,
};

pub(super) const LATEST_FORMAT: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LeaseRecord {
    pub format: u32,
    pub agent: String,
    #[serde(rename = "deed")]
    pub op: LeaseOp,
    /// A broker's id and its traffic. The table does not depend on it, so an agent may ignore it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<(i32, Traffic)>,
}

/// What all the clients of one broker send and read, in bytes a second. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub produced: Option<u64>,
    pub fetched: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LeaseOp {
    /// Only moves the log's time on.
    Tick,
    /// Makes, renews or replaces this agent's claim for one action.
    Claim(Claim),
    Withdraw {
        action: String,
        #[serde(rename = "ending")]
        withdrawal: Withdrawal,
    },
    /// Takes effect only if the target's lease is still at `revision`. No lease closes it.
    Update {
        target: Target,
        revision: Option<i64>,
        lease: Option<Lease>,
        #[serde(rename = "bar")]
        cooldown: Option<Cooldown>,
    },
    /// A person ends every claim on these targets.
    Release {
        targets: Vec<Target>,
        #[serde(rename = "bar")]
        cooldown: Cooldown,
        forget: bool,
    },
    /// A journal gives back a lease that the topic has lost.
    #[serde(rename = "recall")]
    Recover {
        target: Target,
        lease: Lease,
    },
    Pause {
        by: String,
    },
    Resume,
    /// The whole table. If it landed at `offset`, nothing before it is needed any more.
    Checkpoint {
        offset: i64,
        #[serde(rename = "ledger")]
        table: Box<LeaseTable>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    #[serde(rename = "want")]
    pub request: ActionRequest,
    pub broker: i32,
    #[serde(rename = "aims")]
    pub goals: Vec<TargetGoal>,
    pub length: Duration,
    /// The claimant's own limits, so that every agent judges it by the same ones.
    pub budget: usize,
    pub max_shedders: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetGoal {
    pub target: Target,
    /// A rate, a number of threads, or the broker that is to lead.
    #[serde(rename = "goal")]
    pub value: u64,
    pub pace: Option<Pace>,
}

/// How a throttle moves towards its goal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pace {
    /// The client's rate on the claimant's broker. The first step starts from no less.
    pub rate: u64,
    /// The time over which Kafka averages that rate.
    pub window: Duration,
    pub longest_pause: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Withdrawal {
    Plain,
    /// The agent stops, and may take the claim up again until it expires.
    Parked,
    #[serde(rename = "barred")]
    WithCooldown(Cooldown),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cooldown {
    pub length: Duration,
    pub why: String,
}

/// All that is needed to put a target back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    #[serde(rename = "want")]
    pub request: ActionRequest,
    #[serde(rename = "earlier")]
    pub original: Value,
    /// Where the original value in effect came from.
    pub source: String,
    /// When the original value was first logged. The table sets it.
    #[serde(rename = "earlier_at")]
    pub original_at: WallTime,
    /// The original values before that one, the oldest first. The table sets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<Original>,
    /// Every value that an agent set out to write, the latest last. Any other is a person's.
    #[serde(rename = "ours")]
    pub written_values: Vec<Value>,
    pub phase: Phase,
    /// How long after this a write that got no reply may still land.
    pub watch: Duration,
    /// When it was logged. The table sets it.
    pub at: WallTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Phase {
    /// The latest written value is logged, and not yet read back.
    #[default]
    Writing,
    Holding,
    Restoring,
    /// The original value was read back, and is watched.
    Restored,
    /// A person set a value, which is now the original one, and is watched.
    Yielded,
}

#[derive(Clone, Debug, Display, PartialEq, Serialize, Deserialize)]
#[display("new actions were paused by {by} at {since}")]
pub struct Pause {
    pub by: String,
    pub since: WallTime,
}

impl LeaseRecord {
    /// It has the oldest format that can express the operation.
    pub(crate) fn new(agent: &str, op: LeaseOp) -> Self {
        let is_format_1 = match &op {
            LeaseOp::Tick | LeaseOp::Withdraw { .. } => true,
            LeaseOp::Pause { .. } | LeaseOp::Resume => true,
            LeaseOp::Claim(claim) => claim.targets().all(Target::is_in_format_1),
            LeaseOp::Update { target, .. } => target.is_in_format_1(),
            LeaseOp::Recover { target, .. } => target.is_in_format_1(),
            LeaseOp::Release { targets, .. } => targets.iter().all(Target::is_in_format_1),
            LeaseOp::Checkpoint { table, .. } => table.all_targets().all(Target::is_in_format_1),
        };
        Self { format: if is_format_1 { 1 } else { 2 }, agent: agent.into(), op, traffic: None }
    }
}

impl Traffic {
    /// The direction that a quota limits.
    pub(crate) fn limited_by(self, quota: &Target) -> Option<u64> {
        match quota {
            Target::Quota(quota) if quota.key == CONSUMER_RATE => self.fetched,
            _ => self.produced,
        }
    }
}

impl Pace {
    /// What a client is taken to send to a broker whose traffic is unknown: all of 10 Gbit/s.
    pub(crate) const UNKNOWN_RATE: u64 = 1_250_000_000;
}

impl TargetGoal {
    /// Makes the first step of each throttle start from at least this rate.
    pub(crate) fn start_all_from(goals: &mut [Self], rate: u64) {
        for pace in goals.iter_mut().filter_map(|goal| goal.pace.as_mut()) {
            pace.rate = pace.rate.max(rate);
        }
    }
}

impl Claim {
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.goals.iter().map(|goal| &goal.target)
    }

    pub(crate) fn goal_for(&self, target: &Target) -> Option<&TargetGoal> {
        self.goals.iter().find(|goal| goal.target == *target)
    }
}

impl Lease {
    /// The value that is, or is about to be, in force.
    pub(crate) fn applied(&self) -> Option<&Value> {
        let is_in_force = matches!(self.phase, Phase::Writing | Phase::Holding);
        if is_in_force { self.written_values.last() } else { None }
    }

    /// The value that this phase would have the cluster show.
    pub(crate) fn intended(&self) -> &Value {
        self.applied().unwrap_or(&self.original)
    }

    /// No value counts as an agent's any more, so nothing will be undone.
    pub(crate) fn abandoned(self) -> Self {
        Self { written_values: Vec::new(), phase: Phase::Yielded, ..self }
    }

    pub(crate) fn is_watched(&self) -> bool {
        matches!(self.phase, Phase::Restored | Phase::Yielded)
    }

    /// A write that got no reply can no longer land.
    pub(crate) fn is_watch_over(&self, now: WallTime) -> bool {
        now >= self.at + self.watch
    }

    pub(crate) fn is_agent_value(&self, value: &Value) -> bool {
        *value != self.original && self.written_values.contains(value)
    }
}
