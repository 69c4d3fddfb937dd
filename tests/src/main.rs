//! The lab from the command line.

mod demo;
mod quiet;

use std::{
    env,
    path::Path,
    process::{self, ExitCode},
    thread,
};

use brokerguard_lab::{AGENT_NAME, Cluster, Collector, KAFKA_4_1, Security, benchmark, faults};
use clap::{Args, Parser, builder::PossibleValuesParser};

/// Real Kafka and a real OpenTelemetry Collector on loopback.
#[derive(Parser)]
#[command(name = "lab")]
enum Command {
    /// Run a cluster and a Collector until Ctrl-C, and say how to reach them
    Up(Up),
    /// Measure what the agent and its peers cost a broker
    Benchmark(benchmark::Options),
    /// At default settings, see that a healthy cluster pages nobody, and that an outage is then found
    Quiet {
        /// The Kafka version
        #[arg(long, default_value = KAFKA_4_1)]
        kafka: String,
        /// How long it is healthy; the outage takes about 18 minutes more
        #[arg(long, default_value_t = 30)]
        minutes: u32,
    },
    /// See the agent find a broker that dies, and keep another alive while its uploads hang
    Demo {
        /// The Kafka version
        #[arg(long, default_value = KAFKA_4_1)]
        kafka: String,
        /// Only this story
        #[arg(long, value_name = "STORY")]
        only: Option<demo::Story>,
    },
    /// Inject faults into real brokers, and print what the agent makes of each
    Faults(Faults),
}

#[derive(Args)]
struct Faults {
    /// The Kafka version
    #[arg(long, default_value = KAFKA_4_1)]
    kafka: String,
    /// Only this fault; may be given several times
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(faults::names()))]
    only: Vec<String>,
    /// Print each finding's summary too
    #[arg(long)]
    summaries: bool,
}

#[derive(Args)]
struct Up {
    /// The Kafka version
    #[arg(long, default_value = KAFKA_4_1)]
    kafka: String,
    /// Node 1 is broker and controller; the others are brokers
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=3))]
    nodes: u8,
}

fn main() -> ExitCode {
    brokerguard::policy::compile_child_main();
    if env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(AGENT_NAME)) {
        return brokerguard::cli::main();
    }
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("lab: {}", panic.payload_as_str().unwrap_or("failed"));
        process::exit(1);
    }));
    match Command::parse() {
        Command::Up(options) => up(&options),
        Command::Benchmark(options) => return benchmark::run(&options),
        Command::Quiet { kafka, minutes } => return quiet::run(&kafka, minutes),
        Command::Demo { kafka, only } => demo::run(&kafka, only),
        Command::Faults(options) => return inject(&options),
    }
    ExitCode::SUCCESS
}

fn inject(options: &Faults) -> ExitCode {
    let chosen = |name: &str| options.only.is_empty() || options.only.iter().any(|it| it == name);
    let mut all_passed = true;
    println!("{}", faults::Outcome::heading());
    faults::run(&options.kafka, chosen, |outcome| {
        println!("{outcome}");
        if options.summaries {
            println!("    {}", outcome.summary);
        }
        all_passed &= outcome.passed();
    });
    if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn up(options: &Up) -> ! {
    let cluster = Cluster::builder(&options.kafka).nodes(options.nodes.into()).tiered().start();
    for node in cluster.nodes() {
        let (id, pid, address) = (node.id, node.process().pid(), node.address());
        println!("# Node {id}: pid {pid}, Kafka at {address}\n{}", node.jmx.toml());
    }
    println!("# Remote store faults: {}", cluster.remote_store().path().join("faults").display());
    let collector = Collector::running(Security::Plain);
    println!(
        "# OTLP: HTTP at {}, gRPC at {}",
        collector.http_endpoint(),
        collector.grpc_endpoint()
    );
    println!("# Received: {}\n# Ctrl-C ends it all.", collector.output_file().display());
    loop {
        thread::park();
    }
}
