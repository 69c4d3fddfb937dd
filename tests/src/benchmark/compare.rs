//! The agent and its peers, one after another on the same broker.

use std::{thread, time::Duration};

use super::{
    Options, Target,
    agent::{RunningAgent, Setup},
    measure::{self, Cost, Reader, SPANS, spread},
    peers::{Peer, Tuning},
    stage::Stage,
};

pub(super) const TOPICS: usize = 400;
/// Records a second.
const RATE: u32 = 500;
pub(super) const RATE_TO_WARM_UP: u32 = 3_000;
const HEAD: &str = "| Reader | Series | Broker CPU ms | Broker garbage MB | Own CPU ms | Memory MB \
                    | Producer's p99 ms |\n|---|---|---|---|---|---|---|";

struct Bench {
    stage: Stage,
    span: Duration,
}

pub(super) fn run(options: &Options) -> Vec<Target> {
    let bench = Bench::new(options);
    let (stage, span) = (&bench.stage, options.span());
    let running = |name, setup| {
        let start = || RunningAgent::start(stage, options, &options.binary, setup);
        let (cost, running) = bench.row(name, start, span, setup != Setup::Defaults);
        (cost, running.evaluation_time())
    };
    let peer = |name: &str, start: &dyn Fn(&Stage) -> Peer, span| {
        bench.row(name, || start(stage), span, true).0
    };
    let exporter = |name: &str, tuning, span| {
        peer(&format!("jmx_exporter, {name}"), &|stage| Peer::exporter(stage, tuning), span)
    };

    println!("{HEAD}");
    bench.unread("None, for each second");
    // Each row leaves the JVM warmer, so the agent's are set between those of its nearest peers.
    let jolokia = peer("Jolokia, by pattern", &Peer::jolokia, span);
    let (alone, _) = running("brokerguard, JMX alone", Setup::JmxAlone);
    let (defaults, _) = running("brokerguard, defaults", Setup::Defaults);
    let (ours, evaluation) = running("brokerguard", Setup::SameSeries);
    let by_name = peer("Jolokia, by name", &Peer::jolokia_by_name, span);
    let tuned = exporter("cache, allow-list and three rules", Tuning::FewestRules, span);
    // These cost so much that shorter spans do.
    let allowed = exporter("cache and allow-list", Tuning::AllowList, span / 2);
    let standalone = "jmx_exporter standalone over TLS, the same three rules";
    let standalone = peer(standalone, &Peer::standalone, span / 2);
    let plain = exporter("plain rules", Tuning::Plain, span / 2);
    exporter("cache", Tuning::Cache, span / 2);
    bench.unread("None again, for each second");

    let least = |of: fn(&Cost) -> f64| {
        [&jolokia, &by_name, &tuned, &allowed, &standalone]
            .map(of)
            .into_iter()
            .fold(f64::MAX, f64::min)
    };
    let best_exporter = tuned.all_cpu().min(allowed.all_cpu());
    let resident = ours.resident.into_iter().chain(defaults.resident).fold(0.0, f64::max);
    println!("\nAll policies take {:.2} ms a round.", evaluation * 1e3);
    let alone = alone.all_cpu() / best_exporter;
    println!("With JMX alone, broker and agent take {alone:.2} of the best jmx_exporter's CPU.");
    [
        ("Broker CPU, to the cheapest peer's", ours.broker_cpu / least(|it| it.broker_cpu), 0.5),
        ("Broker garbage, to the best peer's", ours.garbage / least(|it| it.garbage), 0.4),
        ("All CPU, to the best jmx_exporter's", ours.all_cpu() / best_exporter, 0.5),
        (
            "All CPU at defaults, to plain jmx_exporter's",
            defaults.all_cpu() / plain.all_cpu(),
            0.025,
        ),
        ("Resident memory in MB", resident / 1e6, 40.0),
        ("All policies, to the best jmx_exporter's CPU", evaluation / best_exporter, 0.05),
    ]
    .map(|(figure, measured, at_most)| Target::new(figure, measured, at_most))
    .into()
}

pub(super) fn keep_up(options: &Options) -> ! {
    let stage = Stage::new(&options.kafka, TOPICS);
    stage.latency(RATE_TO_WARM_UP, options.span());
    let running = RunningAgent::start(&stage, options, &options.binary, Setup::SameSeries);
    let (broker, agent) = (stage.node().process().pid(), running.agent.process().pid());
    println!("broker: pid {broker}\nagent: pid {agent}, in {}", running.agent.folder().display());
    loop {
        thread::park();
    }
}

impl Bench {
    fn new(options: &Options) -> Self {
        let (stage, span) = (Stage::new(&options.kafka, TOPICS), options.span());
        stage.latency(RATE_TO_WARM_UP, span * 2);
        // The new partitions' files would otherwise be written out during the first rows.
        rustix::fs::sync();
        Self { stage, span }
    }

    /// The broker's own row. It is taken first and last, to show how far it drifts.
    fn unread(&self, name: &str) {
        let idle = measure::idle(&self.stage, self.span);
        let latency = with_range(latency(&self.stage, self.span / 2, thread::sleep));
        let (cpu, garbage) = (idle.cpu / idle.seconds * 1e3, idle.garbage / idle.seconds / 1e6);
        println!("| {name} | | {cpu:.1} | {garbage:.1} | | | {latency} |");
    }

    /// Idle use is measured for each row, since it falls as the JVM compiles the broker's loops.
    fn row<R: Reader>(
        &self,
        name: &str,
        start: impl FnOnce() -> R,
        span: Duration,
        has_partitions: bool,
    ) -> (Cost, R) {
        let live_heap = self.stage.live_heap();
        let idle = measure::idle(&self.stage, span);
        let reader = start();
        reader.warm_up();
        let cost = Cost::measure(&self.stage, &reader, idle, span);
        let latency = latency(&self.stage, self.span / 2, |span| _ = reader.collect_for(span));
        let latency = with_range(latency);
        let delivered = reader.delivered();
        delivered.check(name, &self.stage, has_partitions);
        let memory = match cost.resident {
            Some(bytes) => format!("{:.1} resident", bytes / 1e6),
            None => format!("{:+.0} live heap", (self.stage.live_heap() - live_heap) / 1e6),
        };
        let [least, _, most] = spread(&cost.broker_cpus).map(|seconds| seconds * 1e3);
        println!(
            "| {name} | {} | {:.1} ({least:.1} to {most:.1}) | {:.1} | {} | {memory} | {latency} |",
            delivered.all,
            cost.broker_cpu * 1e3,
            cost.garbage / 1e6,
            cost.own_cpu.map_or(String::new(), |seconds| format!("{:.1}", seconds * 1e3)),
        );
        (cost, reader)
    }
}

/// The least, the median and the most of the spans, in milliseconds.
pub(super) fn latency(stage: &Stage, span: Duration, meanwhile: impl Fn(Duration)) -> [f64; 3] {
    let spans = thread::scope(|scope| {
        let producer = scope.spawn(|| [(); SPANS].map(|()| stage.latency(RATE, span) * 1e3));
        meanwhile(span * SPANS as u32);
        producer.join().expect("the producer's latency")
    });
    spread(&spans)
}

fn with_range([least, median, most]: [f64; 3]) -> String {
    format!("{median:.1} ({least:.1} to {most:.1})")
}
