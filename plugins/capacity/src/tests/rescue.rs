//! The throttle in a closed loop with a disk, its producers and the agent's steps.

use brokerguard_sdk::{ActionKind::*, testing::Producers};

use super::*;

/// A 4,000 GiB disk. Every 5 minutes retention frees the whole segments that it may.
struct Site {
    bench: Bench<Capacity>,
    producers: Producers,
    free: f64,
    /// MiB a second: what retention keeps up with, and what comes from other brokers.
    removable: f64,
    followed: fn(f64) -> f64,
    /// Bytes that wait to be removable, and those that are.
    backlog: f64,
    expired: f64,
    seconds: u64,
    /// The loader's limit in each round that had one.
    limits: Vec<f64>,
}

fn loader() -> Client {
    Client::id("loader")
}

impl Site {
    /// After two healthy hours with a loader of 100 MiB/s and a light producer. Both are listed.
    fn with_free(gib: f64) -> Self {
        let (mut bench, mut producers) = (Bench::new(Capacity::default()), Producers::default());
        bench.set(CAPACITY, DIR, 4_000.0 * GIB);
        bench.throttleable(loader(), Size::kib(64)).throttleable(Client::id("shop"), Size::kib(64));
        producers.send(loader(), Size::mib(100)).send(Client::id("shop"), Size::mib(2));
        let (free, limits) = (gib * GIB, Vec::new());
        let mut site = Self {
            bench,
            producers,
            free,
            removable: 1e3,
            followed: |_| 0.0,
            backlog: 0.0,
            expired: 0.0,
            seconds: 0,
            limits,
        };
        // On a disk with room for only two teeth, the first that the agent meets looks like the end.
        site.run(minutes(10));
        site.bench.enforce();
        site.run(minutes(110));
        assert!(site.bench.acted().is_empty());
        site
    }

    fn step(&mut self) -> Outcome {
        self.seconds += 10;
        let intake = self.producers.step(&mut self.bench);
        let followed = (self.followed)(intake / MIB) * MIB;
        let mut written = (intake + followed) * 10.0;
        let removable = (self.backlog + written).min(self.removable * MIB * 10.0);
        self.backlog += written - removable;
        self.expired += removable;
        if self.seconds.is_multiple_of(300) {
            written -= self.expired - self.expired % GIB;
            self.expired %= GIB;
        }
        self.free -= written;
        self.limits.extend(self.limit());
        self.bench.add(TOPICS, ORDERS, written).ramp(REPLICATION, IN, followed);
        self.bench.set(USABLE, DIR, self.free).step()
    }

    #[track_caller]
    fn run(&mut self, time: Duration) -> Outcome {
        let outcome = (0..time.as_secs() / 10).map(|_| (self.step(), self.free));
        let (outcome, least) = outcome.reduce(|(_, a), (last, b)| (last, a.min(b))).unwrap();
        assert!(least > 0.0, "the disk was full");
        outcome
    }

    fn limit(&self) -> Option<f64> {
        self.bench.in_force(ThrottleProducer, [("client_id", "loader")]).map(|rate| rate / MIB)
    }

    /// How often the limit has turned round by more than a third.
    fn swings(&self) -> usize {
        let (mut extreme, mut falling, mut swings) = (f64::MAX, true, 0);
        for &limit in &self.limits {
            let ratio = if falling { limit / extreme } else { extreme / limit };
            if ratio > 1.33 {
                (falling, swings) = (!falling, swings + 1);
            }
            if !(1.0..=1.33).contains(&ratio) {
                extreme = limit;
            }
        }
        swings
    }
}

#[test]
fn a_disk_outlives_an_outage_and_the_throttle_ends_after_it() {
    // Unguarded, they last 2h 47m and 33m.
    for (free, outage) in [(1_000.0, 9), (200.0, 3)] {
        let mut site = Site::with_free(free);
        site.removable = 0.0;
        let outcome = site.run(hours(outage));
        assert!(outcome.firing().contains(&"disk-filling"), "with {free} GiB");
        assert_eq!((site.swings(), site.producers.rate(&Client::id("shop"))), (0, 2.0 * MIB));

        site.removable = 300.0;
        site.run(hours(3));
        assert_eq!((site.limit(), site.swings()), (None, 1), "with {free} GiB");
        assert!(!site.run(hours(3)).stated().contains(&"disk-filling"));
        assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
    }
}

