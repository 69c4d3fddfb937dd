use std::collections::{BTreeMap, BTreeSet};

use brokerguard_jmx::{Change, ObjectName, Value};

use super::*;
use crate::{
    collect::{
        Readings,
        jmx::batch_reader::{BeanReply, BeanRequest, DropReason},
    },
    config::{Export, PartitionDetail},
    names::exporter::AtZero,
    series::{Labels, Reading, Timestamp},
};

const UNDER_MIN_ISR: &str = "kafka.server:type=ReplicaManager,name=UnderMinIsrPartitionCount";
const BYTES_IN: &str = "kafka.server:type=BrokerTopicMetrics,name=BytesInPerSec";

/// A JVM, and rounds that are 10 s apart.
struct Fake {
    jvm: BTreeMap<ObjectName, BTreeMap<&'static str, Value>>,
    beans: ExporterBeans,
    export: Export,
    at: Timestamp,
    is_late: bool,
    /// The calls of the last round, each as its bean and its attributes.
    calls: Vec<(String, Vec<String>)>,
    series: ExporterSeries,
}

impl Fake {
    fn new(detail: PartitionDetail) -> Self {
        Self {
            jvm: BTreeMap::new(),
            beans: ExporterBeans::new(detail),
            export: Export::default(),
            at: Timestamp::default(),
            is_late: false,
            calls: Vec::new(),
            series: ExporterSeries::new(),
        }
    }

    fn listed(&self) -> BTreeSet<ObjectName> {
        self.jvm.keys().cloned().collect()
    }

    fn set(&mut self, bean: &str, attribute: &'static str, value: i64) {
        self.set_value(bean, attribute, Value::Integer(value));
    }

    fn set_value(&mut self, bean: &str, attribute: &'static str, value: Value) {
        let bean: ObjectName = bean.parse().unwrap();
        if self.jvm.entry(bean.clone()).or_default().insert(attribute, value).is_none() {
            self.beans.apply_change(&Change::Registered(bean), &self.listed());
        }
    }

    /// Returns every series, as a line of text.
    fn round(&mut self) -> Vec<String> {
        self.at = self.at + Duration::from_secs(10);
        self.calls.clear();
        let mut reply = |request: &BeanRequest| {
            let attributes = request.read.attributes().map(String::from).collect();
            self.calls.push((request.bean.to_string(), attributes));
            let Some(bean) = self.jvm.get(request.bean) else { return BeanReply::Gone };
            match Vec::from_iter(request.read.attributes().map(|name| bean.get(name).cloned())) {
                _ if self.is_late => BeanReply::Dropped(DropReason::Late),
                values if values == [None] => BeanReply::Dropped(DropReason::Error),
                values => BeanReply::Values(values),
            }
        };
        let outcome = self.beans.read(self.at, &self.export, usize::MAX, |all| {
            Ok(all.iter().map(&mut reply).collect())
        });
        self.series = outcome.unwrap().series;
        lines(&self.series)
    }

    fn calls_with(&self, text: &str) -> usize {
        self.calls.iter().filter(|(bean, _)| bean.contains(text)).count()
    }
}

fn lines(series: &ExporterSeries) -> Vec<String> {
    let lines = series.iter().flat_map(|(name, family)| {
        family.values.iter().map(move |(labels, value)| format!("{name}{labels} {value}"))
    });
    lines.collect()
}

fn partition(name: &str, topic: &str) -> String {
    format!("kafka.cluster:type=Partition,name={name},topic={topic},partition=0")
}

#[test]
fn the_rules_are_consistent() {
    let catalog = Catalog::built_in();
    for rule in &RULES.beans {
        let values = &RULES.values[&rule.values];
        assert!(rule.at_zero.is_none() || !rule.follows.is_empty());
        if rule.at_zero == Some(AtZero::Zero) {
            assert!(values.iter().all(|it| it.attributes == ["Value"]));
        }
    }
    for (key, values) in &RULES.values {
        assert!(RULES.beans.iter().any(|rule| rule.values == *key), "{key} is not used");
        assert!(values.iter().all(|it| !it.attributes.is_empty() && !it.names.is_empty()));
    }
    for rule in RULES.copy.iter().filter(|rule| rule.from.contains('.')) {
        // The catalog has only the increase of a counter.
        assert_ne!(catalog.metric(&rule.from).kind, crate::series::Kind::Counter);
    }
}

