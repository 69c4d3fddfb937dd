//! The agent against beans that misbehave in ways that a broker cannot be made to.

use std::env;

use brokerguard_lab::{
    Attribute::{Blocks, Composite, Double, Int, Long, Null, Text, Throws},
    *,
};

const GAUGE: &str = "[[bean]]\nname = 'odd'\npattern = 'test:type=Odd,name=*'\nattribute = 'Value'\nlabels.which = '{name}'\n";
const BYTES_IN: &str = "kafka.server:type=BrokerTopicMetrics,name=BytesInPerSec";

/// Starts a JVM with only the beans that identify a running broker.
fn broker() -> StandIn {
    let jvm = StandIn::start(JmxSetup::default());
    jvm.set("kafka.server:type=KafkaServer,name=BrokerState", &[("Value", Int(3))]);
    jvm.set("kafka.server:type=app-info,id=1", &[("Version", Text("4.1.1"))]);
    jvm.set(
        "kafka.server:type=ReplicaManager,name=UnderReplicatedPartitions",
        &[("Value", Int(0))],
    );
    jvm
}

fn watch(jvm: &StandIn, config: &str) -> Agent {
    Agent::running(&format!("{config}\n{}", jvm.jmx.toml()))
}

fn values(agent: &Agent, name: &str, label: &str) -> Vec<(String, f64)> {
    let pair = |each: brokerguard::daemon::control::Current| {
        (each.labels.get(label).unwrap().into(), each.value)
    };
    agent.metrics(name).into_iter().map(pair).collect()
}

#[test]
fn only_the_value_that_is_not_a_number_is_dropped() {
    let jvm = StandIn::start(JmxSetup::default());
    let odd =
        [Double(f64::NAN), Double(f64::INFINITY), Null, Text("7"), Composite(&[("a", 1)]), Throws];
    for (index, value) in odd.into_iter().enumerate() {
        jvm.set(&format!("test:type=Odd,name=bad{index}"), &[("Value", value)]);
    }
    jvm.set("test:type=Odd,name=good", &[("Value", Double(-1.5))]);
    jvm.set("test:type=Total,name=bad", &[("Count", Long(-1))]);
    jvm.set("test:type=Total,name=good", &[("Count", Long(40))]);
    let counter = "[[bean]]\nname = 'total'\nkind = 'counter'\npattern = 'test:type=Total,name=*'\nattribute = 'Count'\nlabels.which = '{name}'";
    let agent = watch(&jvm, &format!("interval = '1h'\n{GAUGE}{counter}"));

    assert_eq!(values(&agent, "odd", "which"), [("good".into(), -1.5)]);
    assert_eq!(values(&agent, "total", "which"), [("good".into(), 0.0)]);
    assert_eq!(agent.value("brokerguard.collect.dropped", &[("reason", "invalid")]), Some(6.0));
    assert_eq!(agent.value("brokerguard.collect.dropped", &[("reason", "error")]), Some(1.0));
    assert!(agent.status().warnings.iter().any(|each| each.starts_with("total is incomplete")));
}

#[test]
fn a_pattern_that_matches_no_bean_is_unreadable_unless_it_is_optional() {
    let jvm = StandIn::start(JmxSetup::default());
    let optional = GAUGE.replace("'odd'", "'spare'") + "optional = true\n";
    let agent = watch(&jvm, &format!("{GAUGE}{optional}"));
    let unmatched = |warnings: &[String]| {
        Vec::from_iter(warnings.iter().filter(|each| each.contains("no bean matches")).cloned())
    };
    let [warning] = &unmatched(&agent.status().warnings)[..] else { panic!("{}", agent.log()) };
    assert!(warning.starts_with("odd is unreadable: no bean matches test:"), "{warning}");

    jvm.set("test:type=Odd,name=a", &[("Value", Int(1))]);
    agent.wait_for_status("no such warning", |status| unmatched(&status.warnings).is_empty());
}

#[test]
fn a_getter_that_blocks_is_skipped_while_the_others_report() {
    let jvm = StandIn::start(JmxSetup::default());
    for (name, value) in [("a", Int(1)), ("b", Blocks), ("c", Int(3))] {
        jvm.set(&format!("test:type=Odd,name={name}"), &[("Value", value)]);
    }
    let agent = Agent::running(&format!("{GAUGE}{}", jvm.jmx.toml().replace("\"30s\"", "\"5s\"")));
    agent.wait_for_status("the bean to be named", |status| {
        status.broker.up && status.warnings.iter().any(|each| each.contains("name=b"))
    });
    agent.wait_for_rounds(3);

    assert_eq!(values(&agent, "odd", "which"), [("a".into(), 1.0), ("c".into(), 3.0)]);
    assert_eq!((jvm.reads("test:type=Odd,name=b"), jvm.blocked()), (1, 1));
    assert!(agent.value("brokerguard.collect.dropped", &[("reason", "stalled")]) >= Some(3.0));
}

