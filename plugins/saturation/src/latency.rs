//! The `request-latency` rule. It uses the median round, so one pause does not count as slow.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{
    PHASES, REQUESTS, Saturation, has_history, millis,
    slow::{self, Peers},
    threads::HANDLERS,
};

const PRODUCE_FIRED: &str = "produce fired";

struct Phase {
    label: &'static str,
    cause: &'static str,
    spent: &'static str,
    advice: &'static str,
}

const ALL_PHASES: [Phase; 6] = [
    Phase {
        label: "request_queue",
        cause: "request-queue",
        spent: "waiting for a request handler",
        advice: "There are too few handlers, or slower requests block them. Check kafka.request_handler.idle. If the CPUs have room, raise num.io.threads.",
    },
    Phase {
        label: "local",
        cause: "local",
        spent: "in a handler, on the local log",
        advice: "Check the latency of the disks, and garbage collection. Look for consumers that read old data, and for topics whose compression.type makes the broker compress again.",
    },
    Phase {
        label: "remote",
        cause: "followers",
        spent: "waiting for followers",
        advice: "A follower, or the network to it, is slow. Look for broker-slow on the other brokers, and then for one whose kafka.max.lag is high. If its disks and its link are healthy, raise its num.replica.fetchers.",
    },
    Phase {
        label: "throttle",
        cause: "throttle",
        spent: "held back by a quota",
        advice: "The broker is not slow, but a client is over its quota. Find the client in kafka.client.byte_rate. List the quotas with kafka-configs --describe --entity-type clients, and again with --entity-type users.",
    },
    Phase {
        label: "response_queue",
        cause: "response-queue",
        spent: "waiting for a network thread",
        advice: "There are too few network threads, or reads from disk block them. Check kafka.listener.idle, and raise num.network.threads.",
    },
    Phase {
        label: "send",
        cause: "send",
        spent: "sending the response",
        advice: "The link is full, a client is slow or far away, or the data comes from disk. Check system.network.io, and look for a consumer that reads old data.",
    },
];

/// The time of the last round in which this rule's finding about produce requests was firing.
pub(crate) fn produce_last_fired(round: &Round) -> Duration {
    round.recall(PRODUCE_FIRED)
}

pub(crate) fn judge(policy: &Saturation, round: &Round) -> Judged {
    if round.is_firing([("type", "Produce")]) {
        round.remember(PRODUCE_FIRED, &round.now());
    }
    let mut usual: BTreeMap<String, f64> = round.recall("usual");
    let (rates, phases) =
        (round.query(REQUESTS).rate().rows()?, round.query(PHASES).points().rows()?);
    let all_phases_are_known = round.query(PHASES).answer().is_complete();
    for requests in &rates {
        let (kind, firing) = (requests.label("type"), round.is_firing(&requests.labels));
        // When requests get slower there are also fewer of them, and that is not a recovery.
        if requests.value < policy.min_request_rate && !firing {
            continue;
        }
        // A fetch waits for data on purpose.
        let counts = |row: &&Row| {
            row.label("type") == kind && (kind == "Produce" || row.label("phase") != "remote")
        };
        let phases: Vec<_> = phases.iter().filter(counts).collect();
        if firing && (requests.value == 0.0 || phases.is_empty()) {
            judge_without_times(policy, round, requests);
            continue;
        }
        if phases.is_empty() || !phases.iter().all(|phase| has_history(round, phase, firing)) {
            continue;
        }
        let (time, before) = (median_total(&phases), usual.get(kind).copied());
        // A restart of the agent forgets the usual time. The slow time must not become the usual.
        let risen = before.map_or(firing, |usual| time > usual * policy.latency_factor);
        if time > policy.latency_limit.as_secs_f64()
            || (risen && time > policy.latency_floor.as_secs_f64())
        {
            report(round, finding(requests, time, before, &phases));
        } else if all_phases_are_known {
            let weight = round.interval().div_duration_f64(*policy.latency_memory).min(1.0);
            usual.insert(kind.into(), before.map_or(time, |usual| usual + (time - usual) * weight));
        }
    }
    round.remember("usual", &usual);
    Ok(())
}

fn report(round: &Round, mut finding: Finding) {
    match finding.cause.as_deref() {
        // A slow broker does not explain a quota.
        Some("throttle") => return round.report(finding),
        Some("followers") => {
            let slow = Peers::read(round).slow;
            if !slow.is_empty() {
                finding.summary += &format!(". These brokers are slow: {}", human::list(slow, 5));
            }
        }
        _ => {}
    }
    slow::report_symptom(round, finding);
}

/// Only completed requests have a time. If none completes for a window and the handlers are free,
/// the clients have left. Otherwise, requests may be slower than ever.
fn judge_without_times(policy: &Saturation, round: &Round, requests: &Row) {
    let none_came = requests.value == 0.0 && requests.span >= round.window();
    let idle = round.query(HANDLERS).answer().sum();
    if none_came && idle.is_some_and(|idle| idle >= policy.handler_idle) {
        round.withdraw(&requests.labels);
    } else {
        round.undecided(&requests.labels, "no request of this type has completed recently");
    }
}

fn median_total(phases: &[&Row]) -> f64 {
    let mut rounds = BTreeMap::<_, f64>::new();
    for point in phases.iter().flat_map(|phase| &phase.points) {
        *rounds.entry(point.at).or_default() += point.value;
    }
    let mut totals: Vec<_> = rounds.into_values().collect();
    totals.sort_by(f64::total_cmp);
    totals.get(totals.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

fn finding(requests: &Row, time: f64, usual: Option<f64>, phases: &[&Row]) -> Finding {
    let time_in = |phase: &Phase| {
        let row = phases.iter().find(|row| row.label("phase") == phase.label);
        row.map_or(0.0, |row| median_total(&[row]))
    };
    let worst = ALL_PHASES
        .iter()
        .max_by(|a, b| time_in(a).total_cmp(&time_in(b)))
        .unwrap_or(&ALL_PHASES[0]);
    let summary = format!(
        "{} requests take {}{}, at {} a second. Of that, {} is spent {}",
        requests.label("type"),
        millis(time),
        usual.map(|usual| format!(", up from {}", millis(usual))).unwrap_or_default(),
        human::number(requests.value),
        millis(time_in(worst)),
        worst.spent,
    );
    Finding::new(summary).labels(&requests.labels).cause(worst.cause).advice(worst.advice)
}
