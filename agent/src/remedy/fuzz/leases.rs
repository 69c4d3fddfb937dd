//! An input is a lease topic: on each line the broker's time in seconds, a space and a record.
//! Offsets are the lines' numbers.

use crate::{
    kafka::Record,
    remedy::{
        lease::{Lease, LeaseLog, LeaseTable, step},
        target::Observed,
    },
    series::WallTime,
};

const FORMAT_1: &str = include_str!("../../../../tests/fixtures/leases-1.jsonl");
const EPOCH: u64 = 1_800_000_000;

/// Stretches of the fixture, and the operations that it lacks. Each also has all its durations at 0, and
/// at the greatest.
pub fn seeds() -> Vec<Vec<u8>> {
    let line = |text| {
        let (_, at, record): (i64, WallTime, serde_json::Value) =
            serde_json::from_str(text).unwrap();
        format!("{} {record}\n", at.as_millis() / 1000 - EPOCH)
    };
    let lines = Vec::from_iter(FORMAT_1.lines().map(line));
    let checkpoint = lines[0].replace(r#""offset":41"#, r#""offset":0"#);
    let mut logs = Vec::from_iter(lines[1..].chunks(4).map(|it| checkpoint.clone() + &it.concat()));

    let (claim, update) = (&lines[1], &lines[7]);
    let op = |op: &str| format!("120 {{\"format\":1,\"agent\":\"1-00000000\",\"deed\":{op}}}\n");
    let withdraw = |withdrawal| {
        op(&format!(r#"{{"withdraw":{{"action":"adf374453316","ending":{withdrawal}}}}}"#))
    };
    let recover = update.replace(r#""update""#, r#""recall""#);
    let barred = r#"{"barred":{"length":{"secs":9,"nanos":0},"why":""}}"#;
    logs.extend([
        format!("{claim}{recover}{recover}{}{}", withdraw(r#""parked""#), op(r#""tick""#)),
        format!("{claim}{}{claim}{}", withdraw(barred), op(r#""resume""#)),
    ]);
    let with_durations = |log: &str, seconds: u64| {
        let parts = log.split(r#""secs":"#).enumerate().map(|(index, part)| match index {
            0 => part,
            _ => part.trim_start_matches(|c: char| c.is_ascii_digit()),
        });
        Vec::from_iter(parts).join(&format!(r#""secs":{seconds}"#))
    };
    let forms = |log: String| [with_durations(&log, 0), with_durations(&log, u64::MAX), log];
    logs.into_iter().flat_map(forms).map(String::into_bytes).collect()
}

pub fn check(input: &[u8]) -> bool {
    let records = input.split(|&byte| byte == b'\n').zip(0..).filter_map(record);
    let records = Vec::from_iter(records);
    let (earlier, later) = records.split_at(records.len() / 2);
    let mut whole = LeaseLog::default();
    let mut taken = apply(&mut whole, earlier);

    // One who starts from a checkpoint must come to the same table as one who read it all.
    let mut joined = LeaseLog::default();
    joined.table = serde_json::from_slice(&serde_json::to_vec(&whole.table).unwrap()).unwrap();
    taken |= apply(&mut whole, later);
    apply(&mut joined, later);
    assert_eq!(joined.table, whole.table);

    decide_each_step(&whole.table);
    taken
}

fn record((line, offset): (&[u8], i64)) -> Option<Record> {
    let (time, value) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
    let seconds = EPOCH.saturating_add_signed(str::from_utf8(time).ok()?.parse().ok()?);
    let at = WallTime::from_millis(seconds.saturating_mul(1000));
    Some(Record { offset, at, key: Vec::new(), value: value.into() })
}

fn apply(log: &mut LeaseLog, records: &[Record]) -> bool {
    let mut taken = false;
    for record in records {
        let before = log.table.now;
        taken |= log.apply(record, 0);
        assert!(log.table.now >= before);
    }
    taken
}

fn decide_each_step(table: &LeaseTable) {
    for target in table.targets() {
        let goals = Vec::from_iter(table.claims_on(target).map(|(_, goal)| goal.clone()));
        let lease = table.lease(target);
        let values = lease.iter().flat_map(|it| [it.original.clone(), it.intended().clone()]);
        for value in values.chain([Default::default()]) {
            let observed = Observed { value, inherited: Some(10), ..Observed::default() };
            for now in [table.now, WallTime::from_millis(u64::MAX)] {
                step::decide(lease, &goals, &observed, Lease::default(), now);
            }
        }
    }
}
