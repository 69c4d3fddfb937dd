//! The `read-saturated` rule, about data that is read from the remote store.

use brokerguard_sdk::prelude::*;

use crate::{
    REQUESTS, TieredStorage, cold_reads,
    pools::{self, Demand, READER_IDLE as IDLE},
    resolving, rule,
    topics::{duration, rise},
};

const QUEUE: &str = "kafka.tiered.reader.queue";
const LATENCY: &str = "kafka.tiered.fetch.duration.avg";
const EXPIRED: &str = "kafka.tiered.fetch.expired";
const POOL_SATURATED: &str = "pool-saturated";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([IDLE, QUEUE, LATENCY, EXPIRED]);
    rule(policy, "read-saturated", saturated)
        .summary("Remote reads queue up, are slow, or overload the broker");
}

fn saturated(policy: &TieredStorage, round: &Round) -> Judged {
    let Some(idle) = round.query(IDLE).mean().rows()?.pop() else { return Ok(()) };
    for name in [IDLE, QUEUE, EXPIRED] {
        resolving::depends_on(round, round.query(name).mean().whole_window());
    }
    resolving::depends_on(round, round.query(LATENCY));
    let finding = cold_reads::steer(policy, round)?.or_else(|| judge_delays(policy, round, &idle));
    let demand = match finding.as_ref().and_then(|finding| finding.cause.as_deref()) {
        Some(cold_reads::CAUSE) => Demand::OtherCause,
        Some(POOL_SATURATED) => Demand::WaitsForThreads,
        _ => Demand::Normal,
    };
    pools::steer(policy, round, Pool::Reader, demand);
    if let Some(finding) = finding {
        round.report(finding);
    }
    Ok(())
}

fn judge_delays(policy: &TieredStorage, round: &Round, idle: &Row) -> Option<Finding> {
    let (window, third) = (round.window(), round.window() / 3);
    if idle.span < window && round.alerts().is_empty() {
        return None;
    }
    let is_firing = round.is_firing([]);
    let mean = |name, over| round.query(name).over(over).mean().answer().seen().pop();
    // One burst can raise the window's mean, so each third is judged separately. A gap in the
    // history distorts the earlier thirds, so only the last third can end a finding.
    let means = |name| {
        let [one, two, three] =
            [1, 2, 3].map(|n| mean(name, third * n).map_or(0.0, |row| row.value));
        if is_firing { [one; 3] } else { [one, two * 2.0 - one, three * 3.0 - two * 2.0] }
    };
    let busy = means(IDLE).iter().all(|&idle| idle <= policy.pool_idle)
        || means(QUEUE).iter().all(|&queue| queue > policy.reader_queue.into());

    let latency = mean(LATENCY, window);
    // A round with no read has no latency, which shortens the history.
    let slow = latency.as_ref().is_some_and(|row| row.span >= window || is_firing)
        && means(LATENCY).iter().all(|&seconds| duration(seconds) > *policy.fetch_latency);
    let expired = |over| round.query(EXPIRED).over(over).increase().answer().sum().unwrap_or(0.0);
    let reads = rise(round, REQUESTS, "fetch", window).sum_by([]).answer().sum().unwrap_or(0.0);
    let [last, later, all] = [third, third * 2, window].map(expired);
    let persists = last > 0.0 && (is_firing || (last < later && later < all));
    let expiring = persists && all > reads * policy.fetch_expired_share;
    if !(busy || slow || expiring) {
        return None;
    }

    let mut facts = vec![format!("the reader pool is {} idle", human::percent(idle.value))];
    if let Some(queue) = mean(QUEUE, window).filter(|row| row.value > 0.0) {
        facts.push(format!("its queue holds {}", human::count(queue.value, "read")));
    }
    if let Some(latency) = latency {
        facts.push(format!("a read takes {}", human::duration(duration(latency.value))));
    }
    if all > 0.0 {
        let requests = human::count(all, "fetch request");
        facts.push(format!("{requests} took longer than remote.fetch.max.wait.ms"));
    }
    let summary = format!(
        "Consumers of old data have to wait. Over the last {}, {}",
        human::duration(window),
        human::list(facts, 4)
    );
    if slow || !busy {
        return Some(Finding::new(summary).cause("backend-slow").advice(
            "Check the remote store's latency and throttling, and the network to it. If this is \
            its usual speed, raise remote.fetch.max.wait.ms so that reads can complete.",
        ));
    }
    let is_dynamic = round.node().release >= Some((4, 0));
    let how = if is_dynamic { "to at most double, with no restart" } else { "and restart" };
    Some(Finding::new(summary).cause(POOL_SATURATED).advice(format!(
        "Find the consumers that read old data, and slow them with a quota if they can wait. \
        Otherwise raise remote.log.reader.threads, {how}."
    )))
}
