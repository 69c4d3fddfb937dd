//! Request time, judged by the median round, so that one pause is not a slow broker.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;

use crate::{PHASES, REQUESTS, Saturation, has_history, millis};

struct Phase {
    label: &'static str,
    cause: &'static str,
    spent: &'static str,
    advice: &'static str,
}

const ALL: [Phase; 6] = [
    Phase {
        label: "request_queue",
        cause: "request-queue",
        spent: "waiting for a request handler",
        advice: "The handlers are too few, or are held up by slower requests. Check kafka.request_handler.idle, and raise num.io.threads if the CPUs have room.",
    },
    Phase {
        label: "local",
        cause: "local",
        spent: "in a handler, on the local log",
        advice: "Check the latency of the disks, garbage collection, consumers that read old data, and topics whose compression.type makes the broker compress again.",
    },
    Phase {
        label: "remote",
        cause: "followers",
        spent: "waiting for followers",
        advice: "A follower, or the network to it, is slow. Find the broker whose kafka.max.lag is high and check its disks; if they are well, raise its num.replica.fetchers.",
    },
    Phase {
        label: "throttle",
        cause: "throttle",
        spent: "held back by a quota",
        advice: "The broker is not slow: a client is over its quota. Find it in kafka.client.byte_rate, and see the quotas with kafka-configs --describe --entity-type clients, and with users.",
    },
    Phase {
        label: "response_queue",
        cause: "response-queue",
        spent: "waiting for a network thread",
        advice: "The network threads are too few, or are held up by reads from disk. Check kafka.listener.idle, and raise num.network.threads.",
    },
    Phase {
        label: "send",
        cause: "send",
        spent: "sending the response",
        advice: "The link is full, a client is slow or far away, or the data comes from disk. Check system.network.io, and look for a consumer that reads old data.",
    },
];

pub(crate) fn judge(policy: &Saturation, round: &Round) -> Judged {
    let mut usual: BTreeMap<String, f64> = round.recall("usual");
    let (rates, phases) =
        (round.query(REQUESTS).rate().rows()?, round.query(PHASES).points().rows()?);
    for requests in &rates {
        let (kind, firing) = (requests.label("type"), round.is_firing(&requests.labels));
        // Requests that grow slower also grow fewer, which is no recovery.
        if requests.value < policy.min_request_rate && !(firing && requests.value > 0.0) {
            continue;
        }
        // A fetch waits for data on purpose.
        let counts = |row: &&Row| {
            row.label("type") == kind && (kind == "Produce" || row.label("phase") != "remote")
        };
        let phases: Vec<_> = phases.iter().filter(counts).collect();
        if phases.is_empty() || !phases.iter().all(|phase| has_history(round, phase, firing)) {
            continue;
        }
        let (time, before) = (median_total(&phases), usual.get(kind).copied());
        // A restart of the agent forgets what was usual, and must not make the fault the norm.
        let risen = before.map_or(firing, |usual| time > usual * policy.latency_factor);
        if time > policy.latency_limit.as_secs_f64()
            || (risen && time > policy.latency_floor.as_secs_f64())
        {
            round.report(finding(requests, time, before, &phases));
        } else {
            let weight = round.interval().div_duration_f64(*policy.latency_memory).min(1.0);
            usual.insert(kind.into(), before.map_or(time, |usual| usual + (time - usual) * weight));
        }
    }
    round.remember("usual", &usual);
    Ok(())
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
    let worst = ALL.iter().max_by(|a, b| time_in(a).total_cmp(&time_in(b))).unwrap_or(&ALL[0]);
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
