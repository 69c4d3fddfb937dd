//! Real faults on real brokers, each with the finding that it must yield.
//!
//! To add some, write a module with a function that returns a [`Suite`], and list it in [`suites`].

mod load;
mod replicas;
mod run;
mod tiering;

use std::{fmt, time::Duration};

pub use run::run;

use crate::{Agent, Background, Cluster, ClusterBuilder, Transaction};

fn suites() -> Vec<Suite> {
    vec![
        replicas::brokers(),
        replicas::controllers(),
        tiering::store(),
        tiering::metadata(),
        load::handlers(),
        load::consumers(),
        load::disk(),
    ]
}

pub fn names() -> Vec<&'static str> {
    suites().iter().flat_map(|suite| &suite.faults).map(|fault| fault.name).collect()
}

/// Faults that share a cluster. The agent runs beside node 1.
struct Suite {
    cluster: fn(ClusterBuilder) -> ClusterBuilder,
    /// The agent's config, with short windows.
    config: &'static str,
    faults: Vec<Fault>,
}

struct Fault {
    name: &'static str,
    rule: &'static str,
    /// Empty for a finding that has none.
    cause: &'static str,
    /// Words that the finding's summary must have.
    says: &'static str,
    /// It touches more than its own topic, so no other fault runs beside it.
    alone: bool,
    /// The agent has no `[kafka]`.
    jmx_alone: bool,
    /// Sets up the healthy state.
    prepare: fn(&mut Scene),
    inject: fn(&mut Scene),
    heal: fn(&mut Scene),
}

impl Fault {
    /// For a row to fill in with `..`.
    const USUAL: Self = Self {
        name: "",
        rule: "",
        cause: "",
        says: "",
        alone: false,
        jmx_alone: false,
        prepare: |_| {},
        inject: |_| {},
        heal: |_| {},
    };
}

/// What one fault works with. Its clients end once its finding has resolved.
struct Scene<'a> {
    cluster: &'a Cluster,
    agent: &'a Agent,
    /// The fault's name. Findings about other topics are not its own.
    topic: &'static str,
    clients: Vec<Background>,
    transaction: Option<Transaction>,
}

/// A row of the table.
#[derive(Debug)]
pub struct Outcome {
    pub fault: &'static str,
    /// As `rule/cause`.
    pub expected: String,
    /// Each cause that the rule fired with, in order.
    pub found: Vec<String>,
    /// From the injection to the expected finding.
    pub detected: Option<Duration>,
    pub resolved: bool,
    /// The summary of the last finding.
    pub summary: String,
}

impl Outcome {
    pub fn heading() -> String {
        row(["FAULT", "EXPECTED", "FOUND", "SECONDS", "RESOLVED"])
    }

    pub fn passed(&self) -> bool {
        self.detected.is_some() && self.resolved
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found =
            if self.found.is_empty() { "nothing".into() } else { self.found.join(", then ") };
        let seconds = self.detected.map_or("MISSED".into(), |time| time.as_secs().to_string());
        let resolved = if self.resolved { "yes" } else { "NO" };
        f.write_str(&row([self.fault, &self.expected, &found, &seconds, resolved]))
    }
}

fn row([fault, expected, found, seconds, resolved]: [&str; 5]) -> String {
    format!("{fault:<26} {expected:<36} {found:<36} {seconds:>7}  {resolved}")
}
