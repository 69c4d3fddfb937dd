mod hidden;
mod kept;
mod throttling;

use std::time::Duration;

use brokerguard_sdk::testing::{Bench, Outcome};

use super::{balance::*, causes::*, disks::*, links::*, reassignments::REMAINING, *};

const MIB: f64 = 1_048_576.0;
const GIB: f64 = 1024.0 * MIB;
const DIR: [(&str, &str); 1] = [("log_dir", "/data")];
const METADATA: [(&str, &str); 2] = [("path", "/meta"), ("holds", "metadata")];
const ORDERS: [(&str, &str); 1] = [("topic", "orders")];
const IN: [(&str, &str); 1] = [("direction", "in")];
const OUT: [(&str, &str); 1] = [("direction", "out")];

/// A 4,000 GiB disk, from which retention takes whole 1 GiB segments.
struct Broker {
    bench: Bench<Capacity>,
    free: f64,
    /// Bytes a second: those that expire again, those that stay, and those that a move brings.
    churn: f64,
    growth: f64,
    moving: f64,
    retention_every: u64,
    bursty: bool,
    expired: f64,
    interval: u64,
    seconds: u64,
}

impl Broker {
    fn with_free(gib: f64) -> Self {
        let mut bench = Bench::new(Capacity::default());
        bench.set(CAPACITY, DIR, 4_000.0 * GIB).set(TOPICS, ORDERS, 1_000.0 * GIB).set(
            REASSIGNMENT,
            IN,
            0.0,
        );
        Self {
            bench,
            free: gib * GIB,
            churn: 100.0 * MIB,
            growth: 0.0,
            moving: 0.0,
            retention_every: 300,
            bursty: false,
            expired: 0.0,
            interval: 10,
            seconds: 0,
        }
    }

    fn step(&mut self) -> Outcome {
        self.seconds += self.interval;
        let step = self.interval as f64;
        self.bench.interval(seconds(self.interval));
        // Two minutes in seventeen run at four times the rate, and retention removes the mean.
        let pace = match (self.bursty, self.seconds / 60 % 17) {
            (false, _) => 1.0,
            (true, 0 | 1) => 4.0,
            (true, _) => 0.6,
        };
        let mut written = (self.churn * pace + self.growth + self.moving) * step;
        self.expired += self.churn * step;
        if self.seconds.is_multiple_of(self.retention_every) {
            written -= self.expired - self.expired % GIB;
            self.expired %= GIB;
        }
        self.free -= written;
        self.bench.add(TOPICS, ORDERS, written).add(REASSIGNMENT, IN, self.moving * step);
        self.bench.set(USABLE, DIR, self.free).step()
    }

    fn run(&mut self, time: Duration) -> Outcome {
        (0..time.as_secs() / self.interval).map(|_| self.step()).reduce(|_, last| last).unwrap()
    }

    /// Minutes until `disk-filling` fires, and its finding.
    fn until_filling(&mut self) -> (u64, Finding) {
        let fires = |round: u64| {
            Some((round / 6, self.step())).filter(|(_, it)| it.firing().contains(&"disk-filling"))
        };
        let (minutes, outcome) = (1..=720).find_map(fires).expect("a finding within two hours");
        (minutes, outcome.finding("disk-filling").clone())
    }
}

fn cause(finding: &Finding) -> &str {
    finding.cause.as_deref().unwrap()
}

#[test]
fn idle_nodes_have_no_findings() {
    assert!(Bench::new(Capacity::default()).fact("node.broker", false).step().is_quiet());
    let mut broker = Broker { churn: 0.0, ..Broker::with_free(3_000.0) };
    broker.bench.set(LEADERS, [], 0.0).set(REPLICAS, [], 0.0).set(BYTES, [("device", "eth0")], 0.0);
    assert!((0..400).all(|_| broker.step().is_quiet()));
}

#[test]
fn a_low_disk_escalates_without_flapping() {
    let mut broker = Broker::with_free(835.0);
    broker.run(hours(2));
    assert!(broker.bench.fired().is_empty());

    broker.free -= 20.0 * GIB;
    let outcome = broker.run(hours(2));
    let finding = outcome.finding("disk-low");
    assert_eq!(finding.severity, Some(Severity::Warning));
    assert!(finding.summary.contains("Largest: orders (1,00"), "{finding:?}");

    broker.free -= 400.0 * GIB;
    broker.run(minutes(5));
    assert!(
        (0..400).all(|_| broker.step().finding("disk-low").severity == Some(Severity::Critical))
    );
    broker.free += 1_000.0 * GIB;
    assert!(broker.run(minutes(6)).firing().is_empty());
    assert_eq!(broker.bench.fired(), ["disk-low"]);
}

