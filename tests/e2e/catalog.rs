//! The catalog against real nodes of every role. `scripts/check-catalog` runs it on all versions.

use std::{
    env,
    time::{Duration, Instant},
};

use brokerguard::{
    collect::catalog::{BeanSource, Catalog, Conversion},
    engine::Health,
};
use brokerguard_jmx::{Outcome, Read, Session};
use brokerguard_lab::*;

/// Kafka makes these only after faults that no client can cause at will, or once the copy quota
/// has held an upload back, which the fault `copy-quota` covers.
const UNPROVOKED: [&str; 5] = [
    "name=ErrorsPerSec",
    "BytesRejectedPerSec,topic",
    "FailedProduceRequestsPerSec,topic",
    "FailedFetchRequestsPerSec,topic",
    "kafka.server:type=RemoteLogManager",
];
const EVERYTHING: &str = "[export]\npartitions = true\nrates = true";

fn versions() -> Vec<String> {
    let chosen = env::var("BROKERGUARD_KAFKA").unwrap_or(format!("{KAFKA_3_9} {KAFKA_4_4}"));
    chosen.split_whitespace().map(String::from).collect()
}

#[test]
fn every_bean_is_there_on_combined_controller_and_broker_nodes() {
    for version in versions() {
        let roles = [Role::Combined, Role::Broker, Role::Controller];
        check(&Cluster::builder(&version).roles(&roles).tiered().start());
    }
}

#[test]
fn every_bean_is_there_under_zookeeper() {
    let old: Vec<_> = versions().into_iter().filter(|version| version.starts_with("3.")).collect();
    for version in if old.is_empty() { vec![KAFKA_3_9.into()] } else { old } {
        check(&Cluster::builder(&version).zookeeper().nodes(2).tiered().start());
    }
}

fn check(cluster: &Cluster) {
    let agents: Vec<_> =
        cluster.nodes().iter().map(|node| Agent::beside(node, EVERYTHING)).collect();
    let _clients = provoke_lazy_beans(cluster);
    for (node, agent) in cluster.nodes().iter().zip(&agents) {
        let known = agent
            .wait_for_status("the node", |status| status.broker.node.version.is_some())
            .broker
            .node;
        assert_eq!((known.node_id, known.broker), (Some(node.id as i32), node.role.is_broker()));
        assert!(known.cluster_id.is_some() && known.tiered == known.broker, "{known:?}");

        let catalog = Catalog::built_in();
        let sources = catalog.entries().flat_map(|entry| &entry.beans);
        let mut expected: Vec<_> =
            sources.filter(|source| source.applies_to(&known).unwrap()).collect();
        expected
            .retain(|source| !UNPROVOKED.iter().any(|name| source.pattern.as_str().contains(name)));
        let count = expected.len();
        let mut session = Session::connect(&node.jmx.options()).unwrap();
        wait_until(
            &format!("{known} to have these beans"),
            || {
                expected.retain(|source| !is_there(&mut session, source));
                expected
                    .iter()
                    .map(|each| format!("{} {}", each.pattern.as_str(), each.attribute))
                    .collect::<Vec<_>>()
            },
            Vec::is_empty,
        );

        agent.wait_for_status("every rule to be judged", |status| {
            status.health != Health::Unknown
                && status.undecided.is_empty()
                && !status
                    .warnings
                    .iter()
                    .any(|each| each.contains("lacks the bean") || each.contains("cannot read"))
        });
        for reason in ["invalid", "error"] {
            assert_eq!(
                agent.value("brokerguard.collect.dropped", &[("reason", reason)]),
                Some(0.0),
                "{reason} on {known}: {}",
                agent.log()
            );
        }
        for name in ["kafka.request_handler.idle", "kafka.network_processor.idle"] {
            agent.wait_for_value(name, &[], |idle| (0.3..=1.0).contains(&idle));
        }
        progress(format_args!("{known} has all {count} attributes that the catalog expects"));
    }
}

fn is_there(session: &mut Session, source: &BeanSource) -> bool {
    let Some(bean) = session.query(&source.pattern).unwrap().pop() else { return false };
    let deadline = Instant::now() + Duration::from_secs(60);
    let outcome = session.read(&[&Read::new(&bean, &[&source.attribute])], deadline).unwrap().pop();
    source.conversion == Conversion::One || matches!(outcome, Some(Outcome::Values(_)))
}

/// Brokers 1 and 2 each lead a partition and follow one, and see each remote call fail and succeed.
fn provoke_lazy_beans(cluster: &Cluster) -> [Background; 2] {
    let (driver, store) = (cluster.driver(), cluster.remote_store());
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        driver.set_quota(&[("client-id", "unused")], key, Some(1e9));
    }
    let faults = [
        ("uncopied", Operation::Copy, Effect::Fail),
        ("undeleted", Operation::Delete, Effect::Fail),
        ("unread", Operation::Fetch, Effect::Fail),
        ("read", Operation::Fetch, Effect::Slow(Duration::ZERO)),
        ("slow", Operation::Fetch, Effect::Slow(Duration::from_millis(600))),
    ];
    for (name, operation, effect) in faults {
        store.inject_on(name, operation, effect);
        let retention = if name == "undeleted" { 10_000 } else { 3_600_000 };
        let topic = Topic::new(name).assignment(&[&[1, 2], &[2, 1]]).tiered();
        driver.create_topic(topic.set("retention.ms", retention));
        driver.produce(Producer::to(name).size(10_000), 500);
    }
    for topic in ["unread", "slow", "read"] {
        for (id, partition) in [(1, 0), (2, 1)] {
            cluster.node(id).wait_for_first_segment_to_leave(&format!("{topic}-{partition}"));
        }
        let _reading = driver.start_consumer(Consumer::new(topic, topic));
        let bean = format!(
            "kafka.server:type=BrokerTopicMetrics,name=RemoteFetchRequestsPerSec,topic={topic}"
        );
        for id in [1, 2] {
            wait_for("a remote read", || {
                driver.number(cluster.node(id), &bean, "Count") > Some(1.0)
            });
        }
    }
    // From here on Kafka meters users instead. The beans of client ids stay for an hour.
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        driver.set_quota(&[("user", "<default>")], key, Some(1e9));
    }
    driver.create_topic(Topic::new("plain").assignment(&[&[1], &[2]]));
    [
        driver.start_producer(Producer::to("plain").rate(5)),
        driver.start_consumer(Consumer::new("plain", "plain")),
    ]
}
