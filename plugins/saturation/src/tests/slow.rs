use std::time::Duration;

use super::{tail::Histogram, *};
use crate::{
    shedding::{FOLLOWED, INTAKE, LEADERS},
    slow::{
        IS_SLOW, STATE, TIMED_OUT, UPTIME, WORK_TIME,
        causes::*,
        peers,
        signs::{ANSWER_TIME, GC_COUNT, RESPONSE_QUEUE, is_on_time},
    },
    tail::{DISK_OPERATIONS, DISK_TIME},
};

const RULE: &str = "broker-slow";
pub(super) const DATA: (&str, &str) = ("log_dir", "/data");
pub(super) const YOUNG: [(&str, &str); 1] = [("jvm.gc.name", "G1 Young Generation")];
pub(super) const OLD: [(&str, &str); 1] = [("jvm.gc.name", "G1 Old Generation")];

type Fault = fn(&mut Broker);

/// Gives every part the figures of a healthy broker.
fn heal(broker: &mut Broker) {
    broker.set(STATE, [], 3).set(ANSWER_TIME, [], 0.002).set(HANDLERS, [], 0.8);
    broker.ramp(GC, YOUNG, 0.005).ramp(GC_COUNT, YOUNG, 0.5);
    broker.ramp(GC, OLD, 0).ramp(GC_COUNT, OLD, 0);
    broker.ramp(INTAKE, [("direction", "in")], 1e6).ramp(JVM_CPU, [], 0.5);
    broker.ramp(FOLLOWED, [("direction", "in")], 2e6).ramp(FOLLOWED, [("direction", "out")], 2e6);
    broker.ramp(HOST_CPU, [("mode", "busy")], 1).ramp(HOST_CPU, [("mode", "steal")], 0.01);
    broker.ramp(PERIODS, [], 10).ramp(THROTTLED, [], 1).set(THREADS_WAITING, [], 0.01);
    broker.ramp(DISK_READ, [], 0).ramp(DISK_TIME, [DATA, ("direction", "read")], 0);
    broker.ramp(PACKETS, [], 2_000).ramp(DROPPED, [], 1).ramp(FLUSHES, [], 0.01);
    disk(broker, 0.001);
    lossy(broker, 0.001);
    for kind in ["Produce", "FetchConsumer", "FetchFollower"] {
        broker.ramp(REQUESTS, [("type", kind)], 100.0);
        for name in ["request_queue", "local", "remote", "throttle", "response_queue", "send"] {
            phase(broker, kind, name, 0.001);
        }
    }
}

/// The agent has not yet seen it.
fn unseen() -> Broker {
    let mut broker = Bench::new(Saturation::default());
    broker.set(UPTIME, [], 86_400).ramp(UPTIME, [], 1);
    heal(&mut broker);
    broker
}

pub(super) fn running() -> Broker {
    let mut broker = unseen();
    assert!(broker.run(minutes(10)).is_quiet());
    broker
}

/// The disk does 100 writes a second, and each takes this long.
pub(super) fn disk(broker: &mut Broker, seconds: f64) {
    let writes = [DATA, ("direction", "write")];
    broker.ramp(DISK_OPERATIONS, writes, 100).ramp(DISK_TIME, writes, 100.0 * seconds);
    broker.ramp(DISK_BUSY, [DATA], f64::min(100.0 * seconds, 1.0));
}

pub(super) fn lossy(broker: &mut Broker, share: f64) {
    broker.ramp(SENT, [], 1_000.0 * (1.0 - share)).ramp(RESENT, [], 1_000.0 * share);
}

fn slow_appends(broker: &mut Broker) {
    phase(broker, "Produce", "local", 0.3);
}

fn slow_disk(broker: &mut Broker) {
    slow_appends(broker);
    disk(broker, 0.14);
}

fn capped(broker: &mut Broker) {
    phase(broker, "FetchConsumer", "send", 2.0);
    phase(broker, "FetchFollower", "send", 0.8);
    lossy(broker, 0.2);
}

fn backfill(broker: &mut Broker) {
    let reads = [DATA, ("direction", "read")];
    broker.ramp(DISK_READ, [], 5 << 20).ramp(DISK_OPERATIONS, reads, 40).ramp(DISK_TIME, reads, 2);
    phase(broker, "FetchConsumer", "send", 2.0);
}

fn lose_clients(broker: &mut Broker) {
    for kind in ["Produce", "FetchConsumer", "FetchFollower"] {
        broker.ramp(REQUESTS, [("type", kind)], 0).remove(PHASES, [("type", kind)]);
    }
    broker.ramp(INTAKE, [("direction", "in")], 0).set(HANDLERS, [], 1);
}

