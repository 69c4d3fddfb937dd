//! The compiled policies on the agent's own host, which thins history and meters fuel as the SDK's
//! bench does not.

use std::{collections::BTreeSet, time::Duration};

use brokerguard::{
    collect::catalog::Catalog,
    config::{Policies, Policy},
    daemon::known_series,
    engine::{Engine, Outcome, RoundInput},
    model::{AlertState, Mode, Node, PolicyState, Severity, Snapshot},
    policy::{RULES_POLICY, built_in_names},
    series::{Labels, Reading, Timestamp},
};
use brokerguard_lab::{Scratch, progress, warm_loader};

const GIB: f64 = 1_073_741_824.0;

/// Some policies on simulated time. Whatever they read and are not given is absent.
struct Simulation {
    engine: Engine,
    catalog: Catalog,
    interval: Duration,
    at: Timestamp,
}

type Given = Vec<(&'static str, Vec<(Labels, f64)>)>;

impl Simulation {
    fn new(running: &[&str], interval_seconds: u64) -> Self {
        // Only fuel is the same on every machine.
        let tuned = |name| Policy {
            mode: Some(if running.contains(&name) { Mode::Observe } else { Mode::Off }),
            max_time: Duration::from_secs(60),
            ..Policy::default()
        };
        let named = built_in_names()
            .filter(|name| *name != RULES_POLICY)
            .map(|name| (name.to_owned(), tuned(name)))
            .collect();
        let (policies, catalog) = (Policies { named, ..Policies::default() }, Catalog::built_in());
        let interval = Duration::from_secs(interval_seconds);
        let mut engine = Engine::new(interval, &policies);
        engine.adopt(
            warm_loader(known_series(&catalog)).scan(&Scratch::new("plugins"), &policies).unwrap(),
        );
        Self { engine, catalog, interval, at: Timestamp::from_millis(1 << 40) }
    }

    fn round(&mut self, mut given: Given) -> Outcome {
        self.at = self.at + self.interval;
        let plan = self.engine.plan();
        let names: BTreeSet<_> = plan.0.iter().flat_map(|each| each.series.clone()).collect();
        let readings = names.iter().map(|name| {
            let values = given.iter_mut().find(|(own, _)| **own == **name);
            let values = values.map(|each| std::mem::take(&mut each.1)).unwrap_or_default();
            let mut reading = Reading::complete(self.catalog.metric(name), values);
            let requests = plan.requests(name).labels;
            if !requests.is_empty() {
                reading.keep_requested(&requests);
            }
            reading
        });
        let node = Node { broker: true, ..Node::default() };
        let snapshot =
            Snapshot { at: self.at, node, readings: readings.collect(), ..Snapshot::default() };
        let outcome = self.engine.evaluate(&RoundInput::new(&snapshot));
        let sound = |state| matches!(state, PolicyState::Active | PolicyState::Off);
        assert!(outcome.policies.iter().all(|each| sound(each.state)), "{:?}", outcome.policies);
        outcome
    }
}

fn fuel(outcome: &Outcome) -> u64 {
    outcome.policies.iter().map(|each| each.fuel).sum()
}

#[test]
fn a_healthy_broker_with_400_topics_takes_little_fuel() {
    let mut simulation = Simulation::new(&Vec::from_iter(built_in_names()), 10);
    let topics = Vec::from_iter((0..400).map(|n| format!("payments.events.{n}")));
    let each = |key: &str, kinds: &[&str], value: f64| -> Vec<_> {
        let all = topics.iter().flat_map(|topic| kinds.iter().map(move |kind| (topic, *kind)));
        all.map(|(topic, kind)| (Labels::new([("topic", &**topic), (key, kind)]), value)).collect()
    };
    let by_topic = |value: f64| -> Vec<_> {
        topics.iter().map(|topic| (Labels::new([("topic", &**topic)]), value)).collect()
    };
    let calls = |value| each("operation", &["copy", "delete", "fetch"], value);
    let groups = |value| each("group", &["billing"], value);
    let disk = |bytes| vec![(Labels::new([("log_dir", "/data")]), bytes)];
    let given = vec![
        ("kafka.log_dir.usable", disk(2_000.0 * GIB)),
        ("kafka.log_dir.capacity", disk(3_000.0 * GIB)),
        ("kafka.topic.size", by_topic(GIB)),
        ("kafka.topic.io", each("direction", &["in", "out"], 1e6)),
        ("kafka.tiered.reader.idle", vec![(Labels::default(), 1.0)]),
        ("kafka.tiered.copy.lag", by_topic(0.0)),
        ("kafka.tiered.copy.lag.age", by_topic(0.0)),
        ("kafka.tiered.delete.lag", by_topic(0.0)),
        ("kafka.tiered.topic.request.count", calls(1.0)),
        ("kafka.tiered.topic.request.failed", calls(0.0)),
        ("kafka.consumer_group.lag_sum", groups(5e3)),
        ("kafka.consumer_group.lag.time", groups(5.0)),
        ("kafka.consumer_group.stall.lag", groups(0.0)),
        ("kafka.consumer_group.stall.time", groups(0.0)),
        ("kafka.consumer_group.retention.margin", groups(1e6)),
    ];
    let last = (0..40).map(|_| simulation.round(given.clone())).reduce(|_, last| last).unwrap();
    for policy in &last.policies {
        progress(format_args!("{} took {} fuel in health", policy.name, policy.fuel));
    }
    assert!(last.alerts.is_empty() && last.verdicts.iter().all(|it| it.undecided.is_empty()));
    assert!(fuel(&last) < 8_000_000, "{}", fuel(&last));
}

#[test]
fn only_growth_under_a_thinned_sawtooth_is_found() {
    let mut simulation = Simulation::new(&["capacity"], 10);
    let (dir, mut random) = (Labels::new([("log_dir", "/data")]), fastrand::Rng::with_seed(1));
    let (mut free, mut expired) = (900.0 * GIB, 0.0);
    let mut filling_after = |rounds: std::ops::Range<u32>, growth: f64| {
        rounds.into_iter().find(|round| {
            free -= GIB * (0.5 + random.f64()) + growth * 10.0;
            expired += GIB;
            // Retention's passes drift against the rounds.
            if round % 301 % 30 == 29 {
                free += std::mem::take(&mut expired);
            }
            let space = [("kafka.log_dir.usable", free), ("kafka.log_dir.capacity", 3_000.0 * GIB)];
            let outcome = simulation
                .round(space.map(|(name, bytes)| (name, vec![(dir.clone(), bytes)])).into());
            outcome
                .alerts
                .iter()
                .any(|alert| alert.state == AlertState::Firing && &*alert.rule == "disk-filling")
        })
    };
    assert_eq!(filling_after(0..3 * 360, 0.0), None);
    assert!(filling_after(3 * 360..4 * 360, 900.0 * GIB / (10.0 * 3_600.0)).is_some());
}

#[test]
fn capacity_keeps_within_its_fuel_when_every_disk_of_a_large_broker_fills() {
    let mut simulation = Simulation::new(&["capacity"], 300);
    let dir = |n: u32| ("log_dir", format!("/data/{}", n % 24));
    let dirs = Vec::from_iter((0..24).map(|n| Labels::new([dir(n)])));
    let placed =
        Vec::from_iter((0..10_000).map(|n| Labels::new([dir(n), ("topic", format!("topic-{n}"))])));
    let outcomes = (0..14).map(|round| {
        let (grown, all) = (f64::from(round) * GIB, |each: &[Labels], value| {
            each.iter().map(|it| (it.clone(), value)).collect()
        });
        simulation.round(vec![
            ("kafka.log_dir.usable", all(&dirs, 40.0 * GIB - grown)),
            ("kafka.log_dir.capacity", all(&dirs, 1_000.0 * GIB)),
            ("kafka.log_dir.topic.size", all(&placed, grown / 400.0)),
        ])
    });
    let last = outcomes.reduce(|_, last| last).unwrap();
    progress(format_args!("capacity took {} fuel", fuel(&last)));
    assert_eq!(last.alerts.iter().filter(|alert| alert.summary.contains("topic-")).count(), 48);
}

#[test]
fn consumer_lag_keeps_within_its_limits_when_all_pairs_fail() {
    // The longest names with which all findings are listed, and the longest that there are.
    all_pairs_fail_and_then_move(128, 128, 500);
    all_pairs_fail_and_then_move(255, 249, 250);
}

fn all_pairs_fail_and_then_move(group_bytes: usize, topic_bytes: usize, listed: usize) {
    // The agent gives no more.
    const PAIRS: std::ops::Range<u32> = 10_000..30_000;
    let mut simulation = Simulation::new(&["consumer-lag"], 200);
    let group = |n: u32| ("group", format!("{n:g>group_bytes$}"));
    let pair = |n: u32| Labels::new([group(n), ("topic", format!("{n:t>topic_bytes$}"))]);
    // Only the last has members, so only its loss is critical.
    let members = |n: u32| (Labels::new([group(n)]), f64::from(n == PAIRS.end - 1));
    let groups = Vec::from_iter(PAIRS.map(members));
    let pairs = Vec::from_iter(PAIRS.map(pair));
    let mut after = |seconds: f64| {
        // Half are slow, and half have stopped.
        let each =
            |values: [f64; 2]| pairs.iter().cloned().zip(values.into_iter().cycle()).collect();
        simulation.round(vec![
            ("kafka.consumer_group.members", groups.clone()),
            ("kafka.consumer_group.lag_sum", each([5e3 + seconds * 500.0, 5e3 + seconds * 1e3])),
            ("kafka.consumer_group.lag.time", each([5.0 + seconds / 2.0, 5.0 + seconds])),
            ("kafka.consumer_group.offset_sum", each([seconds * 500.0, 0.0])),
            ("kafka.consumer_group.offset.past_end", each([seconds; 2])),
            ("kafka.consumer_group.stall.lag", each([seconds, seconds * 1e3])),
            ("kafka.consumer_group.stall.time", each([1.0, seconds])),
            ("kafka.consumer_group.retention.margin", each([1e6 - seconds * 1e3; 2])),
        ])
    };
    let healthy = after(0.0);
    let failing = Vec::from_iter((1..=18).map(|round| after(f64::from(round) * 200.0)));
    let most = failing.iter().map(fuel).max().unwrap();
    progress(format_args!(
        "consumer-lag took {} fuel in health, and {most} at most",
        fuel(&healthy)
    ));
    assert!(failing.iter().flat_map(|it| &it.policies).all(|policy| policy.error.is_none()));
    let firing = failing[17].alerts.iter().filter(|alert| alert.state == AlertState::Firing);
    let rules: BTreeSet<_> = firing.clone().map(|alert| &*alert.rule).collect();
    assert_eq!(
        Vec::from_iter(rules),
        ["commit-past-end", "consumer-stalled", "lag-growing", "lag-past-retention"]
    );
    let pages = firing.filter(|alert| alert.severity == Severity::Critical);
    assert!(pages.map(|alert| &alert.labels).eq(pairs.last()));

    let mut ends = Vec::from_iter((0..16).flat_map(|_| simulation.round(Vec::new()).transitions));
    ends.retain(|end| end.alert.labels.get("group").is_some());
    assert!(
        ends.len() >= 3 * listed && ends.iter().all(|end| end.alert.state == AlertState::Withdrawn)
    );
}

/// The labels of 1,000 groups, and of each of them on 20 topics.
fn groups_and_pairs() -> (Vec<Labels>, Vec<Labels>) {
    let group = |n: u32| ("group", format!("group-{}", n % 1_000));
    let pair = |n: u32| Labels::new([group(n), ("topic", format!("topic-{}", n / 1_000))]);
    ((0..1_000).map(|n| Labels::new([group(n)])).collect(), (0..20_000).map(pair).collect())
}

fn all_at(series: &[Labels], value: f64) -> Vec<(Labels, f64)> {
    series.iter().map(|labels| (labels.clone(), value)).collect()
}

/// Runs `consumer-lag` for 14 minutes, and counts the findings that then fire with this cause.
fn firing_with(cause: &str, given_after: impl Fn(f64) -> Given) -> usize {
    let mut simulation = Simulation::new(&["consumer-lag"], 60);
    let outcomes = Vec::from_iter(
        (1..=14).map(|round| simulation.round(given_after(f64::from(round) * 60.0))),
    );
    let most = outcomes.iter().map(fuel).max().unwrap();
    progress(format_args!("consumer-lag took {most} fuel at most with {cause}"));
    assert!(outcomes.iter().flat_map(|it| &it.policies).all(|policy| policy.error.is_none()));
    let firing = outcomes[13].alerts.iter().filter(|alert| alert.state == AlertState::Firing);
    firing.filter(|alert| alert.cause.as_deref() == Some(cause)).count()
}

#[test]
fn consumer_lag_keeps_within_its_fuel_when_1000_groups_rebalance() {
    let (groups, pairs) = groups_and_pairs();
    let listed = firing_with("member-rejoining", |seconds| {
        vec![
            ("kafka.consumer_group.members", all_at(&groups, 1.0)),
            ("kafka.consumer_group.rejoins", all_at(&groups, 1.0)),
            ("kafka.consumer_group.lag_sum", all_at(&pairs, 5e3)),
            ("kafka.consumer_group.offset_sum", all_at(&pairs, 70.0)),
            ("kafka.consumer_group.stall.lag", all_at(&pairs, 5e3)),
            ("kafka.consumer_group.stall.time", all_at(&pairs, seconds)),
        ]
    });
    assert_eq!(listed, 500);
}

#[test]
fn consumer_lag_keeps_within_its_fuel_when_1000_groups_wait_at_one_transaction() {
    let (groups, pairs) = groups_and_pairs();
    let (waiting, others) = pairs.split_at(1_000);
    let if_waiting = |value| [all_at(waiting, value), all_at(others, 0.0)].concat();
    let place = |n: u32| [("topic", "topic-0".to_owned()), ("partition", n.to_string())];
    let partitions = Vec::from_iter((0..10_000).map(|n| {
        Labels::new(place(n / 1_000).into_iter().chain([("group", format!("group-{}", n % 1_000))]))
    }));
    let producer = [("transactional_id", "sink"), ("producer_id", "7"), ("state", "ongoing")];
    let producer = producer.map(|(key, value)| (key, value.to_owned()));
    let starts =
        Vec::from_iter((0..10).map(|n| Labels::new(place(n).into_iter().chain(producer.clone()))));
    let listed = firing_with("open-transaction", |seconds| {
        let stalled = 600.0 + seconds;
        vec![
            ("kafka.consumer_group.members", all_at(&groups, 1.0)),
            ("kafka.consumer_group.lag_sum", if_waiting(5e3)),
            ("kafka.consumer_group.offset_sum", all_at(&pairs, 700.0)),
            ("kafka.consumer_group.stall.lag", if_waiting(5e3)),
            ("kafka.consumer_group.stall.time", if_waiting(stalled)),
            ("kafka.consumer_group.stall.partition.offset", all_at(&partitions, 70.0)),
            ("kafka.consumer_group.stall.partition.lag", all_at(&partitions, 500.0)),
            ("kafka.consumer_group.stall.partition.time", all_at(&partitions, stalled)),
            ("kafka.transaction.start_offset", all_at(&starts, 70.0)),
            ("kafka.transaction.age", all_at(&starts, stalled)),
        ]
    });
    assert_eq!(listed, 500);
}
