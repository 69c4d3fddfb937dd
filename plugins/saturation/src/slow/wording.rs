//! The text of a `broker-slow` finding.

use brokerguard_sdk::prelude::*;

use super::{
    Cause, Episode, Peers,
    signs::{Sign, Tally},
};
use crate::{millis, threads::GC_ADVICE};

/// `tally` is `None` if the broker has too few requests to show the sign.
pub(super) fn finding(
    round: &Round,
    episode: &Episode,
    tally: Option<&Tally>,
    usual: Option<f64>,
    peers: &Peers,
) -> Finding {
    let Episode { sign, evidence, .. } = episode;
    let id = round.node().id.unwrap_or_default();
    let mut sentences = vec![format!("Broker {id} is slow")];
    sentences.push(tally.map_or("It has few clients now".into(), |it| delay(*sign, it, usual)));
    if let Some(time) = peers.work_time.filter(|_| *sign == Sign::Appends && tally.is_some()) {
        sentences.push(format!("The other brokers need {}", millis(time)));
    }
    if !evidence.text.is_empty() {
        sentences.push(evidence.text.clone());
    }
    let mut advice = advice(evidence.cause).to_owned();
    if peers.are_mostly_slow() {
        sentences.push(format!("Other brokers are slow too: {}", human::list(&peers.slow, 5)));
        advice += " Most brokers are slow, so look for what they share, and move no leaderships.";
    }
    Finding::new(sentences.join(". "))
        .label("broker", id)
        .cause(evidence.cause.name())
        .advice(advice)
}

fn delay(sign: Sign, tally: &Tally, usual: Option<f64>) -> String {
    let time = millis(tally.typical);
    let what = match sign {
        Sign::Paused => {
            format!(
                "garbage collection paused it for {} of the time",
                human::percent(tally.typical)
            )
        }
        Sign::Stalled => format!("its JVM took {time} to answer a call that needs no work"),
        Sign::Appends => format!("a produce request spent {time} inside it"),
        Sign::Reads => format!("a consumer's fetch spent {time} inside it"),
        Sign::Blocked => format!("answers to producers waited {time} for a network thread"),
        Sign::Sends => format!("an answer to a consumer took {time} to send"),
    };
    let usual = usual.map(|usual| format!(", up from {}", millis(usual))).unwrap_or_default();
    format!("In {} of {}, {what}{usual}", tally.slow, human::count(tally.known as f64, "round"))
}

fn advice(cause: Cause) -> &'static str {
    match cause {
        Cause::Disk => {
            "Check that disk for errors, for a limit on its operations or throughput, for spent \
            burst credit, and for another process that uses it. Do not restart the broker or move \
            replicas to cure it, because both give the disk more work."
        }
        Cause::GcPauses => GC_ADVICE,
        Cause::ProcessStalled => {
            "Look for what stops the process: a signal, a paused container, swapping, or a tool \
            that takes heap dumps or thread dumps. The JVM also stops while it writes its GC log \
            to a slow disk. -Xlog:safepoint shows the JVM's own stops."
        }
        Cause::Cpu => {
            "Give the broker more CPU: raise its quota, stop what competes with it, or move it to \
            another host. Do not add threads, because they would wait too."
        }
        Cause::Network => {
            "Check the link for errors, and the host for a limit on its traffic. On AWS, ethtool -S \
            shows the allowances that were exceeded. Put a quota on the largest consumer. Do not \
            restart the broker or move replicas, because both need the same link."
        }
        Cause::ColdReads => {
            "Find the consumer that reads old data in kafka.consumer_group.lag_sum, and pause it \
            or give it a consumer_byte_rate quota. If a reassignment runs, throttle it. Do not \
            restart the broker, and do not raise its heap, which leaves less for the page cache."
        }
        Cause::Unknown => {
            "Take a few thread dumps, and see what the request handlers wait for. Check journalctl \
            -k, and look for snapshots or backups that freeze the file system."
        }
    }
}
