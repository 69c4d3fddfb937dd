//! A request goes from a compiled policy through the engine to the beans, and its answer comes back.

use std::time::SystemTime;

use brokerguard::{
    collect::{Collector, catalog::Catalog},
    config::Config,
    daemon,
    engine::{Engine, RoundInput},
    simulation::scenario,
};
use brokerguard_lab::{
    Attribute::{Int, Long, Text},
    JmxSetup, StandIn,
};

use super::*;

const SIGNAL: &str = "kafka.server:type=ReplicaManager,name=UnderReplicatedPartitions";
const ORDERS: &str = "kafka.server:type=BrokerTopicMetrics,name=BytesRejectedPerSec,topic=orders";
const OTHER: &str = "kafka.server:type=BrokerTopicMetrics,name=BytesRejectedPerSec,topic=other";
const NOT_REQUESTED: &str = "Some(NotRequested)";

#[test]
fn only_the_requested_bean_is_read_and_only_while_the_policy_asks() {
    let jvm = StandIn::start(JmxSetup::default());
    jvm.set("kafka.server:type=KafkaServer,name=BrokerState", &[("Value", Int(3))]);
    jvm.set("kafka.server:type=app-info,id=1", &[("Version", Text("4.1.1"))]);
    jvm.set(OTHER, &[("Count", Long(5))]);
    jvm.set(ORDERS, &[("Count", Long(9_000))]);

    let (folder, catalog) = (Scratch::new("requests"), Catalog::built_in());
    let text = format!("export.partitions = true\n{}", jvm.jmx.toml());
    let config = Config::load(&folder.write("brokerguard.toml", text)).unwrap();
    let plugin = REQUESTER.configure(&config.policies(), &daemon::known_series(&catalog)).unwrap();
    let mut engine = Engine::new(config.interval, &config.policies());
    engine.adopt([plugin].into_iter().collect());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut collector = Collector::new(&config, catalog, Node::default(), runtime.handle().clone());

    let mut at = Timestamp::from(SystemTime::now());
    let mut round = |signal| {
        jvm.set(SIGNAL, &[("Value", Int(signal))]);
        at = at + INTERVAL;
        let snapshot = collector.collect(&engine.plan(), at);
        let verdict = engine.evaluate(&RoundInput::new(&snapshot)).verdicts.remove(0);
        verdict.findings.first().map_or("failed".to_owned(), |finding| finding.summary.clone())
    };
    assert_eq!([round(0), round(0), round(1)], [NOT_REQUESTED; 3]);
    assert_eq!(jvm.reads(ORDERS), 0);

    // What the bean counted before the request is not an increase.
    assert_eq!(round(1), "Some(0.0) bytes");
    jvm.set(ORDERS, &[("Count", Long(9_007))]);
    assert_eq!(round(1), "Some(7.0) bytes");

    assert_eq!(round(2), "failed");
    let reads = jvm.reads(ORDERS);
    assert_eq!(round(1), NOT_REQUESTED);
    assert_eq!((jvm.reads(ORDERS), jvm.reads(OTHER)), (reads, 0));

    jvm.unregister(ORDERS);
    assert_eq!([round(0), round(0)], ["none", NOT_REQUESTED]);
}

#[test]
fn a_scenario_shows_detail_from_the_round_after_its_request() {
    let folder = Scratch::new("requests-scenario");
    let text = "
        [policy.requester]
        hold = '0s'

        [[series]]
        name = 'kafka.partition.under_replicated'
        steps = [{ for = '1m', value = 0 }, { value = 1 }]

        [[series]]
        name = 'kafka.topic.rejected'
        labels = { topic = 'orders' }
        rate = 1

        [[expect]]
        at = '1m'
        finding = 'rejected'
        says = 'NotRequested'

        [[expect]]
        at = '70s'
        finding = 'rejected'
        says = 'bytes'";
    let result = scenario::run(&REQUESTER, &folder.write("detail.toml", text), |_| {}).unwrap();
    assert_eq!(result.failures, [""; 0]);
}

#[test]
fn a_compiled_policy_reads_events_and_an_unreadable_log_resolves_nothing() {
    let folder = Scratch::new("events-scenario");
    let text = "
        log_unreadable = { from = '2m', until = '5m' }
        event = [
            { at = '55s', kind = 'log', labels = { level = 'error' }, text = 'It failed' },
            { at = '56s', kind = 'log', labels = { level = 'warn' }, text = 'A warning' },
            { at = '57s', kind = 'config', labels = { level = 'error' }, text = 'Another kind' },
        ]
        expect = [
            { until = '1m', quiet = 'errors' },
            { at = '1m', finding = 'errors', says = 'It failed 5 s ago' },
            { from = '2m', until = '5m', undecided = 'errors', says = 'could not be read' },
            { from = '1m', until = '5m', finding = 'errors' },
            { at = '6m', quiet = 'errors' },
        ]";
    let result = scenario::run(&REQUESTER, &folder.write("events.toml", text), |_| {}).unwrap();
    assert_eq!(result.failures, [""; 0]);
}
