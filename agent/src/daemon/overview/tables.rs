//! Which series each table is made of.

use std::{cmp::Ordering, time::Duration};

use super::Subject;
use crate::series::Reduction;

/// A rate reaches back to the last point before its window, so this is the rate since the last round.
const ONE_ROUND: Duration = Duration::from_millis(1);
/// An upload counts only when it ends, so its rate needs a longer window.
const SEVERAL_UPLOADS: Duration = Duration::from_secs(5 * 60);
const IN: LabelFilter = Some(("direction", "in"));
const OUT: LabelFilter = Some(("direction", "out"));

type LabelFilter = Option<(&'static str, &'static str)>;
/// A row's first label, and the sum of its leading columns.
type SortKey<'a> = (Option<&'a str>, f64);

pub(super) struct TableSpec {
    pub subject: Subject,
    /// The labels that tell its rows apart; two at most.
    pub by: &'static [&'static str],
    pub columns: &'static [Column],
    /// How many of the first columns decide which rows exist.
    pub leading: usize,
    pub order: fn(SortKey, SortKey) -> Ordering,
    /// The columns whose sum is remembered.
    pub trail: &'static [&'static str],
}

pub(super) struct Column {
    pub name: &'static str,
    pub series: &'static str,
    pub only: LabelFilter,
    pub reduction: Reduction,
    pub window: Duration,
}

const TRAFFIC: TableSpec = TableSpec {
    subject: Subject::Clients,
    by: &[],
    columns: &[
        rate("bytes_in", "kafka.network.io", IN),
        rate("bytes_out", "kafka.network.io", OUT),
        rate("records", "kafka.message.count", None),
    ],
    leading: 2,
    order: largest_first,
    trail: &["bytes_in", "bytes_out"],
};

pub(super) const TABLES: [TableSpec; 9] = [
    TRAFFIC,
    TableSpec {
        subject: Subject::Replication,
        columns: &[
            rate("bytes_in", "kafka.replication.io", IN),
            rate("bytes_out", "kafka.replication.io", OUT),
        ],
        ..TRAFFIC
    },
    TableSpec {
        subject: Subject::Topics,
        by: &["topic"],
        columns: &[
            rate("bytes_in", "kafka.topic.io", IN),
            rate("bytes_out", "kafka.topic.io", OUT),
            rate("records", "kafka.topic.message.count", None),
        ],
        ..TRAFFIC
    },
    TableSpec {
        subject: Subject::Requests,
        by: &["type"],
        columns: &[
            rate("requests", "kafka.request.completed", None),
            latest("p99_ms", "kafka.request.time.99p"),
            latest("mean_ms", "kafka.request.time.avg"),
            phase("request_queue"),
            phase("local"),
            phase("remote"),
            phase("throttle"),
            phase("response_queue"),
            phase("send"),
        ],
        leading: 1,
        order: |(one, _), (other, _)| (one != Some("Produce")).cmp(&(other != Some("Produce"))),
        trail: &["mean_ms"],
    },
    idle(Subject::Handlers, &[latest("idle", "kafka.request_handler.idle")]),
    idle(Subject::Network, &[latest("idle", "kafka.network_processor.idle")]),
    TableSpec {
        subject: Subject::ConsumerLag,
        by: &["group", "topic"],
        columns: &[
            latest("records", "kafka.consumer_group.lag_sum"),
            latest("seconds", "kafka.consumer_group.lag.time"),
        ],
        leading: 1,
        order: largest_first,
        trail: &["records"],
    },
    TableSpec {
        subject: Subject::CopyLag,
        by: &["topic"],
        columns: &[
            latest("bytes", "kafka.tiered.copy.lag"),
            latest("seconds", "kafka.tiered.copy.lag.age"),
            latest("estimated", "kafka.tiered.copy.lag.estimated"),
            Column { window: SEVERAL_UPLOADS, ..rate("ingest", "kafka.topic.io", IN) },
            Column {
                window: SEVERAL_UPLOADS,
                ..rate("upload", "kafka.tiered.topic.io", Some(("operation", "copy")))
            },
        ],
        leading: 1,
        order: largest_first,
        trail: &["bytes"],
    },
    TableSpec {
        subject: Subject::Disks,
        by: &["log_dir"],
        columns: &[
            latest("usable", "kafka.log_dir.usable"),
            latest("capacity", "kafka.log_dir.capacity"),
            latest("seconds_to_full", "kafka.log_dir.time_to_full"),
        ],
        leading: 1,
        order: |one, other| largest_first(other, one),
        trail: &["usable"],
    },
];

fn largest_first((_, one): SortKey, (_, other): SortKey) -> Ordering {
    other.total_cmp(&one)
}

const fn idle(subject: Subject, columns: &'static [Column]) -> TableSpec {
    TableSpec { subject, by: &[], columns, leading: 1, order: largest_first, trail: &["idle"] }
}

const fn latest(name: &'static str, series: &'static str) -> Column {
    Column { name, series, only: None, reduction: Reduction::Latest, window: Duration::ZERO }
}

const fn rate(name: &'static str, series: &'static str, only: LabelFilter) -> Column {
    Column { name, series, only, reduction: Reduction::Rate, window: ONE_ROUND }
}

const fn phase(name: &'static str) -> Column {
    Column { only: Some(("phase", name)), ..latest(name, "kafka.request.phase.duration.avg") }
}
