//! Loads policies, and evaluates them each round in a sandbox. Only this module knows wasmtime.
//!
//! A [`Loader`] works off the round's thread, and turns files and config into a [`PolicySet`].
//! A [`PolicyRunner`] adopts that between rounds, and evaluates it.

mod beans;
pub mod build;
mod built_in;
mod cache;
mod compiler;
mod error;
mod folder;
pub mod limits;
mod listed_files;
mod loader;
mod manifest;
mod plugin;
pub mod precompiled;
mod runner;
mod sandbox;
mod set;
mod shadow;
pub mod signature;

use std::time::Duration;

pub use built_in::{RULES_POLICY, built_in_names};
pub use compiler::{Compiler, compile_child_main};
pub use error::{CallError, LoadError, Result};
pub use loader::Loader;
pub use manifest::{Input, KnownSeries, Manifest, Output};
pub use plugin::{CompiledPolicy, Plugin, Source};
pub use runner::{PolicyRunner, PolicyStates, metrics};
pub use set::PolicySet;
pub use shadow::SHADOW_FOLDER;

use crate::{
    config::Remedy,
    model::{ActionState, Alert, BrokerSettings, Node, RecentEvents, TopicSettings},
    series::{Reading, Store, Timestamp},
};

/// Everything that a policy may read in one round.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub at: Timestamp,
    pub interval: Duration,
    pub store: &'a Store,
    /// This round's readings say which requests were answered. Their values are in the store.
    pub readings: &'a [Reading],
    pub node: &'a Node,
    pub topics: &'a TopicSettings,
    pub broker_settings: &'a BrokerSettings,
    pub events: &'a RecentEvents,
    /// The pending and firing alerts, as the last round left them.
    pub alerts: &'a [Alert],
    pub actions: &'a [ActionState],
    pub remedy: &'a Remedy,
}

#[cfg(test)]
mod tests;
