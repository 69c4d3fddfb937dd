//! Each fault, with the proof that it reached the agents and that they got over it.

use std::{
    ops::Range,
    thread,
    time::{Duration, SystemTime},
};

use brokerguard::{model::PolicyStatus, series::Timestamp};
use brokerguard_lab::{Answer, Consumer, Topic, probe};
use fastrand::Rng;

use crate::{
    caught,
    rig::{Checked, Host, PASSING, Rig, WEBHOOK, expect},
    schedule::Lane,
};

pub(crate) static LANES: [Lane; 7] = [
    Lane { pause: 100..220, faults: &[("broker killed", kill), ("broker frozen", freeze)] },
    Lane {
        pause: 40..140,
        faults: &[("Collector down", collector_down), ("Collector slow", collector_slow)],
    },
    Lane {
        pause: 40..140,
        faults: &[("notifiers down", notifiers_down), ("notifiers slow", notifiers_slow)],
    },
    Lane { pause: 10..30, faults: &[("topic and groups churned", churn)] },
    Lane {
        pause: 5..25,
        faults: &[
            ("plugin reloaded", reload_plugin),
            ("plugin broken", break_plugin),
            ("config reloaded", reload_config),
            ("config broken", break_config),
        ],
    },
    Lane {
        pause: 30..120,
        faults: &[
            ("clock ahead", |rig, random| step_clock(rig, random, 1)),
            ("clock behind", |rig, random| step_clock(rig, random, -1)),
        ],
    },
    Lane { pause: 2..10, faults: &[("actions applied and undone", act)] },
];

const NOTIFIERS: [&str; 2] = ["alertmanager", "webhook"];
/// Seconds. The least is far more than a point can wait for the Collector.
const CLOCK_STEPS: [i64; 3] = [1_200, 7_200, 172_800];
const CONFIG_REFUSED: i32 = 78;

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    LANES.iter().flat_map(|lane| lane.faults).map(|(name, _)| *name)
}

fn hold(random: &mut Rng, seconds: Range<u64>) {
    thread::sleep(Duration::from_secs(random.u64(seconds)));
}

/// Node 1 is never killed, so that one JVM lives for the whole run.
fn kill(rig: &Rig, random: &mut Rng) -> Checked {
    let host = rig.host(random.u32(2..=3));
    host.node.kill();
    let noticed = host.expect_broker_up(false);
    hold(random, 10..50);
    host.node.start();
    noticed.and(host.expect_broker_up(true))
}

/// With node 1, the controller freezes too.
fn freeze(rig: &Rig, random: &mut Rng) -> Checked {
    let host = rig.host(random.u32(1..=3));
    host.node.freeze();
    let noticed = host.expect_broker_up(false);
    hold(random, 5..45);
    host.node.thaw();
    noticed.and(host.expect_broker_up(true))
}

fn collector_down(rig: &Rig, random: &mut Rng) -> Checked {
    rig.collector.stop();
    let noticed = Counter::of(rig.hosts(), "brokerguard.export.retries", &[]).expect_rise();
    hold(random, 10..60);
    rig.collector.start();
    noticed.and(expect_export(rig))
}

/// It misses one deadline, and then answers late for a while.
fn collector_slow(rig: &Rig, random: &mut Rng) -> Checked {
    rig.collector.freeze();
    let noticed = Counter::of(rig.hosts(), "brokerguard.export.retries", &[]).expect_rise();
    for _ in 0..6 {
        rig.collector.thaw();
        hold(random, 1..2);
        rig.collector.freeze();
        hold(random, 2..8);
    }
    rig.collector.thaw();
    noticed.and(expect_export(rig))
}

fn expect_export(rig: &Rig) -> Checked {
    Counter::of(rig.hosts(), "brokerguard.export.sent", &[]).expect_rise()?;
    let queues =
        || Vec::from_iter(rig.hosts().map(|it| it.values("brokerguard.export.queue.size", &[])));
    expect("the export queues to drain", queues, |all| all.iter().all(|queue| *queue == [0.0]))
}

fn notifiers_down(rig: &Rig, random: &mut Rng) -> Checked {
    rig.alertmanager.stop();
    notifiers_fail(rig, random, Answer::Status(503), || rig.alertmanager.start())
}

