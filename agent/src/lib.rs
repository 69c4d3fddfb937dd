#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod alert;
pub mod backoff;
pub mod cli;
pub mod cluster;
pub mod collect;
pub mod config;
pub mod daemon;
pub mod engine;
pub mod export;
pub mod files;
pub mod history;
pub mod kafka;
pub mod model;
pub mod names;
pub mod outbound;
pub mod policy;
pub mod prometheus;
pub mod recording;
pub mod remedy;
pub mod report;
pub mod restart;
pub mod runbook;
mod runtime;
pub mod series;
pub mod simulation;
pub mod timeline;
pub mod tls;

/// A panic ends the process, so a poisoned lock cannot occur.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
