use std::time::Duration;

use super::*;
use crate::{
    Client, Finding, Wish,
    testing::{Bench, Outcome, Producers},
};

const MB: f64 = 1e6;
const ALLOWED: &str = "test.bearable";
const OUTLOOK: &str = "test.outlook";
const OUTLOOKS: [Outlook; 3] = [Outlook::Danger, Outlook::Unclear, Outlook::Passed];

/// Two series set this policy's outlook and its allowed rate. A rate below 0 means a cut.
#[derive(Default, Serialize, Deserialize)]
struct Told {
    throttle: Throttle,
}

impl Policy for Told {
    fn describe(&self, policy: &mut Manifest<Self>) {
        self.throttle.describe(policy);
        policy.reads([ALLOWED, OUTLOOK]);
        let judge = |told: &Self, round: &Round| {
            let outlook = OUTLOOKS[round.query(OUTLOOK).value()?.unwrap_or_default() as usize];
            let limit = match round.query(ALLOWED).value()? {
                Some(cut @ ..0.0) => Limit::LessBy(-cut),
                rate => rate.map_or(Limit::AsItIs, Limit::AtMost),
            };
            if let Steering::InVain(why) = told.throttle.steer(round, outlook, limit, "Told to") {
                round.report(Finding::new(why));
            }
            Ok(())
        };
        policy.rule("told", judge).window(minutes(15));
    }

    fn check(&self) -> Result<(), Invalid> {
        self.throttle.check()
    }
}

struct Broker {
    bench: Bench<Told>,
    producers: Producers,
}

impl Broker {
    /// Those whose names begin with `batch` may be throttled, down to 1 MB a second.
    fn with(clients: &[(&str, f64)]) -> Self {
        let mut broker =
            Self { bench: Bench::new(Told::default()), producers: Producers::default() };
        broker.bench.enforce();
        for &(name, rate) in clients {
            broker.send(name, rate);
        }
        broker
    }

    fn send(&mut self, name: &str, rate: f64) {
        self.producers.send(Client::id(name), rate * MB);
        if name.starts_with("batch") {
            self.bench.throttleable(Client::id(name), MB);
        }
    }

    fn told(&mut self, outlook: Outlook, allowed: f64) -> &mut Self {
        let place = OUTLOOKS.iter().position(|each| *each == outlook).unwrap();
        self.bench.set(OUTLOOK, [], place as f64).set(ALLOWED, [], allowed * MB);
        self
    }

    fn run(&mut self, time: Duration) -> Outcome {
        let step = |_| {
            self.producers.step(&mut self.bench);
            self.bench.step()
        };
        (0..time.as_secs() / 10).map(step).reduce(|_, last| last).unwrap()
    }

    fn limit(&self, name: &str) -> Option<f64> {
        self.bench.in_force(ActionKind::ThrottleProducer, [("client_id", name)]).map(|it| it / MB)
    }

    #[track_caller]
    fn holds(&self, name: &str, rate: f64) {
        let limit = self.limit(name).unwrap();
        assert!((limit / rate - 1.0).abs() < 0.12, "{name} is held to {limit}, not {rate}");
    }
}

#[test]
fn heavy_producers_share_the_remaining_rate_after_metering() {
    let mut broker = Broker::with(&[
        ("batch-a", 100.0),
        ("batch-b", 60.0),
        ("batch-modest", 12.0),
        ("batch-light", 8.0),
        ("shop", 30.0),
    ]);
    let first = broker.told(Outlook::Danger, 110.0).run(Duration::from_secs(20));
    assert_eq!(
        first.wishes.iter().map(|(_, it)| it.kind).collect::<Vec<_>>(),
        [ActionKind::MeterClients]
    );

    let outcome = broker.run(minutes(30));
    for name in ["batch-a", "batch-b"] {
        broker.holds(name, 30.0);
    }
    assert_eq!(broker.producers.rate(&Client::id("batch-modest")), 12.0 * MB);
    assert_eq!(["batch-light", "shop"].map(|name| broker.limit(name)), [None; 2]);
    assert!(outcome.wishes.iter().any(|(_, wish)| wish.kind == ActionKind::MeterClients));
    let reason = &outcome.wishes[0].1.reason;
    assert!(reason.starts_with("Told to. batch-a sends "), "{reason}");
    assert!(reason.ends_with("A quota reaches every broker, and a throttle only buys time"));

    broker.told(Outlook::Danger, 0.0).run(hours(2));
    for name in ["batch-a", "batch-b", "batch-modest"] {
        broker.holds(name, 1.0);
    }
    assert_eq!(broker.limit("batch-light"), None, "though it is now the heaviest that is listed");
}

#[test]
fn a_broker_that_already_meters_is_throttled_directly() {
    let mut broker = Broker::with(&[("batch", 100.0), ("shop", 30.0)]);
    broker.producers.metered = true;
    assert!(broker.told(Outlook::Unclear, 0.0).run(minutes(10)).is_quiet());
    let outcome = broker.told(Outlook::Danger, -40.0).run(Duration::from_secs(10));
    let [(_, wish)] = &outcome.wishes[..] else { panic!("{outcome:?}") };
    assert_eq!(wish.value, Some(60.0 * MB));
}