#[test]
fn beans_have_the_names_that_jmx_exporter_gives_them() {
    let mut fake = Fake::new(PartitionDetail::None);
    fake.set(BYTES_IN, "Count", 9_000);
    fake.set(BYTES_IN, "MeanRate", 5);
    fake.set(&format!("{BYTES_IN},topic=a.b"), "Count", 8_000);
    fake.set("kafka.server:type=Pool,name=HandlerAvgIdlePercent", "MeanRate", 1);
    fake.set("kafka.log:type=LogManager,name=Off-Line,logDirectory=\"/a\"", "Value", 0);
    let time = "kafka.network:type=RequestMetrics,name=TotalTimeMs,request=Produce";
    fake.set(time, "Count", 3);
    fake.set(time, "999thPercentile", 7);
    fake.set("java.lang:type=GarbageCollector,name=G1 Old", "CollectionTime", 1_500);
    fake.set("kafka.server:type=Fetch,client-id=app", "byte-rate", 4);
    let expected = [
        r#"jvm_gc_collection_seconds_sum{gc="G1 Old"} 1.5"#,
        r#"kafka_log_logmanager_off_line{logDirectory="\"/a\""} 0"#,
        r#"kafka_network_requestmetrics_totaltimems{quantile="0.999", request="Produce"} 7"#,
        r#"kafka_network_requestmetrics_totaltimems_count{request="Produce"} 3"#,
        r#"kafka_network_requestmetrics_totaltimems_count_total{request="Produce"} 3"#,
        r#"kafka_server_brokertopicmetrics_bytesin_total{topic="a.b"} 8000"#,
        "kafka_server_brokertopicmetrics_bytesin_total 9000",
        "kafka_server_pool_handleravgidle_percent 1",
        r#"kafka_server_quota_byte_rate{clientID="app", resource="Fetch"} 4"#,
    ];
    assert_eq!(fake.round(), expected);
    assert_eq!(fake.round(), expected);
}

#[test]
fn one_of_kafkas_own_beans_is_never_asked_for_several_attributes_that_it_may_lack() {
    let (mut fake, raft) = (Fake::new(PartitionDetail::None), "kafka.server:type=raft-metrics");
    fake.set(raft, "current-epoch", 4);
    fake.set_value(raft, "current-state", Value::Text("leader".into()));
    fake.round();
    assert!(fake.calls.len() > 2 && fake.calls.iter().all(|(_, asked)| asked.len() == 1));

    fake.set_value(raft, "current-state", Value::Text("follower".into()));
    let state = r#"kafka_server_raftmetrics_current_state{current_state="follower"} 1"#;
    assert!(fake.round().contains(&state.into()));
    assert_eq!(fake.calls, [(raft.into(), vec!["current-epoch".into(), "current-state".into()])]);
}

#[test]
fn partitions_are_read_only_while_the_brokers_count_moves_and_once_a_minute() {
    let mut fake = Fake::new(PartitionDetail::Usual);
    let flagged = |fake: &mut Fake| {
        fake.round();
        let values = &fake.series["kafka_cluster_partition_underminisr"].values;
        (Vec::from_iter(values.iter().map(|(_, value)| *value)), fake.calls_with("topic="))
    };
    let set = |fake: &mut Fake, a, b| {
        fake.set(UNDER_MIN_ISR, "Value", a + b);
        fake.set(&partition("UnderMinIsr", "a"), "Value", a);
        fake.set(&partition("UnderMinIsr", "b"), "Value", b);
    };
    set(&mut fake, 0, 0);
    assert_eq!(flagged(&mut fake), (vec![0.0, 0.0], 0));
    set(&mut fake, 1, 0);
    assert_eq!([(); 3].map(|()| flagged(&mut fake).1), [2, 2, 0]);
    set(&mut fake, 0, 1);
    assert_eq!([(); 4].map(|()| flagged(&mut fake)), [(); 4].map(|()| (vec![1.0, 0.0], 0)));
    assert_eq!(flagged(&mut fake), (vec![0.0, 1.0], 2));
    set(&mut fake, 0, 0);
    assert_eq!(flagged(&mut fake), (vec![0.0, 0.0], 0));
}

