pub mod alert;
pub mod cli;
pub mod collect;
pub mod config;
pub mod daemon;
pub mod engine;
pub mod export;
pub mod files;
pub mod kafka;
pub mod model;
pub mod outbound;
pub mod policy;
pub mod recording;
pub mod rehearsal;
pub mod remedy;
pub mod restart;
mod runtime;
pub mod series;
pub mod tls;

/// A panic ends the process, so there is no poison to heed.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
