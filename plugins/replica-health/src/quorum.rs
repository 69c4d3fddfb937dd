//! Checks the controllers as this node sees them. Only the fleet can count the active ones.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, node, rule, withdraw_all};

const LEADER: &str = "kafka.quorum.leader";
const METADATA_AGE: &str = "kafka.metadata.lag.time";
const SESSION: &str = "kafka.zookeeper.connected";
const VOTER_LAG: &str = "kafka.quorum.voter.lag";
const VOTER_SILENCE: &str = "kafka.quorum.voter.lag.time";

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([LEADER, SESSION, VOTER_LAG, VOTER_SILENCE]);
    policy.reads([METADATA_AGE]);
    rule(policy, "controller", controller).summary("This node has lost the active controller");
    rule(policy, "quorum-degraded", quorum_degraded)
        .summary("A voter of the metadata quorum is missing or behind")
        .caused_by_absence()
        .hold(minutes(10));
}

fn controller(settings: &ReplicaHealth, round: &Round) -> Judged {
    const ADVICE: &str = "Without a controller, no leader is elected and no in-sync set changes. \
        Check that a majority of the controllers is running, and that this node can reach them.";
    if round.query(LEADER).value()?.is_some_and(|leader| leader < 0.0) {
        let finding = Finding::new("This node knows of no active controller");
        round.report(finding.cause("no-leader").advice(ADVICE));
    } else if let Some(silence) = silence(settings, round)? {
        let silence = human::duration(silence);
        let finding = Finding::new(format!("No metadata has reached this node for {silence}"));
        round.report(finding.cause("controller-silent").advice(ADVICE));
    } else if round.query(SESSION).value()? == Some(0.0) {
        let finding = Finding::new("This broker has lost its ZooKeeper session");
        round.report(finding.cause("zookeeper-lost").advice(
            "Check that a majority of the ZooKeeper servers is running, and that this broker can \
            reach them. A long GC pause ends a session too.",
        ));
    }
    Ok(())
}

/// A broker keeps naming a dead controller, but the age of its metadata then rises steadily. A high
/// age that does not rise means a replay at start-up, or a wrong clock.
fn silence(settings: &ReplicaHealth, round: &Round) -> Result<Option<Duration>, Unknown> {
    let age = round.query(METADATA_AGE).value()?.unwrap_or_default();
    if age <= settings.controller_silence.as_secs_f64() {
        return Ok(None);
    }
    // Before its first record, a broker reports the time since 1970. `broker-down` covers that.
    if !node::is_running(round)? {
        return Err(Unknown::new("the broker is not running"));
    }
    let is_ageing = round.query(METADATA_AGE).rate().over(round.interval()).value()? > Some(0.5);
    Ok(is_ageing.then_some(seconds(age as u64)))
}

fn quorum_degraded(settings: &ReplicaHealth, round: &Round) -> Judged {
    let (voters, silences) = (round.query(VOTER_LAG).rows()?, round.query(VOTER_SILENCE).rows()?);
    if voters.is_empty() {
        withdraw_all(round);
    }
    for voter in &voters {
        let silence = silences.iter().find(|row| row.labels == voter.labels).map(|row| row.value);
        let (cause, what) = match silence {
            Some(silence) if silence > settings.voter_silence.as_secs_f64() => {
                let silence = human::duration(seconds(silence as u64));
                ("voter-missing", format!("last caught up {silence} ago"))
            }
            None if voter.value > 0.0 && round.query(VOTER_SILENCE).answer().is_complete() => {
                ("voter-missing", "has never caught up with the active controller".into())
            }
            _ if voter.value > settings.voter_lag.into() => {
                ("voter-behind", format!("is {} behind", human::count(voter.value, "record")))
            }
            _ => continue,
        };
        let id = voter.label("voter");
        let summary = format!(
            "Controller {id}, one of {}, {what}",
            human::count(voters.len() as f64, "voter")
        );
        round.report(Finding::new(summary).label("broker", id).cause(cause).advice(format!(
            "Check controller {id}. Do not stop another controller until it has caught up. Without \
            a majority, the cluster cannot elect leaders."
        )));
    }
    Ok(())
}
