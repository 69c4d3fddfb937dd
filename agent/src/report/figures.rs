//! The figures that a report can plot, and the rules that each one explains.

use super::{
    formula::{Formula, Part},
    unit::Unit,
};

#[derive(Debug, PartialEq)]
pub(super) struct Figure {
    pub title: &'static str,
    pub unit: Unit,
    pub formula: Formula,
    /// It is plotted for an incident in which one of these fired.
    pub rules: &'static [&'static str],
    /// If a finding has these labels, the plot shows only the series that have the same.
    pub narrowed_by: &'static [&'static str],
}

const fn figure(title: &'static str, unit: Unit, formula: Formula) -> Figure {
    Figure { title, unit, formula, rules: &[], narrowed_by: &[] }
}

const fn sum(title: &'static str, unit: Unit, part: Part) -> Figure {
    figure(title, unit, Formula::Sum(part))
}

const fn highest(title: &'static str, unit: Unit, part: Part) -> Figure {
    figure(title, unit, Formula::Highest(part))
}

const fn all(series: &'static str) -> Part {
    Part { series, only: None, is_sparse: false }
}

const fn only(series: &'static str, key: &'static str, value: &'static str) -> Part {
    Part { series, only: Some((key, value)), is_sparse: false }
}

const fn sparse(series: &'static str) -> Part {
    Part { series, only: None, is_sparse: true }
}

impl Figure {
    const fn explains(mut self, rules: &'static [&'static str]) -> Self {
        self.rules = rules;
        self
    }

    const fn by(mut self, keys: &'static [&'static str]) -> Self {
        self.narrowed_by = keys;
        self
    }
}

const GROUP: &[&str] = &["group", "topic"];
const SLOW: &[&str] =
    &["request-latency", "latency-tail", "handlers-saturated", "broker-stuck", "broker-slow"];

/// Every report shows these for its whole period. The first two also open each incident.
#[rustfmt::skip]
pub(super) static USUAL: [Figure; 12] = [
    sum("Bytes from producers", Unit::BytesPerSecond, only("kafka.network.io", "direction", "in")),
    highest("Produce time, mean", Unit::Milliseconds, only("kafka.request.time.avg", "type", "Produce")),
    sum("Bytes to consumers", Unit::BytesPerSecond, only("kafka.network.io", "direction", "out"))
        .explains(&["lag-growing", "nic-saturated", "network-saturated"]),
    highest("Consumer lag, worst group", Unit::Count, all("kafka.consumer_group.lag_sum")),
    sum("Under-replicated partitions", Unit::Count, all("kafka.partition.under_replicated"))
        .explains(&["broker-down", "broker-stuck", "under-replicated", "at-min-isr", "second-broker-away",
            "under-min-isr", "offline-replicas", "isr-churn", "replica-lagging", "replication-throttled"]),
    sum("Partitions led", Unit::Count, all("kafka.partition.leader.count"))
        .explains(&["broker-down", "broker-stuck", "leader-skew", "offline-partitions", "unclean-election"]),
    figure("Request handlers busy", Unit::Share, Formula::Busy(all("kafka.request_handler.idle")))
        .explains(SLOW),
    sum("CPU cores used by the JVM", Unit::Cores, all("jvm.cpu.time"))
        .explains(&["handlers-saturated", "network-saturated"]),
    figure("Heap used, old generation", Unit::Share, Formula::OldHeap)
        .explains(&["heap-exhaustion", "producer-ids-growing", "broker-down"]),
    figure("Time in GC pauses", Unit::Share, Formula::GcPauses)
        .explains(&["heap-exhaustion", "request-latency", "latency-tail", "broker-stuck", "broker-slow"]),
    figure("File descriptors used", Unit::Share,
        Formula::Share { used: all("jvm.file_descriptor.count"), limit: all("jvm.file_descriptor.limit") })
        .explains(&["descriptors-exhaustion", "connection-storm", "broker-down"]),
    figure("Disk used, fullest log dir", Unit::Share,
        Formula::Fullest { free: all("kafka.log_dir.usable"), size: all("kafka.log_dir.capacity") })
        .explains(&["disk-low", "disk-filling", "retention-stalled", "offline-replicas", "copy-lag"]),
];

