use std::collections::BTreeSet;

use super::*;
use crate::export::counters::ENDED_LIMIT;

fn bytes_in() -> Arc<Metric> {
    metric("kafka.topic.io", Kind::Counter, Scope::Topic)
}

/// The points of topic `a`, which is absent for two rounds while `b` goes on.
fn away_and_back(temporality: Temporality) -> [Seen; 3] {
    let (mut fixture, io) = (Fixture::with(temporality), bytes_in());
    let rounds = [Some(5.0), Some(7.0), None, None, Some(21.0)].map(|increase| {
        let a = increase.map(|increase| topic(&io, "a", increase));
        let seen = fixture.round(&a.into_iter().chain([topic(&io, "b", 1.0)]).collect::<Vec<_>>());
        assert_eq!(seen.len(), 1 + usize::from(increase.is_some()), "an absent series is not sent");
        seen.into_iter().find(|point| point.attributes["topic"] == "a")
    });
    rounds.into_iter().flatten().collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_cumulative_counter_that_returns_goes_on_under_the_same_start() {
    let points = away_and_back(Temporality::Cumulative);
    assert_eq!(points.each_ref().map(|point| point.value), [5.0, 12.0, 33.0]);
    assert!(points.iter().all(|point| point.start == points[0].start && point.start < point.time));
    assert!(points.iter().all(|point| point.sum == Some((true, false))));
}

#[test]
fn a_delta_begins_where_its_last_point_ended_even_after_a_gap() {
    let points = away_and_back(Temporality::Delta);
    assert_eq!(points.each_ref().map(|point| point.value), [5.0, 7.0, 21.0]);
    assert_eq!([points[1].start, points[2].start], [points[0].time, points[1].time]);
    assert!(points.iter().all(|point| point.sum == Some((true, true))));
}

#[test]
fn gauges_and_levels_are_never_deltas() {
    let mut fixture = Fixture::with(Temporality::Delta);
    let values = [Kind::Gauge, Kind::Level]
        .map(|kind| topic(&metric(&format!("{kind:?}"), kind, Scope::Topic), "a", -3.0));
    let (first, second) = (fixture.round(&values), fixture.round(&values));
    let forms: Vec<_> = second.iter().map(|point| (point.sum, point.value, point.start)).collect();
    assert_eq!(forms, [(None, -3.0, first[0].start), (Some((false, false)), -3.0, first[0].start)]);
}

#[test]
fn learning_the_identity_is_a_new_start_and_an_upgrade_is_not() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    let known = std::mem::take(&mut fixture.node);
    let upgraded = Node { version: Some("4.4.0".into()), tiered: true, ..known.clone() };
    let [unknown, first, later] = [Node::default(), known, upgraded].map(|node| {
        fixture.node = node;
        fixture.round(&[topic(&bytes_in(), "a", 5.0)]).remove(0)
    });

    assert_eq!(unknown.resource["service.instance.id"], unknown.resource["host.name"]);
    assert!(!unknown.resource.contains_key("kafka.node.id"));
    assert_eq!((first.start, first.value), (unknown.time, 5.0));
    assert_eq!((later.start, later.value), (first.start, 10.0));
    assert_eq!(later.resource, first.resource);
    let expected = [
        ("host.name", &*unknown.resource["host.name"]),
        ("kafka.cluster.id", "c1"),
        ("kafka.node.id", "1"),
        ("service.instance.id", "c1:1"),
        ("service.name", "brokerguard"),
    ];
    assert!(first.resource.iter().map(|(key, value)| (&**key, &**value)).eq(expected));
}

