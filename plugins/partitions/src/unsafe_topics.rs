//! The `unsafe-topic` rule: the loss of one broker or rack would stop a topic, or lose its data.
//!
//! An undecided rule makes the node's health unknown, and this rule must never change the health.
//! So it repeats its last findings while it cannot read their topics.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Alert, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{Hidden, MORE, Partitions, alert_of, has_cause, rule, setting, topic_labels};

pub(crate) const REPLICAS: &str = "kafka.topic.replication.factor";
pub(crate) const RACKS: &str = "kafka.topic.racks";
pub(crate) const CLUSTER_RACKS: &str = "kafka.cluster.racks";
pub(crate) const BROKERS: &str = "kafka.cluster.brokers";

const MEMORY: &str = "unsafe topics";
/// The agent creates this topic itself, as safe as `__consumer_offsets`.
const LEASE_TOPIC: &str = "__brokerguard_leases";

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([REPLICAS, RACKS, CLUSTER_RACKS, BROKERS]);
    rule(policy, "unsafe-topic", judge)
        .summary("A topic cannot lose a broker or a rack safely")
        .severity(Severity::Info);
}

/// The worst is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Risk {
    SingleReplica,
    NoSpareReplica,
    OneRack,
    UncleanAllowed,
}

/// The result of the last check of all topics.
#[derive(Default, Serialize, Deserialize)]
struct Audit {
    next: Duration,
    named: Vec<(Risk, String)>,
    /// This is the summary of the finding about all other unsafe topics.
    more: Option<String>,
}

fn judge(policy: &Partitions, round: &Round) -> Judged {
    let mut audit: Audit = round.recall(MEMORY);
    if round.now() >= audit.next {
        audit = check_topics(policy, round, audit.more);
        round.remember(MEMORY, &audit);
    }
    for (risk, topic) in &audit.named {
        let finding = Finding::new(format!("{topic} {}", risk.meaning())).label("topic", topic);
        round.report(finding.cause(risk.cause()).advice(risk.advice()));
    }
    if let Some(summary) = audit.more {
        let advice = "Run `brokerguard doctor` for an audit of the cluster's topics.";
        round.report(Finding::new(summary).labels(&MORE.into()).advice(advice));
    }
    Ok(())
}

fn check_topics(policy: &Partitions, round: &Round, earlier_more: Option<String>) -> Audit {
    let alerts = round.alerts();
    let (mut found, is_complete) = unsafe_topics(round, &alerts);
    // Kafka's own topics matter to every client. A topic that is named keeps its place.
    found.sort_by_cached_key(|(risk, topic)| {
        (alert_of(&alerts, topic).is_none(), *risk, !topic.starts_with("__"))
    });
    let rest = found.split_off(found.len().min(policy.max_topics as usize));
    let has_more = alerts.iter().any(|alert| alert.labels == MORE.into());
    let more = match &rest[..] {
        _ if has_more && !is_complete => {
            earlier_more.or(Some("More topics were unsafe when they could last be read".into()))
        }
        [] => None,
        rest => Some(format!(
            "Also unsafe: {}",
            human::list(rest.iter().map(|(risk, topic)| format!("{topic} ({})", risk.cause())), 3)
        )),
    };
    let wait = if is_complete { round.window() } else { round.window() / 5 };
    Audit { next: round.now() + wait, named: found, more }
}

