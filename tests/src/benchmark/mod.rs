//! What it costs to watch a broker: the agent beside its peers, and at ten times the size.
//! `docs/performance.md` has the method.

mod agent;
mod beans;
mod compare;
mod deployed;
mod history;
mod measure;
mod peers;
mod regression;
mod rules;
mod scale;
mod side_by_side;
mod stage;

use std::{path::PathBuf, process::ExitCode, time::Duration};

pub(crate) use peers::exporter_jar;

#[derive(clap::Args)]
pub struct Options {
    /// A release build of the agent
    #[arg(long)]
    binary: PathBuf,
    /// Measure only what a round costs, beside this earlier build
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    against: Option<PathBuf>,
    /// The Kafka version
    #[arg(long, default_value = crate::KAFKA_4_1)]
    kafka: String,
    /// A binary of kafka_exporter, which reads the groups' lag for the peers
    #[arg(long, value_name = "PATH")]
    kafka_exporter: Option<PathBuf>,
    /// Run one part
    #[arg(long)]
    only: Option<Part>,
    /// The seconds of each of three spans. With fewer than 20, they miss the work done once a minute
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(10..40))]
    span: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The agent beside its peers, every 10 s, with traffic and groups
    Deployed,
    /// The agent beside its peers, every second, with each partition's size
    Peers,
    /// Ten times the partitions, and ten times the groups
    Scale,
    /// What history costs, and how much of it fits
    History,
    /// What 100 Prometheus rules add to a round
    Rules,
    /// Measure nothing, but keep the broker and the agent up for a profiler until Ctrl-C
    Stage,
}

struct Target {
    figure: String,
    measured: f64,
    at_most: f64,
}

/// Fails if a target is missed.
pub fn run(options: &Options) -> ExitCode {
    let runs = |part| options.against.is_none() && options.only.is_none_or(|only| only == part);
    let mut targets = Vec::new();
    if let Some(earlier) = &options.against {
        targets = regression::run(options, earlier);
    }
    if options.only == Some(Part::Stage) {
        compare::keep_up(options);
    }
    if runs(Part::Deployed) {
        targets.extend(deployed::run(&deployed::Plan::full(options)));
    }
    if runs(Part::Peers) {
        targets.extend(compare::run(options));
    }
    if runs(Part::Scale) {
        targets.extend(scale::run(options));
    }
    if runs(Part::History) {
        targets.extend(history::run(options));
    }
    if runs(Part::Rules) {
        targets.extend(rules::run(options));
    }
    println!("\n| Figure | Measured | At most | |\n|---|---|---|---|");
    for target @ Target { figure, measured, at_most } in &targets {
        let verdict = if target.holds() { "holds" } else { "MISSED" };
        println!("| {figure} | {measured:.3} | {at_most:.3} | {verdict} |");
    }
    if targets.iter().all(Target::holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs the part `deployed` in a form that is too small to measure anything. Returns its figures.
pub fn rehearse() -> Vec<(String, f64)> {
    let targets = deployed::run(&deployed::Plan::short());
    targets.into_iter().map(|target| (target.figure, target.measured)).collect()
}

impl Options {
    fn span(&self) -> Duration {
        Duration::from_secs(self.span)
    }
}

impl Target {
    fn new(figure: impl Into<String>, measured: f64, at_most: f64) -> Self {
        Self { figure: figure.into(), measured, at_most }
    }

    /// A cost of less than nothing is noise, and shows nothing.
    fn holds(&self) -> bool {
        self.measured > 0.0 && self.measured <= self.at_most
    }
}
