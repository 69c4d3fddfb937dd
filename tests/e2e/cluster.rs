//! `[cluster]` on a controller and two brokers.

use std::collections::BTreeMap;

use brokerguard::{
    cluster::{AgentState, ClusterStatus},
    config::Config,
    daemon::control,
    kafka::{Client, PartitionId},
    model::Health,
};
use brokerguard_lab::*;

const TOPIC: &str = "__brokerguard_summaries";
const IDLE: &str = "kafka.peer.request_handler.idle";
/// Whether this machine is short of disk or of CPU is left aside.
const QUIET: &str = "[policy_defaults]\nhold = '1s'\n\
    [policy.capacity]\nmode = 'shadow'\n[policy.saturation]\nmode = 'shadow'\n";

fn config(node: &Node, bootstrap: &Node, is_shared: bool) -> String {
    let (jmx, address) = (node.jmx.toml(), bootstrap.address());
    format!("{QUIET}{jmx}\n[kafka]\nbootstrap = '{address}'\n[cluster]\nenabled = {is_shared}")
}

#[track_caller]
fn wait_for_view(
    agent: &Agent,
    what: &str,
    holds: impl Fn(&ClusterStatus) -> bool,
) -> ClusterStatus {
    wait_until(what, || control::cluster_status(&agent.socket()).unwrap(), holds)
}

fn agents_of(status: &ClusterStatus) -> BTreeMap<i32, AgentState> {
    status.nodes.iter().map(|node| (node.node_id, node.agent)).collect()
}

fn write(agent: &Agent, records: &[(&str, &[u8])]) {
    let config = Config::load(&agent.folder().join("brokerguard.toml")).unwrap();
    let client = Client::new(&config.kafka.unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (key, value) in records {
        runtime
            .block_on(client.put(&PartitionId::new(TOPIC, 0), key.as_bytes(), Some(value)))
            .unwrap();
    }
}

#[test]
fn every_host_shows_the_cluster_through_garbage_silence_and_a_dead_broker() {
    use AgentState::*;
    let roles = [Role::Controller, Role::Broker, Role::Broker];
    let cluster = Cluster::builder(KAFKA_4_4).roles(&roles).set_on(3, "broker.rack", "b").start();
    let ([one, two, three], driver) = ([1, 2, 3].map(|id| cluster.node(id)), cluster.driver());

    // Without [cluster], Kafka names the nodes, and nothing is written.
    let second = Agent::running(&config(two, two, false));
    let alone = wait_for_view(&second, "three nodes", |status| status.nodes.len() == 3);
    assert_eq!(agents_of(&alone), [(1, Unknown), (2, Reporting), (3, Unknown)].into());
    assert!(alone.nodes[0].active_controller && alone.nodes[2].rack.as_deref() == Some("b"));
    assert!(!driver.has_topic(TOPIC));

    // A topic with the wrong settings is refused with the fix, and a missing one is created.
    driver.create_topic(Topic::new(TOPIC));
    second.configure(&config(two, two, true));
    let refused = second.wait_for_firing("cluster-failing");
    assert!(refused.summary.contains("cleanup.policy=delete; set it to compact"), "{refused:?}");
    let doctor = String::from_utf8(second.run(&["doctor", "--json"]).stdout).unwrap();
    assert!(
        doctor.contains("set it to compact") && doctor.contains("grants for [cluster]"),
        "{doctor}"
    );
    assert_eq!(driver.end_offset(TOPIC, 0), 0);
    driver.delete_topic(TOPIC);
    let (first, third) =
        (Agent::running(&config(one, two, true)), Agent::running(&config(three, three, true)));
    second.wait_for_resolved("cluster-failing");
    assert_eq!(driver.replicas(TOPIC, 0).len(), 2);

    let all_report =
        |status: &ClusterStatus| agents_of(status) == [1, 2, 3].map(|id| (id, Reporting)).into();
    let whole = wait_for_view(&first, "three healthy nodes", |it| {
        let has_figures = || it.nodes[2].figures.contains_key("request_handler.idle");
        all_report(it) && it.health == Health::Ok && has_figures()
    });
    assert!(whole.nodes[0].controller && !whole.nodes[0].broker, "{whole:?}");
    let recording = second.folder().join("peers.rec").display().to_string();
    let record = second.command(&["record", "--series", IDLE, "--out", &recording]);
    let recorder = Process::spawn(record, &second.folder().join("record.log"));
    second.wait_for_value(IDLE, &[("broker", "3")], |idle| idle > 0.0);
    assert_eq!(second.metrics(IDLE).len(), 1);
    let json = json_of(&third.run(&["status", "--cluster", "--json"]));
    let node = &json["nodes"][1];
    assert!(
        node["node_id"] == 2 && node["findings"].is_array() && node["age_seconds"].is_f64(),
        "{json}"
    );

    // An agent that hangs turns unknown, and garbage revives no node and adds none.
    let terminal = Terminal::open(&second);
    terminal.enter("brokerguard top --cluster");
    third.process().freeze();
    terminal.wait_for_text(&["UNKNOWN  3 nodes", "agent silent for"]);
    wait_for("no stale figure", || second.metrics(IDLE).is_empty());
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success(), "{}", recorder.log());
    let replay = second.run(&["plugin", "replay", "saturation", &recording]);
    assert!(replay.status.success(), "{}", errors(&replay));
    write(&second, &[("3", b"\xff\x1b[2J"), ("9", b"{}"), ("junk", &[b'['; 16_000])]);
    let spoilt = wait_for_view(&first, "garbage", |status| status.nodes[2].agent == Unreadable);
    assert_eq!((spoilt.nodes.len(), spoilt.nodes[2].health), (3, Health::Unknown));
    write(&second, &[("3", br#"{"format":2}"#)]);
    terminal.wait_for_text(&["newer format"]);
    third.process().thaw();
    wait_for_view(&first, "its return", all_report);

    // An agent goes on through the other broker, even if it starts while its own is dead.
    driver.create_topic(Topic::new("orders").assignment(&[&[2, 3]]));
    three.kill();
    third.restart();
    for agent in [&second, &third] {
        wait_for_view(agent, "one finding for the outage", |status| {
            let down = status.findings.iter().find(|it| &*it.alert.rule == "broker-down");
            let symptoms = down.iter().flat_map(|it| &it.symptoms);
            all_report(status) && symptoms.filter(|it| it.nodes.contains(&2)).count() > 0
        });
    }
    terminal.wait_for_text(&["CRITICAL", "broker-down", "not listed by Kafka"]);
    wait_for("a report that has the other node's finding", || {
        let page = second.run(&["report", "--out", "-"]).stdout;
        String::from_utf8_lossy(&page).contains("broker-down on broker 3")
    });
    third.stop();
    wait_for_view(&first, "the stop", |status| status.nodes[2].agent == Stopped);
}
