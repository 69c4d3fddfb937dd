//! The wishes in a closed loop with the broker, its disk, its clients and the agent's steps.

use std::time::Duration;

use brokerguard_sdk::{ActionKind::*, testing::Producers};

use super::{
    broker::{Broker, GIB, HEALTHY, MB, Store},
    *,
};

const DIR: [(&str, &str); 1] = [("log_dir", "/data")];

/// A 4,000 GiB disk, from which retention takes the uploaded segments every 5 minutes.
struct Site {
    broker: Broker,
    producers: Producers,
    /// The free space if `orders` used none.
    room: f64,
    uploaded: f64,
    /// MB a second, from other brokers.
    followed: f64,
}

impl Site {
    /// After a healthy hour with a loader of 100 MB/s and a light producer. Both are listed.
    fn with_room(gib: f64, partitions: usize) -> Self {
        let (mut broker, mut producers) = (Broker::new(), Producers::default());
        broker.add("orders", partitions, 0.0);
        broker.bench.enforce().set("kafka.log_dir.capacity", DIR, 4_000.0 * GIB);
        for (name, rate) in [("loader", 100.0), ("shop", 2.0)] {
            broker.bench.throttleable(Client::id(name), Size::kib(64));
            producers.send(Client::id(name), rate * MB);
        }
        let mut site = Self { broker, producers, room: gib * GIB, uploaded: 0.0, followed: 0.0 };
        assert!(site.run(hours(1)).is_quiet());
        site
    }

    fn step(&mut self) -> Outcome {
        let intake = self.producers.step(&mut self.broker.bench);
        let orders = self.broker.orders();
        orders.ingest = intake / MB / orders.partitions.len() as f64;
        let before = orders.not_uploaded();
        self.room -= self.followed * MB * 10.0;
        let free = self.room - before - self.uploaded;
        assert!(free > 0.0, "the disk is full");
        self.broker.bench.set("kafka.log_dir.usable", DIR, free);
        self.broker.bench.ramp("kafka.replication.io", [("direction", "in")], self.followed * MB);
        let outcome = self.broker.run(seconds(10));
        self.uploaded += before + intake * 10.0 - self.broker.orders().not_uploaded();
        if self.broker.second.is_multiple_of(300) {
            self.uploaded = 0.0;
        }
        outcome
    }

    fn run(&mut self, time: Duration) -> Outcome {
        (0..time.as_secs() / 10).map(|_| self.step()).reduce(|_, last| last).unwrap()
    }

    /// Returns the loader's limit at the end of each minute, in MB a second.
    fn limits(&mut self, time: Duration) -> Vec<f64> {
        let limit = |_| {
            self.run(minutes(1));
            self.broker.bench.in_force(ThrottleProducer, [("client_id", "loader")])
        };
        (0..time.as_secs() / 60).filter_map(limit).map(|rate| rate / MB).collect()
    }

    fn acted(&self) -> &[ActionKind] {
        self.broker.bench.acted()
    }
}

#[test]
fn a_throttle_protects_the_disk_until_the_lag_drains() {
    for store in [Store::Hangs, Store::Fails] {
        // Without a throttle, it lasts under 3 hours.
        let mut site = Site::with_room(1_000.0, 8);
        site.broker.orders().set(store);
        let falling = site.limits(hours(3));
        site.broker.bench.restart();
        let falling = [falling, site.limits(hours(6))].concat();
        assert!(falling.is_sorted_by(|a, b| a >= b) && falling.len() > 510, "{falling:?}");
        assert_eq!(site.producers.rate(&Client::id("shop")), 2.0 * MB);

        site.broker.orders().set(Store::Takes(40.0));
        let rising = site.limits(minutes(40));
        assert!(rising.is_sorted() && rising.last() > Some(&100.0), "{rising:?}");
        assert!(site.broker.orders().not_uploaded() > 100.0 * GIB, "the lag is not yet gone");
        assert!(site.run(hours(2)).is_quiet());
        assert_eq!(site.acted(), [MeterClients, ThrottleProducer]);
    }
}

