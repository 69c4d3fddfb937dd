//! What a release has stored opens whole in every later one.

use std::fs;

use super::{
    fleet::Fleet,
    wish,
    world::{client, order, pool},
};
use crate::{
    kafka::{Fetched, Record},
    remedy::{ActionsCommand, journal::JournalEntry, lease::LeaseOp, target::Value},
    series::WallTime,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

/// The cluster as the fixtures' agent left it.
fn left_behind() -> Fleet {
    let fleet = Fleet::new(1);
    fleet.world().advance(200_000);
    fleet.world().edit(client("batch"), Value::Number(300_000));
    fleet.world().edit(pool(1), Value::Number(20));
    fleet.world().edit(order(0), Value::Order(vec![2, 1, 3]));
    fleet.world().advance(201_000);
    fleet
}

fn is_put_back(fleet: &mut Fleet, host: usize) {
    fleet.start(host);
    fleet.run(90);
    assert_eq!((fleet.number(&client("batch")), fleet.number(&pool(1))), (Some(900_000), None));
    assert_eq!(fleet.values()[&order(0)], Value::Order(vec![1, 2, 3]));
    assert_eq!(fleet.ask(host, ActionsCommand::List).paused.unwrap().by, "ops");
}

fn topic(lines: &str) -> Option<Fetched> {
    let record = |line| {
        let (offset, at, value): (i64, WallTime, serde_json::Value) =
            serde_json::from_str(line).unwrap();
        Record { offset, at, key: Vec::new(), value: value.to_string().into() }
    };
    let records = Vec::from_iter(lines.lines().map(record));
    Some(Fetched {
        topic_id: 1,
        start: records[0].offset,
        end: records.last()?.offset + 1,
        records,
    })
}

#[test]
fn a_journal_of_format_1_is_enough_to_undo() {
    let mut fleet = left_behind();
    let disk = fleet.world().hosts[0].disk.clone();
    disk.state().bytes = fs::read(format!("{FIXTURES}/journal-1")).unwrap();
    let journal = disk.open();
    assert_eq!(journal.state().hooks.cooldowns["drain"].1, "it ended");
    assert_eq!(journal.active_requests().len(), 3);
    assert!(journal.history().unwrap().iter().any(|event| event.to_string() == "paused, by ops"));
    is_put_back(&mut fleet, 0);
}

#[test]
fn a_lease_topic_of_format_1_is_enough_to_undo() {
    let mut fleet = left_behind();
    fleet.world().topic = topic(&fs::read_to_string(format!("{FIXTURES}/leases-1.jsonl")).unwrap());
    is_put_back(&mut fleet, 1);
}

#[test]
fn a_record_that_no_agent_wrote_is_skipped() {
    let mut fleet = Fleet::of(1);
    fleet.world().topic = topic(r#"[0, "2027-01-15T08:00:00Z", {"deed": 5}]"#);
    fleet.wish(0, [wish("resize-pool", &[("pool", "copier")], 20)]);
    assert_eq!(fleet.number(&pool(1)), Some(20));
}

#[test]
fn each_lease_operation_is_written_as_in_the_fixture() {
    for line in fs::read_to_string(format!("{FIXTURES}/leases-1.jsonl")).unwrap().lines() {
        let stored = line.split_once(r#""deed":"#).unwrap().1.strip_suffix("}]").unwrap();
        let op: LeaseOp = serde_json::from_str(stored).unwrap();
        // The fixture's checkpoint is older than this field.
        let written = serde_json::to_string(&op).unwrap().replace(r#""began":null,"#, "");
        assert_eq!(written, stored);
    }
}

#[test]
fn each_journal_entry_is_written_as_in_the_fixture() {
    let journal = fs::read_to_string(format!("{FIXTURES}/journal-1")).unwrap();
    let entries = journal.lines().filter_map(|line| line.split_once(r#""entry":"#));
    let entries = Vec::from_iter(entries.map(|(_, rest)| rest.strip_suffix('}').unwrap()));
    assert!(entries.len() > 50);
    for stored in entries {
        let entry: JournalEntry = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&entry).unwrap(), stored);
    }
}
