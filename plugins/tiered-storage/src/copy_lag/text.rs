//! Writes the summary and the advice of a `copy-lag` finding.

use std::time::Duration;

use brokerguard_sdk::{
    human::{bytes, count, duration, list, percent, rate},
    prelude::*,
};

use super::{
    LagStatus,
    cause::Cause,
    evidence::{Broker, PARTITION_AGE, Quota, Topic},
};
use crate::errors::COPY_ADVICE;

/// The summary does not mention a disk that lasts longer than this.
const LONGEST_FORECAST: Duration = hours(7 * 24);

pub(super) fn finding(
    round: &Round,
    name: &str,
    broker: &Broker,
    topic: &Topic,
    status: &LagStatus,
    in_vain: &Option<String>,
) -> Finding {
    let waits = format!(
        "{name} has {}{} waiting for upload{}, the oldest for {}",
        if broker.estimated { "an estimated " } else { "" },
        bytes(topic.lag),
        partitions(round, name, broker, topic),
        duration(topic.age)
    );
    let (cause, why, advice) = match *status {
        LagStatus::Fault(cause, _) => {
            let full = broker.time_to_full.filter(|left| *left < LONGEST_FORECAST);
            let full = full.map(|left| format!(". A log dir will be full in {}", duration(left)));
            let in_vain = in_vain.iter().map(|why| format!(". {why}"));
            let more: String = full.into_iter().chain(in_vain).collect();
            (cause, why(cause, broker, topic) + &more, advice(cause, broker, name))
        }
        LagStatus::Draining(cause, left) => (
            cause,
            format!(
                "The backlog is draining at {}, and should end in {}",
                rate(-topic.lag_change),
                duration(left)
            ),
            "Do nothing while the backlog drains. Local disk is freed as segments are uploaded.".into(),
        ),
        _ => (
            Cause::InitialBacklog,
            "The backlog was there when the agent first looked. It is too early to say if it drains"
                .into(),
            advice(Cause::InitialBacklog, broker, name),
        ),
    };
    Finding::new(format!("{waits}. {why}")).cause(cause.name()).advice(advice)
}

/// Lists the partitions that have waited longer than usual, the worst first.
fn partitions(round: &Round, name: &str, broker: &Broker, topic: &Topic) -> String {
    let usual = broker.timing.hung_after.min(topic.age / 2).as_secs_f64();
    let late = round.query(PARTITION_AGE).matching("topic", name).above(usual).top(u32::MAX);
    let late = late.answer().seen();
    let numbers = list(late.iter().map(|row| row.label("partition")), 4);
    match late.len() {
        0 => String::new(),
        1 => format!(" (partition {numbers})"),
        _ => format!(" (partitions {numbers})"),
    }
}

fn why(cause: Cause, broker: &Broker, topic: &Topic) -> String {
    let (copied, ingest, stall) = (rate(topic.copied), rate(topic.ingest), duration(topic.stall));
    let recent = duration(broker.timing.window / 2);
    match (cause, broker.quota) {
        (Cause::BackendErrors, _) if topic.errors == 0.0 => format!(
            "Uploads keep being retried: {} began in the last {recent}, and none completed",
            human::number(topic.requests)
        ),
        (Cause::BackendErrors, _) => {
            format!("{} failed in the last {recent}", count(topic.errors, "upload"))
        }
        (Cause::UploadHung, _) if topic.stall < broker.timing.hung_after => {
            "One partition's upload seems to hang, while the others continue".into()
        }
        (Cause::UploadHung, _) => {
            format!(
                "An upload hangs: no progress and no error for {stall}, with a copier thread busy"
            )
        }
        (Cause::BackendSlow, _) => {
            format!("The remote store is slow: it accepts {copied} while producers write {ingest}")
        }
        (Cause::PoolSaturated, _) => format!(
            "The copier pool is fully busy: {} wait for {}, which upload {}",
            count(broker.waiting, "partition"),
            count(broker.threads.unwrap_or_default(), "thread"),
            rate(broker.copied)
        ),
        (Cause::IngestSpike, _) => format!(
            "Traffic has risen to {ingest} from {}, and uploads run at {copied}",
            topic.usual_ingest.map_or("less".into(), rate)
        ),
        (Cause::CopyQuota, Quota::Reached(limit)) => format!(
            "Uploads are limited by this broker's copy quota of {}, while this topic receives {ingest}",
            rate(limit)
        ),
        (Cause::OpenTransaction, _) => format!(
            "A transaction has been open for at least {}, and Kafka uploads nothing past it",
            duration(topic.transaction)
        ),
        _ => format!(
            "The cause is not clear: {ingest} comes in, {copied} is uploaded, the longest stall is \
            {stall}, {} began and {} failed in the last {recent}, and the copier pool is {}",
            count(topic.requests, "upload"),
            human::number(topic.errors),
            broker.idle.map_or("unreadable".into(), |idle| format!("{} idle", percent(idle)))
        ),
    }
}

fn advice(cause: Cause, broker: &Broker, topic: &str) -> String {
    const QUOTA: &str = "remote.log.manager.copy.max.bytes.per.second";
    const HOLDS_DISK: &str = "A shorter local retention cannot free data before its upload.";
    let threads = match broker.release {
        Some(release) if release < (3, 9) => {
            "remote.log.manager.thread.pool.size, which needs a restart"
        }
        Some((3, 9)) => "remote.log.manager.copier.thread.pool.size, which needs a restart",
        _ => "remote.log.manager.copier.thread.pool.size, to at most double. That needs no restart",
    };
    match cause {
        Cause::BackendErrors => format!("{COPY_ADVICE} {HOLDS_DISK}"),
        Cause::UploadHung => format!(
            "Take a thread dump to see where the broker's kafka-rlm threads wait. Check the \
            network to the remote store, and set a timeout in its client. To start the upload \
            again, move the partition's leadership or restart the broker. {HOLDS_DISK}"
        ),
        Cause::BackendSlow => "Check the remote store's latency and throttling, and this host's \
            network. A partition uploads one segment at a time, so more copier threads will not \
            help. More partitions would."
            .into(),
        Cause::PoolSaturated => format!(
            "Raise {threads}. If uploads get no faster, the remote store or the network is the limit."
        ),
        Cause::IngestSpike => "Find out which producer sends more, and for how long. If the disk \
            will not last, slow it with a quota. If the traffic is permanent, add partitions."
            .into(),
        Cause::InitialBacklog => {
            "Do nothing yet. A backlog is normal just after tiering is switched on.".into()
        }
        Cause::CopyQuota => format!(
            "Raise or remove {QUOTA}. That needs no restart. More copier threads will not help."
        ),
        Cause::OpenTransaction => format!(
            "Find the producer with `kafka-transactions.sh describe-producers --topic {topic} \
            --partition N`, and have it commit. If `find-hanging --topic {topic}` lists the \
            transaction, abort it."
        ),
        Cause::Unknown if broker.was_idle => "Kafka is sometimes not trying to upload. Check that \
            the broker has loaded __remote_log_metadata, and that the partition has enough in-sync \
            replicas. Search the broker's log for RemoteLogManager."
            .into(),
        Cause::Unknown if broker.threads.is_none() || broker.estimated => format!(
            "First check whether {QUOTA} is set. Then check the remote store's latency. With \
            [kafka] and exact copy lag, the agent can find more causes."
        ),
        Cause::Unknown => {
            format!("First check whether {QUOTA} is set. Then check the remote store's latency.")
        }
    }
}