#[test]
fn series_follow_their_beans_under_their_exact_names() {
    let jvm = broker();
    jvm.set(&format!("{BYTES_IN},topic=orders.eu.v1"), &[("Count", Long(9_000))]);
    let collector = Collector::running(Security::Plain);
    let agent = watch(&jvm, &format!("[otlp]\nendpoint = '{}'", collector.http_endpoint()));

    jvm.set(&format!("{BYTES_IN},topic=orders.eu.v1"), &[("Count", Long(9_001))]);
    jvm.set(&format!("{BYTES_IN},topic=orders_eu_v1"), &[("Count", Long(20))]);
    agent.wait_for_rounds(1);
    let both = [("orders.eu.v1".into(), 1.0), ("orders_eu_v1".into(), 20.0)];
    assert_eq!(values(&agent, "kafka.topic.io", "topic"), both);
    for (topic, bytes) in &both {
        wait_for(topic, || collector.latest("kafka.topic.io", &[("topic", topic)]) == Some(*bytes));
    }

    let held = agent.value("brokerguard.series.count", &[]).unwrap();
    jvm.unregister(&format!("{BYTES_IN},topic=orders.eu.v1"));
    agent.wait_for_rounds(1);
    assert_eq!(values(&agent, "kafka.topic.io", "topic"), both[1..]);
    assert!(agent.value("brokerguard.series.count", &[]) < Some(held));
    assert!(agent.metrics("brokerguard.collect.dropped").iter().all(|each| each.value == 0.0));
}

#[test]
fn a_missing_built_in_bean_is_named_in_a_warning() {
    let jvm = broker();
    let agent = watch(&jvm, "");
    let status = agent.status();
    assert!(status.warnings.iter().any(|each| each.contains("lacks the bean")), "{status:?}");
    assert!(status.undecided.iter().any(|each| &*each.what.rule == "under-min-isr"), "{status:?}");
    assert_eq!(agent.value("kafka.partition.under_min_isr", &[]), None);
}

#[test]
fn health_survives_the_cut_of_fifty_thousand_partitions() {
    let jvm = broker();
    jvm.set(
        "kafka.server:type=ReplicaManager,name=UnderReplicatedPartitions",
        &[("Value", Int(50_000))],
    );
    let bean = "kafka.cluster:type=Partition,name=UnderReplicated,topic=big,partition={}";
    jvm.set_many(50_000, bean, &[("Value", Int(1))]);
    let agent = watch(
        &jvm,
        "[export]\npartitions = true\nmax_series = 1000\n[policy_defaults]\nhold = '0s'",
    );

    let name = "kafka.partition.is_under_replicated";
    let steady = || {
        let before = values(&agent, name, "partition");
        let cut = agent.value("brokerguard.series.cut", &[("name", name)]);
        agent.wait_for_rounds(2);
        (!before.is_empty() && before == values(&agent, name, "partition"))
            .then_some((before.len(), cut?))
    };
    let (kept, cut) = wait_for("the same series in two rounds", steady);
    assert!(kept <= 1_000 && kept + cut as usize == 50_000, "{kept} kept, {cut} cut");
    assert!(agent.value("brokerguard.collect.beans", &[]) < Some(1_200.0));
    assert_eq!(agent.value("kafka.partition.under_replicated", &[]), Some(50_000.0));
    agent.wait_for_firing("under-replicated");
    assert!(
        agent
            .status()
            .warnings
            .iter()
            .any(|each| each.contains(name) && each.contains("export.max_series"))
    );
}

/// `BROKERGUARD_RESTARTS=200` makes it the long form.
#[test]
fn the_agent_outlives_many_jvms() {
    let restarts: usize =
        env::var("BROKERGUARD_RESTARTS").map_or(6, |count| count.parse().unwrap());
    let port = JmxPort::new(JmxSetup {
        same_port: false,
        advertised_host: "broker.invalid",
        ..JmxSetup::default()
    });
    let counter = "[[bean]]\nname = 'total'\nkind = 'counter'\npattern = 'test:type=Total'\nattribute = 'Count'";
    let agent = Agent::running(&format!("{counter}\n{}", port.toml()));
    assert_eq!(agent.value("kafka.broker.up", &[]), Some(0.0));

    let mut memory = Vec::new();
    for run in 1..=restarts {
        let jvm = StandIn::on(port.clone(), &[]);
        jvm.set("test:type=Total", &[("Count", Long(10))]);
        agent.wait_for_value("total", &[], |total| total == 10.0 * run as f64);
        memory.push(agent.process().own_memory());
    }
    agent.wait_for_value("kafka.broker.up", &[], |up| up == 0.0);
    assert_eq!(agent.value("total", &[]), None);
    let growth = memory[restarts - 1] - memory[restarts / 2];
    progress(format_args!("{restarts} restarts: memory grew by {growth} bytes in the second half"));
    assert!(growth < 2e6, "{memory:?}");
    assert_eq!(agent.log().matches("connection refused").count(), 1, "{}", agent.log());
}
