use super::*;
use crate::{
    stalls::{COUNT, DEVIATION, MEAN},
    tail::{DISK_OPERATIONS, DISK_TIME},
};

const RULE: &str = "latency-tail";
const DISK: [(&str, &str); 2] = [("log_dir", "/data"), ("direction", "write")];

/// The lifetime figures of Kafka's histogram of local time.
#[derive(Default)]
pub(super) struct Histogram {
    count: f64,
    time: f64,
    squares: f64,
}

impl Histogram {
    pub(super) fn record(&mut self, requests: u32, seconds: f64) -> &mut Self {
        self.count += f64::from(requests);
        self.time += f64::from(requests) * seconds;
        self.squares += f64::from(requests) * seconds * seconds;
        self
    }

    pub(super) fn show(&self, broker: &mut Broker) {
        self.show_as(broker, [COUNT, MEAN, DEVIATION]);
    }

    pub(super) fn show_as(&self, broker: &mut Broker, names: [&str; 3]) {
        let mean = self.time / self.count;
        let variance = (self.squares - self.time * mean).max(0.0) / (self.count - 1.0);
        for (name, value) in names.into_iter().zip([self.count, mean, variance.sqrt()]) {
            broker.set(name, [], value);
        }
    }
}

struct Appending {
    broker: Broker,
    histogram: Histogram,
}

impl Appending {
    /// The broker has already answered ten billion requests.
    fn new() -> Self {
        let mut new = Self { broker: healthy(), histogram: Histogram::default() };
        for _ in 0..5 {
            new.histogram.record(1_000_000_000, 0.0).record(1_000_000_000, 0.001);
        }
        new.quick(30);
        new
    }

    fn round(&mut self, requests: u32, seconds: f64) -> Outcome {
        self.histogram.record(requests, seconds).show(&mut self.broker);
        self.broker.step()
    }

    fn quick(&mut self, rounds: u32) -> Outcome {
        (0..rounds).map(|_| self.round(1_000, 0.001)).reduce(|_, last| last).unwrap()
    }

    /// One request in 3,000 takes a second, which no 99th percentile shows.
    fn stall_every_30s(&mut self, times: u32, meanwhile: fn(&mut Broker)) -> Outcome {
        let stall = |_| {
            self.histogram.record(1, 1.0);
            meanwhile(&mut self.broker);
            self.quick(3)
        };
        (0..times).map(stall).reduce(|_, last| last).unwrap()
    }
}

#[test]
fn a_stall_of_one_second_in_thirty_fires_until_it_ends() {
    let mut node = Appending::new();
    assert_eq!(node.stall_every_30s(6, |_| ()).firing(), [RULE]);
    assert_eq!(
        node.stall_every_30s(10, |_| ()).finding(RULE).summary,
        "Appends stalled 10 times in the last 5m. The slowest took at least 501 ms, and the mean \
        is 1.3 ms"
    );
    node.broker.check_hidden_inputs();
    node.stall_every_30s(12, |_| ());
    node.broker.restart();
    node.quick(12);
    node.stall_every_30s(4, |_| ());
    assert!(node.quick(36).firing().is_empty());
    assert_eq!(node.broker.fired(), [RULE]);
}

#[test]
fn a_cause_needs_evidence_from_the_rounds_of_the_stalls() {
    type Evidence = fn(&mut Broker);
    let cases: [(&str, &str, Evidence); 4] = [
        ("disk", "/data took 400 ms", |it| {
            _ = it.add(DISK_OPERATIONS, DISK, 10).add(DISK_TIME, DISK, 4)
        }),
        ("unknown", "/data took 2 ms", |it| {
            _ = it.add(DISK_OPERATIONS, DISK, 500).add(DISK_TIME, DISK, 1)
        }),
        ("gc-pauses", "paused the JVM", |it| {
            _ = it.add(GC, [("jvm.gc.name", "G1 Old Generation")], 1)
        }),
        ("unknown", "", |it| _ = it.add(GC, [("jvm.gc.name", "ZGC Cycles")], 5)),
    ];
    for (cause, quoted, evidence) in cases {
        let outcome = Appending::new().stall_every_30s(10, evidence);
        let finding = outcome.finding(RULE);
        assert_eq!(finding.cause.as_deref(), Some(cause));
        assert!(finding.summary.contains(quoted), "{}", finding.summary);
    }
}

#[test]
fn slow_requests_after_a_start_are_no_tail() {
    let mut node = Appending::new();
    node.histogram = Histogram::default();
    for _ in 0..4 {
        node.histogram.record(3, 2.0);
        node.quick(1);
    }
    node.quick(60);
    assert!(node.broker.fired().is_empty());
}

#[test]
fn a_slow_mean_is_one_page() {
    for stalls_before in [0, 2] {
        let mut node = Appending::new();
        node.histogram.record(stalls_before, 1.0);
        node.quick(10);
        phase(&mut node.broker, "Produce", "local", 0.5);
        for _ in 0..60 {
            node.round(100, 0.5);
        }
        phase(&mut node.broker, "Produce", "local", 0.001);
        assert!(node.quick(60).firing().is_empty());
        assert_eq!(node.broker.fired(), ["request-latency"]);
    }
}

#[test]
fn a_tail_folds_into_request_latency() {
    let mut node = Appending::new();
    node.stall_every_30s(10, |_| ());
    phase(&mut node.broker, "Produce", "local", 0.5);
    assert_eq!(node.stall_every_30s(10, |_| ()).firing(), ["request-latency"]);
}

#[test]
fn a_tail_without_requests_is_withdrawn_only_if_the_handlers_are_free() {
    let mut node = Appending::new();
    node.stall_every_30s(10, |_| ());
    assert!(node.broker.set(HANDLERS, [], 0).run(minutes(20)).firing().contains(&RULE));
    assert_eq!(node.broker.set(HANDLERS, [], 1).step().withdrawn, [(RULE.into(), Labels::NONE)]);
}
