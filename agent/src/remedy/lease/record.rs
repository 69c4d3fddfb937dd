//! The records of the lease topic, in JSON. Every agent must fold them alike, so any change to
//! their meaning is a new format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ledger, earlier::Earlier};
use crate::{
    remedy::{
        Want,
        target::{Target, Value},
    },
    series::Timestamp,
};

pub(super) const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub format: u32,
    pub agent: String,
    pub deed: Deed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(in crate::remedy) enum Deed {
    /// Only moves the log's time on.
    Tick,
    /// Makes, renews or replaces this agent's claim for one action.
    Claim(Claim),
    Withdraw {
        action: String,
        ending: Ending,
    },
    /// Takes effect only if the target's lease is still at `revision`. No lease closes it.
    Update {
        target: Target,
        revision: Option<i64>,
        lease: Option<Lease>,
        bar: Option<Bar>,
    },
    /// A person ends every claim on these targets.
    Release {
        targets: Vec<Target>,
        bar: Bar,
        forget: bool,
    },
    /// A journal gives back a lease that the topic has lost.
    Recall {
        target: Target,
        lease: Lease,
    },
    Pause {
        by: String,
    },
    Resume,
    /// The whole ledger. If it landed at `offset`, nothing before it is needed any more.
    Checkpoint {
        offset: i64,
        ledger: Box<Ledger>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Claim {
    pub want: Want,
    pub broker: i32,
    pub aims: Vec<Aim>,
    pub length: Duration,
    /// The claimant's own limits, so that every agent judges it by the same ones.
    pub budget: usize,
    pub max_shedders: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Aim {
    pub target: Target,
    /// A rate, a number of threads, or the broker that is to lead.
    pub goal: u64,
    pub pace: Option<Pace>,
}

/// How a throttle moves towards its goal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Pace {
    /// The client's rate on the claimant's broker, from which the first step starts.
    pub rate: u64,
    /// The time over which Kafka averages that rate.
    pub window: Duration,
    pub longest_pause: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(in crate::remedy) enum Ending {
    Plain,
    /// The agent stops, and may take the claim up again until it expires.
    Parked,
    Barred(Bar),
}

/// A cooldown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Bar {
    pub length: Duration,
    pub why: String,
}

/// All that is needed to put a target back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Lease {
    pub want: Want,
    pub earlier: Value,
    /// Where the earlier value in effect came from.
    pub source: String,
    /// When the earlier value was first logged. The fold sets it.
    pub earlier_at: Timestamp,
    /// The earlier values before that one, the oldest first. The fold sets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<Earlier>,
    /// Every value that an agent set out to write, the latest last. Any other is a person's.
    pub ours: Vec<Value>,
    pub phase: Phase,
    /// How long after this a write that got no reply may still land.
    pub watch: Duration,
    /// When it was logged. The fold sets it.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(in crate::remedy) enum Phase {
    /// The latest of our values is logged, and not yet read back.
    #[default]
    Writing,
    Holding,
    Restoring,
    /// The earlier value was read back, and is watched.
    Restored,
    /// A person set a value, which is now the earlier one, and is watched.
    Yielded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub by: String,
    pub since: Timestamp,
}

impl Claim {
    pub(in crate::remedy) fn aim_at(&self, target: &Target) -> Option<&Aim> {
        self.aims.iter().find(|aim| aim.target == *target)
    }
}

impl Lease {
    /// The value that is, or is about to be, in force.
    pub(in crate::remedy) fn applied(&self) -> Option<&Value> {
        self.ours.last().filter(|_| matches!(self.phase, Phase::Writing | Phase::Holding))
    }

    /// The value that this phase would have the cluster show.
    pub(in crate::remedy) fn intended(&self) -> &Value {
        self.applied().unwrap_or(&self.earlier)
    }

    /// No value counts as ours any more, so nothing will be undone.
    pub(in crate::remedy) fn disowned(self) -> Self {
        Self { ours: Vec::new(), phase: Phase::Yielded, ..self }
    }

    pub(in crate::remedy) fn is_watched(&self) -> bool {
        matches!(self.phase, Phase::Restored | Phase::Yielded)
    }

    pub(in crate::remedy) fn is_ours(&self, value: &Value) -> bool {
        *value != self.earlier && self.ours.contains(value)
    }
}

impl std::fmt::Display for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "new actions were paused by {} at {}", self.by, self.since)
    }
}