#[test]
fn a_name_may_change_its_kind_and_unit() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    let counter = metric("plugin.thing", Kind::Counter, Scope::Topic);
    let gauge = Arc::new(Metric { kind: Kind::Gauge, unit: "s".into(), ..(*counter).clone() });
    let forms = [(&counter, 2.0), (&gauge, 900.0), (&counter, 3.0)].map(|(metric, value)| {
        let [point] = fixture.round(&[topic(metric, "a", value)]).try_into().unwrap();
        (point.sum.is_some(), point.unit, point.value)
    });
    assert_eq!(
        forms,
        [(true, "By".into(), 2.0), (false, "s".into(), 900.0), (true, "By".into(), 5.0)]
    );
}

/// The start and value of the first of each round's points, with rounds at the given seconds.
fn firsts(rounds: &[(u64, &[Value])]) -> Vec<(u64, f64)> {
    let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let mut counters = Counters::new(Temporality::Cumulative, time(100));
    let mut firsts = Vec::new();
    for (at, values) in rounds {
        counters.round(time(*at), |counters| {
            let points = values.iter().map(|&(ref metric, ref labels, increase)| {
                counters.point(Sample { metric, labels, value: 0.0, increase })
            });
            let first = points.collect::<Vec<_>>()[0];
            firsts.push((first.start.duration_since(time(0)).unwrap().as_secs(), first.value));
        });
    }
    firsts
}

#[test]
fn ended_counters_are_forgotten_only_together_with_their_start() {
    let io = bytes_in();
    let many: Vec<_> = (0..ENDED_LIMIT + 2).map(|name| topic(&io, name, 1.0)).collect();
    let after_ending = |ended| {
        let left = &many[..many.len() - ended];
        firsts(&[(110, &many), (120, left), (130, left)])[2]
    };
    assert_eq!(after_ending(ENDED_LIMIT), (100, 3.0));
    assert_eq!(after_ending(ENDED_LIMIT + 1), (120, 1.0));
}

#[test]
fn a_clock_that_is_set_back_begins_a_new_start() {
    let one = [topic(&bytes_in(), "a", 1.0)];
    assert_eq!(firsts(&[(110, &one), (50, &one), (60, &one)]), [(100, 1.0), (50, 1.0), (50, 2.0)]);
}

#[test]
fn a_large_round_goes_in_small_requests_with_every_series_apart() {
    let (mut fixture, io) = (Fixture::with(Temporality::Delta), bytes_in());
    let name = |number| format!("{number:0width$}", width = if number < 6_000 { 1 } else { 249 });
    fixture.push(&(0..10_000).map(|number| topic(&io, name(number), 1.0)).collect::<Vec<_>>());

    let requests = fixture.drain();
    assert!(requests.iter().any(|request| request.items > 2_000));
    assert!(requests.iter().all(|request| request.body.plain().unwrap().len() < 300_000));
    let seen: Vec<_> = requests.iter().flat_map(decode).collect();
    let names: BTreeSet<_> = seen.iter().map(|point| &point.attributes["topic"]).collect();
    assert_eq!((seen.len(), names.len()), (10_000, 10_000));
    assert!(seen.iter().all(|point| (point.start, point.time) == (seen[0].start, seen[0].time)));
}

#[test]
fn an_invalid_series_is_dropped_alone() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    let bad = Metric { unit: "µs".into(), ..(*metric("bad", Kind::Gauge, Scope::Topic)).clone() };
    let seen = fixture.round(&[topic(&Arc::new(bad), "a", 1.0), topic(&bytes_in(), "a", 1.0)]);
    assert_eq!(seen.iter().map(|point| &point.name).collect::<Vec<_>>(), ["kafka.topic.io"]);
    assert_eq!(fixture.readings(), [("invalid".into(), 1.0), ("sent".into(), 1.0)].into());
    assert!(fixture.exporter.problem().unwrap().contains("63 ASCII"));
}

