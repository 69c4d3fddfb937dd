//! Each action's effect and undo, and a person's commands, under the least ACLs.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::*;

const REMEDY: &str =
    "cooldown = '0s'\nbudget = 100\nlongest_pause = '3s'\nremote_fetch_floor = 1000";
/// No shell may take any of it for more than text.
const CLIENT: &str = "batch $(exit 1) 'é'";
const ENTITY: [(&str, &str); 1] = [("client-id", CLIENT)];

#[test]
fn a_producer_is_throttled_by_approval_and_every_quota_comes_back() {
    let cluster = secured(Cluster::builder(KAFKA_4_1).set("quota.window.num", 3));
    let (driver, guard) = (cluster.driver(), Guard::logged_in(cluster.node(1), REMEDY));
    driver.create_topic("orders");
    let heavy =
        driver.start_producer(Producer::to("orders").client_id(CLIENT).size(1000).rate(800));
    let before = driver.dump_settings();

    guard.wish_in("observe", &throttle(CLIENT, 200_000));
    let proposed = guard.wait_for(Stage::Proposed, |action| action.proposal.is_some());
    assert!(
        guard
            .actions(&["list"])
            .contains("A quota reaches every broker, and a throttle only buys time")
    );
    assert!(driver.dump_settings() == before && !driver.has_topic(LEASES));

    // The approval holds, but Kafka refuses the write.
    guard.actions(&["approve", &proposed.id]);
    wait_for("the missing ACL", || {
        guard.actions(&["history"]).contains("allow it AlterConfigs on Cluster")
    });
    driver.allow("User:agent", "ALTER_CONFIGS", "CLUSTER", "kafka-cluster");
    let proposal = proposed.proposal.unwrap();
    by_hand(&cluster, &proposal.commands);
    wait_for("the quota set by hand", || driver.quota(&ENTITY, PRODUCE) == Some(200_000.0));
    by_hand(&cluster, &proposal.undo);
    cluster.driver().wait_for_settings(&before);

    guard.actions(&["approve", &proposed.id]);
    guard.holds_at(200_000);
    wait_for_rate(
        "the producer to slow",
        || heavy.records(),
        |rate| (100.0..260.0).contains(&rate),
    );
    let history = guard.actions(&["history"]);
    assert!(
        history.contains("The settings say so") && history.contains("from unset to"),
        "{history}"
    );
    guard.wish_in("observe", "");
    cluster.driver().wait_for_settings(&before);
    wait_for_rate("the producer to recover", || heavy.records(), |rate| rate > 600.0);
    assert_eq!(heavy.errors(), 0);

    driver.set_quota(&ENTITY, PRODUCE, Some(700_000.0));
    wait_for("the operator's quota", || driver.quota(&ENTITY, PRODUCE).is_some());
    let before = driver.dump_settings();
    two_wishes_share_a_target_and_a_persons_edit_stays(&cluster, &guard);
    a_pause_outlives_a_restart_and_a_release_needs_no_daemon(&cluster, &guard);
    cluster.driver().wait_for_settings(&before);
    a_damaged_journal_pages_and_is_kept(&guard);
}

fn two_wishes_share_a_target_and_a_persons_edit_stays(cluster: &Cluster, guard: &Guard) {
    let (driver, second) =
        (cluster.driver(), throttle(CLIENT, 500_000).replace("{ ", "{ rule = 'second', "));
    guard.wish(&(throttle(CLIENT, 400_000) + &second));
    guard.holds_at(400_000);
    let seen = guard.actions(&["history"]).len();
    guard.wish(&second);
    guard.holds_at(500_000);
    assert!(!guard.actions(&["history"])[seen..].contains("undid"));

    driver.set_quota(&ENTITY, PRODUCE, Some(650_000.0));
    wait_for("the agent to yield", || {
        guard.actions(&["history"]).contains("from 500000 to 650000")
    });
    guard.lets_go();
    wait_for("the person's value", || driver.quota(&ENTITY, PRODUCE) == Some(650_000.0));
    driver.set_quota(&ENTITY, PRODUCE, Some(700_000.0));
}

fn a_pause_outlives_a_restart_and_a_release_needs_no_daemon(cluster: &Cluster, guard: &Guard) {
    let quota = || cluster.driver().quota(&ENTITY, PRODUCE);
    guard.actions(&["pause"]);
    guard.kill();
    guard.wish(&throttle(CLIENT, 500_000));
    guard.wait_for_obstacle(Stage::Refused, "paused by");
    guard.agent.wait_for_status("the pause to show", |status| status.paused.is_some());
    guard.actions(&["resume"]);
    guard.holds_at(500_000);

    guard.agent.stop();
    assert!(guard.agent.log().contains("from 500000 to 700000"), "{}", guard.agent.log());
    guard.agent.start();
    guard.holds_at(500_000);
    guard.kill();
    assert!(guard.actions(&["list"]).contains(": 500000, was 700000; wanted by broker 1"));
    assert_eq!(quota(), Some(500_000.0));
    guard.actions(&["release", "--all"]);
    assert_eq!(quota(), Some(700_000.0));
}