#[test]
fn a_disk_with_ten_minutes_of_room_is_caught_in_time() {
    let mut site = Site::with_free(60.0);
    site.removable = 0.0;
    assert!(site.run(hours(1)).firing().contains(&"disk-filling"));
    assert_eq!((site.swings(), site.producers.rate(&Client::id("shop"))), (0, 2.0 * MIB));
}

#[test]
fn a_disk_that_lasts_the_horizon_is_only_reported() {
    let mut site = Site::with_free(2_100.0);
    site.removable = 0.0;
    assert!(site.run(minutes(100)).firing().contains(&"disk-filling"));
    assert!(site.bench.acted().is_empty());
    assert!(site.run(minutes(30)).wishes.len() == 2);
}

#[test]
fn a_disk_that_a_throttle_keeps_flat_has_not_recovered() {
    let mut site = Site::with_free(500.0);
    site.removable = 60.0;
    let outcome = site.run(hours(20));
    let limit = site.limit().unwrap();
    assert!((50.0..66.0).contains(&limit) && site.swings() == 0, "{limit}, {}", site.swings());
    assert_eq!(cause(outcome.finding("disk-filling")), "throttled");
    assert_eq!(outcome.finding("disk-filling").severity, Some(Severity::Critical));
    assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
    assert_eq!(site.bench.fired().iter().filter(|rule| **rule == "disk-filling").count(), 1);
}

#[test]
fn a_larger_disk_raises_the_limit_but_ends_nothing_while_it_still_fills_too_soon() {
    let mut site = Site::with_free(500.0);
    site.removable = 0.0;
    site.run(hours(2));
    let before = site.limit().unwrap();
    site.free += 700.0 * GIB;
    site.run(hours(3));
    assert!((before..100.0).contains(&site.limit().unwrap()));
    assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
}

#[test]
fn a_restart_of_the_agent_neither_loses_nor_jolts_the_throttle() {
    let mut site = Site::with_free(800.0);
    site.removable = 20.0;
    site.run(hours(3));
    let before = site.limit().unwrap();
    site.bench.restart();
    for _ in 0..60 {
        assert!(site.run(minutes(1)).firing().contains(&"disk-filling"));
        assert!((0.65..1.2).contains(&(site.limit().unwrap() / before)), "{:?}", site.limit());
    }
    site.removable = 300.0;
    assert!(site.run(hours(4)).wishes.is_empty());
    assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
}

#[test]
fn a_broker_that_mostly_follows_says_so_and_one_with_three_replicas_is_throttled() {
    let mut site = Site::with_free(2_000.0);
    (site.removable, site.followed) = (0.0, |_| 500.0);
    let outcome = site.run(minutes(45));
    assert!(outcome.finding("disk-filling").summary.contains("mostly follows"), "{outcome:?}");
    assert!(outcome.firing().contains(&"disk-filling") && site.bench.acted().is_empty());

    let mut site = Site::with_free(2_000.0);
    (site.removable, site.followed) = (0.0, |intake| intake * 2.0);
    site.run(hours(5));
    assert_eq!((site.bench.acted(), site.swings()), (&[MeterClients, ThrottleProducer][..], 0));
}

#[test]
fn files_that_are_not_kafkas_throttle_nobody() {
    let mut site = Site::with_free(1_000.0);
    let step = |_| {
        site.free -= GIB;
        site.step()
    };
    let outcome = (0..360).map(step).reduce(|_, last| last).unwrap();
    assert_eq!(cause(outcome.finding("disk-filling")), "other-files");
    assert!(site.bench.acted().is_empty());
}
