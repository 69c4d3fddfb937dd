//! Real faults on real brokers, each with the finding that it must yield.
//!
//! To add some, write a module with a function that returns a [`Suite`], and list it in
//! [`List::suites`].

mod incidents;
mod load;
mod network;
mod outcome;
pub mod recording;
mod replicas;
mod run;
mod tiering;
mod watch;

use std::any::Any;

use brokerguard::model::Alert;
pub use outcome::{Outcome, heading, score};
pub use run::Plan;

use crate::{Agent, Background, Cluster, ClusterBuilder, Process, Transaction, kafka::Hang};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// Each must be found, and must resolve once it is healed.
    Faults,
    /// Each must be found, and its notifications are counted. See `docs/incidents.md`.
    Incidents,
}

impl List {
    pub fn names(self) -> Vec<&'static str> {
        self.faults().map(|fault| fault.name).collect()
    }

    fn faults(self) -> impl Iterator<Item = Fault> {
        self.suites().into_iter().flat_map(|suite| suite.faults)
    }

    #[track_caller]
    fn fault(self, name: &str) -> Fault {
        let found = self.faults().find(|fault| fault.name == name);
        found.unwrap_or_else(|| panic!("{self:?} has none named {name}"))
    }

    fn suites(self) -> Vec<Suite> {
        match self {
            Self::Faults => vec![
                replicas::brokers(),
                replicas::controllers(),
                tiering::store(),
                tiering::metadata(),
                load::handlers(),
                load::consumers(),
                load::disk(),
            ],
            Self::Incidents => incidents::suites(),
        }
    }
}

/// Faults that share a cluster. The agent runs beside node 1.
struct Suite {
    cluster: fn(ClusterBuilder) -> ClusterBuilder,
    /// The agent's config for its policies, with short windows.
    config: String,
    faults: Vec<Fault>,
}

#[derive(Clone, Copy)]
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
    /// Its suite's config shortens nothing. It has two minutes, and every other node has an agent
    /// whose notifications count too.
    default_clocks: bool,
    /// Its whole suite runs in a new network namespace.
    own_network: bool,
    /// Why it cannot be caused on this machine, if it cannot.
    obstacle: fn() -> Option<String>,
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
        default_clocks: false,
        own_network: false,
        obstacle: || None,
        prepare: |_| {},
        inject: |_| {},
        heal: |_| {},
    };

    /// The finding is of this fault's rule, and about no other topic or group.
    fn is_of_its_rule(&self, alert: &Alert) -> bool {
        let is_own = |key| alert.labels.get(key).is_none_or(|name| name == self.name);
        &*alert.rule == self.rule && is_own("topic") && is_own("group")
    }

    fn expects(&self, alert: &Alert) -> bool {
        let cause = alert.cause.as_deref().unwrap_or_default();
        self.is_of_its_rule(alert) && cause == self.cause && alert.summary.contains(self.says)
    }

    /// A finding that none of the faults which ran `together` explains counts against each of them.
    fn answers_for(&self, alert: &Alert, together: &[Self]) -> bool {
        let explains = |fault: &Self| {
            fault.is_of_its_rule(alert) || alert.labels.iter().any(|(_, it)| &**it == fault.name)
        };
        explains(self) || !together.iter().any(explains)
    }
}

/// What one fault works with. What it has started ends when this is dropped.
struct Scene<'a> {
    cluster: &'a Cluster,
    agent: &'a Agent,
    /// The fault's name. Findings about other topics or groups are not its own.
    topic: &'static str,
    clients: Vec<Background>,
    transaction: Option<Transaction>,
    stall: Option<Hang>,
    process: Option<Process>,
    /// Faults that last until they are dropped.
    held: Vec<Box<dyn Any>>,
}

#[cfg(test)]
mod tests {
    use brokerguard::series::Labels;

    use super::*;

    #[test]
    fn a_finding_counts_against_the_fault_that_explains_it_or_else_against_all() {
        let together = [
            Fault { name: "orders", rule: "consumer-stalled", ..Fault::USUAL },
            Fault { name: "logins", rule: "auth-failures", ..Fault::USUAL },
        ];
        let blamed = |rule: &str, label: (&str, &str)| {
            let alert =
                Alert { rule: rule.into(), labels: Labels::new([label]), ..Alert::default() };
            together.map(|fault| fault.answers_for(&alert, &together))
        };
        assert_eq!(blamed("lag-growing", ("topic", "orders")), [true, false]);
        assert_eq!(blamed("auth-failures", ("listener", "SASL")), [false, true]);
        assert_eq!(blamed("consumer-stalled", ("group", "other")), [true, true]);
    }
}