fn a_damaged_journal_pages_and_is_kept(guard: &Guard) {
    let path = guard.agent.folder().join("state/journal");
    let mut bytes = fs::read(&path).unwrap();
    bytes[300] ^= 1;
    fs::write(&path, &bytes).unwrap();
    guard.wish(&throttle(CLIENT, 500_000));
    assert_eq!(guard.agent.wait_for_firing("journal-damaged").severity.to_string(), "critical");
    guard.wait_for_obstacle(Stage::Proposed, "is damaged");
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn consumers_remote_reads_and_pools_are_limited_and_put_back() {
    let quick = [("quota.window.num", 3), ("remote.log.manager.fetch.quota.window.num", 3)];
    let builder = quick
        .into_iter()
        .fold(Cluster::builder(KAFKA_4_4).tiered(), |it, (key, value)| it.set(key, value));
    let cluster = secured(builder);
    let (driver, guard) = (cluster.driver(), Guard::logged_in(cluster.node(1), REMEDY));
    driver.allow("User:agent", "ALTER_CONFIGS", "CLUSTER", "kafka-cluster");
    driver.create_topic(Topic::new("cold").tiered().set("max.message.bytes", 100_000));
    driver.produce(Producer::to("cold").size(4_000), 10_000);
    driver.set_broker_config(None, COPIERS, Some("12"));
    wait_for("the default", || driver.broker_config(None, COPIERS).is_some());
    let before = driver.dump_settings();
    let reader = |group| {
        let consumer = Consumer::new(group, "cold").set("client.id", "batch").rate(100);
        driver.start_consumer(
            consumer.set("max.partition.fetch.bytes", 20_000).set("max.poll.records", 5),
        )
    };

    let reading = reader("throttled");
    guard.wish("{ kind = 'meter-clients' }");
    guard.agent.wait_for_value(
        "kafka.client.byte_rate",
        &[("client_id", "batch"), ("direction", "out")],
        |it| it > 0.0,
    );
    wait_for_rate("the consumer to run", || reading.records(), |rate| rate > 60.0);
    guard.wish("{ kind = 'throttle-consumer', target.client_id = 'batch', value = 80000 }");
    guard.holds_at(80_000);
    wait_for_rate("the consumer to slow", || reading.records(), |rate| (5.0..30.0).contains(&rate));
    guard.lets_go();
    wait_for_rate("the consumer to recover", || reading.records(), |rate| rate > 60.0);
    drop(reading);

    let last_local = cluster.node(1).log_dirs[0].join("cold-0");
    let segments = || {
        fs::read_dir(&last_local)
            .unwrap()
            .flatten()
            .filter(|it| it.path().extension() == Some("log".as_ref()))
            .count()
    };
    wait_until("the segments to be remote only", segments, |&count| count < 4);
    guard.wish("{ kind = 'limit-remote-fetch', value = 80000 }");
    guard.holds_at(80_000);
    let reading = reader("cold");
    wait_for_rate(
        "remote reads to be slow",
        || reading.records(),
        |rate| (5.0..40.0).contains(&rate),
    );
    guard.lets_go();
    wait_for_rate("remote reads to recover", || reading.records(), |rate| rate > 60.0);
    drop(reading);

    guard.wish(grow_copiers());
    guard.holds_at(20);
    wait_for("the override", || driver.broker_config(Some(1), COPIERS).as_deref() == Some("20"));
    guard.lets_go();
    assert!(guard.actions(&["history"]).contains("reads unset again, from the cluster's default"));
    cluster.driver().wait_for_settings(&before);
}

/// Records a second, over the last 8 s, which is more than two quota windows.
#[track_caller]
fn wait_for_rate(what: &str, count: impl Fn() -> u64, holds: impl Fn(f64) -> bool) {
    let mut counts = Vec::new();
    let rate = || {
        let (now, latest) = (Instant::now(), count());
        counts.push((now, latest));
        let (then, earlier) = counts.iter().rfind(|(at, _)| now - *at >= Duration::from_secs(8))?;
        Some((latest - earlier) as f64 / (now - *then).as_secs_f64())
    };
    let found = wait_until(what, rate, |rate| rate.is_some_and(&holds));
    println!("{what}: {found:.0?} records a second");
}
