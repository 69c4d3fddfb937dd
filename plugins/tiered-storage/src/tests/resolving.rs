//! No finding resolves without evidence that its fault is over.

use brokerguard_sdk::{prelude::*, testing::Bench};

use super::{
    broker::{Broker, Store},
    other_rules::{bench, failing, of},
};
use crate::{FAILED, REQUESTS, TieredStorage};

const ORDERS: [(&str, &str); 1] = [("topic", "orders")];
const METADATA_LAG: &str = "kafka.tiered.metadata.lag";
const OUT_OF_SYNC: &str = "kafka.replica.out_of_sync";
const UNDER_REPLICATED: &str = "kafka.tiered.metadata.under_replicated";

/// Each copy of the bench would otherwise spend most of its time on rules that have nothing to say.
fn switch_off_all_but(bench: &mut Bench<TieredStorage>, kept: &str) {
    for rule in [
        "copy-lag",
        "copy-errors",
        "delete-stalled",
        "fetch-errors",
        "read-saturated",
        "metadata-unhealthy",
    ] {
        if rule != kept {
            bench.window_for(rule, Labels::default(), None);
        }
    }
}

#[test]
fn hiding_any_input_never_resolves_copy_lag() {
    for (store, jmx_alone) in [(Store::Hangs, true), (Store::Takes(2.0), false)] {
        let mut broker = Broker { jmx_alone, ..Broker::new() };
        broker.add("orders", 2, 5.0).set(store);
        broker.add("healthy", 1, 5.0);
        switch_off_all_but(&mut broker.bench, "copy-lag");
        while !broker.run(seconds(10)).firing().contains(&"copy-lag") {}
        broker.bench.check_hidden_inputs();
        assert!(broker.run(minutes(6)).firing().contains(&"copy-lag"));
    }
}

#[test]
fn hiding_any_input_never_resolves_a_finding_of_another_rule() {
    type Fault = fn(&mut Bench<TieredStorage>) -> &mut Bench<TieredStorage>;
    let faults: [(&str, Fault); 11] = [
        ("copy-errors", |it| it.ramp(REQUESTS, of("copy"), 1).ramp(FAILED, of("copy"), 0.5)),
        ("fetch-errors", |it| it.ramp(REQUESTS, of("fetch"), 1).ramp(FAILED, of("fetch"), 1)),
        ("delete-stalled", |it| it.ramp(REQUESTS, of("delete"), 1).ramp(FAILED, of("delete"), 1)),
        ("delete-stalled", |it| {
            it.add(REQUESTS, of("delete"), 1).set("kafka.tiered.delete.lag", ORDERS, 1_000_000)
        }),
        ("read-saturated", |it| it.set("kafka.tiered.reader.idle", [], 0)),
        ("read-saturated", |it| it.set("kafka.tiered.reader.queue", [], 50)),
        ("read-saturated", |it| it.set("kafka.tiered.fetch.duration.avg", [], 5)),
        ("read-saturated", |it| {
            it.ramp(REQUESTS, of("fetch"), 1).ramp("kafka.tiered.fetch.expired", [], 1)
        }),
        ("read-saturated", |it| {
            it.ramp("kafka.tiered.io", [("operation", "fetch")], 100_000_000)
                .ramp("kafka.network.io", [("direction", "out")], 110_000_000)
                .set("kafka.request_handler.idle", [], 0.9)
                .set("kafka.network_processor.idle", [], 0.05)
        }),
        ("metadata-unhealthy", |it| it.set(METADATA_LAG, [], 5_000)),
        ("metadata-unhealthy", |it| {
            it.set(UNDER_REPLICATED, [], 2).set(OUT_OF_SYNC, [("broker", "2")], 1).set(
                OUT_OF_SYNC,
                [("broker", "3")],
                1,
            )
        }),
    ];
    for (rule, fault) in faults {
        let mut bench = bench();
        switch_off_all_but(&mut bench, rule);
        assert_eq!(fault(&mut bench).run(minutes(12)).firing(), [rule]);
        bench.check_hidden_inputs();
        assert_eq!(bench.run(minutes(7)).firing(), [rule]);
    }
}

/// How many findings were withdrawn in that time.
fn withdrawals(bench: &mut Bench<TieredStorage>, time: std::time::Duration) -> usize {
    (0..time.as_secs() / 10).map(|_| bench.step().withdrawn.len()).sum()
}

#[test]
fn errors_that_stop_are_resolved_only_by_a_call_that_succeeds() {
    for (calls_go_on, withdrawn) in [(1, 0), (0, 1)] {
        let mut bench = failing("fetch", 1.0);
        assert_eq!(bench.run(minutes(6)).firing(), ["fetch-errors"]);
        bench.ramp(FAILED, of("fetch"), 0).ramp(REQUESTS, of("fetch"), calls_go_on);
        assert_eq!(withdrawals(&mut bench, minutes(10)), withdrawn);
        assert!(bench.step().firing().is_empty());
    }
}

#[test]
fn copy_lag_that_leaves_with_its_leader_is_withdrawn() {
    let mut broker = Broker::new();
    broker.add("orders", 1, 5.0).set(Store::Hangs);
    assert_eq!(broker.run(minutes(25)).firing(), ["copy-lag"]);
    broker.bench.remove("kafka.tiered.copy.lag.age", ORDERS);
    assert_eq!(withdrawals(&mut broker.bench, minutes(1)), 1);
}

#[test]
fn a_second_lost_replica_does_not_resolve_the_page_for_the_first() {
    let mut bench = bench();
    bench.set(UNDER_REPLICATED, [], 2).set(OUT_OF_SYNC, [("broker", "2")], 1).run(minutes(1));
    bench.set(OUT_OF_SYNC, [("broker", "3")], 1);
    assert_eq!(withdrawals(&mut bench, minutes(1)), 1);
    assert_eq!(bench.step().firing(), ["metadata-unhealthy"]);
}

#[test]
fn a_metadata_reader_that_stops_fetching_has_not_caught_up() {
    let mut bench = bench();
    bench.set(METADATA_LAG, [], 5_000).run(minutes(6));
    assert_eq!(bench.remove(METADATA_LAG, []).run(hours(1)).firing(), ["metadata-unhealthy"]);
}