/// These are shown only for an incident that they explain.
#[rustfmt::skip]
pub(super) static SPECIAL: &[Figure] = &[
    sum("Partitions that refuse acks=all", Unit::Count, all("kafka.partition.under_min_isr"))
        .explains(&["under-min-isr", "second-broker-away"]),
    sum("Partitions at their minimum ISR", Unit::Count, all("kafka.partition.at_min_isr"))
        .explains(&["at-min-isr"]),
    sum("Partitions with no leader", Unit::Count, all("kafka.partition.offline"))
        .explains(&["offline-partitions", "unclean-election"]),
    highest("Time for which probes have failed", Unit::Seconds, sparse("kafka.probe.failure.time"))
        .by(&["broker"]).explains(&["probe-failing"]),
    sum("Offline replicas", Unit::Count, all("kafka.replica.offline")).explains(&["offline-replicas"]),
    sum("ISR shrinks", Unit::PerSecond, only("kafka.isr.operation.count", "operation", "shrink"))
        .explains(&["isr-churn"]),
    highest("Follower lag, in records", Unit::Count, all("kafka.max.lag"))
        .explains(&["replica-lagging", "replication-throttled"]),
    sum("Bytes replicated from leaders", Unit::BytesPerSecond, only("kafka.replication.io", "direction", "in"))
        .explains(&["replica-lagging", "replication-throttled"]),
    highest("Age of the metadata", Unit::Seconds, all("kafka.metadata.lag.time"))
        .explains(&["controller", "metadata-errors"]),
    sum("Metadata errors since the start", Unit::Count, all("kafka.metadata.errors"))
        .explains(&["metadata-errors"]),
    highest("Lag of the slowest voter, in offsets", Unit::Count, all("kafka.quorum.voter.lag"))
        .explains(&["quorum-degraded"]),
    sum("Dead threads", Unit::Count, all("kafka.thread.dead")).explains(&["thread-dead"]),

    highest("Produce time, 99th percentile", Unit::Milliseconds, only("kafka.request.time.99p", "type", "Produce"))
        .explains(&["request-latency", "latency-tail"]),
    figure("Network threads busy", Unit::Share, Formula::Busy(all("kafka.listener.idle")))
        .explains(&["network-saturated", "accept-overflow"]).by(&["listener"]),
    highest("Disk busy, busiest log dir", Unit::Share, all("kafka.log_dir.disk.io_time")).explains(SLOW),
    highest("Time for the JVM to answer", Unit::Seconds, all("jvm.answer.time")).explains(&["broker-slow"]),
    sum("Bytes read from disk", Unit::BytesPerSecond, all("kafka.disk.read")).explains(&["broker-slow"]),
    sum("TCP segments sent again", Unit::PerSecond, all("system.tcp.segments.retransmitted")).explains(&["broker-slow"]),
    sum("Connections dropped by the kernel", Unit::PerSecond, all("kafka.listener.accept.dropped"))
        .explains(&["accept-overflow"]),
    highest("Network link used", Unit::Share, all("system.network.bandwidth.utilization"))
        .explains(&["nic-saturated"]),

    sum("Open connections", Unit::Count, all("kafka.connection.count"))
        .explains(&["descriptors-exhaustion", "connection-storm"]).by(&["listener"]),
    sum("New connections", Unit::PerSecond, all("kafka.connection.created"))
        .explains(&["connection-storm", "accept-overflow"]).by(&["listener"]),
    sum("Failed logins", Unit::PerSecond, all("kafka.authentication.failed"))
        .explains(&["auth-failures"]).by(&["listener"]),
    sum("Rejected requests", Unit::PerSecond, sparse("kafka.request.rejected"))
        .explains(&["requests-rejected"]).by(&["error"]),
    sum("Producer ids", Unit::Count, all("kafka.producer_id.count"))
        .explains(&["producer-ids-growing", "heap-exhaustion"]),
    figure("Memory maps used", Unit::Share,
        Formula::Share { used: all("jvm.memory_map.count"), limit: all("system.memory_map.limit") })
        .explains(&["maps-exhaustion"]),
    figure("Time until the certificate expires", Unit::Seconds,
        Formula::Lowest(all("kafka.listener.certificate.remaining")))
        .explains(&["listener-certificate"]).by(&["listener"]),

    figure("Disk used, outside the log dirs", Unit::Share,
        Formula::Fullest { free: all("kafka.disk.usable"), size: all("kafka.disk.capacity") })
        .explains(&["disk-low", "disk-filling"]),
    sum("Size of topics on disk", Unit::Bytes, all("kafka.topic.size"))
        .explains(&["disk-filling", "retention-stalled", "compaction-stalled"]).by(&["topic"]),
    sum("Bytes that cannot be compacted", Unit::Bytes, all("kafka.cleaner.uncleanable.size"))
        .explains(&["compaction-stalled"]),
    highest("Oldest open transaction", Unit::Seconds, sparse("kafka.partition.transaction.held"))
        .explains(&["transaction-open"]).by(&["topic"]),

    highest("Consumer lag, in offsets", Unit::Count, all("kafka.consumer_group.lag_sum"))
        .explains(&["lag-growing", "consumer-stalled", "lag-past-retention", "rebalance-storm",
            "offsets-reset"]).by(GROUP),
    highest("Offsets past the end of the log", Unit::Count, all("kafka.consumer_group.offset.past_end"))
        .explains(&["commit-past-end"]).by(GROUP),
    highest("Age of the oldest unread record", Unit::Seconds, all("kafka.consumer_group.lag.time"))
        .explains(&["lag-growing", "consumer-stalled", "lag-past-retention"]).by(GROUP),
    sum("Members of groups", Unit::Count, all("kafka.consumer_group.members"))
        .explains(&["consumer-stalled", "rebalance-storm"]).by(&["group"]),

    sum("Bytes waiting for upload", Unit::Bytes, all("kafka.tiered.copy.lag"))
        .explains(&["copy-lag", "copy-errors"]).by(&["topic"]),
    sum("Bytes uploaded", Unit::BytesPerSecond, only("kafka.tiered.io", "operation", "copy"))
        .explains(&["copy-lag", "copy-errors"]),
    sum("Failed calls to the remote store", Unit::PerSecond, all("kafka.tiered.request.failed"))
        .explains(&["copy-lag", "copy-errors", "fetch-errors", "delete-stalled"]),
    sum("Expired remote bytes not deleted", Unit::Bytes, all("kafka.tiered.delete.lag"))
        .explains(&["delete-stalled"]).by(&["topic"]),
    sum("Remote reads waiting", Unit::Count, all("kafka.tiered.reader.queue"))
        .explains(&["read-saturated", "fetch-errors"]),
    highest("Lag behind the remote metadata, in offsets", Unit::Count, all("kafka.tiered.metadata.lag"))
        .explains(&["metadata-unhealthy"]),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{collect::catalog::Catalog, runbook};

    #[test]
    fn every_series_label_and_rule_exists() {
        let catalog = Catalog::built_in();
        for figure in USUAL.iter().chain(SPECIAL) {
            for part in figure.formula.parts() {
                let entry = catalog.get(part.series).expect(part.series);
                for key in figure.narrowed_by.iter().chain(part.only.as_ref().map(|(key, _)| key)) {
                    assert!(entry.labels.iter().any(|each| each == key), "{}: {key}", part.series);
                }
            }
            for rule in figure.rules {
                assert!(runbook::entries().any(|entry| entry.rule == *rule), "{rule}");
            }
        }
    }

    #[test]
    fn every_rule_about_kafka_has_a_plot() {
        // A topic's settings are no figure.
        for entry in runbook::entries().filter(|entry| entry.rule != "unsafe-topic") {
            let is_plotted = USUAL.iter().chain(SPECIAL).any(|it| it.rules.contains(&entry.rule));
            let is_about_the_agent = ["policies/agent.md", "policies/rules.md"]
                .iter()
                .any(|page| entry.place_in_manual().starts_with(page));
            assert!(is_plotted || is_about_the_agent, "add {} to a figure", entry.rule);
        }
    }
}
