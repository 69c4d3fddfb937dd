//! The agent and its peers as people deploy them: every 10 s, on a broker with traffic and groups.
//!
//! The same threads serve clients and readers. So the traffic comes in one burst halfway between two
//! collections, and the broker is measured only from the end of one burst to the start of the next.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::{
    Options, Target,
    agent::RunningAgent,
    compare::{RATE_TO_WARM_UP, TOPICS, latency},
    measure::{Reader, SPANS, ServingThreads, resident_bytes, spread, thread_cpu_seconds},
    peers::Peer,
    stage::Stage,
};
use crate::KAFKA_4_4;

const HEAD: &str = "| Live topics | Reader | Series | Serving threads ms | Whole broker ms \
                    | Broker garbage MB | Own CPU ms | Resident MB | Producer's p99 ms |\n\
                    |---|---|---|---|---|---|---|---|---|";

pub(super) struct Plan {
    kafka: String,
    /// Without one, the lab's own agent runs.
    binary: Option<PathBuf>,
    kafka_exporter: Option<PathBuf>,
    topics: usize,
    /// Each row has one topic in so many live. The targets are for the first.
    one_live_in: &'static [usize],
    interval: Duration,
    /// A minute's worth includes all of the agent's rarer work once.
    rounds_a_span: u32,
    warm_up: Duration,
}

enum Subject {
    Nobody,
    Agent(Box<RunningAgent>),
    Peer(Peer),
}

/// Of one collection, in seconds and bytes.
#[derive(Clone, Copy, Default)]
struct Cost {
    serving_cpu: f64,
    broker_cpu: f64,
    garbage: f64,
    own_cpu: f64,
}

#[derive(Clone, Copy, Default)]
struct Row {
    cost: Cost,
    resident: f64,
    /// The least, the median and the most of the spans, in milliseconds.
    latency: [f64; 3],
}

struct Bench<'a> {
    plan: &'a Plan,
    stage: &'a Stage,
    live_topics: usize,
    /// What the broker spends with no reader.
    unread: Cost,
}

impl Plan {
    pub(super) fn full(options: &Options) -> Self {
        Self {
            kafka: options.kafka.clone(),
            binary: Some(options.binary.clone()),
            kafka_exporter: options.kafka_exporter.clone(),
            topics: TOPICS,
            one_live_in: &[4, 1],
            interval: Duration::from_secs(10),
            rounds_a_span: 6,
            warm_up: options.span() * 2,
        }
    }

    /// It takes every step, but is too small to measure anything.
    pub(super) fn short() -> Self {
        Self {
            kafka: KAFKA_4_4.into(),
            binary: None,
            kafka_exporter: None,
            topics: 8,
            one_live_in: &[4],
            interval: Duration::from_secs(1),
            rounds_a_span: 1,
            warm_up: Duration::from_secs(1),
        }
    }
}

pub(super) fn run(plan: &Plan) -> Vec<Target> {
    let stage = Stage::new(&plan.kafka, plan.topics);
    stage.set_groups(plan.topics / 2);
    stage.latency(RATE_TO_WARM_UP, plan.warm_up);
    // The new partitions' files would otherwise be written out during the first rows.
    rustix::fs::sync();
    println!("{HEAD}");
    let mut targets = Vec::new();
    for one_in in plan.one_live_in {
        let live_topics = plan.topics / one_in;
        targets.push(Bench { plan, stage: &stage, live_topics, unread: Cost::default() }.compare());
    }
    if plan.kafka_exporter.is_none() {
        println!("\nWithout --kafka-exporter, the peers read no lag, so they seem cheaper.");
    }
    targets.swap_remove(0)
}