fn with_peers(broker: &mut Broker, time: f64, slow: [u8; 2]) {
    for (id, slow) in ["2", "3"].into_iter().zip(slow) {
        broker.set(peers::WORK_TIME, [("broker", id)], time);
        broker.set(peers::SLOW, [("broker", id)], slow);
    }
}

fn cause(outcome: &Outcome) -> &str {
    outcome.finding(RULE).cause.as_deref().unwrap()
}

fn has_fired(broker: &Broker) -> bool {
    broker.fired().contains(&RULE)
}

const FAULTS: [(&str, &str, Fault); 12] = [
    ("disk", "/data was busy 100% of the time, and an operation took 140 ms", slow_disk),
    ("disk", "a sync takes 280 ms", |it| {
        slow_appends(it.ramp(FLUSHES, [], 20).set(FLUSH_TIME, [], 0.28))
    }),
    ("gc-pauses", "paused it for 40% of the time", |it| {
        it.ramp(GC, OLD, 0.395).ramp(GC_COUNT, OLD, 0.2);
    }),
    ("process-stalled", "its JVM took 1,200 ms to answer", |it| _ = it.set(ANSWER_TIME, [], 1.2)),
    ("cpu", "its CPU quota in 90% of periods", |it| slow_appends(it.ramp(THROTTLED, [], 9))),
    ("cpu", "The hypervisor took 50%", |it| {
        slow_appends(it.ramp(HOST_CPU, [("mode", "steal")], 1))
    }),
    ("cpu", "9 of its request threads waited", |it| {
        it.set(ANSWER_TIME, [], 0.8).set(THREADS_WAITING, [], 9);
    }),
    ("network", "20% of TCP segments had to be sent again", capped),
    ("network", "dropped 20% of packets", |it| {
        phase(it.ramp(DROPPED, [], 500), "FetchConsumer", "send", 0.5)
    }),
    ("cold-reads", "reads 5 MiB/s that is not in the page cache", |it| {
        backfill(it);
        phase(it, "Produce", "response_queue", 0.4);
    }),
    ("unknown", "302 ms inside it, up from 3 ms", slow_appends),
    ("unknown", "a consumer's fetch spent 502 ms", |it| phase(it, "FetchConsumer", "local", 0.5)),
];

#[test]
fn each_part_is_named_within_70_seconds_in_one_finding_that_lasts_as_long_as_its_fault() {
    for (expected, quoted, fault) in FAULTS {
        let mut broker = running();
        fault(&mut broker);
        let outcome = broker.run(seconds(70));
        assert_eq!((outcome.firing(), cause(&outcome)), (vec![RULE], expected));
        let finding = outcome.finding(RULE);
        assert!(finding.summary.contains(quoted), "{}", finding.summary);
        assert_eq!(finding.labels, [("broker", "1")].into());
        assert_eq!((outcome.emitted(IS_SLOW, []), finding.severity), (Some(1.0), None));

        assert_eq!(cause(&broker.run(hours(7))), expected);
        heal(&mut broker);
        assert!(broker.run(seconds(80)).firing().is_empty(), "{quoted}");
        assert_eq!(broker.run(minutes(10)).emitted(IS_SLOW, []), Some(0.0));
        assert_eq!(broker.fired(), [RULE], "{quoted}");

        fault(&mut broker);
        assert_eq!(broker.run(seconds(70)).firing(), [RULE], "the fault became usual: {quoted}");
    }
}

#[test]
fn hiding_any_input_or_restarting_the_agent_resolves_nothing() {
    for (expected, _, fault) in [0, 2, 3, 7, 9, 10].map(|index| FAULTS[index]) {
        let mut broker = running();
        fault(&mut broker);
        broker.run(seconds(70));
        broker.check_hidden_inputs().run(minutes(6));
        for _ in 0..12 {
            assert!(broker.restart().step().firing().contains(&RULE));
        }
        assert_eq!(cause(&broker.run(minutes(2))), expected);
    }
}

#[test]
fn stalls_that_a_call_meets_in_only_two_rounds_of_three_are_found() {
    let mut broker = running();
    let waits = [1.5, 0.5, 0.002].into_iter().cycle().take(7);
    let last = waits.map(|wait| broker.set(ANSWER_TIME, [], wait).step()).reduce(|_, it| it);
    assert_eq!(last.unwrap().firing(), [RULE]);
}

