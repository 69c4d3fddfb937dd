//! Injects each fault, waits for its finding, heals it, and waits for the finding to go.

use std::{
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use brokerguard::model::{Alert, AlertState};

use super::{Fault, Outcome, Scene, suites};
use crate::{Agent, Cluster, PATIENCE};

/// Runs the faults whose names are `chosen`, and hands over each outcome as it comes.
pub fn run(version: &str, chosen: impl Fn(&str) -> bool, mut report: impl FnMut(Outcome)) {
    for suite in suites() {
        let faults = suite.faults.iter().filter(|fault| chosen(fault.name));
        let (alone, together): (Vec<_>, Vec<_>) = faults.partition(|fault| fault.alone);
        if alone.is_empty() && together.is_empty() {
            continue;
        }
        let cluster = (suite.cluster)(Cluster::builder(version)).start();
        let agents = [OnceLock::new(), OnceLock::new()];
        for wave in [&together[..]].into_iter().chain(alone.chunks(1)) {
            let agent = |fault: &Fault| {
                let start = if fault.jmx_alone { Agent::with_jmx_alone } else { Agent::beside };
                agents[usize::from(fault.jmx_alone)]
                    .get_or_init(|| start(cluster.node(1), suite.config))
            };
            thread::scope(|scope| {
                let (cluster, agents) =
                    (&cluster, Vec::from_iter(wave.iter().map(|each| agent(each))));
                let each = wave.iter().zip(agents);
                let running: Vec<_> = each
                    .map(|(fault, agent)| scope.spawn(move || fault.run(cluster, agent)))
                    .collect();
                for each in running {
                    report(each.join().expect("a fault's set-up"));
                }
            });
        }
    }
}

impl Fault {
    fn run(&self, cluster: &Cluster, agent: &Agent) -> Outcome {
        let mut scene =
            Scene { cluster, agent, topic: self.name, clients: Vec::new(), transaction: None };
        (self.prepare)(&mut scene);
        let expected = spelled(self.rule, self.cause);
        let (mut found, mut summary) = (Vec::new(), String::new());

        (self.inject)(&mut scene);
        let injected = Instant::now();
        let detected = comes_true(|| {
            self.firing(agent).into_iter().any(|alert| {
                let seen = spelled(self.rule, alert.cause.as_deref().unwrap_or_default());
                summary = alert.summary;
                if !found.contains(&seen) {
                    found.push(seen.clone());
                }
                seen == expected && summary.contains(self.says)
            })
        });
        let detected = detected.then(|| injected.elapsed());

        (self.heal)(&mut scene);
        let resolved = comes_true(|| self.firing(agent).is_empty()) && !found.is_empty();
        Outcome { fault: self.name, expected, found, detected, resolved, summary }
    }

    fn firing(&self, agent: &Agent) -> Vec<Alert> {
        let mut findings = agent.status().findings;
        findings.retain(|alert| {
            let own = alert.labels.get("topic").is_none_or(|topic| topic == self.name);
            own && &*alert.rule == self.rule && alert.state == AlertState::Firing
        });
        findings
    }
}

fn spelled(rule: &str, cause: &str) -> String {
    if cause.is_empty() { rule.into() } else { format!("{rule}/{cause}") }
}

/// A miss is a row of the table, not the end of the run.
fn comes_true(mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_millis(500));
    }
    true
}
