//! An agent beside one of a newer release, whose records these tests append by hand.

use serde_json::{Value as Json, json};

use super::{
    fleet::Fleet,
    throttle, wish,
    world::{Late, client, pool},
};
use crate::model::AgentRule;
use crate::remedy::{
    ActionsChange, ActionsCommand,
    error::Error,
    journal::JournalEntry,
    target::{Target, Value},
};

const ID: &str = "0123456789ab";

fn retention() -> Json {
    json!({"type": "retention", "topic": "orders"})
}

fn append(fleet: &Fleet, format: u32, op: Json) {
    let record = json!({"format": format, "agent": "3-0000000f", "deed": op});
    fleet.world().land(Late::Record(record.to_string().into())).unwrap();
}

/// The newer agent has changed the target from 5 to 7, and its claim lasts this many seconds.
fn with_newer_lease(mut fleet: Fleet, target: Json, seconds: u64) -> Fleet {
    fleet.start(0);
    fleet.run(5);
    let request = json!({
        "id": ID, "policy": "p", "rule": "r", "kind": "newer-kind", "target": {}, "value": 7, "reason": "",
    });
    let claim = json!({
        "want": request, "broker": 3, "aims": [{"target": target, "goal": 7, "pace": null}],
        "length": {"secs": seconds, "nanos": 0}, "budget": 9, "max_shedders": 1,
    });
    let lease = json!({
        "want": request, "earlier": 5, "source": "", "earlier_at": "2027-01-15T08:00:00Z", "ours": [7],
        "phase": "holding", "watch": {"secs": 30, "nanos": 0}, "at": "2027-01-15T08:00:00Z",
    });
    append(&fleet, 2, json!({"claim": claim}));
    append(&fleet, 2, json!({"update": {"target": target, "lease": lease}}));
    fleet
}

fn with_unknown_lease(seconds: u64) -> Fleet {
    with_newer_lease(Fleet::new(1), retention(), seconds)
}

fn records(fleet: &Fleet) -> Vec<Json> {
    let world = fleet.world();
    let topic = world.topic.as_ref().unwrap();
    topic.records.iter().map(|record| serde_json::from_slice(&record.value).unwrap()).collect()
}

/// Renewals fill the topic until it is trimmed. Returns the checkpoint that it then starts with.
fn run_until_trimmed(fleet: &mut Fleet) -> Json {
    fleet.wish(0, [throttle("batch", 300_000)]);
    fleet.run(900);
    assert!(fleet.world().topic.as_ref().unwrap().start > 0);
    records(fleet).remove(0)
}

#[test]
fn a_checkpoint_keeps_a_lease_on_an_unknown_target() {
    let checkpoint = run_until_trimmed(&mut with_unknown_lease(30));
    let entry = &checkpoint["deed"]["checkpoint"]["ledger"]["open"][0];
    assert_eq!((&entry["target"], &entry["lease"]["earlier"]), (&retention(), &json!(5)));
    assert_eq!(entry["lease"]["want"]["kind"], "newer-kind");
}

#[test]
fn only_a_record_that_names_a_newer_target_is_of_format_2() {
    let mut fleet = with_unknown_lease(30);
    assert_eq!(run_until_trimmed(&mut fleet)["format"], 2);
    assert!(records(&fleet)[1..].iter().all(|record| record["format"] == 1));
}

#[test]
fn checkpoints_return_to_format_1_once_the_unknown_lease_is_given_up() {
    let mut fleet = with_unknown_lease(30);
    assert_eq!(
        fleet.change(0, ActionsChange::Release { id: Some(ID.into()), forget: true }),
        [""; 0]
    );
    assert_eq!(run_until_trimmed(&mut fleet)["format"], 1);
}

