//! A target for `scripts/fuzz`. An input is the topic of summaries: on each line the broker's time
//! in seconds, the key and the value, with a space between them.

use std::time::Duration;

use super::{
    ClusterStatus, Evidence, PeerEvents,
    record::{self, Decoded, Header},
    table::Table,
};
use crate::{
    kafka::Record,
    model::{ClusterView, text::printable},
    series::{Timestamp, WallTime},
};

pub(super) const FORMAT_1: &str = include_str!("../../../tests/fixtures/summary-1.json");
const NOW: u64 = 1_800_000_000_000;

pub fn seeds() -> Vec<Vec<u8>> {
    let one = FORMAT_1.trim();
    let other = one.replace(r#""run":7"#, r#""run":8"#);
    let largest = one.replace(":45,", ":4294967295,").replace(":120,", ":4294967295,");
    let logs = [
        format!("100 2 {one}"),
        format!("90 2 {one}\n95 2 {other}\n100 2 {one}"),
        format!("0 2 {largest}\n100 3 {{\"format\":2}}\n100 4 \n100 x y"),
    ];
    logs.map(String::into_bytes).into()
}

pub fn check(input: &[u8]) -> bool {
    let now = Timestamp::from_millis(NOW);
    let records = input.split(|&byte| byte == b'\n').zip(0..).filter_map(parse);
    let mut table = Table::default();
    table.same_moment = Some((WallTime::from_millis(100_000), now));
    table.apply(&Vec::from_iter(records), now);

    let peers = table.peers(now, Duration::MAX);
    let is_taken = !peers.is_empty();
    let view = ClusterView::Known(peers);
    for summary in view.summaries() {
        assert_eq!(printable(&summary.host), summary.host);
        assert!(summary.findings.is_sorted_by(|a, b| a.severity >= b.severity));
        assert!(summary.figures.iter().all(|figure| figure.value.is_finite()));

        let written = record::encode(&Header::default(), summary, now);
        let Decoded::Summary(_, again) = record::decode(summary.node_id, &written, now) else {
            panic!("what was read cannot be written");
        };
        assert_eq!(again.health, summary.health);
    }
    PeerEvents::default().advance(&view, now);
    let status =
        ClusterStatus::new(&Evidence { at: now, view: Some(&view), ..Evidence::default() });
    serde_json::to_vec(&status).expect("a status that is JSON");
    is_taken
}

fn parse((line, offset): (&[u8], i64)) -> Option<Record> {
    let mut parts = line.splitn(3, |&byte| byte == b' ');
    let seconds: u64 = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    let at = WallTime::from_millis(seconds.saturating_mul(1000));
    Some(Record { offset, at, key: parts.next()?.into(), value: parts.next()?.into() })
}

#[test]
fn every_seed_is_taken() {
    assert!(seeds().iter().all(|seed| check(seed)));
}