fn notifiers_slow(rig: &Rig, random: &mut Rng) -> Checked {
    rig.alertmanager.freeze();
    notifiers_fail(rig, random, Answer::Nothing, || rig.alertmanager.thaw())
}

fn notifiers_fail(rig: &Rig, random: &mut Rng, answer: Answer, heal: impl Fn()) -> Checked {
    let counters = |name| NOTIFIERS.map(|it| Counter::of(rig.hosts(), name, &[("notifier", it)]));
    rig.sink.answer(WEBHOOK, answer);
    let failures = counters("brokerguard.notify.failures");
    // A webhook hears only of changes.
    rig.configure(|knobs| knobs.many_findings ^= true);
    let noticed = failures.into_iter().try_for_each(Counter::expect_rise);
    hold(random, 5..40);
    let sent = counters("brokerguard.notify.sent");
    rig.sink.answer(WEBHOOK, Answer::Status(200));
    heal();
    noticed.and(sent.into_iter().try_for_each(Counter::expect_rise))
}

/// No name is used twice, so whatever an agent keeps for one adds up.
fn churn(rig: &Rig, random: &mut Rng) -> Checked {
    let (driver, topic) = (rig.cluster.driver(), format!("{PASSING}{:08x}", random.u32(..)));
    let lags = || {
        let of = |host: Host| host.values("kafka.consumer_group.lag_sum", &[("topic", &topic)]);
        rig.hosts().flat_map(of).count()
    };
    driver.create_topic(Topic::new(&topic).partitions(6).replicas(2));
    driver.produce(&*topic, 30);
    (1..5).for_each(|group| driver.commit(&format!("{topic}-{group}"), &topic, group, 1));
    let consumer = driver.start_consumer(Consumer::new(&topic, &topic));
    let noticed = expect(&format!("the lags of five groups on {topic}"), lags, |&count| count >= 5);
    hold(random, 2..10);
    consumer.stop();
    driver.delete_topic(&topic);
    noticed.and(expect(&format!("the lags on {topic} to go"), lags, |&count| count == 0))
}

/// There are few versions, so some are compiled and most come from the cache.
fn reload_plugin(rig: &Rig, random: &mut Rng) -> Checked {
    let running = rig.hosts().find_map(wisher).and_then(|policy| policy.version?.parse().ok());
    let version = ((running.unwrap_or(0) + random.u32(1..6)) % 6).to_string();
    install_wisher(rig, &probe("wisher", &version));
    expect_wisher(rig, "the new plugin", |it| {
        it.error.is_none() && it.version.as_ref() == Some(&version)
    })
}

fn break_plugin(rig: &Rig, random: &mut Rng) -> Checked {
    let whole = probe("wisher", "0");
    install_wisher(rig, &whole[..random.usize(100..whole.len() / 2)]);
    let noticed = expect_wisher(rig, "the old plugin to run on", |it| {
        it.error.is_some() && it.version.is_some()
    });
    hold(random, 2..10);
    noticed.and(reload_plugin(rig, random))
}

fn install_wisher(rig: &Rig, wasm: &[u8]) {
    rig.hosts().for_each(|host| drop(host.agent.install_plugin("wisher.wasm", wasm)));
}

fn wisher(host: Host) -> Option<PolicyStatus> {
    host.status()?.policies.into_iter().find(|policy| &*policy.name == "wisher")
}

fn expect_wisher(rig: &Rig, what: &str, holds: impl Fn(&PolicyStatus) -> bool) -> Checked {
    let all = || Vec::from_iter(rig.hosts().map(wisher));
    expect(what, all, |all| all.iter().all(|it| it.as_ref().is_some_and(&holds)))
}

/// Another protocol makes each agent replace its exporter.
fn reload_config(rig: &Rig, _: &mut Rng) -> Checked {
    rig.configure(|knobs| knobs.grpc ^= true);
    expect_reload(rig, 0)
}

fn break_config(rig: &Rig, _: &mut Rng) -> Checked {
    rig.configure(|knobs| knobs.broken = true);
    let noticed = expect_reload(rig, CONFIG_REFUSED);
    rig.configure(|knobs| knobs.broken = false);
    noticed.and(expect_reload(rig, 0))
}

