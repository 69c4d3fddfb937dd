//! The summaries that agents share through a compacted topic, and the view that is made of them.
//!
//! - No round waits for the topic. A round takes what has been read by then.
//! - Every record is untrusted. What cannot be read, or is too old, is unknown.
//! - No age depends on the wall clock of any host.

mod error;
mod events;
mod exchange;
mod figures;
mod folding;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod own;
pub mod record;
mod schedule;
mod status;
mod survey;
mod table;
mod topic;

pub use error::Error;
pub use events::{NODE_LABEL, PeerEvents};
pub use exchange::{Exchange, Known};
pub use figures::Figures;
pub use folding::{FoldedFinding, Symptom};
pub use own::{Own, OwnRound};
pub use status::{AgentState, ClusterStatus, Evidence, NodeStatus, Software};
pub use survey::{Placement, Survey};
pub use topic::{LiveTopic, Topic};

#[cfg(test)]
pub(crate) mod tests;