#[test]
fn cold_reads_count_only_when_they_hold_up_producers() {
    for (held_up, is_slow) in [(0, false), (15, true)] {
        let (mut broker, mut waits) = (running(), Histogram::default());
        backfill(&mut broker);
        for _ in 0..9 {
            // The other network threads keep the mean at 5 ms.
            waits.record(2_000, 0.0).record(held_up, 0.6).show_as(&mut broker, RESPONSE_QUEUE);
            broker.step();
        }
        assert_eq!(has_fired(&broker), is_slow);
        if is_slow {
            let finding = broker.step().finding(RULE).clone();
            assert_eq!(finding.cause.as_deref(), Some("cold-reads"));
            assert!(finding.summary.contains("waited 600 ms for a network thread"));
        }
    }
}

#[test]
fn harmless_states_are_no_slow_broker() {
    let states: [(&str, Fault); 12] = [
        ("a follower with a bad link", |it| {
            phase(it, "Produce", "remote", 8.0);
            phase(it, "FetchFollower", "send", 3.0);
            lossy(it, 0.2);
        }),
        ("a consumer with a bad link", |it| {
            phase(it, "FetchConsumer", "send", 3.0);
            lossy(it, 0.2);
        }),
        ("a quota", |it| phase(it, "Produce", "throttle", 3.0)),
        ("a busy disk that delays nobody", |it| disk(it, 0.3)),
        ("a busy host", |it| slow_appends(it.set(THREADS_WAITING, [], 6))),
        ("a busy host that hides its threads", |it| {
            it.unreadable(THREADS_WAITING);
            slow_appends(it.ramp(PRESSURE, [("resource", "cpu"), ("kind", "some")], 0.9));
        }),
        ("hard work", |it| slow_appends(it.ramp(JVM_CPU, [], 28))),
        ("a long queue", |it| phase(it, "Produce", "request_queue", 2.0)),
        ("many short pauses", |it| _ = it.ramp(GC, YOUNG, 0.3).ramp(GC_COUNT, YOUNG, 20)),
        ("few requests", |it| slow_disk(it.ramp(REQUESTS, [("type", "Produce")], 0.1))),
        ("its own catch-up", |it| {
            it.set(UPTIME, [], 0).ramp(UPTIME, [], 1);
            slow_disk(it.set(MAX_LAG, [], 1e8).ramp(MAX_LAG, [], -1e4));
        }),
        ("a follower's catch-up", |it| {
            slow_disk(it.set(UNDER_REPLICATED, [], 9).ramp(FOLLOWED, [("direction", "out")], 9e7));
        }),
    ];
    for (name, state) in states {
        let mut broker = running();
        state(&mut broker);
        broker.run(minutes(30));
        assert!(!has_fired(&broker), "{name}");
    }
}

#[test]
fn the_normal_replication_of_five_replicas_is_no_catch_up() {
    for (replicated, is_slow) in [(4e6, true), (7e6, false)] {
        let mut broker = running();
        broker.set(REPLICAS, [], 500).set(LEADERS, [], 100).set(UNDER_REPLICATED, [], 1);
        slow_disk(broker.ramp(FOLLOWED, [("direction", "out")], replicated));
        broker.run(minutes(2));
        assert_eq!(has_fired(&broker), is_slow);
    }
}

#[test]
fn one_long_pause_a_start_and_an_idle_broker_are_not_slow() {
    let mut broker = running();
    broker.set(ANSWER_TIME, [], 5).unreadable(UPTIME).step();
    broker.unreadable(ANSWER_TIME).run(seconds(40));
    slow_appends(broker.ramp(UPTIME, [], 1).add(GC, OLD, 50).add(GC_COUNT, OLD, 1));
    broker.set(ANSWER_TIME, [], 0.9).run(seconds(20));
    heal(&mut broker);
    broker.run(minutes(5));

    slow_disk(broker.set(UPTIME, [], 0).ramp(UPTIME, [], 1).set(ANSWER_TIME, [], 2));
    broker.run(seconds(80));
    heal(&mut broker);
    broker.run(minutes(5));

    lose_clients(broker.remove(FOLLOWED, []));
    broker.set(ANSWER_TIME, [], 2).run(minutes(30));
    assert!(!has_fired(&broker));
}

#[test]
fn a_round_that_begins_late_says_nothing_about_the_jvm() {
    let on_time = |ms| is_on_time(&Saturation::default(), seconds(10), Duration::from_millis(ms));
    assert_eq!(
        [10_003, 9_950, 20_010, 11_500, 8_500].map(on_time),
        [true, true, true, false, false]
    );
}