/// Also returns whether every topic could be judged.
fn unsafe_topics(round: &Round, alerts: &[Alert]) -> (Vec<(Risk, String)>, bool) {
    let brokers = round.query(BROKERS).answer();
    let mut is_complete = brokers.is_complete();
    let mut verdicts = BTreeMap::new();
    // One broker cannot do better. Its operator knows that.
    if brokers.sum() > Some(1.0) {
        let replicas = round.query(REPLICAS).answer();
        is_complete &= replicas.is_complete();
        let racks = Racks::read(round);
        for row in replicas.seen() {
            let topic = row.label("topic");
            verdicts.insert(topic.to_owned(), risk(round, topic, row.value, &racks));
        }
    }

    let mut found = Vec::new();
    for alert in alerts {
        let Some(topic) = alert.labels.get("topic") else { continue };
        match verdicts.get(topic) {
            Some(Ok(_)) => {}
            // The topic is deleted, or another broker's agent reports it now.
            None if is_complete => round.withdraw(&alert.labels),
            _ => found.extend(Risk::of(alert).map(|risk| (risk, topic.to_owned()))),
        }
    }
    for (topic, verdict) in verdicts {
        match verdict {
            Ok(Some(risk)) if round.window_for(&topic_labels(&topic)).is_some() => {
                found.push((risk, topic));
            }
            Ok(_) => {}
            Err(Hidden) => is_complete = false,
        }
    }
    (found, is_complete)
}

/// The topics whose replicas share a rack although the cluster has several.
struct Racks {
    shared: BTreeMap<String, bool>,
    is_complete: bool,
}

impl Racks {
    fn read(round: &Round) -> Self {
        let racks = round.query(CLUSTER_RACKS).answer();
        let is_complete = racks.is_complete();
        if racks.sum().is_none_or(|racks| racks <= 1.0) {
            return Self { shared: BTreeMap::new(), is_complete };
        }
        let topics = round.query(RACKS).answer();
        let is_complete = topics.is_complete();
        let rows = topics.seen().into_iter();
        let shared = rows.map(|row| (row.label("topic").to_owned(), row.value == 1.0)).collect();
        Self { shared, is_complete }
    }
}

fn risk(round: &Round, topic: &str, replicas: f64, racks: &Racks) -> Result<Option<Risk>, Hidden> {
    if topic == LEASE_TOPIC {
        return Ok(None);
    }
    if replicas <= 1.0 {
        return Ok(Some(Risk::SingleReplica));
    }
    if setting(round, topic, "min.insync.replicas")? >= Some(replicas) {
        return Ok(Some(Risk::NoSpareReplica));
    }
    match racks.shared.get(topic) {
        Some(true) => return Ok(Some(Risk::OneRack)),
        None if !racks.is_complete => return Err(Hidden),
        _ => {}
    }
    let is_unclean = setting(round, topic, "unclean.leader.election.enable")? == Some(true);
    Ok(is_unclean.then_some(Risk::UncleanAllowed))
}

impl Risk {
    fn of(alert: &Alert) -> Option<Self> {
        let all = [Self::SingleReplica, Self::NoSpareReplica, Self::OneRack, Self::UncleanAllowed];
        all.into_iter().find(|risk| has_cause(alert, risk.cause()))
    }

    fn cause(self) -> &'static str {
        match self {
            Self::SingleReplica => "single-replica",
            Self::NoSpareReplica => "no-spare-replica",
            Self::OneRack => "one-rack",
            Self::UncleanAllowed => "unclean-allowed",
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::SingleReplica => {
                "has a partition with only one replica. It is offline while its broker is down, \
                and lost with its disk"
            }
            Self::NoSpareReplica => {
                "has no more replicas than its min.insync.replicas. Writes with acks=all fail \
                while any one of its brokers is down"
            }
            Self::OneRack => {
                "has a partition whose replicas are all in one rack, although the cluster has more"
            }
            Self::UncleanAllowed => {
                "has unclean.leader.election.enable=true. A replica that is out of sync may \
                become leader, which loses records"
            }
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::SingleReplica => "Add replicas with kafka-reassign-partitions.sh.",
            Self::NoSpareReplica => {
                "Add a replica with kafka-reassign-partitions.sh. Lower min.insync.replicas only \
                if it stays at 2 or more."
            }
            Self::OneRack => "Move a replica to another rack with kafka-reassign-partitions.sh.",
            Self::UncleanAllowed => {
                "Set it to false, unless it is worse for this topic to be offline than to lose \
                records."
            }
        }
    }
}
