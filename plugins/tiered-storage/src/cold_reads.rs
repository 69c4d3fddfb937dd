//! Limits reads from the remote store while they take what the broker's other clients need.

use brokerguard_sdk::{Query, prelude::*};

use crate::TieredStorage;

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

/// Means over the window. All fall behind a change alike, so their ratios hold while a limit moves.
struct Load {
    /// Bytes a second.
    remote: f64,
    served: f64,
    /// What is busiest, and how busy.
    busiest: (&'static str, f64),
}

impl Load {
    fn read(round: &Round) -> Option<Self> {
        let seen = |query: Query| query.whole_window().answer();
        let used = |name| seen(round.query(name).mean()).sum().map(|idle| 1.0 - idle);
        let link = seen(round.query(LINKS).mean().top(1)).sum();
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

/// The finding, for as long as cold reads starve the broker or are held back so that they do not.
pub(crate) fn steer(policy: &TieredStorage, round: &Round) -> Result<Option<Finding>, Unknown> {
    let limit = round.in_force(ActionKind::LimitRemoteFetch).pop().and_then(|action| action.value);
    // Reads that cannot be counted have not ended.
    if round.alerts().iter().any(|alert| alert.cause.as_deref() == Some(CAUSE)) {
        round.query(REMOTE).value()?;
    }
    Ok(hold_back(policy, round, limit))
}

fn hold_back(policy: &TieredStorage, round: &Round, limit: Option<f64>) -> Option<Finding> {
    let (rate, summary) = match Load::read(round) {
        Some(load) => (next_limit(policy, &load, limit)?, summary(&load, limit)),
        None => (limit?, "Remote reads stay limited until the agent has watched a window".into()),
    };
    round.wish(Wish::limit_remote_fetch(rate).because(&summary));
    Some(Finding::new(summary).cause(CAUSE).advice(
        "Find the consumers that read far back, in kafka.client.byte_rate. Slow them with a quota, \
        or limit this broker with remote.log.manager.fetch.max.bytes.per.second. Either makes them \
        take longer to catch up.",
    ))
}

fn next_limit(policy: &TieredStorage, load: &Load, limit: Option<f64>) -> Option<f64> {
    let (busy, least) = (load.busiest.1, policy.min_remote_fetch.bytes());
    let to_blame = load.remote >= load.served * policy.cold_share && load.remote > least;
    let fitting = (load.remote * (policy.relieved_use / busy).min(2.0)).max(least);
    match limit {
        None => (to_blame && busy > policy.starved_use).then_some(fitting),
        Some(limit) if busy > policy.starved_use && to_blame => Some(fitting.min(limit)),
        // It is raised to at most twice what is read, so this much less means that it binds no more.
        Some(limit) if load.remote < limit / 3.0 => None,
        Some(limit) => Some(fitting.max(limit)),
    }
}

fn summary(load: &Load, limit: Option<f64>) -> String {
    let (name, busy) = load.busiest;
    let what = match limit {
        Some(limit) => format!("Reads of old data are held to {}", human::rate(limit)),
        None => "Reads of old data starve this broker".into(),
    };
    format!(
        "{what}: it fetches {} from the remote store, of {} sent to consumers, with its {name} {} busy",
        human::rate(load.remote),
        human::rate(load.served),
        human::percent(busy)
    )
}
