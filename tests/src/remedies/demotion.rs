//! Broker 3 of three is frozen for 2.5 seconds in every 3.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use brokerguard::model::Stage;

use super::Clocks;
use crate::{Agent, Background, Cluster, Node, Producer, Topic, run, wait_within};

const KIND: &str = "demote-broker";
const SLOW: u32 = 3;
const TOPIC: &str = "orders";
const PARTITIONS: u32 = 12;
const ACKS: [&str; 2] = ["1", "all"];
/// Each figure is the 99th percentile of the 2,000 records of this time.
const SLICE: Duration = Duration::from_secs(20);
/// `broker-slow` needs three slow rounds in its window, and a round must outlast a stall.
const SHORT_CLOCKS: &str = "interval = '4s'\npolicy_defaults = { window = '20s', hold = '1s' }";
const RECOVER_WITHIN: Duration = Duration::from_secs(180);

pub fn play(kafka: &str, clocks: Clocks) {
    let cluster = Cluster::builder(kafka)
        .nodes(3)
        .set("broker.session.timeout.ms", 9_000)
        .set("replica.lag.time.max.ms", 30_000)
        .start();
    let driver = cluster.driver();
    let orders: [&[u32]; 4] = [&[3, 1, 2], &[1, 2, 3], &[3, 2, 1], &[2, 3, 1]];
    driver.create_topic(Topic::new(TOPIC).assignment(&orders.repeat(PARTITIONS as usize / 4)));
    let leaders = || Vec::from_iter((0..PARTITIONS).map(|index| driver.leader(TOPIC, index)));
    let (settings, usual_leaders) = (driver.dump_settings(), leaders());

    let warm_up = if clocks == Clocks::Short { "settings.warm_up = '0s'" } else { "" };
    let config = format!(
        "{}\ncluster.enabled = true\n[policy.saturation]\nmode = 'enforce'\nallow = ['{KIND}']\n{warm_up}",
        if clocks == Clocks::Short { SHORT_CLOCKS } else { clocks.config() }
    );
    let agents = [1, 2, 3].map(|id| Agent::beside(cluster.node(id), &config));
    let agent = &agents[2];
    let producers = ACKS.map(|acks| {
        let producer = Producer::to(TOPIC).set("acks", acks).set("enable.idempotence", false);
        driver.start_producer(producer.timed())
    });
    let usual = (clocks == Clocks::Default).then(|| usual_latency(&producers));
    agent.wait_for_rounds(2);

    let began = Instant::now();
    let recovered = while_stalled(cluster.node(SLOW), || {
        let recovered = usual.map(|usual| watch_latency(&producers, usual, began));
        let is_demoted = || agent.status().actions.iter().any(|it| it.state == Stage::Active);
        wait_within(clocks.patience(), "the demotion", is_demoted);
        wait_within(clocks.patience(), "every leadership to move", || {
            let leaders = leaders();
            if leaders.contains(&Some(SLOW)) { Err(leaders) } else { Ok(()) }
        });
        recovered
    });
    clocks.note(began, "the fault ends");

    let steps: &[f64] = if clocks == Clocks::Short { &[] } else { &[90.0, 75.0, 50.0, 0.0] };
    for &percent in steps {
        let is_reached = |value: Option<f64>| value.is_some_and(|value| value <= percent);
        clocks.wait_for_action(agent, KIND, Stage::Active, |it| is_reached(it.value));
        wait_within(clocks.patience(), "a leadership to return", || {
            leaders().contains(&Some(SLOW))
        });
        clocks.note(began, &format!("{percent}% are away; the leaders are {:?}", leaders()));
    }
    if clocks == Clocks::Short {
        run(&mut agent.command(&["actions", "release", "--all"]));
    } else {
        clocks.wait_for_end(agent, KIND);
    }
    driver.wait_for_settings(&settings);
    wait_within(clocks.patience(), "the usual leaders", || leaders() == usual_leaders);
    clocks.note(began, "every order of replicas and every leader is as it began");
    assert_eq!(producers.each_ref().map(Background::errors), [0; 2]);
    assert_ne!(recovered, Some(false), "acks=1 did not recover within {RECOVER_WITHIN:?}");
}

/// The first two minutes are left out, in which the JVMs warm up.
fn usual_latency(producers: &[Background; 2]) -> Duration {
    thread::sleep(SLICE * 6);
    let _ = producers.each_ref().map(Background::take_p99);
    thread::sleep(SLICE * 3);
    let [one, all] = producers.each_ref().map(Background::take_p99);
    println!("usual p99: {one:.1?} with acks=1, {all:.1?} with acks=all");
    one.expect("acknowledged records")
}

/// Returns whether `acks=1` was back under twice its usual in time.
fn watch_latency(producers: &[Background; 2], usual: Duration, began: Instant) -> bool {
    let _ = producers.each_ref().map(Background::take_p99);
    let mut has_recovered = false;
    for slice in 1..=12 {
        thread::sleep((SLICE * slice).saturating_sub(began.elapsed()));
        let [one, all] = producers.each_ref().map(Background::take_p99);
        println!(
            "{:>3?} into the fault: {one:.1?} with acks=1, {all:.1?} with acks=all",
            SLICE * slice
        );
        has_recovered |= SLICE * slice <= RECOVER_WITHIN && one.is_some_and(|it| it < usual * 2);
    }
    has_recovered
}

fn while_stalled<T>(node: &Node, work: impl FnOnce() -> T) -> T {
    let (process, (running, ended)) = (node.process(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            let goes_on = |millis| {
                ended.recv_timeout(Duration::from_millis(millis)) == Err(RecvTimeoutError::Timeout)
            };
            while goes_on(500) {
                process.freeze();
                goes_on(2_500);
                process.thaw();
            }
        });
        let _running = running;
        work()
    })
}
