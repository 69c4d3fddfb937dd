//! The controllers, as this node sees them. Counting the active ones takes the whole fleet.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    ReplicaHealth,
    node::{RUNNING, STATE},
    rule,
};

const LEADER: &str = "kafka.quorum.leader";
const METADATA_AGE: &str = "kafka.metadata.lag.time";
const SESSION_EVENTS: &str = "kafka.zookeeper.session.count";
const VOTER_LAG: &str = "kafka.quorum.voter.lag";
const VOTER_SILENCE: &str = "kafka.quorum.voter.lag.time";

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([LEADER, SESSION_EVENTS, VOTER_LAG, VOTER_SILENCE]);
    policy.reads([METADATA_AGE]);
    rule(policy, "controller", controller).summary("This node has lost the active controller");
    rule(policy, "quorum-degraded", quorum_degraded)
        .summary("A voter of the metadata quorum is missing or behind")
        .caused_by_absence()
        .hold(minutes(10));
}

fn controller(settings: &ReplicaHealth, round: &Round) -> Judged {
    const ADVICE: &str = "Until it is back, no leader is elected and no in-sync set changes. Check \
        that a majority of the controllers is running, and that this node can reach them.";
    if round.query(LEADER).value()?.is_some_and(|leader| leader < 0.0) {
        let finding = Finding::new("This node knows of no active controller");
        round.report(finding.cause("no-leader").advice(ADVICE));
    } else if let Some(silence) = silence(settings, round)? {
        let silence = human::duration(silence);
        let finding = Finding::new(format!("No metadata has reached this node for {silence}"));
        round.report(finding.cause("controller-silent").advice(ADVICE));
    } else if session_is_lost(round)? {
        let finding = Finding::new("This broker has lost its ZooKeeper session");
        round.report(finding.cause("zookeeper-lost").advice(
            "Check that a majority of the ZooKeeper servers is running, and that this broker can \
            reach them. A long GC pause ends a session too.",
        ));
    }
    Ok(())
}

/// A broker goes on naming a controller that has died, but its metadata then ages with the clock.
/// Metadata that is old and not ageing is a replay at start-up, or a clock that is off.
fn silence(settings: &ReplicaHealth, round: &Round) -> Result<Option<Duration>, Unknown> {
    let age = round.query(METADATA_AGE).value()?.unwrap_or_default();
    if age <= settings.controller_silence.as_secs_f64() {
        return Ok(None);
    }
    // A broker that has yet to apply a record reads the time since 1970, and is `broker-down`.
    if round.query(STATE).value()?.is_some_and(|state| state != RUNNING) {
        return Err(Unknown::new("the broker is not running"));
    }
    let ageing = round.query(METADATA_AGE).rate().over(round.interval()).value()?;
    Ok(ageing.filter(|&ageing| ageing > 0.5).map(|_| seconds(age as u64)))
}

#[derive(Serialize, Deserialize)]
struct Session {
    connects: f64,
    losses: f64,
    lost: bool,
}

/// ZooKeeper's client has only counters of events, so the state is whichever moved last.
fn session_is_lost(round: &Round) -> Result<bool, Unknown> {
    let events = round.query(SESSION_EVENTS).rows()?;
    if events.is_empty() {
        return Ok(false);
    }
    let total = |connect: bool| {
        let rows = events.iter().filter(|row| (row.label("event") == "connect") == connect);
        rows.map(|row| row.value).sum::<f64>()
    };
    let (connects, losses) = (total(true), total(false));
    let lost = match round.recall::<Option<Session>>("session") {
        Some(before) => connects <= before.connects && (before.lost || losses > before.losses),
        // The agent has restarted. What it knew before is in its alert.
        None => !round.alerts().is_empty(),
    };
    round.remember("session", &Session { connects, losses, lost });
    Ok(lost)
}

fn quorum_degraded(settings: &ReplicaHealth, round: &Round) -> Judged {
    let (voters, silences) = (round.query(VOTER_LAG).rows()?, round.query(VOTER_SILENCE).rows()?);
    for voter in &voters {
        let silence = silences.iter().find(|row| row.labels == voter.labels).map(|row| row.value);
        let (cause, what) = match silence {
            Some(silence) if silence > settings.voter_silence.as_secs_f64() => {
                let silence = human::duration(seconds(silence as u64));
                ("voter-missing", format!("last caught up {silence} ago"))
            }
            None if voter.value > 0.0 => {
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
            "Look at controller {id}, and stop no other controller until it has caught up: \
            without a majority, the cluster cannot elect leaders."
        )));
    }
    Ok(())
}
