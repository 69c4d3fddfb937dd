//! Three brokers, each with its agent.

use super::*;

const ENTITY: [(&str, &str); 1] = [("client-id", "batch")];

#[test]
fn three_agents_share_one_throttle_and_one_at_a_time_sheds_leaders() {
    let cluster = secured(Cluster::builder(KAFKA_4_1).nodes(3).set("quota.window.num", 3));
    let driver = cluster.driver();
    driver.allow("User:agent", "ALTER_CONFIGS", "CLUSTER", "kafka-cluster");
    driver.allow("User:agent", "ALTER", "CLUSTER", "kafka-cluster");
    driver.create_topic(Topic::new("orders").assignment(&[
        &[1, 2, 3],
        &[2, 3, 1],
        &[3, 1, 2],
        &[1, 3, 2],
    ]));
    driver.create_topic(Topic::new("idle").assignment(&[&[1, 2, 3]]));
    driver.set_quota(&ENTITY, PRODUCE, Some(900_000.0));
    let producer = driver.start_producer(
        Producer::to("orders").client_id("batch").size(1000).rate(300).set("batch.size", 0),
    );
    wait_for("the operator's quota", || driver.quota(&ENTITY, PRODUCE).is_some());
    let before = driver.dump_settings();
    let guards =
        [1, 2, 3].map(|id| Guard::logged_in(cluster.node(id), "lease = '20s'\ncooldown = '0s'"));
    let [first, second, third] = &guards;

    leaders_are_shed_and_come_back(&cluster, &guards);
    cluster.driver().wait_for_settings(&before);

    third.wish("");
    third.actions(&["pause"]);
    first.wish(&throttle("batch", 400_000));
    first.wait_for_obstacle(Stage::Refused, "paused by");
    second.actions(&["resume"]);
    first.holds_at(400_000);
    second.wish(&throttle("batch", 500_000));
    third.wish(&throttle("batch", 500_000));
    let claimants = || second.overview().leases.pop().map(|lease| lease.claimed_by.len());
    wait_until("three claims", claimants, |&count| count == Some(3));

    // The writer dies for good, and the next goes on from its value.
    first.kill();
    second.holds_at(500_000);
    second.agent.restart();
    third.holds_at(500_000);
    assert!(guards.iter().all(|guard| !guard.agent.log().contains("to 900000")));
    second.wish("");
    wait_until("one claim", claimants, |&count| count == Some(1));

    // The last one undoes through the other brokers, from a cold start.
    third.kill();
    second.kill();
    cluster.node(3).kill();
    third.lets_go();
    wait_for("the operator's quota", || driver.quota(&ENTITY, PRODUCE) == Some(900_000.0));
    cluster.node(3).start();
    cluster.driver().wait_for_settings(&before);
    assert_eq!(producer.errors(), 0);
}

fn leaders_are_shed_and_come_back(cluster: &Cluster, [first, second, _]: &[Guard; 3]) {
    let driver = cluster.driver();
    let leaders = || [0, 3].map(|partition| driver.leader("orders", partition));
    first.wish_in("observe", &shed(1));
    let proposal = first.wait_for(Stage::Proposed, |it| it.proposal.is_some()).proposal.unwrap();
    let as_admin = |lines: &[String]| {
        let login = first.agent.folder().join("client.properties").display().to_string();
        assert!(lines.iter().all(|line| line.contains(&login)));
        by_hand(cluster, lines);
    };
    as_admin(&proposal.commands);
    wait_until("a leader moved by hand", leaders, |it| *it == [Some(2), Some(1)]);
    first.wish_in("observe", "");
    as_admin(&proposal.undo);
    wait_until("the leader back", leaders, |it| *it == [Some(1); 2]);

    first.wish(&shed(5));
    first.holds_at(2);
    wait_until("the new leaders", leaders, |it| *it == [Some(2), Some(3)]);
    assert_eq!(driver.leader("idle", 0), Some(1));
    second.wish(&shed(1));
    second.wait_for_obstacle(Stage::Refused, "max_shedders");
    second.wish("");
    second.agent.wait_for_status("the wish to end", |status| status.actions.is_empty());

    // Someone takes a replica away meanwhile, and the undo must not bring it back.
    driver.reassign("orders", 3, &[3, 2]);
    wait_for("the agent to yield", || first.actions(&["history"]).contains("to [3,2]"));
    first.lets_go();
    wait_until("the leader back", leaders, |it| it[0] == Some(1));
    assert_eq!(driver.replicas("orders", 3), [3, 2]);
    driver.reassign("orders", 3, &[1, 3, 2]);
}
