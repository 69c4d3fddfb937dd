//! One writer for each target, among agents that share nothing but a Kafka partition.
//!
//! - Every agent applies the same [`record`]s to the same [`LeaseTable`], by the log's own time.
//! - An agent appends what it means to write, and writes only if the table accepted that record. Each
//!   names the revision that it was decided on, which is the compare-and-set that Kafka lacks.
//! - A target's original value is read once it is claimed and before anything is logged for it, so
//!   it is never another agent's throttle.
//! - [`step`] decides what that writer does next, and [`LeaseLog`] keeps the table up to date.
//!
//! # Agents of different releases
//!
//! - **An unknown kind of action** needs nothing special. The table and the undo depend on targets
//!   alone, so a goal must mean the same for a target whichever kind claims it.
//! - **The types of target since the first release** are stored in a form that it keeps and never
//!   acts on, as `kinds::stored` explains. They need none of what follows.
//! - **An unknown type of target** is kept as data. Its claims, leases and cooldowns are applied,
//!   counted in the cluster's budget, listed, journalled and put in checkpoints like any other. A pause
//!   and a release cover it. But the agent never reads or writes the setting. If no other agent has
//!   undone it one lease after its last claim ended, the agent raises `undo-failed`.
//! - **Format 2** is format 1 with targets of further types. The first release skips a format 1
//!   record that it cannot parse, and its next checkpoint would erase that lease. So each record that
//!   names such a target is written as format 2, which stops that release as described next.
//! - **A record of a later format**, or one of format 2 that cannot be parsed, puts the topic out of
//!   reach: the agent begins nothing, trims nothing, and undoes only what its own journal holds. Any
//!   new operation, field or type of value needs format 3, since an older checkpoint would drop it.

mod log;
mod original;
mod record;
pub(super) mod step;
mod table;

pub(super) use log::LeaseLog;
pub use record::Pause;
pub(super) use record::{
    Claim, Cooldown, Lease, LeaseOp, LeaseRecord, Pace, Phase, TargetGoal, Traffic, Withdrawal,
};
pub(super) use table::{BUDGET_PERIOD, ClaimEntry, ClaimRefusal, LeaseEntry, LeaseTable};

#[cfg(test)]
mod tests;
