use super::{fuzz::FORMAT_1, *};
use crate::series::{Coverage, Metric, Reading, Timestamp};

/// What the fixture holds: every field changes at some point, and round 5 is lost.
fn frames() -> Vec<Frame> {
    let metric = |name, kind| Metric::own(name, kind, "", "");
    let topic = |name| Labels::new([("topic", name), ("direction", "in")]);
    let frame = |number: u64| {
        let lost_copies = if (3..9).contains(&number) { 2.0 } else { 0.0 };
        let topics = ["orders", "a \"b\"\n", "é"].into_iter().take(number as usize % 4);
        let mut readings = vec![
            Reading::single(&metric("kafka.partition.under_replicated", Kind::Level), lost_copies),
            Reading::new(
                &metric("kafka.topic.io", Kind::Counter),
                if number == 4 { Coverage::Partial } else { Coverage::Complete },
                topics.map(|name| (topic(name), 0.1 * number as f64)),
            ),
        ];
        let absent = Reading::complete(&metric("kafka.replica.out_of_sync", Kind::Gauge), []);
        readings.extend((number > 1).then_some(absent));
        let settings = [("retention.ms".to_owned(), (number / 6).to_string())];
        let snapshot = Snapshot {
            at: Timestamp::from_millis(1_767_225_600_000 + number * 10_000),
            node: Node { node_id: Some(7), broker: number > 1, ..Node::default() },
            listener: match number {
                4 => Sight::Blind { cause: "login".into(), reason: "refused".into() },
                6 => Sight::Silent { reason: "timed out".into() },
                _ => Sight::Clear,
            },
            topics: Arc::new([("orders".to_owned(), settings.into())].into()),
            readings,
            ..Snapshot::default()
        };
        Frame { number, interval: Duration::from_secs(10), snapshot }
    };
    (1..=13).filter(|&number| number != 5).map(frame).collect()
}

fn file(lines: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let header = serde_json::to_vec(&Header::default()).unwrap();
    std::iter::once(header).chain(lines).flat_map(|line| seal(&line).unwrap()).collect()
}

fn write(frames: Vec<Frame>) -> Vec<u8> {
    let mut encoder = Encoder::default();
    file(frames.into_iter().map(|frame| serde_json::to_vec(&encoder.line(frame)).unwrap()))
}

fn shown(frames: &[Frame]) -> Vec<String> {
    frames.iter().map(|frame| format!("{frame:?}")).collect()
}

/// The rounds, and whether the file was torn.
fn read(bytes: &[u8]) -> Result<(Vec<String>, bool), Error> {
    let (mut reader, mut frames) = (Reader::new(bytes)?, Vec::new());
    while let Some(frame) = reader.next_round()? {
        frames.push(frame.clone());
    }
    Ok((shown(&frames), reader.torn().is_some()))
}

#[test]
fn format_1_still_opens() {
    assert_eq!(read(FORMAT_1).unwrap(), (shown(&frames()), false));
}

#[test]
fn every_round_and_every_digit_comes_back() {
    let (mut random, mut frames) = (fastrand::Rng::with_seed(1), frames());
    for (_, value) in frames.iter_mut().flat_map(|frame| &mut frame.snapshot.readings[1].values) {
        *value = f64::from_bits(random.u64(..f64::MAX.to_bits()));
    }
    assert_eq!(read(&write(frames.clone())).unwrap(), (shown(&frames), false));
}