#[test]
fn a_dir_that_fails_when_full_has_not_recovered() {
    let mut broker = Broker::with_free(100.0);
    broker.run(minutes(2));
    broker.bench.remove(USABLE, DIR).remove(CAPACITY, DIR).set(OFFLINE, DIR, 1.0);
    assert_eq!(broker.bench.run(hours(1)).firing(), ["disk-low"]);
}

#[test]
fn a_controllers_metadata_disk_is_judged() {
    let mut bench = Bench::new(Capacity::default());
    bench.fact("node.broker", false).set(OTHER_CAPACITY, METADATA, 100.0 * GIB);
    let outcome = bench.set(OTHER_USABLE, METADATA, 2.0 * GIB).run(minutes(1));
    let finding = outcome.finding("disk-low");
    assert_eq!((finding.severity, cause(finding)), (Some(Severity::Critical), "metadata"));
    assert!(finding.summary.starts_with("/meta has 2"), "{finding:?}");
    assert!(bench.set(OTHER_USABLE, METADATA, 50.0 * GIB).run(minutes(6)).firing().is_empty());
}

#[test]
fn the_disk_of_the_application_log_gets_a_countdown() {
    let disk = [("path", "/var/log/kafka"), ("holds", "application-log")];
    let mut bench = Bench::new(Capacity::default());
    bench.set(OTHER_CAPACITY, disk, 20.0 * GIB).set(OTHER_USABLE, disk, 18.0 * GIB).run(hours(1));
    let outcome = bench.ramp(OTHER_USABLE, disk, -10.0 * MIB).run(minutes(14));
    assert_eq!(outcome.firing(), ["disk-filling"]);
    let finding = outcome.finding("disk-filling");
    assert_eq!((finding.severity, cause(finding)), (Some(Severity::Critical), "application-log"));
    assert!(finding.summary.starts_with("/var/log/kafka will be full in about 16m"), "{finding:?}");
    assert!(finding.summary.ends_with("It holds Kafka's application log"), "{finding:?}");
    let left = outcome.emitted("kafka.disk.time_to_full", disk).unwrap();
    assert!((left - 1_003.0).abs() < 10.0, "{left}");
}

#[test]
fn normal_retention_cycles_are_not_filling() {
    for (free, bursty) in [(450.0, true), (120.0, false)] {
        let mut broker = Broker { bursty, ..Broker::with_free(free) };
        broker.run(hours(5));
        assert!(!broker.bench.fired().contains(&"disk-filling"), "with {free} GiB");
    }
}

#[test]
fn growth_under_the_sawtooth_is_judged_by_its_time_to_full() {
    for (hours_left, severity) in
        [(30.0, None), (20.0, Some(Severity::Warning)), (4.5, Some(Severity::Critical))]
    {
        let mut broker = Broker::with_free(2_000.0);
        broker.growth = broker.free / (hours_left * 3_600.0);
        let outcome = broker.run(hours(1));
        let stated = outcome.findings_of("disk-filling").pop();
        assert_eq!(stated.and_then(|finding| finding.severity), severity);
        let left = outcome.emitted("kafka.log_dir.time_to_full", DIR).unwrap() / 3_600.0;
        assert!((left / (hours_left - 1.0) - 1.0).abs() < 0.05, "{left} h");
        assert!(
            stated.is_none_or(
                |it| cause(it) == "topic-growth" && it.summary.contains("Growing: orders")
            )
        );

        broker.growth = 0.0;
        assert!(broker.run(minutes(20)).firing().is_empty());
        assert_eq!(broker.bench.fired().len(), usize::from(severity.is_some()));
    }
}