#[test]
fn rows_that_outlast_the_last_quota_are_no_metering() {
    let mut broker = Broker::with(&[("batch", 100.0), ("shop", 30.0)]);
    broker.producers.metered = true;
    broker.told(Outlook::Unclear, 0.0).run(minutes(10));
    broker.producers.metered = false;
    broker.run(minutes(6));
    let first = broker.told(Outlook::Danger, 90.0).run(Duration::from_secs(10));
    let [(_, wish)] = &first.wishes[..] else { panic!("{first:?}") };
    assert_eq!(wish.kind, ActionKind::MeterClients);

    // Nor do their zeros make the traffic look like that of producers without a row.
    for _ in 0..60 {
        assert!(broker.run(Duration::from_secs(10)).findings.is_empty());
        assert!(broker.limit("batch").is_none_or(|limit| limit > 55.0));
    }
    broker.holds("batch", 60.0);
}

#[test]
fn producers_that_have_no_row_are_counted_too() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    broker.told(Outlook::Danger, 50.0);
    for _ in 0..180 {
        let intake = broker.producers.step(&mut broker.bench);
        broker.bench.ramp(INTAKE, [("direction", "in")], intake + 30.0 * MB).step();
    }
    broker.holds("batch", 20.0);
}

#[test]
fn principals_are_ranked_where_only_they_are_metered() {
    let mut broker = Broker::with(&[]);
    broker.producers.send(Client::user("etl"), 90.0 * MB).send(Client::user("web"), 10.0 * MB);
    broker.bench.throttleable(Client::user("etl"), MB);
    let outcome = broker.told(Outlook::Danger, 50.0).run(minutes(30));
    let wish = &outcome.wishes[0].1;
    assert_eq!((&wish.target, wish.value), (&[("user", "etl")].into(), Some(40.0 * MB)));
    assert!(wish.reason.contains("user etl sends"));
}

/// Runs rounds in which the broker shows all of its traffic under one user, who is not listed.
fn run_by_user(broker: &mut Broker, rounds: usize) -> Outcome {
    broker.bench.ramp(INTAKE, [("direction", "in")], 100.0 * MB);
    broker.bench.set(CLIENTS, [("user", "ANONYMOUS"), ("direction", "in")], 100.0 * MB);
    broker.bench.run(Duration::from_secs(10) * rounds as u32)
}

#[test]
fn the_meter_is_wished_for_where_a_quota_on_a_user_hides_the_client_ids() {
    let mut broker = Broker::with(&[("batch", 90.0), ("shop", 10.0)]);
    run_by_user(broker.told(Outlook::Unclear, 0.0), 60);
    let outcome = run_by_user(broker.told(Outlook::Danger, 50.0), 1);
    let [(_, wish)] = &outcome.wishes[..] else { panic!("{outcome:?}") };
    assert_eq!((wish.kind, outcome.findings.len()), (ActionKind::MeterClients, 0));

    broker.bench.set(CLIENTS, [("user", "ANONYMOUS"), ("direction", "in")], 0.0);
    for _ in 0..60 {
        broker.run(Duration::from_secs(10));
        assert!(broker.limit("batch").is_none_or(|limit| limit > 35.0));
    }
    broker.holds("batch", 40.0);
}

#[test]
fn it_is_in_vain_where_the_meter_does_not_show_the_client_ids_either() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    let outcome = run_by_user(broker.told(Outlook::Danger, 50.0), 60);
    assert!(outcome.findings[0].1.summary.contains("The heaviest: user ANONYMOUS"), "{outcome:?}");
    assert_eq!(broker.bench.acted(), [ActionKind::MeterClients]);
}

#[test]
fn a_throttled_client_stays_one_client_when_its_rows_change() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    broker.told(Outlook::Danger, 20.0).run(minutes(20));
    let renamed = [("client_id", "batch"), ("user", "etl"), ("direction", "in")];
    broker.bench.remove(CLIENTS, []);
    for _ in 0..2 {
        let wishes = broker.bench.run(minutes(2)).wishes.into_iter();
        let targets: Vec<_> =
            wishes.filter(|it| it.1.value.is_some()).map(|it| it.1.target).collect();
        assert_eq!(targets, [[("client_id", "batch")].into()]);
        broker.bench.set(CLIENTS, renamed, 20.0 * MB);
    }
}

#[test]
fn a_throttle_that_affects_too_little_traffic_is_in_vain() {
    let verdict = |listed: f64, followed: f64| {
        let mut broker = Broker::with(&[("batch", listed), ("shop", 100.0)]);
        broker.bench.ramp(REPLICATION, [("direction", "in")], followed * MB);
        let outcome = broker.told(Outlook::Danger, 10.0).run(minutes(10));
        let output = outcome.findings.first().map(|(_, finding)| finding.summary.clone());
        (output.unwrap_or_default(), broker.bench.acted().to_vec())
    };
    let (output, acted) = verdict(20.0, 0.0);
    assert!(output.ends_with("The heaviest: shop (95 MiB/s) and batch (19 MiB/s)"), "{output}");
    assert_eq!(acted, [ActionKind::MeterClients]);
    let (output, acted) = verdict(100.0, 900.0);
    assert!(output.contains("mostly follows") && acted.is_empty(), "{output}");

    for (listed, followed) in [(30.0, 0.0), (100.0, 600.0)] {
        let both = vec![ActionKind::MeterClients, ActionKind::ThrottleProducer];
        assert_eq!(verdict(listed, followed), (String::new(), both));
    }
}

