//! Every incident as a recording, and a few cheap ones on a real broker. `scripts/incidents` scores
//! all of them.

use std::{collections::BTreeSet, fs, process::Command};

use brokerguard_lab::{
    KAFKA_4_4,
    faults::{List, Plan, recording},
    run,
};

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/incidents");
const MOST_BYTES: u64 = 100_000;

#[test]
fn the_recording_of_each_incident_yields_its_rule_and_cause() {
    let mut replayed = BTreeSet::new();
    for entry in fs::read_dir(RECORDINGS).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().is_none_or(|extension| extension != "rec") {
            continue;
        }
        replayed.insert(recording::check(&file));

        assert!(file.metadata().unwrap().len() <= MOST_BYTES, "{file:?} is too large");
        let text = run(Command::new("gzip").arg("-dc").arg(&file));
        for own in ["brokerguard-lab-", "/root/", "/home/", "/tmp/"] {
            assert!(!text.contains(own), "{file:?} has a path with {own}");
        }
    }
    assert_eq!(replayed, BTreeSet::from_iter(List::Incidents.names()));
}

#[test]
fn three_incidents_at_once_are_each_named_and_notified() {
    let only = ["hanging-transaction", "records-too-large", "failed-logins"].map(String::from);
    let outcomes = Plan { only: only.into(), ..Plan::new(List::Incidents, KAFKA_4_4) }.run(|_| {});
    assert_eq!(outcomes.len(), 3);
    for outcome in outcomes {
        let mut sent = outcome.notifications().iter();
        let was_sent = sent.any(|alert| outcome.expected.starts_with(&*alert.rule));
        assert!(outcome.passed() && was_sent, "{}", outcome.lines(true));
    }
}