#[test]
fn a_disk_that_will_fill_within_the_window_does_not_wait_for_it() {
    for (minutes_left, found_within) in [(50.0, 13), (12.0, 2)] {
        let mut broker = Broker::with_free(1_000.0);
        broker.run(hours(2));
        broker.growth = broker.free / (minutes_left * 60.0);
        let (minutes, finding) = broker.until_filling();
        assert!(minutes <= found_within, "{minutes} minutes");
        assert_eq!(finding.severity, Some(Severity::Critical));
    }
}

#[test]
fn a_restart_of_the_agent_does_not_resolve_a_disk_that_still_fills() {
    for (goes_on, firing) in [(1.0, vec!["disk-filling"]), (0.0, vec![])] {
        let mut broker = Broker::with_free(2_000.0);
        broker.growth = broker.free / (10.0 * 3_600.0);
        assert_eq!(broker.run(hours(1)).firing(), ["disk-filling"]);
        broker.bench.restart();
        broker.growth *= goes_on;
        assert_eq!(broker.run(minutes(70)).firing(), firing);
        assert_eq!(broker.bench.fired(), ["disk-filling"]);
    }
}

#[test]
fn one_bulk_load_is_not_a_trend() {
    let mut broker = Broker::with_free(2_000.0);
    broker.run(hours(2) + minutes(3));
    broker.growth = 500.0 * MIB;
    broker.run(minutes(10));
    broker.growth = 0.0;
    broker.run(hours(2));
    assert!(broker.bench.fired().is_empty());
}

#[test]
fn only_growth_beyond_a_daily_cycle_is_reported() {
    let mut broker =
        Broker { churn: 15.0 * MIB, retention_every: 86_400, ..Broker::with_free(2_200.0) };
    broker.interval = 120;
    broker.run(hours(25));
    let on_the_first_day = broker.bench.fired().len();
    broker.run(hours(24 * 4 + 22));
    assert_eq!(broker.bench.fired().len(), on_the_first_day);

    broker.retention_every = u64::MAX;
    assert!(broker.run(hours(3)).firing().contains(&"disk-filling"));
}

#[test]
fn segments_that_are_uploaded_but_kept_are_not_blamed_on_the_remote_store() {
    let finding = |uploads: f64, lag_growth: f64| {
        let mut broker = Broker { churn: 0.0, growth: 50.0 * MIB, ..Broker::with_free(2_000.0) };
        broker.bench.topic_setting("orders", "local.retention.ms", -2).set(COPY_LAG, ORDERS, GIB);
        broker
            .bench
            .ramp(UPLOADS, [ORDERS[0], ("operation", "copy")], uploads)
            .ramp(COPY_LAG, ORDERS, lag_growth);
        broker.until_filling().1
    };
    let kept = finding(50.0 * MIB, 0.0);
    assert_eq!(cause(&kept), "local-segments-kept");
    assert!(kept.summary.starts_with("/data will be full in about 10h"), "{kept:?}");
    assert!(kept.advice.contains("local.retention.ms (now -2)") && !kept.advice.contains("remote"));
    assert_eq!(cause(&finding(0.0, 50.0 * MIB)), "upload-backlog");
}

#[test]
fn growth_is_blamed_on_the_topics_of_that_dir_or_on_none() {
    let finding = |sizes: fn(&mut Bench<Capacity>)| {
        let mut bench = Bench::new(Capacity::default());
        bench.set(CAPACITY, DIR, 4_000.0 * GIB).set(USABLE, DIR, 2_000.0 * GIB).ramp(
            USABLE,
            DIR,
            -50.0 * MIB,
        );
        sizes(&mut bench);
        bench.run(hours(1)).finding("disk-filling").clone()
    };
    assert_eq!(cause(&finding(|bench| _ = bench.ramp(TOPICS, ORDERS, MIB))), "other-files");
    assert_eq!(cause(&finding(|bench| _ = bench.unreadable(TOPICS))), "unknown");
    let by_dir = finding(|bench| {
        bench.ramp(TOPICS_BY_DIR, [DIR[0], ORDERS[0]], 50.0 * MIB);
        bench.ramp(TOPICS_BY_DIR, [("log_dir", "/other"), ("topic", "clicks")], 90.0 * MIB);
    });
    assert!(by_dir.summary.ends_with("Growing: orders (50 MiB/s)"), "{by_dir:?}");
}

