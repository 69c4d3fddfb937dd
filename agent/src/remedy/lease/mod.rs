//! One writer for each target, among agents that share nothing but a Kafka partition.
//!
//! - Every agent folds the same [`record`]s into the same [`Ledger`], by the log's own time.
//! - An agent appends what it means to write, and writes only if the fold took that record. Each
//!   names the revision that it was decided on, which is the compare-and-set that Kafka lacks.
//! - A target's earlier value is read once it is claimed and before anything is logged for it, so
//!   it is never another agent's throttle.
//! - [`step`] decides what that writer does next, and [`Log`] keeps the ledger up to date.

mod earlier;
mod ledger;
mod log;
mod record;
pub(super) mod step;

pub(super) use ledger::{Claimed, Ledger, Open, Refusal};
pub(super) use log::Log;
pub use record::Pause;
pub(super) use record::{Aim, Bar, Claim, Deed, Ending, Lease, Pace, Phase};

#[cfg(test)]
mod tests;
