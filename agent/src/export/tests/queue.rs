use std::collections::BTreeSet;

use super::*;
use crate::export::{
    ledger::{Ledger, Loss, Trouble},
    queue::Queue,
    request::{Body, Cargo},
};

const BROKER: Cargo = Cargo::Points(Scope::Broker);
const TOPIC: Cargo = Cargo::Points(Scope::Topic);
const PARTITION: Cargo = Cargo::Points(Scope::Partition);

/// Its count of items serves as its name.
fn request(cargo: Cargo, name: usize) -> Request {
    Request { cargo, items: name, body: Body::Plain(vec![0; 10_000].into()) }
}

#[test]
fn an_hour_of_broker_wide_series_fits_the_default_queue() {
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
        })
        .map(Arc::new)
        .collect();
    let mut values: Vec<Value> = (0..350)
        .map(|number| {
            let labels = Labels::new([("type", text(12)), ("phase", text(12))]);
            (names[number * 130 / 350].clone(), labels, 0.0)
        })
        .collect();

    let mut bench = Bench::with(Temporality::Delta);
    for _ in 0..360 {
        values.iter_mut().for_each(|(_, _, value)| *value = random.f64() * 1e9);
        bench.push(&values);
    }
    let readings = bench.readings();
    assert_eq!(readings.keys().collect::<Vec<_>>(), ["queue.size"], "nothing is dropped");

    let requests = bench.drain();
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

    let mut bench = Bench::new(Otlp { queue_size: 1_000_000, ..Otlp::default() });
    (0..15).for_each(|_| bench.push(&values));
    let readings = bench.readings();
    assert!(readings["queue.size"] <= 1e6);
    assert!(bench.exporter.problem().unwrap().contains("otlp.queue_size"));

    let seen: Vec<_> = bench.drain().iter().flat_map(decode).collect();
    assert_eq!(seen.iter().filter(|point| point.name == "kafka.broker.up").count(), 15);
    assert_eq!(seen.last().unwrap().value, 15.0, "the newest detail is kept");
    assert_eq!(seen.len() as f64 + readings["queue-full"], 15.0 * 501.0);
    assert_eq!(bench.readings(), [("sent".into(), seen.len() as f64)].into());
}

#[test]
fn the_finest_detail_is_shed_first_and_events_last() {
    let mut queue = Queue::new(55_000);
    let arrivals = [Cargo::Events, BROKER, TOPIC, PARTITION, TOPIC, BROKER, PARTITION];
    let arrivals = arrivals.into_iter().chain([BROKER; 3]).zip(1..);
    let shed = arrivals.flat_map(|(cargo, name)| queue.add(request(cargo, name)));
    assert_eq!(shed.map(|request| request.items).collect::<Vec<_>>(), [4, 7, 3, 5, 2]);
}

#[test]
fn a_request_keeps_its_room_and_its_place_while_it_is_tried() {
    let mut queue = Queue::new(25_000);
    queue.add(request(TOPIC, 1));
    queue.add(request(BROKER, 2));
    assert!(queue.take(Signal::Events).is_none());
    let (ticket, tried) = queue.take(Signal::Metrics).unwrap();
    assert_eq!(queue.add(request(TOPIC, 3)).len(), 1);
    queue.put_back(ticket, tried);

    let order = std::iter::from_fn(|| {
        let (_, request) = queue.take(Signal::Metrics)?;
        queue.release(&request);
        Some(request.items)
    });
    assert_eq!(order.collect::<Vec<_>>(), [1, 2]);
    assert_eq!((queue.bytes(), queue.items()), (0, 0));
}

#[test]
fn a_flapping_collector_is_logged_once_in_five_minutes() {
    let (mut ledger, start) = (Ledger::default(), Instant::now());
    let key = (Trouble::Undelivered, Signal::Metrics);
    let lines = (0..3600).filter(|&second| match second % 2 {
        0 => ledger.open(key, "down", start + Duration::from_secs(second)),
        _ => ledger.close(key),
    });
    assert_eq!(lines.count(), 2 * 12);
}

#[test]
fn an_outage_shows_until_it_ends_and_a_loss_for_five_minutes() {
    let (mut ledger, start) = (Ledger::default(), Instant::now());
    let minute = |count: u64| start + Duration::from_secs(60 * count);
    let outage = (Trouble::Undelivered, Signal::Metrics);
    ledger.open(outage, "down", start);
    ledger.open((Trouble::Lost(Loss::QueueFull), Signal::Metrics), "lost", minute(9));
    assert_eq!(ledger.problem(minute(10)).unwrap(), "down");
    ledger.close(outage);
    assert_eq!(ledger.problem(minute(13)).unwrap(), "lost");
    assert_eq!(ledger.problem(minute(14)), None);
}
