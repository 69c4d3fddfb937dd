//! What the stages hand each other.

mod action;
pub mod action_kind;
mod alert;
mod glob;
mod maintenance;
mod node;
mod plan;
mod policy;
mod snapshot;
pub mod text;
mod verdict;

pub use action::{ActionChange, ActionState, Proposal, Stage};
pub use action_kind::ACTION_KINDS;
pub use alert::{Alert, AlertState, Transition};
pub use glob::Glob;
pub use maintenance::Maintenance;
pub use node::{Node, Version};
pub use plan::{Demand, ReadPlan};
pub use policy::{PolicyState, PolicyStatus};
pub use snapshot::{Certificate, Sight, Snapshot, TopicSettings};
pub use verdict::{
    Finding, Mode, Muting, Override, Owner, Rule, Severity, Undecided, Verdict, Wish,
};
