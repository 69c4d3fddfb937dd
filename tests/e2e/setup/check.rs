use brokerguard_lab::*;

use super::{as_restricted_user, with_acls};

const OK: i32 = 0;
const CRITICAL: i32 = 2;
const UNKNOWN: i32 = 3;
const STOP: &str = "--safe-to-stop";
const READY: &str = "--ready";
/// Whether this machine is short of disk or of CPU is left aside.
const POLICIES: &str = "[policy.capacity]\nmode = 'off'\n[policy.saturation]\nmode = 'off'\n\
                        [policy.replica-health]\nhold = '2s'\n";

/// The exit code, and the JSON as text.
fn check(agent: &Agent, options: &[&str]) -> (i32, String) {
    let output = agent.run(&[&["check", "--json"], options].concat());
    (output.status.code().unwrap(), json_of(&output).to_string())
}

#[track_caller]
fn expect(agent: &Agent, options: &[&str], code: i32, words: &[&str]) {
    let is_it =
        |(got, text): &(i32, String)| *got == code && words.iter().all(|it| text.contains(it));
    wait_until(
        &format!("check {options:?} to give {code} {words:?}"),
        || check(agent, options),
        is_it,
    );
}

#[test]
fn check_gates_a_rolling_restart_of_three_nodes() {
    let cluster = with_acls(Cluster::builder(KAFKA_4_4))
        .roles(&[Role::Combined; 3])
        .tiered()
        // So many that a gate which looked in the wrong ones would never open.
        .set("rlmm.config.remote.log.metadata.topic.num.partitions", 23)
        .start();
    let driver = cluster.driver();
    driver.create_topic(
        Topic::new("orders").partitions(3).replicas(3).tiered().set("min.insync.replicas", 2),
    );
    driver.create_topic(Topic::new("slow").assignment(&[&[1, 2, 3]]));
    driver.produce(Producer::to("orders").size(10_000), 600);
    // The first is asked, and the third reads its broker itself.
    let [first, third] = [1, 3].map(|id| Agent::beside(cluster.node(id), POLICIES));
    third.stop();

    for (agent, source) in [(&first, r#""source":"agent""#), (&third, r#""source":"broker""#)] {
        expect(agent, &[READY], OK, &[source, "has read __remote_log_metadata to its end"]);
        expect(agent, &[STOP], OK, &[source, "needs 2 of 3, and would have 2"]);
        expect(agent, &[], OK, &[source]);
    }
    what_it_cannot_see_is_unknown(&cluster);

    driver.create_topic(Topic::new("scratch").assignment(&[&[1]]));
    expect(&first, &[STOP], CRITICAL, &["(scratch-0) can never spare a replica"]);
    expect(&first, &[STOP, "--except", "scr*"], OK, &["left out"]);
    driver.delete_topic("scratch");
    expect(&first, &[STOP], OK, &[]);

    // At first the metadata still has the dead broker in sync.
    cluster.node(3).kill();
    let (code, text) = check(&first, &[STOP]);
    assert_ne!(code, OK, "{text}");
    expect(&first, &[STOP], CRITICAL, &["orders-0", "wait for broker 3", "wait for voter 3"]);
    expect(&first, &[], CRITICAL, &["under-replicated"]);
    expect(&first, &[READY], OK, &[]);
    expect(&third, &[READY, "--wait", "2s"], CRITICAL, &["connection refused"]);
    expect(&third, &[STOP], UNKNOWN, &["connection refused"]);
    expect(&third, &[], CRITICAL, &["broker-down"]);

    let throttle = |replicas| {
        driver.set_topic_config("slow", "leader.replication.throttled.replicas", replicas)
    };
    for id in [1, 2] {
        driver.set_broker_config(Some(id), "leader.replication.throttled.rate", Some("1024"));
    }
    throttle(Some("*"));
    driver.produce(Producer::to("slow").size(10_000), 1_000);
    cluster.node(3).start();
    expect(&third, &[READY], CRITICAL, &["out of sync in 1 partition (slow-0)"]);

    let waiting = third.command(&["check", READY, "--wait", "3m"]);
    let waiting = Process::spawn(waiting, &third.folder().join("check.log"));
    waiting.wait_for_log("waiting: ");
    throttle(None);
    assert!(waiting.wait().success(), "{}", waiting.log());
    wait_for("Kafka's own client to agree", || driver.in_sync_replicas("slow", 0).contains(&3));
    expect(&first, &[STOP], OK, &[]);
}

fn what_it_cannot_see_is_unknown(cluster: &Cluster) {
    let node = cluster.node(2);
    let folder = Scratch::new("check");
    cluster.driver().allow("User:agent", "DESCRIBE", "CLUSTER", "kafka-cluster");
    for operation in ["DESCRIBE", "DESCRIBE_CONFIGS"] {
        cluster.driver().allow("User:agent", operation, "TOPIC", "slow");
    }
    let restricted = Agent::stopped(&(node.jmx.toml() + &as_restricted_user(node, &folder)));
    let with_jmx_alone = Agent::stopped(&node.jmx.toml());
    for gate in [STOP, READY] {
        expect(&restricted, &[gate], UNKNOWN, &["sees 1 of the", "replicas on broker 2"]);
        expect(&with_jmx_alone, &[gate], UNKNOWN, &["add [kafka]"]);
    }
}

/// `cluster` has one controller, node 1, and the broker 2.
pub(super) fn a_controller_is_judged_through_any_broker(cluster: &Cluster) {
    let kafka = format!("[kafka]\nbootstrap = \"{}\"\n", cluster.bootstrap());
    let [controller, broker] =
        [1, 2].map(|id| Agent::stopped(&(cluster.node(id).jmx.toml() + &kafka)));
    expect(&controller, &[READY], OK, &["node 1 is ready"]);
    expect(&controller, &[STOP], CRITICAL, &["it takes three voters"]);
    expect(&broker, &[READY], OK, &["node 2 is ready"]);
    expect(&broker, &[STOP], OK, &[]);
}

#[test]
fn with_no_agent_and_no_config_the_verdict_is_unknown() {
    let agent = Agent::stopped("");
    let (code, text) = check(&agent, &["--socket", agent.socket().to_str().unwrap()]);
    assert!(code == UNKNOWN && text.contains("it is not running"), "{text}");
    assert_eq!(agent.run(&["check", READY]).status.code(), Some(78));
    assert_eq!(agent.run(&["check", READY, STOP]).status.code(), Some(64));
}
