//! Real faults on real brokers. `lab faults` runs every one of them on either version.

use brokerguard_lab::{
    KAFKA_4_1, KAFKA_4_4,
    faults::{List, Plan},
};

fn each_is_found_and_resolves(version: &str, names: &[&str]) {
    let only = names.iter().map(|&name| name.into()).collect();
    let mut outcomes = Plan { only, ..Plan::new(List::Faults, version) }.run(|_| {});
    assert_eq!(outcomes.len(), names.len());
    outcomes.retain(|outcome| !outcome.passed());
    assert!(outcomes.is_empty(), "{outcomes:#?}");
}

#[test]
fn faults_of_tiering_are_told_apart_on_4_1() {
    let names = [
        "uploads-fail",
        "uploads-hang-jmx-alone",
        "one-partition-hangs",
        "uploads-slow",
        "open-transaction",
        "deletes-fail",
        "reads-fail",
    ];
    each_is_found_and_resolves(KAFKA_4_1, &names);
}

#[test]
fn faults_of_tiering_are_told_apart_on_4_4() {
    let names =
        ["uploads-fail-errors", "uploads-hang", "old-topic-tiered", "ingest-spike", "copy-quota"];
    each_is_found_and_resolves(KAFKA_4_4, &names);
}

#[test]
fn saturated_handlers_are_found_on_a_combined_node() {
    each_is_found_and_resolves(KAFKA_4_1, &["handlers-saturated"]);
}

#[test]
fn slow_stopped_and_overtaken_consumers_and_a_filling_disk_are_found() {
    let names = ["consumer-slow", "consumer-stopped", "lag-past-retention", "local-segments-kept"];
    each_is_found_and_resolves(KAFKA_4_4, &names);
}
