//! An agent with a webhook receiver, and what they make of a fault.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use brokerguard::model::{Alert, AlertState, NodeFinding, Severity};

use super::{
    Fault,
    outcome::{Seen, described, spelled},
};
use crate::{Agent, Cluster, Process, Sink};

const WEBHOOK: &str = "/findings";
const RECORDING: &str = "whole.rec";
/// An incident goes on for this many rounds after its finding, so that its symptoms can notify too.
const AFTERMATH: u32 = 10;
/// The agent holds a message back for up to 18 rounds.
const DELIVERY: u32 = 30;

pub(super) struct Watch {
    _recorder: Option<Process>,
    pub agent: Agent,
    /// The agents of the other nodes.
    others: Vec<Agent>,
    interval: Duration,
    sink: Sink,
}

impl Watch {
    pub(super) fn start(cluster: &Cluster, config: &str, fault: &Fault, records: bool) -> Self {
        let sink = Sink::start();
        let config = format!("{config}\n[[route]]\nwebhook_url = '{}'", sink.url(WEBHOOK));
        let start = if fault.jmx_alone { Agent::with_jmx_alone } else { Agent::beside };
        let others = cluster.nodes()[1..].iter().filter(|_| fault.default_clocks);
        let others = others.map(|node| start(node, &config)).collect();
        let agent = start(cluster.node(1), &config);
        let interval = Duration::from_secs(if fault.default_clocks { 10 } else { 1 });
        let recorder = records.then(|| {
            let file = agent.folder().join(RECORDING).display().to_string();
            let command = agent.command(&["record", "--out", &file]);
            let recorder = Process::spawn(command, &agent.folder().join("recorder.log"));
            recorder.wait_for_log("recording from the next round");
            recorder
        });
        Self { _recorder: recorder, agent, others, interval, sink }
    }

    pub(super) fn recording(&self) -> PathBuf {
        self.agent.folder().join(RECORDING)
    }

    /// A finding that is there before the fault proves nothing.
    pub(super) fn check_not_found_yet(&self, fault: &Fault) {
        if let Some(alert) = self.firing(fault).iter().find(|alert| fault.expects(alert)) {
            panic!("before {} was caused, the agent said {}", fault.name, described(alert));
        }
    }

    pub(super) fn wait_for_finding(&self, fault: &Fault, limit: Duration) -> Seen {
        let (injected, mut seen) = (Instant::now(), Seen::default());
        let detected = comes_true(limit, || {
            self.firing(fault).iter().any(|alert| {
                let found = spelled(fault.rule, alert.cause.as_deref().unwrap_or_default());
                if !seen.found.contains(&found) {
                    seen.found.push(found);
                }
                seen.summary.clone_from(&alert.summary);
                fault.expects(alert)
            })
        });
        if detected {
            seen.detected = Some(injected.elapsed());
        } else {
            seen.instead = self.all_that_is_said(fault);
        }
        seen
    }

    pub(super) fn wait_for_recovery(&self, fault: &Fault, limit: Duration) -> bool {
        comes_true(limit, || self.firing(fault).is_empty())
    }

    /// Each firing finding in each message that the receiver got, among those that `count`.
    pub(super) fn wait_for_notifications(&self, count: impl Fn(&Alert) -> bool) -> Vec<Alert> {
        let received = || {
            let messages = self.sink.taken(WEBHOOK).into_iter().map(|message| message.body);
            let findings =
                messages.filter(|body| body["status"] == "firing").flat_map(|mut body| {
                    serde_json::from_value::<Vec<Alert>>(body["findings"].take()).expect("findings")
                });
            Vec::from_iter(findings.filter(&count))
        };
        thread::sleep(self.interval * AFTERMATH);
        let agents = self.others.iter().chain([&self.agent]);
        let statuses = Vec::from_iter(agents.map(Agent::status));
        let mut all = Vec::new();
        for status in &statuses {
            let node = status.broker.node.node_id;
            all.extend(status.findings.iter().map(|alert| NodeFinding { node, alert }));
        }
        all.retain(|it| it.alert.should_notify() && it.alert.severity > Severity::Info);
        // The agent does not send a symptom whose cause it sends.
        let is_folded = |symptom: NodeFinding| {
            all.iter().any(|it| it.explains(symptom) && it.alert.severity >= symptom.alert.severity)
        };
        let due = all.iter().filter(|it| count(it.alert) && !is_folded(**it));
        let due = Vec::from_iter(due.map(|it| it.alert));
        comes_true(self.interval * DELIVERY, || {
            let received = received();
            due.iter().all(|due| {
                received
                    .iter()
                    .any(|it| it.identity() == due.identity() && it.severity >= due.severity)
            })
        });
        received()
    }

    fn firing(&self, fault: &Fault) -> Vec<Alert> {
        let mut findings = self.agent.status().findings;
        findings.retain(|alert| fault.is_of_its_rule(alert) && alert.state == AlertState::Firing);
        findings
    }

    fn all_that_is_said(&self, fault: &Fault) -> Vec<String> {
        let status = self.agent.status();
        let mut lines =
            vec![format!("after {} rounds, health is {:?}", status.rounds, status.health)];
        if !fault.says.is_empty() {
            lines.push(format!("the summary must say {:?}", fault.says));
        }
        let matters = |it: &&Alert| it.severity > Severity::Info || &*it.rule == fault.rule;
        for alert in status.findings.iter().filter(matters) {
            lines.push(format!("{} {}", alert.state, described(alert)));
        }
        for what in status.undecided.iter().map(|each| &each.what) {
            lines.push(format!("undecided {}{}: {}", what.rule, what.labels, what.reason));
        }
        for policy in &status.policies {
            lines.extend(
                policy.error.iter().map(|error| format!("{} failed: {error}", policy.name)),
            );
        }
        lines.extend(status.warnings.iter().map(|warning| format!("warning: {warning}")));
        lines
    }
}

/// A miss is a row of the table, not the end of the run.
fn comes_true(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(500));
    }
    true
}
