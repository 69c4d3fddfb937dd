//! The bounds on what the topic can make an agent hold.

use std::time::Duration;

use super::{
    table::{MAX_ENTRIES, MAX_VALUES, MAX_WHY_CHARACTERS},
    *,
};
use crate::{
    kafka::Record,
    remedy::{
        kinds::limit_remote_fetch::FetchLimit,
        target::{Target, Value},
    },
    series::WallTime,
};

fn target(number: usize) -> Target {
    Target::FetchLimit(FetchLimit { broker: number as i32 })
}

fn apply(table: &mut LeaseTable, op: LeaseOp) -> bool {
    table.apply(0, WallTime::default(), "agent", op)
}

fn recover(number: usize, lease: Lease) -> LeaseOp {
    LeaseOp::Recover { target: target(number), lease }
}

fn claim(number: usize) -> Claim {
    let goals = vec![TargetGoal { target: target(number), value: 1, pace: None }];
    let length = Duration::MAX;
    Claim { request: Default::default(), broker: 1, goals, length, budget: 1, max_shedders: 1 }
}

#[test]
fn a_full_table_changes_only_the_leases_that_it_has() {
    let mut table = LeaseTable::default();
    apply(&mut table, recover(0, Lease::default()));
    let first = table.leases[0].clone();
    table
        .leases
        .extend((2..MAX_ENTRIES).map(|it| LeaseEntry { target: target(it), ..first.clone() }));
    assert_eq!(table.refusal("agent", &claim(1), table.now), None);
    assert!(apply(&mut table, recover(1, Lease::default())));

    assert!(!apply(&mut table, recover(MAX_ENTRIES, Lease::default())));
    assert_eq!(table.refusal("agent", &claim(MAX_ENTRIES), table.now), Some(ClaimRefusal::Full));
    let written_values = (0..=MAX_VALUES as u64).map(Value::Number).collect();
    assert!(apply(&mut table, recover(0, Lease { written_values, ..Lease::default() })));
    assert_eq!(table.lease(&target(0)).unwrap().written_values.len(), MAX_VALUES);
}

#[test]
fn the_budgets_count_a_bounded_number_of_actions() {
    let mut table = LeaseTable::default();
    assert!(apply(&mut table, LeaseOp::Claim(claim(0))));
    let mut checkpoint = serde_json::to_value(&table).unwrap();
    checkpoint["spent"] = vec![checkpoint["spent"][0].clone(); MAX_ENTRIES + 1].into();
    let mut table: LeaseTable = serde_json::from_value(checkpoint).unwrap();
    apply(&mut table, LeaseOp::Withdraw { action: String::new(), withdrawal: Withdrawal::Plain });

    let refusal = |budget| table.refusal("agent", &Claim { budget, ..claim(1) }, table.now);
    assert_eq!(refusal(MAX_ENTRIES), Some(ClaimRefusal::Budget(MAX_ENTRIES)));
    assert_eq!(refusal(MAX_ENTRIES + 1), None);
}

#[test]
fn one_release_leaves_a_bounded_number_of_short_cooldowns() {
    let mut table = LeaseTable::default();
    let cooldown = Cooldown { length: Duration::MAX, why: "w".repeat(MAX_WHY_CHARACTERS + 1) };
    let targets = (0..=MAX_ENTRIES).map(target).collect();
    apply(&mut table, LeaseOp::Release { targets, cooldown, forget: false });
    assert!(!table.is_in_cooldown(&target(0), table.now));
    let refusal = table.refusal("agent", &claim(1), table.now);
    assert!(
        matches!(refusal, Some(ClaimRefusal::Cooldown { why, .. }) if why.len() == MAX_WHY_CHARACTERS)
    );
}

#[test]
fn a_record_whose_agent_has_an_overlong_name_is_passed_over() {
    let is_taken = |length| {
        let value = format!(r#"{{"format":1,"agent":"{}","deed":"tick"}}"#, "a".repeat(length));
        LeaseLog::default().apply(
            &Record { offset: 0, at: WallTime::default(), key: Vec::new(), value: value.into() },
            0,
        )
    };
    assert_eq!([64, 65].map(is_taken), [true, false]);
}