#[test]
fn a_lease_on_an_unknown_target_is_listed() {
    let leases = with_unknown_lease(600).ask(0, ActionsCommand::List).leases;
    assert_eq!(leases[0].setting, r#"the setting {"topic":"orders","type":"retention"}"#);
    assert!(leases[0].claimed_by.contains(&3));
}

#[test]
fn an_unknown_target_pages_one_lease_after_its_claim_has_ended() {
    let mut fleet = with_unknown_lease(100);
    fleet.run(125);
    assert_eq!(fleet.faults(0), []);
    fleet.run(20);
    assert_eq!(fleet.faults(0), [AgentRule::UndoFailed]);
    assert!(fleet.world().writes.iter().all(|write| write.by.is_none()));
}

#[test]
fn a_claim_on_an_unknown_target_counts_in_the_clusters_budget() {
    let fleet = Fleet::new(1);
    fleet.agent(0).config.remedy.budget = 1;
    let mut fleet = with_newer_lease(fleet, retention(), 600);
    fleet.wish(0, [throttle("batch", 300_000)]);
    assert_eq!(fleet.faults(0), [AgentRule::BudgetSpent]);
}

#[test]
fn a_pause_works_beside_an_unknown_target() {
    let mut fleet = with_unknown_lease(600);
    assert_eq!(fleet.change(0, ActionsChange::Pause), [""; 0]);
    assert!(fleet.ask(0, ActionsCommand::List).paused.is_some());
}

#[test]
fn a_release_of_all_leaves_the_undo_of_an_unknown_target_to_a_newer_agent() {
    let mut fleet = with_unknown_lease(600);
    assert_eq!(fleet.change(0, ActionsChange::Release { id: None, forget: false }).len(), 1);
    assert!(fleet.ask(0, ActionsCommand::List).leases[0].claimed_by.is_empty());
}

#[test]
fn a_journal_gives_a_lost_topic_its_unknown_lease_back() {
    let mut fleet = with_unknown_lease(600);
    fleet.change(0, ActionsChange::Release { id: None, forget: false });
    fleet.kill(0);
    fleet.world().topic = None;
    fleet.start(0);
    fleet.run(10);
    let record = records(&fleet).remove(0);
    assert_eq!((&record["format"], &record["deed"]["recall"]["target"]), (&json!(2), &retention()));
}

#[test]
fn a_dead_hosts_action_of_an_unknown_kind_is_undone_if_its_target_is_known() {
    let mut fleet = with_newer_lease(Fleet::new(1), json!(client("batch")), 30);
    fleet.world().edit(client("batch"), Value::Number(7));
    fleet.run(60);
    assert_eq!(fleet.number(&client("batch")), Some(5));
}

#[test]
fn after_a_downgrade_an_action_of_an_unknown_kind_is_undone() {
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [wish("resize-pool", &[("pool", "copier")], 20)]);
    fleet.kill(0);
    let mut journal = fleet.world().hosts[0].disk.open();
    let (id, mut action) = journal.state().actions.clone().pop_first().unwrap();
    action.request.kind = "newer-kind".into();
    journal.commit(JournalEntry::Action(id, Some(action)));
    fleet.agent(0).is_blind = true;
    fleet.start(0);
    fleet.run(8);
    assert_eq!((fleet.number(&pool(1)), fleet.faults(0)), (None, vec![]));
}

#[test]
fn a_newer_record_that_cannot_be_applied_is_never_trimmed_away() {
    for (format, op) in [(2, json!("newer-operation")), (3, json!("tick"))] {
        let mut fleet = Fleet::of(1);
        fleet.run(5);
        append(&fleet, format, op);
        for _ in 0..100 {
            append(&fleet, 1, json!("tick"));
        }
        fleet.wish(0, [wish("resize-pool", &[("pool", "copier")], 20)]);
        assert!(fleet.obstacle(0).ends_with(&Error::NewerFormat(format).to_string()));
        assert_eq!((records(&fleet).len(), fleet.number(&pool(1))), (101, None));
    }
}

#[test]
fn a_known_target_is_never_read_as_unknown() {
    for target in [client("batch"), pool(1)] {
        assert_eq!(serde_json::from_value::<Target>(json!(target)).unwrap(), target);
    }
}
