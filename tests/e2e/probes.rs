//! The probes that write a record, on three real brokers.

use brokerguard::kafka::PROBE_TOPIC;
use brokerguard_lab::*;

use crate::setup::with_acls;

const UP: &str = "kafka.probe.up";
const RULE: &str = "probe-failing";
const CONFIG: &str = "probe.enabled = true\n\
    policy.replica-health.rule.probe-failing = { window = '2s', hold = '1s' }";

#[test]
fn probes_follow_the_brokers_and_name_the_one_that_cannot_be_reached() {
    let proxies = [(); 2].map(|()| Proxy::start());
    let mut builder = with_acls(Cluster::builder(KAFKA_4_4).nodes(3))
        .set("default.replication.factor", 3)
        .set("min.insync.replicas", 2)
        .set("compression.type", "gzip");
    for (id, proxy) in (2..).zip(&proxies) {
        builder = builder.advertise(id, "LOGIN", proxy.address);
    }
    let cluster = builder.stopped();
    for (id, proxy) in (2..).zip(&proxies) {
        proxy.lead_to(cluster.node(id).listener("LOGIN"));
    }
    cluster.nodes()[..2].iter().for_each(Node::launch);
    cluster.nodes()[..2].iter().for_each(Node::wait_until_ready);
    let (driver, node, files) = (cluster.driver(), cluster.node(1), Scratch::new("probes"));
    let allow = |operations: &[&str], resource, name| {
        operations.iter().for_each(|it| driver.allow("User:agent", it, resource, name));
    };
    allow(&["DESCRIBE", "DESCRIBE_CONFIGS"], "CLUSTER", "kafka-cluster");
    allow(&["DESCRIBE", "DESCRIBE_CONFIGS"], "TOPIC", "*");
    allow(&["DESCRIBE"], "GROUP", "*");
    let sources = node.jmx.toml() + &crate::setup::as_restricted_user(node, &files);

    let agent = Agent::running(&sources);
    agent.wait_for_value("kafka.probe.metadata.duration", &[], |seconds| seconds > 0.0);
    assert!(agent.metrics(UP).is_empty());

    agent.configure(&format!("{CONFIG}\n{sources}"));
    let lacking = format!("allow it Create on Topic {PROBE_TOPIC}");
    agent.wait_for_status(&lacking, |it| it.warnings.iter().any(|text| text.contains(&lacking)));
    let doctor = json_of(&agent.run(&["doctor", "--json"])).to_string();
    assert!(doctor.contains(&format!("Write on Topic {PROBE_TOPIC}")), "{doctor}");
    assert!(!driver.has_topic(PROBE_TOPIC));
    allow(&["READ", "WRITE", "DELETE", "CREATE"], "TOPIC", PROBE_TOPIC);

    let passes = |brokers: &[&str]| {
        for broker in brokers {
            agent.wait_for_value(UP, &[("broker", broker)], |up| up == 1.0);
        }
    };
    passes(&["1", "2"]);
    cluster.node(3).start();
    passes(&["3", "2", "1"]);
    agent.wait_for_value("kafka.probe.duration", &[("broker", "3"), ("step", "read")], |it| {
        it > 0.0
    });
    assert!(driver.end_offset(PROBE_TOPIC, 2) > 0);
    agent.wait_for_status("no finding about the topic", |status| {
        agent.sees_healthy_replicas() && !format!("{:?}", status.findings).contains(PROBE_TOPIC)
    });

    proxies[1].hold_bytes();
    let finding = agent.wait_for_firing(RULE);
    assert_eq!(finding.labels.get("broker"), Some("3"));
    assert!(finding.summary.ends_with("although broker 2 answers"), "{finding:?}");
    proxies[1].heal();
    agent.wait_for_resolved(RULE);

    proxies.iter().for_each(Proxy::close);
    for broker in ["2", "3"] {
        agent.wait_for_value("kafka.probe.failure.time", &[("broker", broker)], |it| it > 5.0);
    }
    assert_eq!(agent.firing(RULE), None, "an agent that reaches nobody blames nobody");
    proxies.iter().for_each(Proxy::heal);
    passes(&["2", "3"]);

    // Broker 3 has no other replica, so only the probe topic could miss it.
    cluster.node(3).stop();
    wait_for("the topic to do without broker 3", || {
        let replicas = agent.value("kafka.partition.count", &[]);
        let lacking = agent.value("kafka.partition.under_replicated", &[]);
        (replicas, lacking) == (Some(2.0), Some(0.0))
    });
    passes(&["1", "2"]);
    assert_eq!((agent.value(UP, &[("broker", "3")]), agent.firing(RULE)), (None, None));
}
