mod deaths;
mod elections;
mod evidence;
mod metadata;
mod probe;
mod stuck;

use brokerguard_sdk::{prelude::*, testing};

use crate::ReplicaHealth;

type Bench = testing::Bench<ReplicaHealth>;

/// A running broker that has been watched for a whole window.
fn healthy() -> Bench {
    let mut bench = Bench::new(ReplicaHealth::default());
    for (name, value) in [
        ("kafka.broker.up", 1.0),
        ("kafka.broker.reachable", 1.0),
        ("kafka.broker.state", 3.0),
        ("kafka.partition.under_replicated", 0.0),
        ("kafka.partition.under_min_isr", 0.0),
        ("kafka.partition.at_min_isr", 0.0),
        ("kafka.log_dir.offline.count", 0.0),
        ("kafka.fetcher.failed_partitions", 0.0),
        ("kafka.max.lag", 12.0),
        ("kafka.quorum.leader", 9.0),
        ("kafka.metadata.lag.time", 0.4),
    ] {
        bench.set(name, [], value);
    }
    change_isr(&mut bench, "shrink", 0);
    change_isr(&mut bench, "expand", 0);
    assert!(bench.run(minutes(6)).is_quiet());
    bench
}

fn change_isr(bench: &mut Bench, operation: &str, partitions: u32) {
    bench.add("kafka.isr.operation.count", [("operation", operation)], partitions);
}

fn flag(bench: &mut Bench, state: &str, topic: &str) {
    bench.set(&format!("kafka.partition.is_{state}"), [("topic", topic), ("partition", "0")], 1);
    bench.add(&format!("kafka.partition.{state}"), [], 1);
}

fn lose_broker(bench: &mut Bench, broker: &str) {
    bench.set("kafka.replica.out_of_sync", [("broker", broker)], 1);
}

fn cause(finding: &Finding) -> &str {
    finding.cause.as_deref().unwrap_or_default()
}

#[test]
fn a_broker_that_does_not_answer_is_down_until_it_runs_again() {
    let mut bench = healthy();
    bench.set("kafka.broker.up", [], 0).set("kafka.broker.reachable", [], 0);
    let down = bench.unreadable("kafka.broker.state").run(minutes(1));
    assert!(
        down.finding("broker-down")
            .summary
            .starts_with("Broker 1 does not answer. There is no evidence")
    );
    assert_eq!(down.finding("broker-down").labels, [("broker", "1")].into());

    bench.set("kafka.broker.up", [], 1).set("kafka.broker.reachable", [], 1);
    for (state, expected) in
        [(1, "starting"), (2, "recovering"), (7, "stopping"), (0, "not-running")]
    {
        let outcome = bench.set("kafka.broker.state", [], state).run(minutes(1));
        assert_eq!(cause(outcome.finding("broker-down")), expected);
    }
    assert!(bench.set("kafka.broker.state", [], 3).run(minutes(1)).firing().is_empty());
    assert_eq!(bench.fired(), ["broker-down"]);
}

#[test]
fn a_broker_that_refuses_the_agent_is_neither_down_nor_up() {
    let outcome = healthy().set("kafka.broker.up", [], 0).run(minutes(5));
    assert!(outcome.stated().is_empty());
    assert!(outcome.is_undecided("broker-down"));
}

#[test]
fn learning_the_id_of_a_down_broker_is_no_second_page() {
    let mut bench = Bench::new(ReplicaHealth::default());
    bench.fact("node.id", "").set("kafka.broker.reachable", [], 0).run(minutes(1));
    bench.fact("node.id", 4).set("kafka.broker.reachable", [], 1).set("kafka.broker.state", [], 2);
    assert!(bench.run(minutes(5)).finding("broker-down").summary.starts_with("Broker 4 is recov"));
    assert_eq!(bench.fired(), ["broker-down"]);
}

