//! Judges uploads, deletes, remote reads and the metadata topic, and names the cause.

mod cold_reads;
mod copy_lag;
mod deletes;
mod errors;
mod metadata;
mod pools;
mod reads;
mod resolving;
mod topics;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};

const IO: &str = "kafka.tiered.topic.io";
const REQUESTS: &str = "kafka.tiered.topic.request.count";
const FAILED: &str = "kafka.tiered.topic.request.failed";
const LAG: &str = "kafka.tiered.copy.lag";

/// `docs/policies/tiered-storage.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct TieredStorage {
    max_topics: u32,

    hung_after_passes: u32,
    assumed_task_interval: Period,
    critical_time_to_full: Period,
    critical_windows_without_upload: u32,
    drain_within: Period,
    error_share: f64,
    quota_share: f64,
    pool_idle: f64,
    spike_factor: f64,
    spike_baseline: Period,

    critical_fetch_error_share: f64,
    reader_queue: u32,
    fetch_latency: Period,
    fetch_expired_share: f64,
    metadata_lag: u32,

    throttle: Throttle,
    lag_share: f64,
    pool_growth: f64,
    pool_fit: f64,
    cold_share: f64,
    starved_use: f64,
    relieved_use: f64,
    min_remote_fetch: Size,
}

impl Default for TieredStorage {
    fn default() -> Self {
        Self {
            max_topics: 5,
            hung_after_passes: 4,
            assumed_task_interval: Period(seconds(30)),
            critical_time_to_full: Period(hours(4)),
            critical_windows_without_upload: 2,
            drain_within: Period(hours(7 * 24)),
            error_share: 0.1,
            quota_share: 0.8,
            pool_idle: 0.05,
            spike_factor: 1.5,
            spike_baseline: Period(hours(1)),
            critical_fetch_error_share: 0.5,
            reader_queue: 10,
            fetch_latency: Period(seconds(2)),
            fetch_expired_share: 0.5,
            metadata_lag: 1_000,
            throttle: Throttle::default(),
            lag_share: 0.05,
            pool_growth: 2.0,
            pool_fit: 0.8,
            cold_share: 0.5,
            starved_use: 0.8,
            relieved_use: 0.6,
            min_remote_fetch: Size::mib(1),
        }
    }
}

impl Policy for TieredStorage {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([IO, REQUESTS, FAILED, LAG]);
        self.throttle.describe_for_disks(policy);
        pools::describe(policy);
        cold_reads::describe(policy);
        copy_lag::describe(self, policy);
        errors::describe(policy);
        deletes::describe(policy);
        reads::describe(policy);
        metadata::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in [
            ("error_share", self.error_share),
            ("quota_share", self.quota_share),
            ("pool_idle", self.pool_idle),
            ("critical_fetch_error_share", self.critical_fetch_error_share),
            ("fetch_expired_share", self.fetch_expired_share),
            ("lag_share", self.lag_share),
            ("pool_fit", self.pool_fit),
            ("cold_share", self.cold_share),
            ("starved_use", self.starved_use),
        ] {
            require((0.0..=1.0).contains(&share), key, "must be from 0 to 1")?;
        }
        for (key, count, least) in [
            ("max_topics", self.max_topics, 1),
            ("hung_after_passes", self.hung_after_passes, 2),
            ("critical_windows_without_upload", self.critical_windows_without_upload, 1),
        ] {
            let message = format!("must be from {least} to 1000");
            require((least..=1000).contains(&count), key, &message)?;
        }
        for (key, period) in [
            ("assumed_task_interval", self.assumed_task_interval),
            ("spike_baseline", self.spike_baseline),
        ] {
            require(
                !period.is_zero() && *period <= hours(24),
                key,
                "must be above 0, and 24h at most",
            )?;
        }
        require(self.spike_factor > 1.0, "spike_factor", "must be above 1")?;
        let grows = self.pool_growth > 1.0 && self.pool_growth <= 2.0;
        require(grows, "pool_growth", "must be above 1, and 2 at most")?;
        let relieves = self.relieved_use > 0.0 && self.relieved_use < self.starved_use;
        require(relieves, "relieved_use", "must be above 0 and under starved_use")?;
        require(self.min_remote_fetch > Size(0), "min_remote_fetch", "must be above 0")?;
        self.throttle.check()
    }
}

export!(TieredStorage);

/// Declares a rule that maintenance never mutes, because a restart does not break the remote store.
fn rule<'p>(
    policy: &'p mut Manifest<TieredStorage>,
    name: &str,
    judge: fn(&TieredStorage, &Round) -> Judged,
) -> &'p mut Rule {
    policy
        .rule(name, judge)
        .runbook(format!("docs/policies/tiered-storage.md#{name}"))
        .never_muted()
}

#[cfg(test)]
mod tests;