#[test]
fn producers_are_limited_to_the_rate_of_a_slow_store() {
    let mut site = Site::with_room(600.0, 8);
    site.broker.orders().set(Store::Takes(6.0));
    site.run(hours(12));
    let limits = site.limits(hours(3));
    assert!(limits.len() == 180 && limits.iter().all(|it| (33.0..54.0).contains(it)), "{limits:?}");
    assert_eq!(site.acted(), [MeterClients, ThrottleProducer]);
}

#[test]
fn nobody_is_throttled_for_a_disk_that_lasts_or_a_backlog_that_drains() {
    let mut site = Site::with_room(3_000.0, 8);
    site.broker.orders().set(Store::Hangs);
    assert_eq!(site.run(hours(4)).firing(), ["copy-lag"]);
    site.broker.orders().set(HEALTHY);
    assert!(site.run(hours(2)).is_quiet() && site.acted().is_empty());

    let mut site = Site::with_room(100.0, 8);
    site.room += 800.0 * GIB;
    site.broker.orders().inherit(100);
    site.broker.orders().set(Store::Takes(25.0));
    assert_eq!(verdict(&site.run(hours(1)), "copy-lag"), ("initial-backlog", Severity::Info));
    assert!(site.acted().is_empty());
}

#[test]
fn a_small_hung_topic_does_not_throttle_a_disk_with_normal_cycles() {
    let mut site = Site::with_room(100.0, 8);
    site.broker.add("audit", 1, 0.3).set(Store::Hangs);
    assert_eq!(site.run(hours(4)).firing(), ["copy-lag"]);
    assert!(site.acted().is_empty());
}

#[test]
fn a_broker_that_mostly_follows_is_not_throttled() {
    let mut site = Site::with_room(3_000.0, 8);
    site.followed = 500.0;
    site.broker.orders().set(Store::Hangs);
    let outcome = site.run(minutes(40));
    assert!(outcome.finding("copy-lag").summary.contains("mostly follows"), "{outcome:?}");
    assert!(outcome.firing() == ["copy-lag"] && site.acted().is_empty());
}

/// 30 partitions take 90 MB/s, for 10 threads.
fn crowded(store: Store) -> Broker {
    let mut broker = Broker::with(30, 3.0);
    broker.bench.enforce();
    broker.orders().set(store);
    broker
}

#[test]
fn a_saturated_copier_pool_is_grown_until_its_old_size_would_do() {
    let mut broker = crowded(Store::Takes(6.0));
    let outcome = broker.run(hours(6));
    assert!(broker.threads() == 20 && outcome.firing().is_empty(), "{outcome:?}");
    assert_eq!(broker.bench.restart().run(seconds(10)).wishes.len(), 1);

    broker.run(hours(1));
    broker.orders().set(HEALTHY);
    assert!(broker.run(minutes(20)).is_quiet() && broker.threads() == 10);
    assert_eq!(broker.bench.acted(), [ResizePool]);
}

#[test]
fn a_pool_that_a_spike_saturates_is_grown_too() {
    // Ten threads upload 200 MB/s, and twenty would keep up with the 300 that now come.
    let mut broker = crowded(Store::Takes(20.0));
    assert!(broker.run(hours(1)).is_quiet() && broker.threads() == 10);
    broker.orders().ingest = 10.0;
    broker.run(minutes(40));
    assert_eq!(broker.threads(), 20);
}