#[test]
fn a_controller_with_no_broker_gauges_is_healthy() {
    let mut bench = Bench::new(ReplicaHealth::default());
    bench.fact("node.broker", false).fact("node.controller", true);
    bench.set("kafka.broker.up", [], 1).set("kafka.broker.reachable", [], 1);
    assert!(bench.set("kafka.quorum.leader", [], 1).step().is_quiet());
}

#[test]
fn under_replication_names_what_is_affected() {
    let mut bench = healthy();
    flag(&mut bench, "under_replicated", "orders");
    lose_broker(&mut bench, "3");
    let outcome = bench.run(minutes(1));
    let finding = outcome.finding("under-replicated");
    assert_eq!(finding.summary, "Broker 3 is out of sync for 1 partition led here (in orders)");
    assert_eq!(finding.labels, [("broker", "3")].into());

    lose_broker(&mut bench, "2");
    bench.run(minutes(1));
    assert_eq!(bench.fired(), ["under-replicated"; 2], "a second broker is a second page");
}

#[test]
fn under_replication_pages_once_whether_or_not_the_broker_can_be_named() {
    for named_first in [true, false] {
        let mut bench = healthy();
        flag(&mut bench, "under_replicated", "orders");
        for named in [named_first, !named_first, named_first] {
            lose_broker(&mut bench, "3");
            if !named {
                bench.unreadable("kafka.replica.out_of_sync");
            }
            assert_eq!(bench.run(minutes(2)).firing(), ["under-replicated"]);
        }
        assert_eq!(bench.fired(), ["under-replicated"]);
    }
}

#[test]
fn a_moment_of_under_replication_pages_nobody() {
    let mut bench = healthy();
    bench.set("kafka.partition.under_replicated", [], 40).run(seconds(20));
    bench.set("kafka.partition.under_replicated", [], 0).run(minutes(1));
    assert!(bench.fired().is_empty());
}

#[test]
fn an_original_replica_lost_during_a_reassignment_pages_though_kafka_counts_none() {
    let mut bench = healthy();
    lose_broker(&mut bench, "2");
    assert_eq!(bench.run(minutes(1)).firing(), ["under-replicated"]);
}

#[test]
fn blindness_does_not_resolve_under_replication() {
    let mut bench = healthy();
    bench.set("kafka.partition.under_replicated", [], 4).run(minutes(1));
    let blind = bench.unreadable("kafka.partition.under_replicated").run(hours(1));
    assert_eq!(blind.firing(), ["under-replicated"]);
}

#[test]
fn at_min_isr_pages_only_for_a_partition_that_has_also_lost_a_replica() {
    let mut bench = healthy();
    flag(&mut bench, "at_min_isr", "single-copy");
    assert!(bench.run(minutes(5)).is_quiet());
    flag(&mut bench, "under_replicated", "five-copies");
    assert_eq!(bench.run(minutes(5)).firing(), ["under-replicated"]);

    flag(&mut bench, "at_min_isr", "orders");
    flag(&mut bench, "under_replicated", "orders");
    lose_broker(&mut bench, "3");
    let outcome = bench.run(minutes(1));
    let finding = outcome.finding("at-min-isr");
    assert!(finding.summary.contains("1 partition led here (in orders); broker 3"), "{finding:?}");
    assert_eq!(finding.labels, [("broker", "3")].into());
}

#[test]
fn under_min_isr_pages_at_once_with_its_cause() {
    let mut bench = healthy();
    flag(&mut bench, "under_min_isr", "orders");
    let outcome = bench.step();
    assert_eq!(outcome.firing(), ["under-min-isr"]);
    assert_eq!(cause(outcome.finding("under-min-isr")), "too-few-replicas");

    flag(&mut bench, "under_replicated", "orders");
    lose_broker(&mut bench, "2");
    lose_broker(&mut bench, "3");
    let outcome = bench.step();
    let finding = outcome.finding("under-min-isr");
    assert_eq!((cause(finding), &finding.labels), ("replicas-lost", &Labels::NONE));
    assert!(finding.summary.ends_with("(in orders); brokers 2 and 3 are out of sync"));
}