#[test]
fn each_value_keeps_to_its_series_whether_or_not_the_series_change() {
    let (mut fixture, mut random) =
        (Fixture::with(Temporality::Delta), fastrand::Rng::with_seed(1));
    let metrics = [bytes_in(), metric("kafka.topic.size", Kind::Level, Scope::Topic)];
    let mut topics = Vec::from_iter(0..20);
    for _ in 0..50 {
        if random.bool() {
            topics[random.usize(..20)] += 20;
        }
        let all = metrics.iter().flat_map(|metric| topics.iter().map(move |name| (metric, name)));
        let values =
            Vec::from_iter(all.map(|(metric, name)| topic(metric, name, random.u8(..3).into())));
        let sent = values.iter().map(|(metric, labels, value)| {
            ((metric.name.to_string(), labels.get("topic").unwrap().to_owned()), *value)
        });
        let seen = fixture.round(&values).into_iter();
        let seen = seen.map(|point| ((point.name, point.attributes["topic"].clone()), point.value));
        assert_eq!(BTreeMap::from_iter(seen), BTreeMap::from_iter(sent));
    }
}

#[test]
fn each_series_that_ends_is_marked_once_with_its_last_value() {
    let (mut fixture, mut random) =
        (Fixture::with(Temporality::Cumulative), fastrand::Rng::with_seed(3));
    let size = metric("kafka.topic.size", Kind::Level, Scope::Topic);
    let mut before = BTreeSet::new();
    for _ in 0..10 {
        // The long names spread a round over several requests, whose bounds then move.
        let topics = BTreeSet::from_iter((0..2_000_u32).filter(|_| random.u8(..50) > 0));
        let values =
            topics.iter().map(|&number| topic(&size, format!("{number:0249}"), number.into()));
        fixture.push(&Vec::from_iter(values));
        let seen = Vec::from_iter(fixture.drain().iter().flat_map(decode));
        assert!(seen.iter().all(|point| point.time == seen[0].time));

        let mut marked = Vec::new();
        for point in seen.iter().filter(|point| point.ended) {
            assert_eq!(point.attributes["topic"].parse(), Ok(point.value));
            marked.push(point.value as u32);
        }
        marked.sort();
        assert_eq!(marked, Vec::from_iter(before.difference(&topics).copied()));
        before = topics;
    }
}

#[test]
fn a_new_identity_ends_the_series_of_the_old_one() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    let values = [topic(&bytes_in(), "a", 5.0)];
    fixture.round(&values);
    fixture.node.node_id = Some(2);
    fixture.push(&values);
    let seen = fixture.drain().into_iter().flat_map(|request| decode(&request));
    let seen =
        Vec::from_iter(seen.map(|point| (point.resource["kafka.node.id"].clone(), point.ended)));
    assert_eq!(seen, [("1".into(), true), ("2".into(), false)]);
}

#[test]
fn a_delta_that_ends_is_not_sent_again() {
    let mut fixture = Fixture::with(Temporality::Delta);
    fixture.round(&[topic(&bytes_in(), "a", 5.0)]);
    fixture.push(&[]);
    assert!(fixture.drain().is_empty());
}

#[test]
fn a_name_or_value_that_opentelemetry_forbids_is_counted_as_invalid() {
    let long = "n".repeat(256);
    for (name, value) in [("9a", 1.0), ("a b", 1.0), (&long, 1.0), ("a", f64::NAN)] {
        let mut fixture = Fixture::with(Temporality::Cumulative);
        fixture.round(&[topic(&metric(name, Kind::Gauge, Scope::Topic), "a", value)]);
        assert_eq!(fixture.readings(), [("invalid".into(), 1.0)].into(), "{name}");
    }
}

#[test]
fn a_point_has_no_label_of_an_earlier_point() {
    let mut fixture = Fixture::with(Temporality::Delta);
    let all = [("group", "a long name"), ("partition", "1"), ("topic", "t")];
    for labels in [&all[..], &all[2..], &[], &all[..2]] {
        let seen = fixture.round(&[(bytes_in(), Labels::new(labels.iter().copied()), 1.0)]);
        let attributes = seen[0].attributes.iter().map(|(key, value)| (&**key, &**value));
        assert_eq!(Vec::from_iter(attributes), labels);
    }
}
