//! Says what uses up the heap.

use brokerguard_sdk::prelude::*;

use crate::{
    CONNECTIONS, PARTITIONS, PRODUCER_IDS,
    growth::{Count, Growth},
    producer_ids::{self, Culprit},
};

pub(super) const PRODUCER_IDS_CAUSE: &str = "producer-ids";

const UNKNOWN_ADVICE: &str = "See which objects fill the heap with `jcmd PID GC.class_histogram`, which pauses the broker. If the growth goes on, restart the broker in a controlled way before it fails. Raise -Xmx only if the use has levelled off.";

struct Suspect {
    cause: &'static str,
    series: &'static str,
    noun: &'static str,
    /// One of them takes at most about this much heap.
    bytes: f64,
    advice: &'static str,
}

const SUSPECTS: [Suspect; 3] = [
    Suspect {
        cause: PRODUCER_IDS_CAUSE,
        series: PRODUCER_IDS,
        noun: "producer id",
        bytes: 1_000.0,
        advice: producer_ids::ADVICE,
    },
    Suspect {
        cause: "connections",
        series: CONNECTIONS,
        noun: "connection",
        bytes: 100_000.0,
        advice: "Find the client with `ss -tn`, and make it close or reuse its connections. To limit that one address, set max.connections.per.ip.overrides.",
    },
    Suspect {
        cause: "partitions",
        series: PARTITIONS,
        noun: "replica",
        bytes: 100_000.0,
        advice: "Stop whatever creates topics or moves partitions here. Then move partitions away, or raise -Xmx.",
    },
];

pub(super) struct Cause {
    suspect: &'static Suspect,
    count: Count,
}

impl Cause {
    /// A cause must explain half of the growth or, if nothing grows, half of what is `live`.
    pub(super) fn find(round: &Round, growth: Option<Growth>, live: f64) -> Option<Self> {
        let mut shares = SUSPECTS.iter().map(|suspect| {
            let count = Count::read(round, suspect.series, growth);
            let share = match growth {
                Some(growth) => count.rate * suspect.bytes / growth.rate,
                // An idle connection takes almost no heap, so their number alone proves nothing.
                None if suspect.series == CONNECTIONS => 0.0,
                None => count.total * suspect.bytes / live,
            };
            (share, Self { suspect, count })
        });
        // Each new producer also makes a connection, so the order of the suspects decides.
        shares.find(|(share, _)| *share >= 0.5).map(|(_, cause)| cause)
    }

    pub(super) fn comes_with_replicas(&self) -> bool {
        self.suspect.series != CONNECTIONS
    }
}

pub(super) fn finding(round: &Round, summary: String, cause: Option<Cause>) -> Finding {
    let Some(Cause { suspect, count }) = cause else {
        return Finding::new(summary).cause("unknown").advice(UNKNOWN_ADVICE);
    };
    let mut summary = format!("{summary}. The broker has {}", count.text(suspect.noun));
    if suspect.cause == PRODUCER_IDS_CAUSE
        && let Some(culprit) = Culprit::recall(round)
    {
        summary += &format!(". {}", culprit.text());
    }
    Finding::new(summary).cause(suspect.cause).advice(suspect.advice)
}
