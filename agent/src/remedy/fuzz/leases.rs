//! An input is a lease topic: on each line the broker's time in seconds, a space and a record.
//! Offsets are the lines' numbers.

use crate::{
    kafka::Record,
    remedy::{
        lease::{Lease, Ledger, Log, step},
        target::Seen,
    },
    series::Timestamp,
};

const FORMAT_1: &str = include_str!("../../../../tests/fixtures/leases-1.jsonl");
const EPOCH: u64 = 1_800_000_000;

/// Stretches of the fixture, and the deeds that it lacks. Each also has all its durations at 0, and
/// at the greatest.
pub fn seeds() -> Vec<Vec<u8>> {
    let line = |text| {
        let (_, at, record): (i64, Timestamp, serde_json::Value) =
            serde_json::from_str(text).unwrap();
        format!("{} {record}\n", at.as_millis() / 1000 - EPOCH)
    };
    let lines = Vec::from_iter(FORMAT_1.lines().map(line));
    let checkpoint = lines[0].replace(r#""offset":41"#, r#""offset":0"#);
    let mut logs = Vec::from_iter(lines[1..].chunks(4).map(|it| checkpoint.clone() + &it.concat()));

    let (claim, update) = (&lines[1], &lines[7]);
    let deed =
        |deed: &str| format!("120 {{\"format\":1,\"agent\":\"1-00000000\",\"deed\":{deed}}}\n");
    let withdraw =
        |ending| deed(&format!(r#"{{"withdraw":{{"action":"adf374453316","ending":{ending}}}}}"#));
    let recall = update.replace(r#""update""#, r#""recall""#);
    let barred = r#"{"barred":{"length":{"secs":9,"nanos":0},"why":""}}"#;
    logs.extend([
        format!("{claim}{recall}{recall}{}{}", withdraw(r#""parked""#), deed(r#""tick""#)),
        format!("{claim}{}{claim}{}", withdraw(barred), deed(r#""resume""#)),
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
    let mut whole = Log::default();
    let mut taken = fold(&mut whole, earlier);

    // One who starts from a checkpoint must come to the same ledger as one who read it all.
    let mut joined = Log::default();
    joined.ledger = serde_json::from_slice(&serde_json::to_vec(&whole.ledger).unwrap()).unwrap();
    taken |= fold(&mut whole, later);
    fold(&mut joined, later);
    assert_eq!(joined.ledger, whole.ledger);

    decide_each_step(&whole.ledger);
    taken
}

fn record((line, offset): (&[u8], i64)) -> Option<Record> {
    let (time, value) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
    let seconds = EPOCH.saturating_add_signed(str::from_utf8(time).ok()?.parse().ok()?);
    let at = Timestamp::from_millis(seconds.saturating_mul(1000));
    Some(Record { offset, at, value: value.into() })
}

fn fold(log: &mut Log, records: &[Record]) -> bool {
    let mut taken = false;
    for record in records {
        let before = log.ledger.now;
        taken |= log.fold(record.clone(), 0);
        assert!(log.ledger.now >= before);
    }
    taken
}

fn decide_each_step(ledger: &Ledger) {
    let claimed = ledger.claims.iter().flat_map(|each| &each.claim.aims).map(|aim| &aim.target);
    for target in claimed.chain(ledger.open.iter().map(|open| &open.target)) {
        let aims = Vec::from_iter(ledger.claims_on(target).map(|(_, aim)| aim));
        let lease = ledger.lease(target).map(|open| &open.lease);
        let values = lease.iter().flat_map(|it| [it.earlier.clone(), it.intended().clone()]);
        for value in values.chain([Default::default()]) {
            let seen = Seen { value, beneath: Some(10), ..Seen::default() };
            for now in [ledger.now, Timestamp::from_millis(u64::MAX)] {
                step::decide(lease, &aims, &seen, Lease::default(), now);
            }
        }
    }
}
