use super::*;
use crate::{
    cluster::{
        fuzz::FORMAT_1,
        record::{Decoded, Header, MAX_BYTES, decode, encode, node_of},
    },
    model::{Node, NoticeClaim, NoticeStage},
    series::Store,
};

fn read(node_id: i32, value: &[u8]) -> (Header, Arc<Summary>) {
    match decode(node_id, value, at(1000)) {
        Decoded::Summary(header, summary) => (header, summary),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_first_format_opens_and_is_written_the_same() {
    let (header, summary) = read(2, FORMAT_1.as_bytes());
    assert_eq!((header.run, header.valid_for.as_secs()), (7, 45));
    assert_eq!((summary.findings[0].since, summary.maintenance_until), (at(880), Some(at(1600))));
    assert_eq!(summary.figure("kafka.peer.network.rate", &[("direction", "in")]), Some(1500.5));
    assert_eq!(String::from_utf8(encode(&header, &summary, at(1000))).unwrap(), FORMAT_1.trim());
}

#[test]
fn a_new_field_is_passed_over_and_any_other_change_is_unknown() {
    let changed = |old: &str, new: &str| {
        assert!(FORMAT_1.contains(old));
        decode(2, FORMAT_1.replacen(old, new, 1).as_bytes(), at(0))
    };
    assert!(matches!(changed(r#""run""#, r#""later":[1],"run""#), Decoded::Summary(..)));
    assert_eq!(changed(r#""format":1"#, r#""format":2"#), Decoded::NewerFormat);
    assert_eq!(changed(r#""node":2"#, r#""node":3"#), Decoded::Unreadable);
    assert_eq!(changed(r#""health":"critical","#, ""), Decoded::Unreadable);
    assert_eq!(changed("kafka-2", &"x".repeat(MAX_BYTES)), Decoded::Unreadable);
}

#[test]
fn a_node_has_one_key() {
    let nodes = ["0", "12", "012", "+1", "-1", ""].map(|it| node_of(it.as_bytes()));
    assert_eq!(nodes, [Some(0), Some(12), None, None, None, None]);
}

#[test]
fn the_most_severe_findings_survive_the_size_limit() {
    let long = "é".repeat(5000);
    let one = |rule, severity, n: u32| Alert {
        summary: long.clone(),
        advice: long.clone(),
        rank: n,
        ..finding(rule, severity, &[("topic", &format!("{n:0>200}"))])
    };
    let mut alerts = Vec::from_iter((0..500).map(|n| one("copy-lag", Severity::Warning, n)));
    alerts.push(finding("huge", Severity::Critical, &[("topic", &long)]));
    alerts.extend((0..3).map(|n| one("under-min-isr", Severity::Critical, n)));
    alerts.push(Alert { shadow: true, ..finding("trial", Severity::Critical, &[]) });
    let claim = NoticeClaim {
        key: u64::MAX,
        severity: Severity::Critical,
        stage: NoticeStage::EndFailing,
        first_hand: true,
    };
    let round = OwnRound {
        at: at(0),
        host: "kafka-1",
        node: &Node { node_id: Some(1), ..Node::default() },
        health: Health::Critical,
        alerts: &alerts,
        policies: &vec![Default::default(); 500],
        maintenance: None,
        claims: &vec![claim; NoticeClaim::LIMIT],
        store: &Store::default(),
    };
    let own = Own::of(&round, &mut Figures::default()).unwrap();
    let value = encode(&Header::default(), &own.summary, at(0));
    assert!(value.len() <= MAX_BYTES);
    let (_, summary) = read(1, &value);
    assert!(summary.findings[..3].iter().all(|it| &*it.rule == "under-min-isr"));
    assert!(summary.findings[0].summary.ends_with('…'));
    assert_eq!(summary.findings.len() + summary.findings_left_out, 504);
    assert_eq!(summary.claims.len(), NoticeClaim::LIMIT);
}

#[test]
fn damaged_records_are_read_safely() {
    let mut random = fastrand::Rng::with_seed(1);
    let seeds = fuzz::seeds();
    for _ in 0..2_000 {
        let mut input = seeds[random.usize(..seeds.len())].clone();
        let place = random.usize(..input.len());
        match random.u8(..3) {
            0 => input[place] = random.u8(..),
            1 => _ = input.splice(place..place, *b"9999999"),
            _ => _ = input.splice(place..place, *br"\u001b"),
        }
        fuzz::check(&input);
    }
}
