use std::{collections::BTreeSet, time::Instant};

use super::*;
use crate::export::stats::{Condition, ExportStats};

fn in_memory(memory: u64) -> Queue {
    Queue::new(Limits { memory, ..Limits::default() })
}

/// Returns the items that had to go.
fn add(queue: &mut Queue, category: Category, items: usize) -> usize {
    queue.add(request(category, items), WallTime::default());
    queue.losses.drain(..).map(|loss| loss.items).sum()
}

#[test]
fn an_hour_of_broker_wide_series_fits_in_memory_alone() {
    let mut random = fastrand::Rng::with_seed(7);
    // Random text and values compress worse than any real ones.
    let mut text = |length| (0..length).map(|_| random.lowercase()).collect::<String>();
    let names: Vec<_> = (0..130)
        .map(|number| Metric {
            name: format!("kafka.{number:03}.{}", text(24)).into(),
            kind: [Kind::Counter, Kind::Gauge, Kind::Level][number % 3],
            unit: "{request}".into(),
            help: text(100).into(),
            scope: Scope::Broker,
            is_private: false,
        })
        .map(Arc::new)
        .collect();
    let mut values: Vec<Value> = (0..350)
        .map(|number| {
            let labels = Labels::new([("type", text(12)), ("phase", text(12))]);
            (names[number * 130 / 350].clone(), labels, 0.0)
        })
        .collect();

    let mut fixture = Fixture::with(Temporality::Delta);
    for _ in 0..360 {
        values.iter_mut().for_each(|(_, _, value)| *value = random.f64() * 1e9);
        fixture.push(&values);
    }
    let readings = fixture.readings();
    assert_eq!(readings.keys().collect::<Vec<_>>(), ["queue.size"], "nothing is dropped");

    let requests = fixture.drain();
    let bodies: usize = requests.iter().map(|request| request.body.len()).sum();
    assert!((bodies as f64..=16e6).contains(&readings["queue.size"]), "{readings:?}");
    let times: Vec<_> = requests.iter().flat_map(decode).map(|point| point.time).collect();
    assert!(times.is_sorted());
    assert_eq!((times.len(), BTreeSet::from_iter(times).len()), (360 * 350, 360));
}

#[test]
fn a_full_queue_counts_every_point_that_it_sheds() {
    let mut random = fastrand::Rng::with_seed(7);
    let up = metric("kafka.broker.up", Kind::Gauge, Scope::Broker);
    let io = metric("kafka.topic.io", Kind::Counter, Scope::Topic);
    let mut name = || (0..249).map(|_| random.alphanumeric()).collect::<String>();
    let mut values = vec![(up, Labels::default(), 1.0)];
    values.extend((0..500).map(|_| topic(&io, name(), 1.0)));

    let mut fixture = Fixture::new(Otlp { queue_size: 1_000_000, ..Otlp::default() });
    (0..15).for_each(|_| fixture.push(&values));
    let readings = fixture.readings();
    assert!(readings["queue.size"] <= 1e6);
    assert!(fixture.exporter.problem().unwrap().contains("otlp.queue_size"));

    let seen: Vec<_> = fixture.drain().iter().flat_map(decode).collect();
    assert_eq!(seen.iter().filter(|point| point.name == "kafka.broker.up").count(), 15);
    assert_eq!(seen.last().unwrap().value, 15.0, "the newest detail is kept");
    assert_eq!(seen.len() as f64 + readings["queue-full"], 15.0 * 501.0);
    assert_eq!(fixture.readings(), [("sent".into(), seen.len() as f64)].into());
}

#[test]
fn the_finest_detail_is_shed_first_and_events_last() {
    let mut queue = in_memory(55_000);
    let arrivals = [INFO, BROKER, TOPIC, PARTITION, TOPIC, BROKER, PARTITION];
    let arrivals = arrivals.into_iter().chain([BROKER; 3]).zip(1..);
    let shed = arrivals.map(|(category, name)| add(&mut queue, category, name));
    assert_eq!(shed.collect::<Vec<_>>(), [0, 0, 0, 0, 0, 4, 7, 3, 5, 2]);
}

