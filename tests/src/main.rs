//! The lab from the command line.

mod demo;
mod many_agents;
mod quiet;

use std::{
    env,
    path::{Path, PathBuf},
    process::{self, ExitCode},
    thread,
    time::Duration,
};

use brokerguard_lab::{
    AGENT_NAME, Cluster, Collector, KAFKA_3_9, KAFKA_4_1, KAFKA_4_4, Security, benchmark,
    exporter_comparison,
    faults::{self, List, Plan},
    remedies,
};
use clap::{Args, Parser, builder::PossibleValuesParser};

/// Real Kafka and a real OpenTelemetry Collector on loopback.
#[derive(Parser)]
#[command(name = "lab")]
enum Command {
    /// Run a cluster and a Collector until Ctrl-C, and say how to reach them
    Up(Up),
    /// Measure what the agent and its peers cost a broker
    Benchmark(benchmark::Options),
    /// Compare the answers of Strimzi's dashboards and alerts on the agent and on jmx_exporter
    CompareExporter(exporter_comparison::Options),
    /// Time the cluster view among many agents, and count their traffic
    ManyAgents(many_agents::Options),
    /// At default settings, see that a healthy cluster pages nobody, and that an outage is then found
    Quiet(quiet::Options),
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
    /// Cause known incidents on real brokers, and score how the agent names each
    Incidents(Incidents),
    /// At default settings, see one remedy from a real fault to the cluster as it was before
    Remedies(remedies::Options),
}

#[derive(Args)]
struct Faults {
    /// The Kafka version
    #[arg(long, default_value = KAFKA_4_1)]
    kafka: String,
    /// Only this fault; may be given several times
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(List::Faults.names()))]
    only: Vec<String>,
    /// Print each finding's summary too
    #[arg(long)]
    summaries: bool,
}

#[derive(Args)]
struct Incidents {
    /// The Kafka version; may be given several times
    #[arg(long, value_name = "VERSION", default_values = [KAFKA_3_9, KAFKA_4_4])]
    kafka: Vec<String>,
    /// Only this incident; may be given several times
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(List::Incidents.names()))]
    only: Vec<String>,
    /// Print each finding's summary too, and each notification
    #[arg(long)]
    summaries: bool,
    /// Save a recording of each incident that is found, with its config, in this folder
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// How many clusters run at once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// An incident is missed after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 75)]
    limit: u64,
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
    let command = Command::parse();
    // A fault that cannot be set up is a row of the table, and the others go on.
    let goes_on = matches!(command, Command::Faults(_) | Command::Incidents(_));
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("lab: {}", panic.payload_as_str().unwrap_or("failed"));
        if !goes_on {
            process::exit(1);
        }
    }));
    match command {
        Command::Up(options) => up(&options),
        Command::Benchmark(options) => return benchmark::run(&options),
        Command::CompareExporter(options) => return exporter_comparison::run(&options),
        Command::ManyAgents(options) => many_agents::run(&options),
        Command::Quiet(options) => return quiet::run(&options),
        Command::Remedies(options) => remedies::run(&options),
        Command::Demo { kafka, only } => demo::run(&kafka, only),
        Command::Faults(Faults { kafka, only, summaries }) => {
            return inject(&Plan { only, ..Plan::new(List::Faults, &kafka) }, summaries);
        }
        Command::Incidents(Incidents { kafka, only, summaries, record, jobs, limit }) => {
            let (jobs, limit) = (jobs.into(), Duration::from_secs(limit));
            let plan = Plan { list: List::Incidents, versions: kafka, only, jobs, limit, record };
            return inject(&plan, summaries);
        }
    }
    ExitCode::SUCCESS
}

fn inject(plan: &Plan, summaries: bool) -> ExitCode {
    println!("{}", faults::heading(plan.list));
    let outcomes = plan.run(|outcome| println!("{}", outcome.lines(summaries)));
    for version in &plan.versions {
        println!("{}", faults::score(version, &outcomes));
    }
    if outcomes.iter().any(|each| each.failed()) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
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