#[test]
fn offline_partitions_page_at_once() {
    let mut bench = healthy();
    assert!(bench.set("kafka.partition.offline", [], 0).step().is_quiet());
    assert_eq!(bench.set("kafka.partition.offline", [], 2).step().firing(), ["offline-partitions"]);
}

#[test]
fn a_failed_log_dir_pages_at_once_even_if_its_replicas_cannot_be_counted() {
    let mut bench = healthy();
    bench.set("kafka.log_dir.offline", [("log_dir", "/a")], 0);
    assert!(bench.set("kafka.replica.offline", [], 0).step().is_quiet());

    bench.set("kafka.log_dir.offline", [("log_dir", "/b")], 1).set(
        "kafka.log_dir.offline.count",
        [],
        1,
    );
    let outcome = bench.unreadable("kafka.replica.offline").step();
    assert_eq!(outcome.firing(), ["offline-replicas"]);
    assert_eq!(outcome.finding("offline-replicas").summary, "Log dir /b failed");

    let outcome = bench.set("kafka.replica.offline", [], 3).step();
    assert_eq!(
        outcome.finding("offline-replicas").summary,
        "Log dir /b failed, taking 3 replicas offline"
    );
}

#[test]
fn a_node_that_knows_of_no_controller_pages_but_an_election_does_not() {
    let mut bench = healthy();
    bench.set("kafka.quorum.leader", [], -1).step();
    bench.set("kafka.quorum.leader", [], 8).run(minutes(1));
    assert!(bench.fired().is_empty());

    let outcome = bench.set("kafka.quorum.leader", [], -1).run(minutes(1));
    assert_eq!(
        (outcome.firing(), cause(outcome.finding("controller"))),
        (vec!["controller"], "no-leader")
    );
}

#[test]
fn a_dead_controller_that_is_still_named_shows_in_the_age_of_the_metadata() {
    let mut bench = healthy();
    let outcome = bench.ramp("kafka.metadata.lag.time", [], 1).run(minutes(1));
    assert_eq!(outcome.firing(), ["controller"]);
    assert_eq!(outcome.finding("controller").summary, "No metadata has reached this node for 1m");
}

#[test]
fn a_clock_that_is_off_or_a_replay_at_start_is_not_a_lost_controller() {
    let mut bench = healthy();
    assert!(bench.set("kafka.metadata.lag.time", [], 90).run(minutes(5)).is_quiet());
    bench.set("kafka.broker.state", [], 1).ramp("kafka.metadata.lag.time", [], 1).run(minutes(5));
    assert_eq!(bench.fired(), ["broker-down"]);
}

#[test]
fn a_zookeeper_session_that_was_lost_before_the_agent_started_pages_until_it_is_back() {
    let mut bench = Bench::new(ReplicaHealth::default());
    let lost = bench.set("kafka.zookeeper.connected", [], 0).run(minutes(1));
    assert_eq!(lost.firing(), ["controller"]);
    assert_eq!(cause(lost.finding("controller")), "zookeeper-lost");
    assert!(bench.set("kafka.zookeeper.connected", [], 1).run(minutes(1)).firing().is_empty());
}

