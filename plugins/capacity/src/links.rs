//! `nic-saturated`.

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
    let (speeds, given) =
        (round.query(SPEED).rows()?, Some(policy.link_speed.bytes()).filter(|&speed| speed > 0.0));
    if speeds.is_empty() && given.is_none() {
        return Ok(());
    }
    let links = round.query(BYTES).rate().rows()?;
    for link in &links {
        let Some(speed) = given.or(value_of(&speeds, &link.labels.only(["device"]))) else {
            continue;
        };
        let (used, firing) = (link.value / speed, round.is_firing(&link.labels));
        if used <= policy.link_use * policy.leeway(firing)
            || !(firing || link.span >= round.window() / 2)
        {
            continue;
        }
        let direction = link.label("direction");
        let same_way = links.iter().filter(|other| other.label("direction") == direction);
        let parts = split(round, direction, same_way.map(|other| other.value).sum());
        let shown = parts.iter().filter(|part| part.rate > 0.0);
        let summary = format!(
            "{} {direction}s {}, {} of its speed, over the last {}. Of this host's traffic that way: {}",
            link.label("device"),
            human::rate(link.value),
            human::percent(used),
            human::duration(link.span),
            human::list(
                shown.map(|part| format!(
                    "{} {}",
                    part.cause.replace('-', " "),
                    human::rate(part.rate)
                )),
                parts.len()
            ),
        );
        round.report(
            Finding::new(summary)
                .labels(&link.labels)
                .cause(parts[0].cause)
                .advice(parts[0].advice),
        );
    }
    Ok(())
}

struct Part {
    cause: &'static str,
    rate: f64,
    advice: &'static str,
}

/// The largest first. Kafka does not say which card its bytes take, so this is of them all.
fn split(round: &Round, direction: &str, total: f64) -> [Part; 4] {
    let (way, operation) = if direction == "transmit" { ("out", "copy") } else { ("in", "fetch") };
    let clients = rate(round, CLIENTS, "direction", way);
    let replication = rate(round, REPLICATION, "direction", way);
    let remote = rate(round, REMOTE_STORE, "operation", operation);
    let remote_advice = match round.node().release >= Some((3, 8)) {
        true => {
            "Limit it with remote.log.manager.fetch.max.bytes.per.second, or remote.log.manager.copy.max.bytes.per.second if the disk has room for the backlog."
        }
        false => {
            "Before 3.8 Kafka cannot limit it. Put a consumer_byte_rate quota on whoever reads old data, or spread the tiered partitions over more brokers."
        }
    };
    let mut parts = [
        Part {
            cause: "clients",
            rate: clients,
            advice: "Find the busiest topics in kafka.topic.io. Have their producers compress, set a quota on the heaviest client, or move leaders to other brokers.",
        },
        Part {
            cause: "replication",
            rate: replication,
            advice: "If a reassignment is under way, slow it with kafka-reassign-partitions --throttle. If not, spread the busiest partitions over more brokers.",
        },
        Part { cause: "remote-store", rate: remote, advice: remote_advice },
        Part {
            cause: "other-traffic",
            rate: total - clients - replication - remote,
            advice: "Kafka's counters do not account for most of it. Look for a backup, a network disk or another service on this host.",
        },
    ];
    parts.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    parts
}