impl Bench<'_> {
    fn compare(mut self) -> Vec<Target> {
        let (plan, stage) = (self.plan, self.stage);
        let unread = self.row("None, in full", Subject::Nobody);
        self.unread = unread.cost;
        let peer = |name, peer: Peer| {
            peer.warm_up_for(plan.warm_up);
            self.row(name, Subject::Peer(peer)).cost
        };
        let agent = |interval| RunningAgent::every(interval, stage, plan.binary.as_deref());

        // Each row leaves the JVM warmer, so the agent's is set between those of its peers.
        let jolokia = peer("Jolokia", Peer::jolokia_without_sizes(stage));
        let warming = agent(Duration::from_secs(1));
        thread::sleep(plan.warm_up);
        drop(warming);
        let ours = self.row("brokerguard", Subject::Agent(agent(plan.interval).into()));
        let exporter = peer("jmx_exporter", Peer::exporter_without_sizes(stage));
        let lag = plan.kafka_exporter.as_ref().map(|binary| Peer::kafka_exporter(stage, binary));
        let lag = lag.map(|lag| peer("kafka_exporter", lag)).unwrap_or_default();

        let to_best_peer =
            |of: fn(&Cost) -> f64| of(&ours.cost) / (of(&jolokia).min(of(&exporter)) + of(&lag));
        let all_cpu = |cost: &Cost| cost.serving_cpu + cost.own_cpu;
        let to_exporters = all_cpu(&ours.cost) / (all_cpu(&exporter) + all_cpu(&lag));
        [
            ("Broker CPU, to the cheapest peer's", to_best_peer(|it| it.serving_cpu), 0.75),
            ("Broker and agent CPU, to that of the exporters", to_exporters, 0.5),
            ("Broker garbage, to the best peer's", to_best_peer(|it| it.garbage), 0.4),
            ("A producer's p99 in ms", ours.latency[1], unread.latency[2]),
            ("Resident memory in MB", ours.resident / 1e6, 40.0),
        ]
        .map(|(figure, measured, at_most)| Target::new(figure, measured, at_most))
        .into()
    }

    fn row(&self, name: &str, subject: Subject) -> Row {
        let Plan { interval, rounds_a_span, .. } = *self.plan;
        let spans = [(); SPANS].map(|()| self.span(&subject));
        let mean = |of: fn(&Cost) -> f64| spans.iter().map(of).sum::<f64>() / SPANS as f64;
        let cost = Cost {
            serving_cpu: mean(|it| it.serving_cpu),
            broker_cpu: mean(|it| it.broker_cpu),
            garbage: mean(|it| it.garbage),
            own_cpu: mean(|it| it.own_cpu),
        };
        let latency = latency(self.stage, interval * rounds_a_span.min(2), |time| {
            let started = Instant::now();
            while started.elapsed() < time {
                subject.collect_if_asked();
                thread::sleep(interval);
            }
        });
        let resident = subject.pid().map_or(0.0, resident_bytes);
        let series = subject.check_delivery(name, self.stage);

        let [least, _, most] = spread(&spans.map(|it| it.serving_cpu * 1e3));
        let [quickest, usual, slowest] = latency;
        println!(
            "| {} | {name} | {series} | {:.1} ({least:.1} to {most:.1}) | {:.0} | {:.1} | {:.1} \
             | {:.1} | {usual:.1} ({quickest:.1} to {slowest:.1}) |",
            self.live_topics,
            cost.serving_cpu * 1e3,
            cost.broker_cpu * 1e3,
            cost.garbage / 1e6,
            cost.own_cpu * 1e3,
            resident / 1e6,
        );
        Row { cost, resident, latency }
    }

    fn span(&self, subject: &Subject) -> Cost {
        let Self { plan, stage, unread, .. } = self;
        let own_cpu = || subject.pid().map_or(0.0, |pid| thread_cpu_seconds(pid, |_| true));
        let sleep_until = |at: Instant| thread::sleep(at.saturating_duration_since(Instant::now()));
        subject.wait_for_collection();
        let mut burst_at = Instant::now() + plan.interval / 2;
        sleep_until(burst_at);

        let (own_before, mut sum) = (own_cpu(), Cost::default());
        for _ in 0..plan.rounds_a_span {
            stage.send_burst(self.live_topics);
            let spent = stage.spent_on(|| {
                let threads = ServingThreads::of(stage.node().process().pid());
                sleep_until(burst_at + plan.interval / 2);
                subject.collect_if_asked();
                burst_at += plan.interval;
                sleep_until(burst_at);
                sum.serving_cpu += threads.cpu_seconds_since();
            });
            sum.broker_cpu += spent.cpu;
            sum.garbage += spent.garbage;
        }
        let rounds = f64::from(plan.rounds_a_span);
        Cost {
            serving_cpu: sum.serving_cpu / rounds - unread.serving_cpu,
            broker_cpu: sum.broker_cpu / rounds - unread.broker_cpu,
            garbage: sum.garbage / rounds - unread.garbage,
            own_cpu: (own_cpu() - own_before) / rounds,
        }
    }
}

impl Subject {
    /// The agent keeps its own time, so the bursts must follow it.
    fn wait_for_collection(&self) {
        if let Self::Agent(running) = self {
            running.agent.wait_for_rounds(0);
        }
    }

    fn collect_if_asked(&self) {
        if let Self::Peer(peer) = self {
            peer.scrape();
        }
    }

    fn pid(&self) -> Option<u32> {
        match self {
            Self::Nobody => None,
            Self::Agent(running) => running.pid(),
            Self::Peer(peer) => peer.pid(),
        }
    }

    /// Returns the number of series. No reader may win by reading less.
    fn check_delivery(&self, name: &str, stage: &Stage) -> usize {
        let (delivered, has_topics, has_groups) = match self {
            Self::Nobody => return 0,
            Self::Agent(running) => (running.delivered(), true, true),
            Self::Peer(peer) => (peer.delivered(), !peer.reads_lag, peer.reads_lag),
        };
        if has_topics {
            delivered.check(name, stage, false);
        }
        let (lags, groups) = (delivered.group_lags, stage.topics / 2);
        assert!(!has_groups || lags >= groups, "{name} gave the lag of {lags} of {groups} groups");
        delivered.all
    }
}