#[test]
fn a_voter_pages_after_ten_minutes_away_but_not_for_a_restart() {
    let mut bench = healthy();
    let voter = |bench: &mut Bench, id, lag: u32, silence: u32| {
        bench.set("kafka.quorum.voter.lag", [("voter", id)], lag);
        bench.set("kafka.quorum.voter.lag.time", [("voter", id)], silence);
    };
    voter(&mut bench, "7", 0, 0);
    voter(&mut bench, "8", 2, 1);
    voter(&mut bench, "9", 600, 300);
    bench.run(minutes(9));
    voter(&mut bench, "9", 0, 0);
    assert!(bench.run(minutes(20)).is_quiet() && bench.fired().is_empty());

    voter(&mut bench, "7", 5_000, 20);
    voter(&mut bench, "8", 600, 300);
    voter(&mut bench, "9", 40, 0);
    let outcome = bench.remove("kafka.quorum.voter.lag.time", [("voter", "9")]).run(minutes(11));
    let found = outcome.findings_of("quorum-degraded");
    let found: Vec<_> =
        found.iter().map(|each| (each.labels.get("broker").unwrap(), cause(each))).collect();
    assert_eq!(found, [("7", "voter-behind"), ("8", "voter-missing"), ("9", "voter-missing")]);
    assert_eq!(outcome.firing().len(), 3);
}

#[test]
fn each_kind_of_stopped_thread_pages() {
    let mut bench = healthy();
    assert!(bench.set("kafka.thread.dead", [("thread", "cleaner")], 0).step().is_quiet());
    let outcome = bench.set("kafka.fetcher.failed_partitions", [], 2).run(minutes(1));
    assert_eq!(cause(outcome.finding("thread-dead")), "partitions-failed");

    let outcome = bench.set("kafka.thread.dead", [("thread", "fetcher")], 1).run(minutes(1));
    assert_eq!(cause(outcome.finding("thread-dead")), "thread-died");
    bench.set("kafka.thread.dead", [("thread", "cleaner")], 1).run(minutes(1));
    assert_eq!(bench.fired(), ["thread-dead"; 2], "once for the fetcher, once for the cleaner");
}

#[test]
fn a_flapping_follower_makes_one_alert_even_across_a_restart() {
    let mut bench = healthy();
    for flap in 0..20 {
        if flap == 10 {
            bench.restart();
        }
        change_isr(&mut bench, "shrink", 2);
        bench.run(seconds(40));
        change_isr(&mut bench, "expand", 2);
        bench.run(seconds(70));
    }
    assert_eq!(bench.fired(), ["isr-churn"]);
    assert!(bench.run(minutes(6)).firing().is_empty());
}

#[test]
fn a_restart_is_not_churn_however_many_partitions_it_touches() {
    let mut bench = healthy();
    for operation in ["shrink"; 4].into_iter().chain(["expand"; 12]) {
        change_isr(&mut bench, operation, 500);
        assert!(bench.step().is_quiet());
    }
}

#[test]
fn a_follower_that_stays_behind_warns_until_it_catches_up() {
    let mut bench = healthy();
    assert!(
        bench
            .set("kafka.max.lag", [], 50_000)
            .ramp("kafka.max.lag", [], 100)
            .run(minutes(4))
            .is_quiet()
    );
    let outcome = bench.run(minutes(2));
    assert_eq!(outcome.firing(), ["replica-lagging"]);
    assert_eq!(outcome.finding("replica-lagging").labels, [("broker", "1")].into());
    assert!(bench.set("kafka.max.lag", [], 30).run(minutes(1)).firing().is_empty());
}

#[test]
fn replicas_being_added_one_after_another_are_not_a_slow_follower() {
    let mut bench = healthy();
    for size in [2e6, 3e6, 4e6, 9e6, 20e6] {
        bench
            .set("kafka.max.lag", [], size)
            .ramp("kafka.max.lag", [], -size / 200.0)
            .run(minutes(3));
    }
    assert!(bench.fired().is_empty());
}

#[test]
fn settings_that_would_page_for_nothing_are_refused() {
    let refused = |json| Bench::with_settings(json).err().map(|invalid| invalid.key);
    assert_eq!(refused(r#"{"churn_cycles": 1}"#).as_deref(), Some("churn_cycles"));
    assert_eq!(refused(r#"{"controller_silence": "1s"}"#).as_deref(), Some("controller_silence"));
    assert_eq!(refused(r#"{"controller_silence": "2s", "churn_cycles": 2}"#), None);
}
