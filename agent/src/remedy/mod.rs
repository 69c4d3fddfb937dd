//! From what policies wish for to changes in the cluster, and back again.
//!
//! Kafka has no expiry, no owner and no compare-and-set on any setting, so this module supplies them:
//!
//! - [`Wishes`] is part of the round. It holds wishes, asks the [`gate`], and draws up an [`Agenda`].
//! - The [`Steward`] works through each agenda on a thread of its own, and hands back a [`Report`].
//! - [`kinds`] turns a wish into aims at the settings that govern it.
//! - [`lease`] orders all agents' claims and writes in one Kafka partition.
//! - The [`Journal`] has on this host's disk whatever an undo needs, before any write.

mod agenda;
mod cluster;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod hook;
mod journal;
mod kinds;
mod lease;
mod levers;
mod report;
mod steward;
mod target;
mod wishes;

pub use agenda::{Agenda, Terms, Want};
pub use cluster::{Cluster, Live};
pub use journal::{Event, Journal};
pub use lease::Pause;
pub use report::{Report, Trouble};
pub use steward::{Change, Leased, Order, Overview, Steward};
pub use wishes::Wishes;

#[cfg(test)]
mod tests;