#[test]
fn threads_are_not_added_for_anything_else() {
    type Fault = fn(&mut Broker);
    let faults: [Fault; 5] = [
        |broker| broker.orders().set(Store::Fails),
        |broker| broker.orders().set(Store::FailsQuietly),
        |broker| broker.orders().set(Store::Hangs),
        |broker| broker.quota = Some(60.0),
        |broker| {
            broker.orders().set(Store::Takes(6.0));
            broker.bench.ramp(crate::FAILED, [("topic", "audit"), ("operation", "copy")], 0.05);
        },
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut broker = crowded(HEALTHY);
        fault(&mut broker);
        assert!(broker.run(hours(2)).firing().contains(&"copy-lag"));
        assert!(broker.bench.acted().is_empty(), "fault {number}");
    }
}

/// Runs with consumers that would read `demand` MB/s of old data, and returns what they get.
fn read_cold(
    bench: &mut Bench<TieredStorage>,
    demand: f64,
    other_load: f64,
    time: Duration,
) -> f64 {
    let step = |_| {
        let limit = bench.in_force(LimitRemoteFetch, []).map_or(f64::MAX, |rate| rate / MB);
        // The network threads can send 500 MB/s.
        let read = demand.min(limit).min((1.0 - other_load) * 500.0);
        bench.set("kafka.network_processor.idle", [], 1.0 - other_load - read / 500.0);
        bench.set("kafka.tiered.reader.idle", [], 0.5);
        bench.ramp("kafka.tiered.io", [("operation", "fetch")], read * MB);
        bench
            .ramp("kafka.network.io", [("direction", "out")], (read + other_load * 500.0) * MB)
            .step();
        read
    };
    (0..time.as_secs() / 10).map(step).reduce(|_, last| last).unwrap()
}

#[test]
fn cold_reads_that_overload_the_broker_are_limited_until_they_end() {
    let mut bench = bench();
    bench.enforce();
    read_cold(&mut bench, 290.0, 0.2, hours(1));
    read_cold(&mut bench, 0.0, 0.2, hours(1));
    read_cold(&mut bench, 50.0, 0.9, hours(1));
    assert!(bench.fired().is_empty() && bench.acted().is_empty());

    read_cold(&mut bench, 1e3, 0.3, minutes(30));
    bench.restart();
    for _ in 0..12 {
        let read = read_cold(&mut bench, 1e3, 0.3, minutes(10));
        assert!((140.0..250.0).contains(&read), "{read}");
    }
    assert!(read_cold(&mut bench, 1e3, 0.0, hours(1)) > 280.0);
    read_cold(&mut bench, 0.0, 0.2, minutes(10));
    assert!(bench.step().is_quiet());
    assert_eq!((bench.fired(), bench.acted()), (vec!["read-saturated"], &[LimitRemoteFetch][..]));
}

#[test]
fn cold_reads_that_cannot_be_counted_have_not_ended() {
    let mut bench = bench();
    read_cold(bench.enforce(), 1e3, 0.3, minutes(30));
    let blind = bench.unreadable("kafka.tiered.io").run(minutes(5));
    assert!(blind.is_undecided("read-saturated") && blind.firing() == ["read-saturated"]);
    assert!(bench.in_force(LimitRemoteFetch, []).is_some());
}

#[test]
fn the_reader_pool_is_grown_only_if_it_is_the_cause() {
    let wished = |name: &str, labels: Labels, value: f64| {
        let mut bench = bench();
        bench.set("kafka.tiered.reader.threads", [], 10).set("kafka.tiered.reader.idle", [], 0);
        if labels == Labels::NONE {
            bench.set(name, labels, value)
        } else {
            bench.ramp(name, labels, value)
        };
        bench.run(minutes(10)).wishes.pop().map(|(_, wish)| (wish.target, wish.value))
    };
    let latency = "kafka.tiered.fetch.duration.avg";
    assert_eq!(wished(latency, Labels::NONE, 0.2), Some(([("pool", "reader")].into(), Some(20.0))));
    assert_eq!(wished(latency, Labels::NONE, 5.0), None);
    assert_eq!(
        wished(crate::FAILED, [("topic", "orders"), ("operation", "fetch")].into(), 1.0),
        None
    );
}