#[test]
fn an_allowed_rate_that_varies_gives_a_steady_limit() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    broker.told(Outlook::Danger, 20.0).run(minutes(20));
    for minute in 0..120 {
        broker.told(Outlook::Unclear, 20.0 + 15.0 * f64::from(minute % 4)).run(minutes(1));
        broker.holds("batch", 20.0);
    }
    broker.told(Outlook::Unclear, 50.0).run(minutes(12));
    broker.holds("batch", 50.0);
}

#[test]
fn a_throttle_ends_only_after_a_safe_window() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    broker.told(Outlook::Danger, 10.0).run(minutes(20));
    broker.told(Outlook::Danger, 500.0).run(hours(3));
    assert!(broker.limit("batch").is_some());

    broker.told(Outlook::Unclear, 10.0).run(hours(3));
    broker.holds("batch", 10.0);
    broker.told(Outlook::Passed, 10.0).run(minutes(15));
    assert!(broker.limit("batch") > Some(100.0));
    assert!(broker.run(minutes(12)).is_quiet() && broker.limit("batch").is_none());
    assert_eq!(broker.bench.acted(), [ActionKind::MeterClients, ActionKind::ThrottleProducer]);
}

#[test]
fn an_unused_limit_stays_only_while_the_producer_may_return() {
    for (rest, stays) in [(40, true), (50, false)] {
        let mut broker = Broker::with(&[("batch", 100.0), ("shop", 5.0)]);
        broker.told(Outlook::Danger, 15.0).run(minutes(20));
        broker.send("batch", 0.0);
        broker.told(Outlook::Unclear, 15.0).run(minutes(rest));
        assert_eq!(broker.limit("batch").is_some(), stays);
    }
}

#[test]
fn limits_in_force_survive_missing_history() {
    let mut broker = Broker::with(&[("batch", 100.0)]);
    broker.told(Outlook::Danger, 10.0).run(minutes(20));
    let limit = broker.limit("batch").unwrap() * MB;
    broker.told(Outlook::Unclear, 0.0).bench.restart().remove(ALLOWED, []);
    let Wish { value, .. } = broker.run(hours(1)).wishes[0].1;
    assert!((value.unwrap() - limit).abs() < 1.0);

    let blind = broker.bench.unreadable(CLIENTS).run(minutes(1));
    assert!(blind.wishes.is_empty() && blind.is_undecided("told"));
}

#[test]
fn throttle_settings_are_checked_one_by_one() {
    let refused = |json| Bench::<Told>::with_settings(json).err().map(|invalid| invalid.key);
    assert_eq!(refused(r#"{"throttle": {"horizon": "2h"}}"#), None);
    assert_eq!(refused(r#"{"throttle": {"horizon": "0s"}}"#).unwrap(), "throttle.horizon");
    assert_eq!(refused(r#"{"throttle": {"reserve": 1}}"#).unwrap(), "throttle.reserve");
    assert_eq!(refused(r#"{"throttle": {"resrve": 0.1}}"#).unwrap(), "throttle.resrve");
}

/// It guards the dir that will be full first.
#[derive(Default, Serialize, Deserialize)]
struct Guard;

impl Policy for Guard {
    fn describe(&self, policy: &mut Manifest<Self>) {
        Throttle::default().describe_for_disks(policy);
        policy.rule("guard", |_, round| {
            let dirs = round.query("kafka.log_dir.usable").rows()?.into_iter();
            let dir = dirs.min_by(|a, b| a.value.total_cmp(&b.value)).map(|dir| dir.labels);
            Throttle::default().guard_disk(round, Outlook::Danger, dir.as_ref());
            Ok(())
        });
    }
}

#[test]
fn a_small_disk_is_not_held_to_the_reserve_of_a_large_one() {
    let (mut bench, mut producers) = (Bench::new(Guard), Producers::default());
    bench.enforce().throttleable(Client::id("batch"), MB);
    producers.send(Client::id("batch"), 100.0 * MB);
    for (name, size, free) in [("/large", 1e13, 6e11), ("/small", 1e12, 1.94e11)] {
        let dir = [("log_dir", name)];
        bench.set("kafka.log_dir.capacity", dir, size).set("kafka.log_dir.usable", dir, free);
        for _ in 0..60 {
            let intake = producers.step(&mut bench);
            bench.ramp("kafka.log_dir.usable", dir, -intake).step();
        }
    }
    // It has about 140 GB above its own reserve, for four hours.
    let rate = producers.rate(&Client::id("batch")) / MB;
    assert!((8.0..12.0).contains(&rate), "{rate}");
}