/// The names of what a sender would get, in order.
fn send_all(queue: &mut Queue, signal: Signal) -> Vec<usize> {
    let next = || {
        let (key, _) = queue.begin_sending(signal, Instant::now())?;
        queue.remove(key)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_request_keeps_its_room_and_its_place_while_it_is_tried() {
    let (mut queue, now) = (in_memory(25_000), Instant::now());
    add(&mut queue, TOPIC, 1);
    add(&mut queue, TOPIC, 2);
    assert!(queue.begin_sending(Signal::Events, now).is_none());
    queue.begin_sending(Signal::Metrics, now).unwrap();
    assert_eq!(add(&mut queue, TOPIC, 3), 2);
    queue.end_sending(Signal::Metrics);

    assert_eq!(send_all(&mut queue, Signal::Metrics), [1, 3]);
    assert_eq!(queue.used, Sizes::default());
}

#[test]
fn broker_wide_series_overtake_detail_while_events_keep_their_order() {
    let mut queue = in_memory(1_000_000);
    for (category, name) in
        [PARTITION, TOPIC, BROKER, TOPIC, BROKER, INFO, CRITICAL].into_iter().zip(1..)
    {
        add(&mut queue, category, name);
    }
    assert_eq!(send_all(&mut queue, Signal::Metrics), [3, 5, 2, 4, 1]);
    assert_eq!(send_all(&mut queue, Signal::Events), [6, 7]);
}

#[test]
fn a_full_queue_never_sheds_what_matters_more_than_what_it_keeps() {
    let categories = Vec::from_iter(Category::all());
    assert_eq!((categories[0], categories[2], categories[3]), (CRITICAL, INFO, BROKER));
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut queue = in_memory(random.u64(20_000..200_000));
        // The greatest category is the least important, and each request is named by its arrival.
        let mut kept = BTreeSet::new();
        for name in 1..=100 {
            let category = categories[random.usize(..categories.len())];
            kept.insert((category, Reverse(name)));
            let shed = add(&mut queue, category, name);
            if shed > 0 {
                assert_eq!(kept.pop_last().unwrap().1, Reverse(shed), "seed {seed}");
            }
        }
        let sent = Signal::ALL.map(|signal| send_all(&mut queue, signal)).concat();
        assert!(sent.len() == kept.len() && kept.len() < 20, "seed {seed}");
    }
}

#[test]
fn data_that_waits_is_a_problem_although_no_request_fails() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    let start = WallTime::now();
    fixture.push(&[topic(&metric("kafka.topic.size", Kind::Level, Scope::Topic), "a", 1.0)]);
    let end = WallTime::now();
    let cause =
        |at| fixture.exporter.outbox.problem(at, REMINDER_INTERVAL).map(|problem| problem.cause);
    assert_eq!(cause(start + Duration::from_secs(29)), None);
    assert_eq!(cause(end + Duration::from_secs(30)), Some("late"));
    fixture.drain();
    assert_eq!(cause(end + Duration::from_secs(30)), None);
}

#[test]
fn a_collector_that_is_away_is_a_fault_of_the_agent_until_it_answers() {
    let mut fixture = Fixture::with(Temporality::Cumulative);
    fixture.push(&[topic(&metric("kafka.topic.size", Kind::Level, Scope::Topic), "a", 1.0)]);
    fixture.exporter.outbox.report(Condition::Undelivered, Signal::Metrics, "down");
    let fault = fixture.exporter.fault(Duration::from_secs(10)).unwrap();
    assert_eq!(
        (fault.rule, fault.cause.as_deref()),
        (AgentRule::ExportFailing, Some("undelivered"))
    );
    fixture.drain();
    assert_eq!(fixture.exporter.fault(Duration::from_secs(10)), None);
}

#[test]
fn a_flapping_collector_is_logged_once_in_five_minutes() {
    let (mut stats, start) = (ExportStats::default(), Instant::now());
    let key = (Condition::Undelivered, Signal::Metrics);
    let lines = (0..3600).filter(|&second| match second % 2 {
        0 => stats.open(key, "down", start + Duration::from_secs(second)),
        _ => stats.close(key),
    });
    assert_eq!(lines.count(), 2 * 12);
}

#[test]
fn an_outage_shows_until_it_ends_and_a_loss_for_five_minutes() {
    let (mut stats, start) = (ExportStats::default(), Instant::now());
    let minute = |count: u64| start + Duration::from_secs(60 * count);
    let outage = (Condition::Undelivered, Signal::Metrics);
    stats.open(outage, "down", start);
    stats.open((Condition::Lost(DropReason::QueueFull), Signal::Metrics), "lost", minute(9));
    assert_eq!(stats.problem(minute(10), REMINDER_INTERVAL).unwrap().message, "down");
    stats.close(outage);
    assert_eq!(stats.problem(minute(13), REMINDER_INTERVAL).unwrap().message, "lost");
    assert!(stats.problem(minute(14), REMINDER_INTERVAL).is_none());
}
