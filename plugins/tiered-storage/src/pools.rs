//! Grows a saturated pool, and keeps it larger while the old size would be too small.

use brokerguard_sdk::prelude::*;

use crate::{FAILED, REQUESTS, TieredStorage, topics::rise};

pub(crate) const COPIER_THREADS: &str = "kafka.tiered.copier.threads";
pub(crate) const COPIER_IDLE: &str = "kafka.tiered.copier.idle";
pub(crate) const READER_THREADS: &str = "kafka.tiered.reader.threads";
pub(crate) const READER_IDLE: &str = "kafka.tiered.reader.idle";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([COPIER_IDLE, READER_IDLE]);
    policy.reads_latest([COPIER_THREADS, READER_THREADS]);
    policy.may(ActionKind::ResizePool);
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    #[default]
    Normal,
    /// The extra threads may be the reason why the backlog drains.
    Behind,
    WaitsForThreads,
    /// More threads would only add load to something that is failing.
    OtherCause,
}

/// Counts the calls of all topics in the second half of the window.
fn is_failing(policy: &TieredStorage, round: &Round, operation: &str) -> bool {
    let [failed, begun] = [FAILED, REQUESTS]
        .map(|name| rise(round, name, operation, round.window() / 2).sum_by([]).answer().sum());
    failed.is_some_and(|failed| failed >= begun.unwrap_or_default() * policy.error_share)
}

pub(crate) fn steer(policy: &TieredStorage, round: &Round, pool: Pool, demand: Demand) {
    let (name, operation, threads, idle) = match pool {
        Pool::Copier => ("copier", "copy", COPIER_THREADS, COPIER_IDLE),
        _ => ("reader", "fetch", READER_THREADS, READER_IDLE),
    };
    let wish = |threads: f64, why: &str| {
        if !is_failing(policy, round, operation) {
            let reason = format!("The {name} pool {why}");
            round.wish(Wish::resize_pool(pool, threads.ceil() as u32).because(reason));
        }
    };
    // Each rule has one pool.
    let grown = round.in_force(ActionKind::ResizePool).pop().and_then(|action| action.value);
    let would_fit = || {
        let idle = round.query(idle).mean().whole_window().answer().sum();
        idle.is_some_and(|idle| (1.0 - idle) * policy.pool_growth < policy.pool_fit)
    };
    match (demand, grown) {
        (Demand::WaitsForThreads, None) => {
            if let Some(threads) = round.query(threads).answer().sum() {
                let why = format!("is fully busy with {}", human::count(threads, "thread"));
                wish(threads * policy.pool_growth, &why);
            }
        }
        (Demand::Behind | Demand::WaitsForThreads, Some(grown)) => {
            wish(grown, "stays larger until the backlog has drained")
        }
        (Demand::Normal, Some(grown)) if !would_fit() => {
            wish(grown, "stays larger, as its old size may be too small. Raise it permanently");
        }
        _ => {}
    }
}
