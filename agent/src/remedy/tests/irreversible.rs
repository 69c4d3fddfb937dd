//! `clear-replication-throttle` and `abort-transaction`.

use super::{
    abort, clear_throttle,
    fleet::Fleet,
    transactions::{Flaw, Origin, Transactions},
    world::Faults,
};
use crate::{
    kafka::PartitionId,
    model::{ActionKind, Stage},
    remedy::{
        ActionsChange, ActionsCommand,
        gate::GateDenial,
        kinds::{
            abort_transaction::AbortError,
            clear_throttle::{ClearError, RATES},
            irreversible::ChangeError,
        },
    },
};

const TRIALS: u64 = 1_000;

fn throttled() -> Fleet {
    let mut fleet = Fleet::of(1);
    fleet.world().brokers = vec![1, 2, 3];
    fleet.world().orders.throttle();
    fleet.wish(0, [clear_throttle()]);
    fleet
}

fn with_transaction(origin: Origin) -> Fleet {
    let mut fleet = Fleet::of(1);
    fleet.world().transactions = Transactions::new(origin, 1);
    fleet.wish(0, [abort()]);
    fleet
}

fn approve(fleet: &mut Fleet, host: usize) -> String {
    let id = fleet.action(host).id;
    fleet.change(host, ActionsChange::Approve { id }).concat()
}

#[track_caller]
fn assert_refused(fleet: &mut Fleet, reason: impl ToString) {
    let error = approve(fleet, 0);
    assert!(error.ends_with(&reason.to_string()), "{error}");
}

#[test]
fn a_throttle_is_cleared_only_after_approval_and_only_once() {
    let mut fleet = throttled();
    fleet.run(600);
    fleet.assert_obstacle(0, GateDenial::Irreversible(ActionKind::ClearReplicationThrottle));
    let proposal = fleet.action(0).proposal.unwrap();
    assert_eq!((proposal.commands.len(), proposal.undo.len()), (4, 0));
    assert_eq!(fleet.world().orders.clearings, 0);

    assert_eq!(approve(&mut fleet, 0), "");
    assert!(!fleet.world().orders.has_lists && fleet.world().orders.rates.is_empty());
    let history = fleet.ask(0, ActionsCommand::History).history;
    let events = Vec::from_iter(history.iter().map(|it| (&*it.event, it.by.as_deref())));
    assert_eq!(events, [("began", Some("ops")), ("ran", None)]);

    // The policy still wishes, and a new throttle appears.
    fleet.world().orders.throttle();
    fleet.kill(0);
    fleet.start(0);
    fleet.run(600);
    assert_eq!((fleet.world().orders.clearings, fleet.action(0).state), (1, Stage::Proposed));
}

#[test]
fn a_throttle_stays_if_a_reassignment_has_begun_or_a_tool_has_changed_it() {
    let mut fleet = throttled();
    fleet.world().moving = vec![3];
    assert_refused(&mut fleet, ClearError::Reassigning(PartitionId::new("orders", 3)));
    fleet.world().moving.clear();
    fleet.run(60);
    fleet.world().orders.rates.remove(&(2, RATES[0]));
    assert_refused(&mut fleet, ChangeError::Changed);
    assert_eq!(fleet.world().orders.clearings, 0);
    assert_eq!(approve(&mut fleet, 0), "");
}

#[test]
fn a_reassignment_that_begins_in_the_middle_stops_the_clearing() {
    let mut fleet = throttled();
    fleet.world().orders.moves_when_cleared = true;
    assert!(approve(&mut fleet, 0).contains("was begun, but it is done only in part"));
    assert_eq!(fleet.world().orders.rates.len(), 6);
}

#[test]
fn approval_replaces_neither_the_allow_list_nor_the_pause() {
    let mut fleet = throttled();
    fleet.change(0, ActionsChange::Pause);
    assert!(approve(&mut fleet, 0).contains("paused"));
    fleet.change(0, ActionsChange::Resume);
    fleet.kill(0);
    fleet.agent(0).config.policy.get_mut("p").unwrap().allow.clear();
    fleet.start(0);
    fleet.run(10);
    assert!(approve(&mut fleet, 0).contains("allow does not list"));
    assert_eq!(fleet.world().orders.clearings, 0);
}