#[test]
fn a_count_that_cannot_be_read_is_not_taken_for_zero() {
    let mut fake = Fake::new(PartitionDetail::Usual);
    fake.set(&partition("UnderMinIsr", "a"), "Value", 1);
    for _ in 0..4 {
        assert_eq!(
            fake.round(),
            [r#"kafka_cluster_partition_underminisr{partition="0", topic="a"} 1"#]
        );
    }
}

#[test]
fn a_value_that_was_not_read_is_left_out_and_then_read_again() {
    let mut fake = Fake::new(PartitionDetail::None);
    fake.set(BYTES_IN, "Count", 1);
    fake.set(&format!("{BYTES_IN},topic=a"), "Count", 1);
    assert_eq!([(); 3].map(|()| fake.round().len()), [2; 3]);
    fake.is_late = true;
    assert_eq!(fake.round(), [""; 0]);
    fake.is_late = false;
    assert_eq!(fake.round().len(), 2);

    let topic: ObjectName = format!("{BYTES_IN},topic=a").parse().unwrap();
    fake.jvm.remove(&topic);
    fake.beans.apply_change(&Change::Unregistered(topic), &fake.listed());
    assert_eq!(fake.round().len(), 1);
}

#[test]
fn what_is_not_served_is_not_read() {
    let mut fake = Fake::new(PartitionDetail::Usual);
    fake.export = toml::from_str("topics.exclude = ['tmp']").unwrap();
    fake.set(&format!("{BYTES_IN},topic=tmp"), "Count", 1);
    fake.set(&partition("LastStableOffsetLag", "a"), "Value", 1);
    for name in ["TotalTimeMs", "LocalTimeMs"] {
        fake.set(
            &format!("kafka.network:type=RequestMetrics,name={name},request=Vote"),
            "Count",
            0,
        );
    }
    assert_eq!(fake.round(), [""; 0]);
    assert_eq!(fake.calls_with("topic=") + fake.calls_with("LocalTimeMs"), 0);
}

#[test]
fn kafka_exporters_series_come_only_from_the_coordinator_and_the_leader() {
    let mut fake = Fake::new(PartitionDetail::Usual);
    fake.set(&partition("ReplicasCount", "led"), "Value", 3);
    fake.set(&partition("ReplicasCount", "followed"), "Value", 0);
    fake.round();
    let mut readings = Readings::default();
    let lag = [(Labels::new([("group", "g"), ("topic", "t")]), 5.0)];
    let metric = Catalog::built_in().metric("kafka.consumer_group.lag_sum").clone();
    readings.insert(Reading::complete(&metric, lag));
    let added = |config: Prometheus| {
        let mut series = fake.series.clone();
        copies::add(&mut series, &readings, RULES.copy_rules(&config), &fake.export);
        lines(&series).split_off(2)
    };
    let expected = [
        r#"kafka_consumergroup_lag_sum{consumergroup="g", topic="t"} 5"#,
        r#"kafka_topic_partition_replicas{partition="0", topic="led"} 3"#,
    ];
    assert_eq!(added(Prometheus::default()), expected);
    assert_eq!(added(Prometheus { kafka_exporter: false, ..Prometheus::default() }), [""; 0]);
}

#[test]
fn the_limit_takes_all_detail_of_the_largest_name_and_nothing_broker_wide() {
    let mut fake = Fake::new(PartitionDetail::Usual);
    fake.set(BYTES_IN, "Count", 3);
    for topic in ["a", "b", "c"] {
        fake.set(&format!("{BYTES_IN},topic={topic}"), "Count", 1);
    }
    fake.set(&partition("ReplicasCount", "a"), "Value", 1);
    fake.round();
    assert_eq!(copies::limit(&mut fake.series, 4), None);
    assert!(copies::limit(&mut fake.series, 3).unwrap().contains("bytesin_total,"));
    let left = [
        r#"kafka_cluster_partition_replicascount{partition="0", topic="a"} 1"#,
        "kafka_server_brokertopicmetrics_bytesin_total 3",
    ];
    assert_eq!(lines(&fake.series), left);
}
