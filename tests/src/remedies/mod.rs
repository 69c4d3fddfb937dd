//! The built-in policies' remedies, each from a real fault to the cluster as it was before.
//!
//! `lab remedies` plays them at the default clocks, and the tests play them with short windows.

pub mod demotion;
pub mod irreversible;
pub mod retention;

use std::time::{Duration, Instant};

use brokerguard::model::{ActionState, Stage};

use crate::{Agent, Cluster, KAFKA_4_4, PATIENCE, progress, wait_within};

#[derive(clap::Args)]
pub struct Options {
    story: Story,
    /// The Kafka version
    #[arg(long, default_value = KAFKA_4_4)]
    kafka: String,
    /// With the tests' short windows
    #[arg(long)]
    short: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Story {
    /// A slow leader is demoted, and gets its leaderships back; about 25 minutes
    Demotion,
    /// A consumer is down for three times the retention; about 12 minutes
    Retention,
    /// A hanging transaction is aborted after approval; about 8 minutes
    Transaction,
    /// A forgotten throttle is cleared after approval; about an hour
    Throttle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Clocks {
    Default,
    Short,
}

/// It panics if the story does not end as it should.
pub fn run(Options { story, kafka, short }: &Options) {
    let clocks = if *short { Clocks::Short } else { Clocks::Default };
    let one_broker = || irreversible::allow_hanging(Cluster::builder(kafka)).start();
    match story {
        Story::Demotion => demotion::play(kafka, clocks),
        Story::Retention => {
            let cluster = one_broker();
            let agent = Agent::beside(cluster.node(1), &retention::config(clocks));
            retention::play(&cluster, &agent, clocks);
        }
        Story::Transaction | Story::Throttle => {
            let cluster = one_broker();
            let agent = Agent::beside(cluster.node(1), &irreversible::config(clocks));
            if matches!(story, Story::Throttle) {
                irreversible::clear_throttle(&cluster, &agent, clocks);
            } else {
                irreversible::abort_transaction(&cluster, &agent, clocks);
            }
        }
    }
    println!("It ended as it should.");
}

impl Clocks {
    fn config(self) -> &'static str {
        match self {
            Self::Default => "interval = '10s'",
            Self::Short => "policy_defaults = { window = '4s', hold = '1s' }",
        }
    }

    fn patience(self) -> Duration {
        if self == Self::Short { PATIENCE } else { Duration::from_secs(75 * 60) }
    }

    /// Only a run at the default clocks says how long each step took.
    fn note(self, since: Instant, what: &str) {
        if self == Self::Default {
            progress(format_args!("{:>5} s  {what}", since.elapsed().as_secs()));
        }
    }

    #[track_caller]
    fn wait_for_action(
        self,
        agent: &Agent,
        kind: &str,
        stage: Stage,
        holds: impl Fn(&ActionState) -> bool,
    ) -> ActionState {
        wait_within(self.patience(), &format!("{kind} to be {stage}"), || {
            let status = agent.status();
            let is_it = |it: &&ActionState| &*it.kind == kind && it.state == stage && holds(it);
            let found = status.actions.iter().find(is_it).cloned();
            found.ok_or((status.actions, status.findings))
        })
    }

    #[track_caller]
    fn wait_for_end(self, agent: &Agent, kind: &str) {
        wait_within(self.patience(), &format!("{kind} to end"), || {
            let actions = agent.status().actions;
            if actions.iter().any(|it| &*it.kind == kind) { Err(actions) } else { Ok(()) }
        });
    }
}
