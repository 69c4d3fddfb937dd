//! The two pools that every request passes through.

use brokerguard_sdk::prelude::*;

use crate::{
    PHASES, REQUESTS, Saturation, has_history, millis,
    shedding::{self, Load},
};

pub(crate) const HANDLERS: &str = "kafka.request_handler.idle";
pub(crate) const LISTENERS: &str = "kafka.listener.idle";
pub(crate) const GC: &str = "jvm.gc.time";

pub(crate) fn handlers(policy: &Saturation, round: &Round) -> Judged {
    let mut overload = None;
    for pool in saturated(policy, round, HANDLERS, policy.handler_idle)? {
        let Blame { cause, evidence, first_step, load } = blame(policy, round, pool.value);
        overload = load.filter(|_| round.is_firing(&pool.labels));
        let summary = format!("The request handlers {}. {evidence}", idleness(round, &pool));
        let advice = format!("{first_step} {}", more_threads(round, "num.io.threads"));
        round.report(Finding::new(summary).cause(cause).advice(advice));
    }
    shedding::steer(policy, round, overload);
    Ok(())
}

pub(crate) fn network(policy: &Saturation, round: &Round) -> Judged {
    for pool in saturated(policy, round, LISTENERS, policy.network_idle)? {
        let listener = pool.label("listener");
        let key = format!("listener.name.{}.num.network.threads", listener.to_lowercase());
        let summary = format!("The network threads of {listener} {}", idleness(round, &pool));
        let advice = format!(
            "They do the TLS work and send what is fetched, so look for clients that reconnect often or read old data. {}",
            more_threads(round, &key)
        );
        round.report(Finding::new(summary).labels(&pool.labels).advice(advice));
    }
    Ok(())
}

fn saturated(
    policy: &Saturation,
    round: &Round,
    name: &str,
    limit: f64,
) -> Result<Vec<Row>, Unknown> {
    let mut pools = round.query(name).mean().rows()?;
    pools.retain(|pool| {
        let firing = round.is_firing(&pool.labels);
        let margin = if firing { policy.idle_margin } else { 0.0 };
        has_history(round, pool, firing) && pool.value < limit + margin
    });
    Ok(pools)
}

fn idleness(round: &Round, pool: &Row) -> String {
    let node = round.node().id.map(|id| format!("on node {id} ")).unwrap_or_default();
    format!(
        "{node}were idle {} of the last {}",
        human::percent(pool.value),
        human::duration(pool.span)
    )
}

fn more_threads(round: &Round, key: &str) -> String {
    let node = round.node();
    let how = match node.id.filter(|_| node.broker) {
        Some(id) => format!(
            "with kafka-configs --alter --entity-type brokers --entity-name {id}: it needs no restart, and each step may at most double it"
        ),
        None => "in this controller's properties, and restart it".into(),
    };
    format!("If the CPUs have room, raise {key} {how}.")
}

struct Blame {
    cause: &'static str,
    evidence: String,
    first_step: &'static str,
    /// None if it would not go with a leadership.
    load: Option<Load>,
}

fn blame(policy: &Saturation, round: &Round, idle: f64) -> Blame {
    // The other collectors run beside the application, and stop nothing.
    let is_pause = |row: &&Row| {
        !["Concurrent", "Cycles"].iter().any(|word| row.label("jvm.gc.name").contains(word))
    };
    let paused: f64 =
        round.query(GC).rate().answer().seen().iter().filter(is_pause).map(|row| row.value).sum();
    if paused > policy.gc_share {
        let evidence = format!(
            "The JVM was paused for garbage collection {} of the time",
            human::percent(paused)
        );
        let first_step = "Give the JVM more heap first: threads do not help while it is paused.";
        return Blame { cause: "gc-pauses", evidence, first_step, load: None };
    }

    let work = |kind: &'static str| {
        let rate = round.query(REQUESTS).matching("type", kind).rate().answer().sum()?;
        let local = round.query(PHASES).matching("type", kind).matching("phase", "local");
        Some((kind, rate, local.mean().answer().sum()?))
    };
    let kinds = ["Produce", "FetchConsumer", "FetchFollower"].into_iter().filter_map(work);
    let heaviest = kinds.max_by(|a, b| (a.1 * a.2).total_cmp(&(b.1 * b.2)));
    // JMX does not show the size of the pool, but it has at least one thread.
    let Some((kind, rate, each)) =
        heaviest.filter(|(_, rate, each)| rate * each >= (1.0 - idle) / 2.0)
    else {
        let first_step = "Look for a storm of metadata, group or admin requests, and for another process that takes the CPUs.";
        let evidence = "Produce and fetch requests do not account for it".into();
        return Blame { cause: "unknown", evidence, first_step, load: None };
    };
    let evidence = format!(
        "{kind} requests take the most: {} a second, {} each",
        human::number(rate),
        millis(each)
    );
    let (cause, first_step) = match (each >= policy.slow_work.as_secs_f64(), kind) {
        (true, "Produce") => (
            "slow-appends",
            "Check the disks, and whether a topic's compression.type makes the broker compress again; `producer` does not.",
        ),
        (true, _) => (
            "slow-reads",
            "Check the disks, and look for a consumer that reads old data from them.",
        ),
        (false, "Produce") => (
            "request-rate",
            "Have producers send fewer, larger batches, with linger.ms and batch.size.",
        ),
        (false, _) => (
            "request-rate",
            "Have readers fetch less often, with fetch.min.bytes or replica.fetch.min.bytes.",
        ),
    };
    let load = Some(if kind == "Produce" { Load::Writes } else { Load::Reads });
    Blame { cause, evidence, first_step, load }
}
