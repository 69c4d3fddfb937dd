//! A month of healthy life raises no warning about the tail, the accept queue or a slow broker.

use std::f64::consts::TAU;

use super::{
    slow::{DATA, OLD, YOUNG, disk, lossy, running},
    tail::Histogram,
    *,
};
use crate::{
    accept::{DROPPED, OVERFLOWS},
    shedding::FOLLOWED,
    slow::{UPTIME, causes, signs},
    tail::DISK_TIME,
};

const DAY: u32 = 24 * 60;
const CLIENTS: [(&str, &str); 1] = [("listener", "CLIENTS")];

/// Returns the seed, and the rounds in a minute. `BROKERGUARD_MONTH=SEED` gives the long form.
fn seed_and_rounds() -> (u64, u32) {
    let seed = std::env::var("BROKERGUARD_MONTH").ok();
    seed.map_or((11, 1), |seed| (seed.parse().expect("a number as the seed"), 6))
}

fn numbers(mut seed: u64) -> impl FnMut() -> f64 {
    move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 40) as f64 / f64::from(1 << 24)
    }
}

#[test]
fn a_healthy_month_raises_no_warning() {
    let (seed, rounds) = seed_and_rounds();
    let mut random = numbers(seed);
    let (mut broker, mut histogram) = (Bench::new(Saturation::default()), Histogram::default());
    broker.interval(minutes(1) / rounds).set(DROPPED, CLIENTS, 0).ramp(OVERFLOWS, [], 1);
    for minute in 0..30 * DAY {
        let requests = 5_000.0 - 4_500.0 * (f64::from(minute) / f64::from(DAY) * TAU).cos();
        // G1 pauses every handler for up to 200 ms, and a new segment waits for the disk.
        histogram.record(8, 0.2 * random()).record(1, 0.3 * random());
        if random() < 0.002 {
            histogram.record(8, 1.5);
        }
        // In the weekly rolling restart, a broker stops every five minutes. The third is this one.
        let restart = (minute + DAY / 2) % (7 * DAY);
        if restart == 10 {
            histogram = Histogram::default();
            histogram.record(20, 1.0);
        }
        if (restart < 30 && restart.is_multiple_of(5)) || random() < 0.003 {
            broker.add(DROPPED, CLIENTS, 500);
        }
        for _ in 0..rounds {
            histogram.record(requests as u32 / rounds, 0.001).show(&mut broker);
            broker.step();
        }
        assert!(broker.fired().is_empty(), "{:?} in minute {minute}", broker.fired());
    }
}

#[test]
fn in_a_healthy_month_no_broker_is_slow() {
    let (seed, rounds) = seed_and_rounds();
    let (mut random, mut broker) = (numbers(seed), running());
    for rule in ["handlers-saturated", "request-latency", "latency-tail", "accept-overflow"] {
        broker.window_for(rule, [], None);
    }
    broker.interval(minutes(1) / rounds);
    for minute in 0..30 * DAY {
        let during = |start: u32, length: u32| (start..start + length).contains(&(minute % DAY));
        let (is_night, is_host_busy) = (during(0, 300), during(600, 90));
        let has_backfill = during(800, 60) || during(640, 20);
        // In the weekly rolling restart, a follower catches up from here. Then this broker restarts.
        let restart = (minute + DAY / 4) % (7 * DAY);
        let (is_serving, is_catching_up) = (restart < 10, (10..25).contains(&restart));
        if restart == 10 {
            broker.set(UPTIME, [], 0).ramp(UPTIME, [], 1);
            broker.set(causes::MAX_LAG, [], 9e6).ramp(causes::MAX_LAG, [], -1e4);
        } else if restart == 25 {
            broker.set(causes::MAX_LAG, [], 0);
        }
        broker.set(causes::UNDER_REPLICATED, [], if is_serving { 50 } else { 0 });
        broker.ramp(FOLLOWED, [("direction", "out")], if is_serving { 5e7 } else { 2e6 });
        broker.ramp(REQUESTS, [("type", "Produce")], if is_night { 0.1 } else { 500.0 });
        broker.ramp(causes::DISK_READ, [], if has_backfill || is_serving { 5e7 } else { 0.0 });
        let is_disk_busy = is_serving || is_catching_up || (has_backfill && !is_host_busy);
        disk(&mut broker, if is_disk_busy { 0.05 } else { 0.001 });
        broker.ramp(DISK_TIME, [DATA, ("direction", "read")], f64::from(is_serving) * 9.0);
        // For an hour a day, one follower has a bad link.
        let has_slow_follower = during(1_000, 60);
        lossy(&mut broker, if has_slow_follower { 0.1 } else { 0.001 });
        phase(&mut broker, "Produce", "remote", if has_slow_follower { 3.0 } else { 0.005 });
        phase(&mut broker, "FetchFollower", "send", if has_slow_follower { 2.0 } else { 0.001 });
        let is_backfilling = has_backfill && !has_slow_follower;
        phase(&mut broker, "FetchConsumer", "send", if is_backfilling { 0.8 } else { 0.002 });

        for _ in 0..rounds {
            let is_hard = is_night || is_host_busy || is_serving || is_catching_up;
            let mut local = random() * if is_hard { 0.7 } else { 0.01 };
            let mut answer = random() * if is_host_busy { 0.3 } else { 0.005 };
            broker.add(GC, YOUNG, 0.2 * random()).add(signs::GC_COUNT, YOUNG, 5);
            // A full collection takes up to 30 seconds.
            if !is_host_busy && random() < 0.002 {
                let pause = 30.0 * random();
                broker.add(GC, OLD, pause).add(signs::GC_COUNT, OLD, 1);
                (local, answer) = (local + pause / 20.0, pause.min(5.0));
            }
            phase(&mut broker, "Produce", "local", local);
            broker.set(causes::THREADS_WAITING, [], if is_host_busy { 8.0 } else { 0.01 });
            broker.ramp(causes::PRESSURE, [("resource", "cpu"), ("kind", "some")], is_host_busy);
            broker.set(signs::ANSWER_TIME, [], answer).step();
        }
        assert!(broker.fired().is_empty(), "{:?} in minute {minute}", broker.step().findings);
    }
}