#[test]
fn a_reassignment_counts_only_for_what_it_has_still_to_bring() {
    let moving = |gib: Option<f64>| {
        let mut broker = Broker::with_free(2_000.0);
        broker.run(hours(1));
        broker.moving = 200.0 * MIB;
        if let Some(gib) = gib {
            broker.bench.set(REMAINING, DIR, gib * GIB).ramp(REMAINING, DIR, -200.0 * MIB);
        }
        let outcome = broker.run(hours(1));
        outcome
            .findings_of("disk-filling")
            .pop()
            .map(|it| (cause(it).to_owned(), it.severity.unwrap()))
    };
    assert_eq!(moving(Some(1_000.0)), None);
    assert_eq!(moving(Some(2_100.0)), Some(("reassignment".into(), Severity::Critical)));
    assert_eq!(moving(None), Some(("reassignment".into(), Severity::Info)));
}

#[test]
fn a_full_link_is_split_by_who_fills_it() {
    let link = [("device", "eno1"), ("direction", "transmit")];
    let outcome = |total: f64, [clients, replication, remote]: [f64; 3]| {
        let mut bench = Bench::new(Capacity::default());
        bench.set(SPEED, [link[0]], 1_000.0 * MIB).ramp(BYTES, link, total * MIB);
        bench.ramp(CLIENTS, OUT, clients * MIB).ramp(
            REMOTE_STORE,
            [("operation", "copy")],
            remote * MIB,
        );
        bench.ramp(REPLICATION, OUT, replication * MIB).ramp(REPLICATION, IN, replication * MIB);
        bench.run(minutes(6))
    };
    assert!(outcome(790.0, [790.0, 0.0, 0.0]).is_quiet());
    let cause_with = |parts| cause(outcome(900.0, parts).finding("nic-saturated")).to_owned();
    let causes = [[500.0, 300.0, 0.0], [0.0, 0.0, 800.0], [100.0, 200.0, 0.0]].map(cause_with);
    assert_eq!(causes, ["clients", "remote-store", "other-traffic"]);
    assert_eq!(
        outcome(900.0, [300.0, 600.0, 0.0]).finding("nic-saturated").summary,
        "eno1 transmits 900 MiB/s, 90% of its speed, over the last 5m. \
         This host's traffic in that direction: replication 600 MiB/s and clients 300 MiB/s"
    );
}

#[test]
fn a_link_of_unknown_speed_is_judged_only_by_a_speed_that_is_given() {
    for (settings, fired) in [("{}", 0), (r#"{"link_speed": "1GiB"}"#, 1)] {
        let mut bench = Bench::<Capacity>::with_settings(settings).unwrap();
        bench
            .ramp(BYTES, [("device", "eth0"), ("direction", "receive")], 0.9 * GIB)
            .run(minutes(6));
        assert_eq!(bench.fired().len(), fired);
    }
}

#[test]
fn uneven_load_is_only_info() {
    let causes = |[leaders, replicas, sent]: [f64; 3]| {
        let mut bench = Bench::new(Capacity::default());
        bench.set(FAIR_LEADERS, [], 100.0).set(FAIR_REPLICAS, [], 300.0);
        bench.set(LEADERS, [], leaders).set(REPLICAS, [], replicas).ramp(
            REASSIGNMENT,
            OUT,
            500.0 * MIB,
        );
        bench.ramp(REPLICATION, IN, 50.0 * MIB).ramp(REPLICATION, OUT, (500.0 + sent) * MIB);
        let alerts = bench.run(minutes(10)).alerts;
        assert!(alerts.iter().all(|(_, alert)| alert.severity == Severity::Info));
        alerts.into_iter().filter_map(|(_, alert)| alert.cause).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(causes([124.0, 230.0, 95.0]), "");
    assert_eq!(causes([130.0, 300.0, 50.0]), "leaders");
    assert_eq!(causes([100.0, 200.0, 50.0]), "replicas");
    assert_eq!(causes([100.0, 300.0, 110.0]), "traffic");
}

#[test]
fn leading_nothing_is_skew_only_once_a_restart_is_over() {
    let mut bench = Bench::new(Capacity::default());
    assert!(bench.set(LEADERS, [], 0.0).set(REPLICAS, [], 300.0).run(minutes(4)).is_quiet());
    let outcome = bench.run(minutes(2));
    assert_eq!(
        outcome.finding("leader-skew").summary,
        "This broker has 0 leaders, among its 300 replicas"
    );
}
