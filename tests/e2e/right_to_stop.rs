//! The right to stop on a real cluster. The races and the faults are in the simulated schedules.

use std::thread;

use brokerguard::restart::right::TOPIC;
use brokerguard_lab::*;
use serde_json::Value;

const CLUSTER: &str = "[cluster]\nenabled = true\n";
const START: [&str; 4] = ["maintenance", "start", "--for", "10m"];
const END: [&str; 2] = ["maintenance", "end"];
const STOP: [&str; 2] = ["check", "--safe-to-stop"];
const OK: i32 = 0;
const REFUSED: i32 = 2;
const UNKNOWN: i32 = 3;

fn run(agent: &Agent, command: &[&str], options: &[&str]) -> (i32, Value) {
    let output = agent.run(&[command, options, &["--json"]].concat());
    (output.status.code().unwrap(), json_of(&output))
}

/// The first answer must be this one.
#[track_caller]
fn expect(agent: &Agent, command: &[&str], options: &[&str], code: i32, words: &str) {
    let (got, answer) = run(agent, command, options);
    assert!(got == code && answer.to_string().contains(words), "{got}: {answer}");
}

#[track_caller]
fn expect_soon(agent: &Agent, command: &[&str], options: &[&str], code: i32, words: &str) {
    let is_it = |(got, answer): &(i32, Value)| *got == code && answer.to_string().contains(words);
    let what = format!("{command:?} {options:?} to give {code}, {words}");
    wait_until(&what, || run(agent, command, options), is_it);
}

#[test]
fn only_nodes_that_the_cluster_can_spare_together_hold_the_right() {
    let mut plan = Cluster::builder(KAFKA_4_4).roles(&[
        Role::Combined,
        Role::Combined,
        Role::Combined,
        Role::Broker,
    ]);
    for (id, rack) in (1..).zip(["a", "b", "c", "a"]) {
        plan = plan.set_on(id, "broker.rack", rack);
    }
    let cluster = plan.start();
    let orders = Topic::new("orders").assignment(&[&[1, 2, 3], &[4, 2, 3]]);
    cluster.driver().create_topic(orders.set("min.insync.replicas", 2));
    let agents = [1, 2, 3, 4].map(|id| Agent::beside(cluster.node(id), CLUSTER));
    wait_for("the agents to make their topic", || cluster.driver().has_topic(TOPIC));
    for agent in &agents {
        agent.wait_for_status("its node", |status| status.broker.node.node_id.is_some());
        expect_soon(agent, &STOP, &[], OK, "safe to stop");
    }

    one_of_a_race_wins(&agents);
    a_rack_stops_together(&agents);
    force_is_recorded_even_in_a_new_topic(&cluster, &agents);
    a_broker_that_is_away_blocks_and_can_itself_take_the_right(&cluster, &agents);
}

fn one_of_a_race_wins(agents: &[Agent; 4]) {
    let answers = thread::scope(|scope| {
        let start = |agent| scope.spawn(move || run(agent, &START, &["--reason", "new disk"]));
        [&agents[1], &agents[2]].map(start).map(|racer| racer.join().unwrap())
    });
    let winner = answers.iter().position(|(code, _)| *code == OK).expect("a winner");
    let (code, refusal) = &answers[1 - winner];
    let text = refusal["errors"].to_string();
    assert!(*code == REFUSED && text.contains("new disk") && text.contains('@'), "{answers:?}");
    assert_eq!(refusal["right"]["holders"][0]["node_id"], winner + 2);
    assert!(refusal["maintenance"].is_null());

    expect(&agents[0], &STOP, &[], REFUSED, &format!("node {} holds the right", winner + 2));
    expect(&agents[winner + 1], &END, &[], OK, "freed");
    expect_soon(&agents[0], &STOP, &[], OK, "node 1 is safe to stop");
}

fn a_rack_stops_together([first, second, _, fourth]: &[Agent; 4]) {
    expect(first, &START, &[], OK, r#""rack":"a""#);
    expect(fourth, &START, &[], OK, "node 1 holds the right to stop, and counts as gone");
    expect_soon(second, &STOP, &["--rack", "a"], OK, "rack a has broker 1, 4");
    expect(fourth, &STOP, &["--rack", "b"], REFUSED, "rack b is not safe to stop");
    expect(fourth, &STOP, &["--rack", "d"], UNKNOWN, "the racks are a, b, c");
    expect(fourth, &END, &[], OK, "freed");
}

fn force_is_recorded_even_in_a_new_topic(cluster: &Cluster, agents: &[Agent; 4]) {
    let [_, second, _, fourth] = agents;
    expect(second, &START, &["--force"], OK, r#""state":"forced""#);
    expect(fourth, &STOP, &[], REFUSED, "node 2 holds the right to stop until");
    expect(second, &END, &[], OK, "freed");

    cluster.driver().delete_topic(TOPIC);
    expect_soon(second, &STOP, &[], REFUSED, "without a check");
}

fn a_broker_that_is_away_blocks_and_can_itself_take_the_right(
    cluster: &Cluster,
    agents: &[Agent; 4],
) {
    let [first, second, ..] = agents;
    cluster.node(1).stop();
    first.restart();
    expect_soon(first, &END, &[], OK, "freed");
    expect_soon(second, &START, &[], REFUSED, "node 1 is not back in sync");
    expect_soon(first, &START, &[], OK, r#""state":"granted""#);
    expect(second, &START, &[], REFUSED, "node 1 holds the right to stop");

    cluster.node(1).start();
    expect_soon(first, &["check", "--ready"], &[], OK, "node 1 is ready");
    expect(first, &END, &[], OK, "freed");
    expect_soon(second, &STOP, &[], OK, "node 2 is safe to stop");
    expect(second, &START, &[], OK, r#""state":"granted""#);
}

#[test]
fn with_no_cluster_in_reach_only_force_starts_a_maintenance() {
    let jmx = JmxPort::new(JmxSetup::default()).toml();
    let kafka = format!("[kafka]\nbootstrap = '127.0.0.1:{}'\n", free_port());
    let agent = Agent::running(&format!("{CLUSTER}{kafka}{jmx}"));
    expect(&agent, &START, &[], UNKNOWN, "--force goes on without it");
    assert!(agent.status().maintenance.is_none());
    expect(&agent, &START, &["--force"], OK, "not-recorded");
    assert!(agent.status().maintenance.is_some());
    expect(&agent, &END, &[], OK, "not-held");
}
