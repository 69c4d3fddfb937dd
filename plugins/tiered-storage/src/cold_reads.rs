//! Limits reads from the remote store while they use what the broker's other clients need.

use brokerguard_sdk::prelude::*;

use crate::{TieredStorage, resolving};

pub(crate) const CAUSE: &str = "cold-reads";
const REMOTE: &str = "kafka.tiered.io";
const SERVED: &str = "kafka.network.io";
const HANDLERS: &str = "kafka.request_handler.idle";
const PROCESSORS: &str = "kafka.network_processor.idle";
const LINKS: &str = "system.network.bandwidth.utilization";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([REMOTE, SERVED, HANDLERS, PROCESSORS, LINKS]);
    policy.may(ActionKind::LimitRemoteFetch);
}

/// All figures are means over the window, so their ratios stay right while a limit changes.
struct Load {
    /// Both rates are in bytes a second.
    remote: f64,
    served: f64,
    /// The name of the busiest resource, and its busy share.
    busiest: (&'static str, f64),
}

impl Load {
    fn read(round: &Round) -> Option<Self> {
        let mean = |name| round.query(name).mean().whole_window();
        let used = |name| mean(name).answer().sum().map(|idle| 1.0 - idle);
        let link = mean(LINKS).top(1).answer().sum();
        let parts = [
            ("request handlers", used(HANDLERS)),
            ("network threads", used(PROCESSORS)),
            ("network card", link),
        ];
        let parts = parts.into_iter().filter_map(|(name, busy)| Some((name, busy?)));
        let rate = |name, key, value| round.query(name).matching(key, value).rate().answer().sum();
        Some(Self {
            remote: rate(REMOTE, "operation", "fetch").unwrap_or_default(),
            served: rate(SERVED, "direction", "out").unwrap_or_default(),
            busiest: parts.max_by(|a, b| a.1.total_cmp(&b.1))?,
        })
    }
}

/// Returns a finding while cold reads overload the broker, or are limited so that they do not.
pub(crate) fn steer(policy: &TieredStorage, round: &Round) -> Result<Option<Finding>, Unknown> {
    let limit = round.in_force(ActionKind::LimitRemoteFetch).pop().and_then(|action| action.value);
    // Reads that cannot be counted have not ended.
    if round.alerts().iter().any(|alert| alert.cause.as_deref() == Some(CAUSE)) {
        round.query(REMOTE).matching("operation", "fetch").rate().value()?;
        resolving::depends_on(round, round.query(SERVED).matching("direction", "out").rate());
        for name in [HANDLERS, PROCESSORS, LINKS] {
            resolving::depends_on(round, round.query(name).mean().whole_window());
        }
    }
    Ok(limit_reads(policy, round, limit))
}

fn limit_reads(policy: &TieredStorage, round: &Round, limit: Option<f64>) -> Option<Finding> {
    let (rate, summary) = match Load::read(round) {
        Some(load) => (next_limit(policy, &load, limit)?, summary(&load, limit)),
        None => {
            (limit?, "Remote reads stay limited until there is a full window of history".into())
        }
    };
    round.wish(Wish::limit_remote_fetch(rate).because(&summary));
    Some(Finding::new(summary).cause(CAUSE).advice(
        "Find the consumers that read old data in kafka.client.byte_rate. Slow them with a quota, \
        or limit this broker with remote.log.manager.fetch.max.bytes.per.second. In both cases \
        they will take longer to catch up.",
    ))
}

fn next_limit(policy: &TieredStorage, load: &Load, limit: Option<f64>) -> Option<f64> {
    let (busy, least) = (load.busiest.1, policy.min_remote_fetch.bytes());
    let is_cause = load.remote >= load.served * policy.cold_share && load.remote > least;
    let fitting = (load.remote * (policy.relieved_use / busy).min(2.0)).max(least);
    match limit {
        None => (is_cause && busy > policy.starved_use).then_some(fitting),
        Some(limit) if busy > policy.starved_use && is_cause => Some(fitting.min(limit)),
        // A limit is at most twice the read rate, so a rate this low means that it is unused.
        Some(limit) if load.remote < limit / 3.0 => None,
        Some(limit) => Some(fitting.max(limit)),
    }
}

fn summary(load: &Load, limit: Option<f64>) -> String {
    let (name, busy) = load.busiest;
    let what = match limit {
        Some(limit) => format!("Reads of old data are limited to {}", human::rate(limit)),
        None => "Reads of old data overload this broker".into(),
    };
    format!(
        "{what}. It fetches {} from the remote store and sends {} to consumers, with its {name} {} busy",
        human::rate(load.remote),
        human::rate(load.served),
        human::percent(busy)
    )
}
