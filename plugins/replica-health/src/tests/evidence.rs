//! A finding resolves only on evidence that its fault is over.

use super::*;

fn lose_replica(bench: &mut Bench, topic: &str, state: &str, brokers: &[&str]) {
    flag(bench, "under_replicated", topic);
    flag(bench, state, topic);
    for broker in brokers {
        lose_broker(bench, broker);
    }
}

fn flap(bench: &mut Bench) -> testing::Outcome {
    change_isr(bench, "shrink", 2);
    bench.run(seconds(30));
    change_isr(bench, "expand", 2);
    bench.run(seconds(30))
}

#[test]
fn hiding_any_input_resolves_no_finding() {
    type Fault = fn(&mut Bench);
    let faults: [(&str, Fault); 17] = [
        ("broker-down", |bench| _ = bench.set("kafka.broker.reachable", [], 0)),
        ("broker-down", |bench| _ = bench.set("kafka.broker.state", [], 2)),
        ("broker-stuck", |bench| {
            _ = stuck::answering(bench, 0).set("kafka.request_handler.idle", [], 0)
        }),
        ("broker-stuck", |bench| _ = stuck::answering(bench, 0).set("kafka.broker.serving", [], 0)),
        ("under-replicated", |bench| lose_broker(bench, "2")),
        ("at-min-isr", |bench| lose_replica(bench, "orders", "at_min_isr", &["2"])),
        ("at-min-isr", |bench| {
            lose_replica(bench, "orders", "at_min_isr", &["2", "3", "4"]);
            lose_replica(bench, "strict", "under_min_isr", &[]);
        }),
        ("under-min-isr", |bench| flag(bench, "under_min_isr", "orders")),
        ("offline-partitions", |bench| _ = bench.set("kafka.partition.offline", [], 2)),
        ("unclean-election", |bench| _ = bench.ramp("kafka.unclean.election.rate", [], 0.1)),
        ("offline-replicas", |bench| _ = bench.set("kafka.log_dir.offline.count", [], 1)),
        ("controller", |bench| _ = bench.ramp("kafka.metadata.lag.time", [], 1)),
        ("controller", |bench| _ = bench.set("kafka.zookeeper.connected", [], 0)),
        ("quorum-degraded", |bench| {
            for voter in ["7", "8", "9"] {
                bench.set("kafka.quorum.voter.lag", [("voter", voter)], 0);
                bench.set("kafka.quorum.voter.lag.time", [("voter", voter)], 300);
            }
        }),
        ("thread-dead", |bench| {
            bench.set("kafka.thread.dead", [("thread", "cleaner")], 1);
            bench.set("kafka.fetcher.failed_partitions", [], 2);
        }),
        ("replica-lagging", |bench| _ = bench.set("kafka.max.lag", [], 50_000)),
        ("isr-churn", |_| {}),
    ];
    for (rule, fault) in faults {
        let mut bench = healthy();
        fault(&mut bench);
        let go_on = |bench: &mut Bench, length: u32| {
            let minute = |_| if rule == "isr-churn" { flap(bench) } else { bench.run(minutes(1)) };
            let last = (0..length).map(minute).reduce(|_, last| last).unwrap();
            assert!(last.firing().contains(&rule), "{rule}: {last:#?}");
        };
        go_on(&mut bench, 11);
        bench.check_hidden_inputs();
        // Only a rule that looks back can be misled after the gap has closed.
        let looks_back = matches!(rule, "isr-churn" | "replica-lagging");
        go_on(&mut bench, if looks_back { 6 } else { 1 });
    }
}

fn withdrawn(outcome: &testing::Outcome) -> Vec<&str> {
    outcome.withdrawn.iter().map(|(rule, _)| rule.as_str()).collect()
}

#[test]
fn partitions_that_fall_under_the_minimum_have_not_recovered_from_being_at_it() {
    let mut bench = healthy();
    lose_replica(&mut bench, "orders", "at_min_isr", &["2"]);
    bench.run(minutes(1));
    bench.set("kafka.partition.at_min_isr", [], 0).remove("kafka.partition.is_at_min_isr", []);
    flag(&mut bench, "under_min_isr", "orders");
    assert_eq!(withdrawn(&bench.step()), ["at-min-isr"]);
}

#[test]
fn a_leader_that_stops_withdraws_its_findings() {
    let mut bench = healthy();
    lose_replica(&mut bench, "orders", "under_min_isr", &[]);
    bench.run(minutes(1));
    bench.set("kafka.partition.under_replicated", [], 0).set(
        "kafka.partition.under_min_isr",
        [],
        0,
    );
    let stopping = bench.set("kafka.broker.state", [], 6).step();
    assert_eq!(withdrawn(&stopping), ["under-replicated", "under-min-isr"]);
}

#[test]
fn a_controller_that_steps_down_withdraws_offline_partitions() {
    let mut bench = healthy();
    bench.set("kafka.partition.offline", [], 2).step();
    assert_eq!(
        withdrawn(&bench.remove("kafka.partition.offline", []).step()),
        ["offline-partitions"]
    );
}

#[test]
fn a_second_missing_broker_does_not_resolve_the_finding_about_the_first() {
    let mut bench = healthy();
    lose_replica(&mut bench, "orders", "at_min_isr", &[]);
    bench.run(minutes(1));
    lose_broker(&mut bench, "2");
    assert_eq!(withdrawn(&bench.step()), ["at-min-isr"]);
    lose_broker(&mut bench, "3");
    assert_eq!(withdrawn(&bench.step()), ["under-replicated", "at-min-isr"]);
}

#[test]
fn the_zeros_of_a_broker_that_is_starting_resolve_nothing() {
    let mut bench = healthy();
    bench.set("kafka.thread.dead", [("thread", "cleaner")], 1).set("kafka.max.lag", [], 50_000);
    bench.set("kafka.log_dir.offline.count", [], 1).run(minutes(7));
    bench.remove("kafka.thread.dead", []).set("kafka.max.lag", [], 0);
    bench.set("kafka.log_dir.offline.count", [], 0).set("kafka.broker.state", [], 1);
    let all = ["broker-down", "offline-replicas", "replica-lagging", "thread-dead"];
    assert_eq!(bench.run(minutes(2)).firing(), all);
    assert!(bench.set("kafka.broker.state", [], 3).run(minutes(1)).firing().is_empty());
}
