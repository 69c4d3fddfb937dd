//! The path that serves data which has left the local disk.

use brokerguard_sdk::prelude::*;

use crate::{
    REQUESTS, TieredStorage, cold_reads,
    pools::{self, READER_IDLE as IDLE, Work},
    rule,
    topics::{duration, rise},
};

const QUEUE: &str = "kafka.tiered.reader.queue";
const LATENCY: &str = "kafka.tiered.fetch.duration.avg";
const EXPIRED: &str = "kafka.tiered.fetch.expired";
const POOL_SATURATED: &str = "pool-saturated";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([IDLE, QUEUE, LATENCY, EXPIRED]);
    rule(policy, "read-saturated", saturated)
        .summary("Remote reads queue up, are slow, or starve the broker");
}

fn saturated(policy: &TieredStorage, round: &Round) -> Judged {
    let Some(idle) = round.query(IDLE).mean().rows()?.pop() else { return Ok(()) };
    let finding = cold_reads::steer(policy, round)?.or_else(|| held_up(policy, round, &idle));
    let work = match finding.as_ref().and_then(|finding| finding.cause.as_deref()) {
        Some(cold_reads::CAUSE) => Work::NotForThreads,
        Some(POOL_SATURATED) => Work::WaitsForThreads,
        _ => Work::Done,
    };
    pools::steer(policy, round, Pool::Reader, work);
    finding.into_iter().for_each(|finding| round.report(finding));
    Ok(())
}

fn held_up(policy: &TieredStorage, round: &Round, idle: &Row) -> Option<Finding> {
    let (window, third) = (round.window(), round.window() / 3);
    if idle.span < window && round.alerts().is_empty() {
        return None;
    }
    let mean = |name, over| round.query(name).over(over).mean().answer().seen().pop();
    // One burst can lift the window's mean, so each third of it is judged by itself.
    let means = |name| {
        let [one, two, three] =
            [1, 2, 3].map(|n| mean(name, third * n).map_or(0.0, |row| row.value));
        [one, two * 2.0 - one, three * 3.0 - two * 2.0]
    };
    let busy = means(IDLE).iter().all(|&idle| idle <= policy.pool_idle)
        || means(QUEUE).iter().all(|&queue| queue > policy.reader_queue.into());

    let latency = mean(LATENCY, window);
    let slow = latency.as_ref().is_some_and(|row| row.span >= window)
        && means(LATENCY).iter().all(|&seconds| duration(seconds) > *policy.fetch_latency);
    let expired = |over| round.query(EXPIRED).over(over).increase().answer().sum().unwrap_or(0.0);
    let reads = rise(round, REQUESTS, "fetch", window).sum_by([]).answer().sum().unwrap_or(0.0);
    let [last, later, all] = [third, third * 2, window].map(expired);
    let expiring =
        0.0 < last && last < later && later < all && all > reads * policy.fetch_expired_share;
    if !(busy || slow || expiring) {
        return None;
    }

    let mut facts = vec![format!("the reader pool is {} idle", human::percent(idle.value))];
    let queue = mean(QUEUE, window).filter(|row| row.value > 0.0);
    facts.extend(queue.map(|row| format!("its queue holds {}", human::count(row.value, "read"))));
    facts.extend(
        latency.map(|row| format!("a read takes {}", human::duration(duration(row.value)))),
    );
    facts.extend((all > 0.0).then(|| {
        format!("{} outlasted remote.fetch.max.wait.ms", human::count(all, "fetch request"))
    }));
    let summary = format!(
        "Consumers of old data are held up: over the last {}, {}",
        human::duration(window),
        human::list(facts, 4)
    );
    Some(match busy && !slow {
        true => Finding::new(summary).cause(POOL_SATURATED).advice(format!(
            "Find the consumers that read far back, and slow them with a quota if they can wait. \
            Otherwise raise remote.log.reader.threads, {}.",
            if round.node().release >= Some((4, 0)) {
                "to at most double; it needs no restart"
            } else {
                "which needs a restart"
            }
        )),
        false => Finding::new(summary).cause("backend-slow").advice(
            "Check the remote store's latency and throttling, and the network to it. If this is \
            its usual speed, raise remote.fetch.max.wait.ms so that reads can end.",
        ),
    })
}