#[test]
fn a_round_in_which_nothing_changed_holds_only_its_time() {
    let (mut encoder, frame) = (Encoder::default(), frames().remove(2));
    encoder.line(frame.clone());
    let line = serde_json::to_string(&encoder.line(frame)).unwrap();
    assert_eq!(line, r#"{"round":3,"at":1767225630000,"interval":10000}"#);
}

#[test]
fn a_file_cut_or_damaged_anywhere_gives_only_whole_rounds() {
    let (whole, all) = (write(frames()), shown(&frames()));
    let ends: Vec<_> = (0..=all.len()).map(|count| write(frames()[..count].into()).len()).collect();
    for place in ends[0]..whole.len() {
        let kept = ends.iter().filter(|&&end| end <= place).count() - 1;
        assert_eq!(read(&whole[..place]).unwrap(), (all[..kept].into(), !ends.contains(&place)));

        let mut damaged = whole.clone();
        damaged[place] ^= 4;
        // Some bits of a gzip header mean nothing.
        let (rounds, torn) = read(&damaged).unwrap();
        assert_eq!(rounds, all[..if torn { kept } else { all.len() }]);
    }
}

#[test]
fn what_is_no_recording_or_is_too_new_is_named() {
    for other in [&b""[..], b"interval = '1s'", &seal(b"{}").unwrap()] {
        assert!(matches!(read(other), Err(Error::NoRecording)));
    }
    let newer = seal(br#"{"format": "brokerguard-recording", "version": 2}"#).unwrap();
    assert!(matches!(read(&newer), Err(Error::Newer(2))));
}

#[test]
fn a_round_that_makes_no_sense_is_refused() {
    let many = format!(r#""labels": {{"0": [{}{{}}]}}"#, "{},".repeat(SERIES));
    for (rest, fault) in [
        (r#""labels": {"1": []}"#, "has no series 1"),
        (r#""partial": [18446744073709551615]"#, "has no series"),
        (r#""labels": {"0": [{}]}"#, "lacks a finite value"),
        (r#""labels": {"0": [{}]}, "values": {"0": "inf"}"#, "lacks a finite value"),
        (r#""values": {"0": "1"}"#, "more values than labels"),
        (&many, "more than the limit of 2000000 items"),
    ] {
        let line = format!(
            r#"{{"round": 1, "at": 1, "interval": 1, "series": [["a", "gauge"]], {rest}}}"#
        );
        let refusal = read(&file([line.into()])).unwrap_err().to_string();
        assert!(refusal.starts_with("line 2") && refusal.contains(fault), "{refusal}");
    }
    let backwards = write(frames().into_iter().rev().collect());
    assert!(read(&backwards).unwrap_err().to_string().contains("does not follow"));
}

#[test]
fn what_piles_up_from_line_to_line_is_bounded() {
    let sets = |count| vec!["{}"; count].join(",");
    let round = |number: usize, count| {
        let series =
            if number == 1 { r#""series": [["a", "gauge"], ["b", "gauge"]],"# } else { "" };
        let (place, labels, values) = (number - 1, sets(count), "0 ".repeat(count));
        Vec::from(format!(
            r#"{{"round": {number}, "at": {number}, "interval": 1, {series}
                "labels": {{"{place}": [{labels}]}}, "values": {{"{place}": "{values}"}}}}"#
        ))
    };
    let bytes = file([round(1, SERIES / 2), round(2, SERIES / 2 + 1)]);
    let mut reader = Reader::new(&bytes[..]).unwrap();
    assert!(reader.next_round().is_ok());
    assert!(reader.next_round().unwrap_err().to_string().contains("limit of 1000000 series"));
}

#[test]
fn an_interval_that_no_agent_has_and_time_that_stands_still_are_refused() {
    let round = |number: u64, interval: u64| {
        Vec::from(format!(r#"{{"round": {number}, "at": 5, "interval": {interval}}}"#))
    };
    let refusal = |lines: &[Vec<u8>]| read(&file(lines.to_vec())).unwrap_err().to_string();
    assert!(refusal(&[round(1, u64::MAX)]).contains("limit of 1h"));
    assert!(refusal(&[round(1, 3_600_000), round(2, 1)]).starts_with("line 3 is not a round"));
}

#[test]
fn a_small_file_that_unpacks_to_a_huge_line_is_refused() {
    let bomb = file([vec![b'['; LINE_BYTES as usize]]);
    assert!(bomb.len() < 100_000);
    assert!(matches!(read(&bomb), Err(Error::TooLarge(2))));
}
