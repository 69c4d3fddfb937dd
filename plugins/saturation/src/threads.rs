//! Watches the two thread pools that every request passes through.

use brokerguard_sdk::prelude::*;

use crate::{
    PHASES, REQUESTS, Saturation, has_history, millis,
    shedding::{self, Load},
    slow,
};

pub(crate) const HANDLERS: &str = "kafka.request_handler.idle";
pub(crate) const LISTENERS: &str = "kafka.listener.idle";
pub(crate) const GC: &str = "jvm.gc.time";

pub(crate) const GC_ADVICE: &str = "Find what fills the heap. See whether heap-exhaustion names a \
    cause, and whether kafka.producer_id.count, kafka.connection.count or kafka.partition.count is \
    rising. If one is, stop the client behind it, because more heap only delays the failure. If all \
    are steady, give the JVM more heap.";

pub(crate) fn handlers(policy: &Saturation, round: &Round) -> Judged {
    let mut overload = None;
    for pool in saturated(policy, round, HANDLERS, policy.handler_idle)? {
        let (mut finding, load) = diagnose(policy, round, pool.value);
        let idleness = idleness(round, &pool);
        finding.summary = format!("The request handlers {idleness}. {}", finding.summary);
        // More threads do not help while the JVM is paused.
        if finding.cause.as_deref() != Some("gc-pauses") {
            finding.advice += &format!(" {}", more_threads(round, "num.io.threads"));
        }
        let is_folded = slow::report_symptom(round, finding);
        overload = if is_folded || round.is_firing(&pool.labels) { load } else { None };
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
            "These threads do the TLS work and send fetched data. Look for clients that reconnect often or read old data. {}",
            more_threads(round, &key)
        );
        slow::report_symptom(round, Finding::new(summary).labels(&pool.labels).advice(advice));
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
    // A pool that no longer exists, such as that of a closed listener, has not recovered.
    for alert in round.alerts() {
        let is_gone = pools.iter().all(|pool| pool.labels != alert.labels);
        if is_gone && round.query(name).answer().is_complete() {
            round.withdraw(alert.labels);
        }
    }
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
    let how = match node.id {
        Some(id) if node.broker => format!(
            "with kafka-configs --alter --entity-type brokers --entity-name {id}. That needs no restart. Each change may at most double the number"
        ),
        _ => "in this controller's properties, and restart it".into(),
    };
    format!("If the CPUs have room, raise {key} {how}.")
}

/// Concurrent collectors do not pause the application.
pub(crate) fn is_pause(collector: &Row) -> bool {
    !["Concurrent", "Cycles"].iter().any(|word| collector.label("jvm.gc.name").contains(word))
}

/// Also returns the kind of load, if moving leaderships would remove it.
fn diagnose(policy: &Saturation, round: &Round, idle: f64) -> (Finding, Option<Load>) {
    let paused: f64 = round
        .query(GC)
        .rate()
        .answer()
        .seen()
        .into_iter()
        .filter(is_pause)
        .map(|row| row.value)
        .sum();
    if paused > policy.gc_share {
        let evidence = format!(
            "The JVM was paused for garbage collection {} of the time",
            human::percent(paused)
        );
        return (Finding::new(evidence).cause("gc-pauses").advice(GC_ADVICE), None);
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
        let first_step = "Look for a flood of metadata, group or admin requests, and for another process that uses the CPUs.";
        let evidence = "Produce and fetch requests do not explain the load";
        return (Finding::new(evidence).cause("unknown").advice(first_step), None);
    };
    let evidence = format!(
        "{kind} requests use the most time: {} a second, {} each",
        human::number(rate),
        millis(each)
    );
    let (cause, first_step) = match (each >= policy.slow_work.as_secs_f64(), kind) {
        (true, "Produce") => (
            "slow-appends",
            "Check the disks. Check whether a topic's compression.type makes the broker compress again. The value `producer` avoids that.",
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
            "Have consumers and followers fetch less often. Raise fetch.min.bytes or replica.fetch.min.bytes.",
        ),
    };
    let load = Some(if kind == "Produce" { Load::Writes } else { Load::Reads });
    (Finding::new(evidence).cause(cause).advice(first_step), load)
}