#[test]
fn a_hanging_transaction_is_aborted_after_approval() {
    for origin in [Origin::Forgotten, Origin::OlderEpoch] {
        let mut fleet = with_transaction(origin);
        fleet.assert_obstacle(0, GateDenial::Irreversible(ActionKind::AbortTransaction));
        assert_eq!(fleet.world().transactions.markers, 0);
        assert_eq!(approve(&mut fleet, 0), "");
        assert_refused(&mut fleet, AbortError::NotOpen);
        let world = fleet.world();
        assert_eq!((world.transactions.markers, world.transactions.aborted_hanging), (1, 1));
    }
}

#[test]
fn a_transaction_that_is_not_proven_to_hang_for_good_gets_its_reason() {
    assert_refused(&mut with_transaction(Origin::Live), AbortError::Live("payments".into()));
    let same_epoch = AbortError::SameEpoch("payments".into());
    assert_refused(&mut with_transaction(Origin::SameEpoch), same_epoch);
    let mut fleet = with_transaction(Origin::Forgotten);
    fleet.world().transactions.is_hidden = true;
    assert_refused(&mut fleet, AbortError::IdsHidden);
}

/// A policy that may be wrong wishes for the abort, and a person approves it up to three times.
/// Meanwhile the producer wakes, the coordinator moves, and requests are lost or land late.
fn trial(seed: u64, flaw: Option<Flaw>) -> Transactions {
    let mut rng = fastrand::Rng::with_seed(seed);
    let origins = [Origin::Forgotten, Origin::OlderEpoch, Origin::SameEpoch, Origin::Live];
    let mut transactions = Transactions::new(origins[rng.usize(..4)], rng.u64(..));
    transactions.flaw = flaw;
    transactions.is_hidden = rng.u8(..10) == 0;
    // The first marker is sent a little after 8 seconds, and lands up to 10 seconds later.
    let wakes = if rng.bool() { rng.u64(8_000..9_500) } else { rng.u64(2_000..25_000) };
    transactions.wake_at(wakes, [0, 10, 50, 3_000][rng.usize(..4)]);
    transactions.marker_delay = rng.bool().then(|| rng.u64(1..10_000));
    if rng.bool() {
        transactions.move_coordinator();
    }
    let mut fleet = Fleet::new(rng.u64(..));
    fleet.world().transactions = transactions;
    fleet.agent(0).wishes = vec![abort()];
    fleet.start(0);
    fleet.run(2);
    let (late_write, freeze) = (rng.u32(..2) * 100, rng.u32(..2) * 5);
    fleet.world().faults = Faults { lost_reply: 3, late_write, freeze, ..Faults::default() };
    for approvals in 1..=3 {
        approve(&mut fleet, 0);
        assert!(fleet.world().transactions.markers <= approvals);
    }
    fleet.run(10);
    std::mem::take(&mut fleet.world().transactions)
}

#[test]
fn no_live_transaction_is_aborted_in_a_thousand_trials() {
    let (mut markers, mut aborted) = (0, 0);
    for seed in 0..TRIALS {
        let ended = trial(seed, None);
        assert_eq!(ended.aborted_live, 0, "seed {seed}");
        (markers, aborted) = (markers + ended.markers, aborted + ended.aborted_hanging);
    }
    println!("{TRIALS} trials: {markers} markers, {aborted} hanging transactions aborted");
    assert!(aborted > 200 && markers > aborted + 5, "the trials hardly aborted, or met no race");
}

#[test]
fn the_trials_fail_without_any_one_of_the_safeguards() {
    use Flaw::*;
    for flaw in [HidesIdsSilently, OverstatesEpoch, HidesCoordinatorMoves, FencesNothing] {
        let failed = (0..TRIALS).find(|&seed| trial(seed, Some(flaw)).aborted_live > 0);
        assert!(failed.is_some(), "no trial shows {flaw:?}");
    }
}
