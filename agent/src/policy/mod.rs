//! Loads policies, and has them judge each round in a sandbox. Only this module knows wasmtime.
//!
//! A [`Loader`] works off the round's thread, and turns files and config into a [`Lineup`].
//! A [`Roster`] adopts that between rounds, and evaluates it.

pub mod build;
mod built_in;
mod cache;
mod candidate;
mod compiler;
mod folder;
pub mod limits;
mod lineup;
mod loader;
mod manifest;
mod plugin;
mod roster;
mod sandbox;

use std::time::Duration;

pub use built_in::built_in_names;
pub use candidate::Candidate;
pub use compiler::{Compiler, compile_child_main};
pub use lineup::Lineup;
pub use loader::Loader;
pub use manifest::{Input, Manifest, Output};
pub use plugin::{LoadError, Plugin, Source};
pub use roster::{Roster, metrics};

use crate::{
    config::Remedy,
    model::{ActionState, Alert, Node, TopicSettings},
    series::{Store, Timestamp},
};

/// All that a policy may learn of one round.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub at: Timestamp,
    pub interval: Duration,
    pub store: &'a Store,
    pub node: &'a Node,
    pub topics: &'a TopicSettings,
    /// Pending and firing, as the last round left them.
    pub alerts: &'a [Alert],
    pub actions: &'a [ActionState],
    pub remedy: &'a Remedy,
}

#[cfg(test)]
mod tests;