#[test]
fn an_agent_that_starts_during_a_fault_needs_a_part_a_peer_or_a_whole_second() {
    let cases: [(Fault, bool); 4] = [
        (slow_disk, true),
        (|it| phase(it, "Produce", "local", 1.5), true),
        (|it| with_peers(it, 0.003, [0, 0]), true),
        (|_| {}, false),
    ];
    for (fault, is_slow) in cases {
        let mut broker = unseen();
        slow_appends(&mut broker);
        fault(&mut broker);
        broker.run(seconds(90));
        assert_eq!(has_fired(&broker), is_slow);
    }
}

#[test]
fn a_slow_time_that_was_learned_at_the_start_is_soon_forgotten() {
    let mut broker = unseen();
    slow_appends(&mut broker);
    assert_eq!(broker.run(hours(2)).emitted(WORK_TIME, []), Some(0.302));
    heal(&mut broker);
    broker.run(minutes(30));
    slow_appends(&mut broker);
    assert_eq!(broker.run(seconds(70)).firing(), [RULE]);
}

#[test]
fn a_delay_that_all_brokers_have_is_a_finding_only_with_a_part_at_fault() {
    let mut broker = running();
    with_peers(&mut broker, 0.25, [1, 0]);
    slow_appends(&mut broker);
    assert_eq!(broker.run(minutes(10)).firing(), ["request-latency"]);
    slow_disk(&mut broker);
    let outcome = broker.run(minutes(2));
    assert_eq!(outcome.firing(), [RULE]);
    assert!(outcome.finding(RULE).advice.contains("move no leaderships"));
}

#[test]
fn a_healthy_leader_names_the_slow_follower() {
    let mut broker = running();
    with_peers(&mut broker, 0.003, [0, 1]);
    phase(&mut broker, "Produce", "remote", 8.0);
    let outcome = broker.run(minutes(5));
    assert_eq!(outcome.firing(), ["request-latency"]);
    assert!(outcome.finding("request-latency").summary.ends_with("These brokers are slow: 3"));
}

#[test]
fn it_is_critical_from_the_first_timeout_until_it_ends() {
    let timeouts: [Fault; 2] =
        [|it| _ = it.add(TIMED_OUT, [], 4), |it| phase(it, "Produce", "request_queue", 12.0)];
    for timeout in timeouts {
        let mut broker = running();
        slow_disk(broker.set(TIMED_OUT, [], 0));
        assert_eq!(broker.run(minutes(2)).finding(RULE).severity, None);
        timeout(&mut broker);
        broker.run(minutes(1));
        phase(&mut broker, "Produce", "request_queue", 0.001);
        assert_eq!(broker.run(minutes(10)).finding(RULE).severity, Some(Severity::Critical));
    }
}

#[test]
fn its_symptoms_fold_into_it_but_leaders_are_still_shed_and_a_quota_is_still_told() {
    let mut broker = running();
    slow_disk(broker.set(HANDLERS, [], 0.02).set(LEADERS, [], 100));
    broker.set(LISTENERS, [("listener", "CLIENTS")], 0.05);
    let outcome = broker.run(minutes(20));
    assert_eq!(broker.fired(), [RULE]);
    assert!(outcome.wishes.iter().any(|(_, wish)| wish.kind == ActionKind::ShedLeaders));
    phase(&mut broker, "FetchConsumer", "throttle", 2.0);
    assert_eq!(broker.run(minutes(5)).firing(), [RULE, "request-latency"]);
}

#[test]
fn a_symptom_that_the_operator_has_made_critical_is_not_folded() {
    let (mut broker, listener) = (running(), [("listener", "CLIENTS")]);
    broker.severity_for("network-saturated", listener, Severity::Critical);
    slow_disk(broker.set(LISTENERS, listener, 0.05));
    assert_eq!(broker.run(minutes(20)).firing(), [RULE, "network-saturated"]);
}

#[test]
fn without_clients_the_part_tells_whether_it_has_recovered() {
    let mut broker = running();
    slow_disk(&mut broker);
    broker.run(minutes(2));
    lose_clients(&mut broker);
    broker.check_hidden_inputs();
    assert!(broker.run(minutes(8)).finding(RULE).summary.contains("It has few clients now"));
    disk(&mut broker, 0.001);
    assert!((0..10).all(|_| broker.step().withdrawn.is_empty()));
    assert!(broker.step().firing().is_empty());
}

#[test]
fn a_fault_that_shows_only_under_load_is_withdrawn_if_the_handlers_are_free() {
    let mut broker = running();
    capped(&mut broker);
    broker.run(minutes(2));
    lose_clients(&mut broker);
    assert!(broker.set(HANDLERS, [], 0).run(minutes(10)).firing().contains(&RULE));
    let withdrawn = broker.set(HANDLERS, [], 1).step().withdrawn;
    assert!(withdrawn.contains(&(RULE.into(), [("broker", "1")].into())));
}
