//! Finds out from a name alone whether the rules may give it, and from which beans.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use brokerguard_jmx::ObjectName;

use super::RULES;
use crate::{
    model::Glob,
    series::{Kind, Metric, Scope, is_series_name},
};

/// Any other name is refused without parsing the rules.
const PREFIXES: [&str; 3] = ["kafka_", "jvm_", "process_"];

static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(sources);

/// The names that the beans of one pattern give by one template.
struct Source {
    names: Glob,
    is_exact: bool,
    pattern: &'static ObjectName,
    labels: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct ExporterName {
    /// The keys that its labels may have.
    pub labels: Vec<String>,
    /// A rule has this very name. Otherwise it only has the form of one, and may have no bean.
    pub is_exact: bool,
}

pub fn find(name: &str) -> Option<ExporterName> {
    let has_form = is_series_name(name) && PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !has_form || name.contains('.') || RULES.never.iter().any(|glob| glob.matches(name)) {
        return None;
    }
    if let Some(copy) = RULES.copy.iter().find(|copy| copy.name == name) {
        return Some(ExporterName { labels: copy.labels.clone(), is_exact: true });
    }
    let sources = Vec::from_iter(SOURCES.iter().filter(|source| source.names.matches(name)));
    let labels = BTreeSet::from_iter(sources.iter().flat_map(|source| source.labels.clone()));
    let is_exact = sources.iter().any(|source| source.is_exact);
    (!sources.is_empty()).then(|| ExporterName { labels: Vec::from_iter(labels), is_exact })
}

/// Even a counter is a gauge to the agent, since its value is Kafka's own total.
pub fn metric(name: &str) -> Arc<Metric> {
    let (name, unit, help) = (name.into(), "".into(), "".into());
    Arc::new(Metric { name, kind: Kind::Gauge, unit, help, scope: Scope::Topic, is_private: true })
}

pub(crate) fn patterns_giving(name: &str) -> impl Iterator<Item = &'static ObjectName> {
    SOURCES.iter().filter(move |source| source.names.matches(name)).map(|source| source.pattern)
}

fn sources() -> Vec<Source> {
    let mut all = Vec::new();
    for beans in &RULES.beans {
        for pattern in &beans.patterns {
            for spelling in beans.spellings(pattern) {
                let rule = spelling.rule;
                let keys = pattern.properties().map(|(key, _)| key);
                let keys = keys.chain(beans.more_keys.iter().map(String::as_str));
                let labels = keys.filter_map(|key| rule.label_of(key));
                let labels = labels.chain(rule.labels.keys().chain(&rule.text_label).cloned());
                let is_exact = !spelling.name.contains('*');
                all.push(Source {
                    names: spelling.name.into(),
                    is_exact,
                    pattern,
                    labels: labels.collect(),
                });
            }
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_labels_of_every_bean_that_may_give_it() {
        for (name, label) in [
            ("kafka_server_brokertopicmetrics_bytesin_total", "topic"),
            ("kafka_network_requestmetrics_errors_total", "error"),
            ("kafka_network_requestmetrics_totaltimems", "quantile"),
            ("kafka_server_delayedoperationpurgatory_purgatorysize", "delayedOperation"),
            ("kafka_server_quota_byte_rate", "clientID"),
            ("kafka_consumergroup_lag", "consumergroup"),
            ("jvm_memory_bytes_used", "area"),
        ] {
            assert!(find(name).unwrap().labels.contains(&label.into()), "{name}");
        }
    }

    #[test]
    fn names_of_other_exporters_are_not_found() {
        for name in [
            "kafka_server_replicamanager_isrexpandspersec",
            "kafka_controller_kafkacontroller_activecontrollercount_value",
            "kafka_consumergroup_uncommitted_offsets",
            "jvm_threads_deadlocked",
            "node_load1",
        ] {
            assert_eq!(find(name), None, "{name}");
        }
    }

    #[test]
    fn one_flag_of_the_partitions_needs_only_its_own_beans() {
        let patterns = patterns_giving("kafka_cluster_partition_underminisr");
        let expected = "kafka.cluster:type=Partition,name=UnderMinIsr,topic=*,partition=*";
        assert!(patterns.eq([&expected.parse::<ObjectName>().unwrap()]));
    }
}
