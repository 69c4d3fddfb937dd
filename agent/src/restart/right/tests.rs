//! The races and the faults are in the schedules. These are the format and untrusted records.

use super::table::StopTable;
use crate::series::WallTime;

const ID: &str = "2027-01-15T08:00:00.000Z";

fn at(seconds: u64) -> WallTime {
    WallTime::from_millis(1_800_000_000_000 + seconds * 1000)
}

fn ask(node: i32) -> String {
    format!(r#"{{"format":1,"node":{node},"op":{{"ask":{{"id":"{ID}","attempt":1}}}}}}"#)
}

fn take(node: i32, attempt: &str, seconds: u64, who: &str) -> String {
    format!(
        r#"{{"format":1,"node":{node},"op":{{"take":{{"id":"{ID}","attempt":{attempt},"length":{{"secs":{seconds},"nanos":0}},"forced":false,"who":"{who}","reason":null,"rack":"a"}}}}}}"#
    )
}

fn end(node: i32) -> String {
    format!(
        r#"{{"format":1,"node":{node},"op":{{"end":{{"ids":["{ID}"],"grace":{{"secs":120,"nanos":0}}}}}}}}"#
    )
}

fn applied(records: &[String]) -> (StopTable, Vec<bool>) {
    let mut table = StopTable::default();
    let taken = (0..).zip(records).map(|(time, it)| table.apply(at(time), it.as_bytes())).collect();
    (table, taken)
}

#[test]
fn of_two_that_asked_together_the_first_to_take_wins() {
    let (table, taken) = applied(&[ask(1), ask(2), take(2, "1", 60, "bo"), take(1, "1", 60, "al")]);
    assert_eq!(taken, [true, true, true, false]);
    let held = table.rights(at(61)).held;
    assert_eq!((held.len(), held[0].node_id, &*held[0].who, held[0].forced), (1, 2, "bo", false));
    assert!(table.rights(at(62)).held.is_empty());
}

#[test]
fn an_end_frees_only_its_own_node_and_keeps_the_grace() {
    let (table, _) = applied(&[take(1, "null", 600, "al"), take(2, "null", 600, "bo"), end(1)]);
    let rights = table.rights(at(3));
    assert_eq!((rights.held[0].node_id, rights.held[0].forced), (2, true));
    assert_eq!((rights.over[0].ended, rights.over[0].silenced_until), (Some(at(2)), at(122)));
}

#[test]
fn what_a_stranger_wrote_is_skipped_or_cut_to_size() {
    let loud = format!("\\u001b[2J{}", "x".repeat(1000));
    let huge = take(2, "null", 60, &"x".repeat(10_000));
    let (table, taken) =
        applied(&["".into(), "[1]".into(), huge, take(1, "null", u64::MAX, &loud)]);
    assert_eq!(taken, [false, false, false, true]);
    let lease = &table.rights(at(4)).held[0];
    assert!(lease.who.starts_with("\\u{1b}[2J") && lease.who.chars().count() == 201);
    assert_eq!(lease.until, at(3 + 24 * 3600));

    let flood = Vec::from_iter((0..3_000).map(|node| take(node, "null", 86_400, "")));
    assert_eq!(applied(&flood).0.rights(at(3_000)).held.len(), 1_000);
}

#[test]
fn a_later_format_may_be_a_right_for_a_day() {
    let (table, taken) = applied(&[ask(1), r#"{"format":2}"#.into(), take(1, "1", 60, "al")]);
    assert_eq!(taken, [true, false, false]);
    assert!(!table.is_complete(at(24 * 3600)) && table.is_complete(at(24 * 3600 + 1)));
}
