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
        // With room for only two retention cycles, the first fall looks like a disk that fills.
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

    /// For the message of a failure: the limit every 15 minutes.
    fn limits_by_quarter(&self) -> Vec<f64> {
        self.limits.iter().step_by(90).copied().collect()
    }

    /// Counts how often the limit has changed direction by more than a third.
    fn swings(&self) -> usize {
        let (mut extreme, mut falling, mut swings) = (f64::MAX, true, 0);
        for &limit in &self.limits {
            let ratio = if falling { limit / extreme } else { extreme / limit };
            if ratio > 1.33 {
                falling = !falling;
                swings += 1;
            }
            if !(1.0..=1.33).contains(&ratio) {
                extreme = limit;
            }
        }
        swings
    }
}

#[test]
fn a_throttle_protects_the_disk_for_the_length_of_an_outage() {
    // Without a throttle, they last 2h 47m and 33m.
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
    // Now and then a higher limit is tried, and the room that this costs is won back.
    let lately = &site.limits[site.limits.len() - 3_600..];
    let mean = lately.iter().sum::<f64>() / lately.len() as f64;
    let least = lately.iter().copied().fold(f64::MAX, f64::min);
    assert!((55.0..62.0).contains(&mean) && least > 45.0, "mean {mean}, least {least}");
    let far_over = lately.iter().filter(|&&limit| limit > 75.0).count();
    assert!(far_over < lately.len() / 10, "{:.0?}", site.limits_by_quarter());
    assert!(site.free > 120.0 * GIB, "{}", site.free / GIB);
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
fn a_restart_of_the_agent_keeps_the_throttle_steady() {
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
fn a_broker_is_throttled_unless_it_mostly_follows() {
    let mut site = Site::with_free(2_000.0);
    site.removable = 0.0;
    site.followed = |_| 500.0;
    let outcome = site.run(minutes(45));
    assert!(outcome.finding("disk-filling").summary.contains("mostly follows"), "{outcome:?}");
    assert!(outcome.firing().contains(&"disk-filling") && site.bench.acted().is_empty());

    let mut site = Site::with_free(2_000.0);
    site.removable = 0.0;
    site.followed = |intake| intake * 2.0;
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

#[test]
fn a_throttle_ends_with_its_cause_on_a_disk_with_room_for_two_passes_of_retention() {
    let mut site = Site::with_free(60.0);
    let pages = |site: &Site| site.bench.fired().iter().filter(|it| **it == "disk-filling").count();
    let before = pages(&site);
    site.removable = 0.0;
    site.run(hours(1));
    site.removable = 300.0;
    site.run(hours(3));
    assert_eq!(site.limit(), None, "{:.0?}", site.limits_by_quarter());
    assert!(!site.run(hours(1)).stated().contains(&"disk-filling"));
    assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
    assert_eq!(pages(&site), before + 1);
}

#[test]
fn a_throttle_ends_with_its_cause_though_the_room_never_comes_back() {
    for (free, removable, outage) in [(200.0, 60.0, 3), (150.0, 0.0, 2)] {
        let mut site = Site::with_free(free);
        site.removable = removable;
        site.run(hours(outage));
        // From now on retention removes as much as comes in, and no more.
        site.removable = 1e3;
        site.backlog = 0.0;
        site.run(hours(6));
        assert_eq!(site.limit(), None, "{free} GiB: {:.0?}", site.limits_by_quarter());
        assert!(!site.run(minutes(20)).stated().contains(&"disk-filling"));
        assert_eq!(site.bench.acted(), [MeterClients, ThrottleProducer]);
    }
}

#[test]
fn no_higher_limit_is_tried_while_nothing_leaves_the_disk() {
    let mut site = Site::with_free(300.0);
    site.producers.send(Client::id("shop"), 0.0);
    site.removable = 0.0;
    site.run(hours(1));
    let before = site.limits.len();
    site.run(hours(4));
    assert!(site.limits[before..].is_sorted_by(|earlier, later| earlier >= later));
}

#[test]
fn a_throttle_ends_once_only_other_files_fill_the_disk() {
    let mut site = Site::with_free(1_000.0);
    site.removable = 0.0;
    site.run(hours(1));
    assert!(site.limit().is_some());
    site.removable = 1e3;
    site.backlog = 0.0;
    for _ in 0..1_260 {
        site.free -= 0.3 * GIB;
        site.step();
    }
    assert_eq!(site.limit(), None, "{:.0?}", site.limits_by_quarter());
    assert_eq!(cause(site.step().finding("disk-filling")), "other-files");
}

#[test]
fn a_disk_that_producers_do_not_fill_throttles_nobody() {
    let mut site = Site::with_free(1_000.0);
    site.bench.set(OTHER_CAPACITY, METADATA, 400.0 * GIB).set(OTHER_USABLE, METADATA, 300.0 * GIB);
    site.bench.ramp(OTHER_USABLE, METADATA, -50.0 * MIB);
    let outcome = site.run(hours(1));
    let finding = outcome.finding("disk-filling");
    assert_eq!((cause(finding), finding.severity), ("metadata", Some(Severity::Critical)));
    assert!(site.bench.acted().is_empty());
}

#[test]
fn hiding_any_input_never_resolves_the_finding_of_a_throttled_disk() {
    let mut site = Site::with_free(500.0);
    site.removable = 60.0;
    while site.step().findings_of("disk-filling").first().is_none_or(|it| cause(it) != "throttled")
    {
        assert!(site.seconds < 86_400);
    }
    site.bench.check_hidden_inputs();
    site.run(minutes(2));
}

#[test]
fn a_throttle_also_protects_a_disk_that_a_fault_keeps_full() {
    use crate::kept::{AHEAD, UNCLEANABLE};

    for (policy, expected) in [("delete", "future-timestamps"), ("compact", "uncleanable")] {
        let mut site = Site::with_free(1_000.0);
        site.bench.topic_setting("orders", "cleanup.policy", policy);
        site.bench.topic_setting("orders", "retention.ms", 3_600_000).set(UNCLEANABLE, DIR, 1.0);
        site.bench.set(AHEAD, [ORDERS[0], ("partition", "0")], 3e7);
        site.removable = 0.0;
        assert_eq!(cause(site.run(hours(1)).finding("disk-filling")), expected);
        // Without a throttle, the disk lasts 2h 47m.
        site.run(hours(3));
        assert!(site.limit().is_some_and(|limit| limit < 70.0), "{:?}", site.limits_by_quarter());
    }
}

#[test]
fn growth_of_the_offsets_topic_throttles_no_producer() {
    let mut site = Site::with_free(1_000.0);
    let offsets = [("topic", "__consumer_offsets")];
    site.bench.topic_setting(offsets[0].1, "cleanup.policy", "compact");
    site.bench.set(crate::kept::UNCLEANABLE, DIR, 1.0).ramp(TOPICS, offsets, 100.0 * MIB);
    let outcomes = (0..360).map(|_| {
        site.free -= 1_000.0 * MIB;
        site.step()
    });
    let outcome = outcomes.reduce(|_, last| last).unwrap();
    let finding = outcome.finding("disk-filling");
    assert_eq!((cause(finding), finding.severity), ("uncleanable", Some(Severity::Critical)));
    assert!(site.bench.acted().is_empty());
}
