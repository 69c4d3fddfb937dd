//! Finds a node that has run out of threads or has grown slow, and says where the time goes.

mod accept;
mod demotion;
mod latency;
mod shedding;
mod slow;
mod stalls;
mod tail;
mod threads;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

const REQUESTS: &str = "kafka.request.completed";
const PHASES: &str = "kafka.request.phase.duration.avg";

/// `docs/policies/saturation.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct Saturation {
    handler_idle: f64,
    network_idle: f64,
    idle_margin: f64,
    gc_share: f64,
    slow_work: Period,
    latency_floor: Period,
    latency_factor: f64,
    latency_limit: Period,
    latency_memory: Period,
    min_request_rate: f64,
    stall_floor: Period,
    slow_critical: Period,
    warm_up: Period,
    tail_floor: Period,
    tail_stalls: u32,
    accept_drops: u32,
    shed_step: f64,
    shed_share: f64,
    shed_margin: f64,
    shed_retry: Period,
}

impl Default for Saturation {
    fn default() -> Self {
        Self {
            handler_idle: 0.3,
            network_idle: 0.3,
            idle_margin: 0.05,
            gc_share: 0.2,
            slow_work: Period(std::time::Duration::from_millis(10)),
            latency_floor: Period(std::time::Duration::from_millis(100)),
            latency_factor: 3.0,
            latency_limit: Period(seconds(1)),
            latency_memory: Period(hours(6)),
            min_request_rate: 1.0,
            stall_floor: Period(std::time::Duration::from_millis(400)),
            slow_critical: Period(seconds(10)),
            warm_up: Period(minutes(1)),
            tail_floor: Period(std::time::Duration::from_millis(250)),
            tail_stalls: 3,
            accept_drops: 10,
            shed_step: 0.1,
            shed_share: 0.5,
            shed_margin: 0.1,
            shed_retry: Period(hours(6)),
        }
    }
}

impl Policy for Saturation {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([threads::HANDLERS, threads::LISTENERS, threads::GC, REQUESTS, PHASES]);
        shedding::describe(policy);
        demotion::describe(policy);
        tail::describe(policy);
        accept::describe(policy);
        // It runs first, so that the other rules can fold their findings into it.
        slow::describe(policy);
        let mut rule = |name: &str, judge, summary: &str| {
            let runbook = format!("docs/policies/saturation.md#{name}");
            policy.rule(name, judge).summary(summary).runbook(runbook).never_muted();
        };
        rule("handlers-saturated", threads::handlers, "The request handlers are seldom idle");
        rule("network-saturated", threads::network, "A listener's network threads are seldom idle");
        rule("request-latency", latency::judge, "Requests take much longer than usual");
        rule("latency-tail", tail::judge, "Appends stall again and again, though most are quick");
        rule("accept-overflow", accept::judge, "The kernel drops connections to a listener");
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in [
            ("handler_idle", self.handler_idle),
            ("network_idle", self.network_idle),
            ("idle_margin", self.idle_margin),
            ("gc_share", self.gc_share),
            ("shed_margin", self.shed_margin),
        ] {
            require((0.0..=1.0).contains(&share), key, "must be from 0 to 1")?;
        }
        for (key, share) in [("shed_step", self.shed_step), ("shed_share", self.shed_share)] {
            require(share > 0.0 && share <= 1.0, key, "must be above 0, and 1 at most")?;
        }
        require(self.shed_step <= self.shed_share, "shed_step", "must not be above shed_share")?;
        require(!self.stall_floor.is_zero(), "stall_floor", "must be above 0")?;
        require(!self.slow_critical.is_zero(), "slow_critical", "must be above 0")?;
        require(!self.tail_floor.is_zero(), "tail_floor", "must be above 0")?;
        require(self.tail_stalls >= 2, "tail_stalls", "must be 2 or more: a start makes one")?;
        require(self.accept_drops > 0, "accept_drops", "must be 1 or more")?;
        require(self.latency_factor > 1.0, "latency_factor", "must be above 1")?;
        let ordered = self.latency_limit >= self.latency_floor;
        require(ordered, "latency_limit", "must not be below latency_floor")?;
        require(!self.latency_memory.is_zero(), "latency_memory", "must be above 0")
    }
}

export!(Saturation);

/// A short history is enough to keep a finding, but not to begin one.
fn has_history(round: &Round, row: &Row, firing: bool) -> bool {
    firing || row.span >= round.window() / 2
}

fn millis(seconds: f64) -> String {
    format!("{} ms", human::number(seconds * 1e3))
}

#[cfg(test)]
mod tests;
