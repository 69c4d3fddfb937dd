//! The bounds on what the topic can make an agent hold.

use std::time::Duration;

use super::{
    ledger::{MAX_ENTRIES, MAX_VALUES, MAX_WHY_CHARACTERS},
    *,
};
use crate::{
    kafka::Record,
    remedy::target::{Target, Value},
    series::Timestamp,
};

fn target(number: usize) -> Target {
    Target::FetchLimit { broker: number as i32 }
}

fn fold(ledger: &mut Ledger, deed: Deed) -> bool {
    ledger.fold(0, Timestamp::default(), "agent", deed)
}

fn recall(number: usize, lease: Lease) -> Deed {
    Deed::Recall { target: target(number), lease }
}

fn claim(number: usize) -> Claim {
    let aims = vec![Aim { target: target(number), goal: 1, pace: None }];
    let length = Duration::MAX;
    Claim { want: Default::default(), broker: 1, aims, length, budget: 1, max_shedders: 1 }
}

#[test]
fn a_full_ledger_opens_no_further_lease_and_still_changes_those_that_it_has() {
    let mut ledger = Ledger::default();
    fold(&mut ledger, recall(0, Lease::default()));
    let first = ledger.open[0].clone();
    ledger.open.extend((2..MAX_ENTRIES).map(|it| Open { target: target(it), ..first.clone() }));
    assert_eq!(ledger.refusal("agent", &claim(1), ledger.now), None);
    assert!(fold(&mut ledger, recall(1, Lease::default())));

    assert!(!fold(&mut ledger, recall(MAX_ENTRIES, Lease::default())));
    assert_eq!(ledger.refusal("agent", &claim(MAX_ENTRIES), ledger.now), Some(Refusal::Full));
    let ours = (0..=MAX_VALUES as u64).map(Value::Number).collect();
    assert!(fold(&mut ledger, recall(0, Lease { ours, ..Lease::default() })));
    assert_eq!(ledger.lease(&target(0)).unwrap().lease.ours.len(), MAX_VALUES);
}

#[test]
fn the_budgets_count_a_bounded_number_of_actions() {
    let mut ledger = Ledger::default();
    assert!(fold(&mut ledger, Deed::Claim(claim(0))));
    let mut checkpoint = serde_json::to_value(&ledger).unwrap();
    checkpoint["spent"] = vec![checkpoint["spent"][0].clone(); MAX_ENTRIES + 1].into();
    let mut ledger: Ledger = serde_json::from_value(checkpoint).unwrap();
    fold(&mut ledger, Deed::Withdraw { action: String::new(), ending: Ending::Plain });

    let refusal = |budget| ledger.refusal("agent", &Claim { budget, ..claim(1) }, ledger.now);
    assert_eq!(refusal(MAX_ENTRIES), Some(Refusal::Budget(MAX_ENTRIES)));
    assert_eq!(refusal(MAX_ENTRIES + 1), None);
}

#[test]
fn one_release_leaves_a_bounded_number_of_short_cooldowns() {
    let mut ledger = Ledger::default();
    let bar = Bar { length: Duration::MAX, why: "w".repeat(MAX_WHY_CHARACTERS + 1) };
    let targets = (0..=MAX_ENTRIES).map(target).collect();
    fold(&mut ledger, Deed::Release { targets, bar, forget: false });
    assert!(!ledger.is_cooling(&target(0), ledger.now));
    let refusal = ledger.refusal("agent", &claim(1), ledger.now);
    assert!(
        matches!(refusal, Some(Refusal::Cooldown { why, .. }) if why.len() == MAX_WHY_CHARACTERS)
    );
}

#[test]
fn a_record_whose_agent_has_an_overlong_name_is_passed_over() {
    let is_taken = |length| {
        let value = format!(r#"{{"format":1,"agent":"{}","deed":"tick"}}"#, "a".repeat(length));
        Log::default().fold(Record { offset: 0, at: Timestamp::default(), value: value.into() }, 0)
    };
    assert_eq!([64, 65].map(is_taken), [true, false]);
}