/// With `--socket`, it is the agent that reads the config, and not the command.
fn expect_reload(rig: &Rig, code: i32) -> Checked {
    rig.hosts().try_for_each(|Host { node, agent }| {
        let output = agent.run(&["reload", "--socket", &agent.socket().to_string_lossy()]);
        let said = String::from_utf8_lossy(&output.stderr);
        let wrong = format!("`reload` on {} gave {}, not {code}: {said}", node.id, output.status);
        (output.status.code() == Some(code)).then_some(()).ok_or(wrong)
    })
}

/// One agent's clock leaves the others', and steps back to them.
fn step_clock(rig: &Rig, random: &mut Rng, direction: i64) -> Checked {
    let host = rig.host(random.u32(1..=3));
    let ahead = direction * CLOCK_STEPS[random.usize(..CLOCK_STEPS.len())];
    let noticed = set_clock(rig, host, ahead).and_then(|()| expect_live_alert(rig, host));
    hold(random, 10..60);
    noticed.and(set_clock(rig, host, 0))
}

/// The times of the agent's points at the Collector prove that the step reached it.
fn set_clock(rig: &Rig, host: Host, ahead: i64) -> Checked {
    host.set_clock(ahead);
    let id = host.node.id.to_string();
    let lead = || {
        rig.collector.forget();
        thread::sleep(Duration::from_millis(1500));
        let points = rig.collector.points_of("kafka.broker.up", &[]);
        let last = points.iter().rfind(|point| point.resource.get("kafka.node.id") == Some(&id))?;
        let now = Timestamp::from(SystemTime::now()).as_millis() / 1000;
        Some((last.time / 1_000_000_000) as i64 - now as i64)
    };
    let what = format!("the points of agent {id} to be {ahead}s ahead");
    expect(&what, lead, |lead| lead.is_some_and(|lead| lead.abs_diff(ahead) < 60))
}

/// Alertmanager takes an alert that ends before its own time for resolved, and pages nobody.
fn expect_live_alert(rig: &Rig, host: Host) -> Checked {
    Counter::of([host], "brokerguard.notify.sent", &[("notifier", "alertmanager")])
        .expect_rise()?;
    let id = host.node.id.to_string();
    let is_live = || {
        let alerts = caught(|| rig.alertmanager.alerts()).unwrap_or_default();
        alerts.iter().any(|it| it["labels"]["policy"] == "talker" && it["labels"]["node"] == *id)
    };
    expect(&format!("a live alert of agent {id} in Alertmanager"), is_live, |&is_live| is_live)
}

fn act(rig: &Rig, random: &mut Rng) -> Checked {
    rig.configure(|knobs| knobs.shedder = Some(random.u32(1..=3)));
    let has_each_kind = |changed: &Result<Vec<String>, String>| {
        let has = |kind| changed.iter().flatten().any(|line| line.starts_with(kind));
        ["quota", "config", "replicas"].into_iter().all(has)
    };
    let what = "a quota, a config and a replica order to change";
    let applied = expect(what, || rig.changed_settings(), has_each_kind);
    hold(random, 20..80);
    rig.configure(|knobs| knobs.shedder = None);
    applied.and(rig.expect_no_action())
}

/// One counter of several agents, as it stood when this was made.
struct Counter<'a> {
    name: &'a str,
    labels: Vec<(&'a str, &'a str)>,
    before: Vec<(Host<'a>, f64)>,
}

impl<'a> Counter<'a> {
    fn of(
        hosts: impl IntoIterator<Item = Host<'a>>,
        name: &'a str,
        labels: &[(&'a str, &'a str)],
    ) -> Self {
        let before = hosts.into_iter().map(|host| (host, host.values(name, labels).iter().sum()));
        Self { name, labels: labels.to_vec(), before: before.collect() }
    }

    fn expect_rise(self) -> Checked {
        let Self { name, labels, before } = self;
        before.into_iter().try_for_each(|(host, before)| {
            let what = format!("{name} {labels:?} of agent {} to pass {before}", host.node.id);
            expect(&what, || host.values(name, &labels).iter().sum::<f64>(), |&now| now > before)
        })
    }
}
