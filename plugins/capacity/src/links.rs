//! The `nic-saturated` rule.

use brokerguard_sdk::prelude::*;

use crate::{Capacity, REPLICATION, rate, rule, value_of};

pub(crate) const BYTES: &str = "system.network.io";
pub(crate) const SPEED: &str = "system.network.bandwidth.limit";
pub(crate) const CLIENTS: &str = "kafka.network.io";
pub(crate) const REMOTE_STORE: &str = "kafka.tiered.io";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([BYTES, CLIENTS, REMOTE_STORE]);
    policy.reads_latest([SPEED]);
    rule(policy, "nic-saturated", judge).summary("A network link is nearly full");
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    let speeds = round.query(SPEED).rows()?;
    let given = (policy.link_speed > Size(0)).then_some(policy.link_speed.bytes());
    if given.is_none() {
        withdraw_where_speed_is_gone(round, &speeds);
        if speeds.is_empty() {
            return Ok(());
        }
    }
    let links = round.query(BYTES).rate().rows()?;
    for link in &links {
        let Some(speed) = given.or(value_of(&speeds, &link.labels.only(["device"]))) else {
            continue;
        };
        let (used, firing) = (link.value / speed, round.is_firing(&link.labels));
        let has_history = firing || link.span >= round.window() / 2;
        if !has_history || used <= policy.link_use * policy.limit_factor(firing) {
            continue;
        }
        let direction = link.label("direction");
        let same_way = links.iter().filter(|other| other.label("direction") == direction);
        let parts = split(round, direction, same_way.map(|other| other.value).sum());
        let shown = parts.iter().filter(|part| part.rate > 0.0);
        let shown = shown
            .map(|part| format!("{} {}", part.cause.replace('-', " "), human::rate(part.rate)));
        let summary = format!(
            "{} {direction}s {}, {} of its speed, over the last {}. This host's traffic in that direction: {}",
            link.label("device"),
            human::rate(link.value),
            human::percent(used),
            human::duration(link.span),
            human::list(shown, parts.len()),
        );
        let TrafficShare { cause, advice, .. } = parts[0];
        round.report(Finding::new(summary).labels(&link.labels).cause(cause).advice(advice));
    }
    Ok(())
}

/// A card whose speed is gone cannot be judged, but it has not recovered.
fn withdraw_where_speed_is_gone(round: &Round, speeds: &[Row]) {
    if !round.query(SPEED).answer().is_complete() {
        return;
    }
    for alert in round.alerts() {
        if value_of(speeds, &alert.labels.only(["device"])).is_none() {
            round.withdraw(alert.labels);
        }
    }
}

struct TrafficShare {
    cause: &'static str,
    rate: f64,
    advice: &'static str,
}

/// Returns the largest share first. Kafka does not say which card it uses, so this covers them all.
fn split(round: &Round, direction: &str, total: f64) -> [TrafficShare; 4] {
    let (way, operation) = if direction == "transmit" { ("out", "copy") } else { ("in", "fetch") };
    let clients = rate(round, CLIENTS, "direction", way);
    let replication = rate(round, REPLICATION, "direction", way);
    let remote = rate(round, REMOTE_STORE, "operation", operation);
    let remote_advice = if round.node().release >= Some((3, 8)) {
        "Limit remote reads with remote.log.manager.fetch.max.bytes.per.second. If the disk has room for a backlog, you can limit uploads with remote.log.manager.copy.max.bytes.per.second."
    } else {
        "Before 3.8, Kafka cannot limit this traffic. Set a consumer_byte_rate quota on the clients that read old data, or spread the tiered partitions over more brokers."
    };
    let mut parts = [
        TrafficShare {
            cause: "clients",
            rate: clients,
            advice: "Find the busiest topics in kafka.topic.io. Have their producers compress, set a quota on the heaviest client, or move leaders to other brokers.",
        },
        TrafficShare {
            cause: "replication",
            rate: replication,
            advice: "If a reassignment is under way, slow it with kafka-reassign-partitions --throttle. If not, spread the busiest partitions over more brokers.",
        },
        TrafficShare { cause: "remote-store", rate: remote, advice: remote_advice },
        TrafficShare {
            cause: "other-traffic",
            rate: total - clients - replication - remote,
            advice: "Most of this traffic is not Kafka's. Look for a backup, a network disk or another service on this host.",
        },
    ];
    parts.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    parts
}
