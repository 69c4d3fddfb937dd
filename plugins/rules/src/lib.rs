//! Evaluates Prometheus rule files on the local node.
//!
//! The files are compiled when the policy loads, and each alerting rule becomes one of its rules.

mod compile;
mod eval;
mod expression;
mod findings;
mod program;
mod template;

use std::{cell::RefCell, collections::BTreeMap};

use brokerguard_sdk::{Loading, prelude::*};
use program::{Alert, Entry, Program};

const REFUSED: &str = "rule-refused";
const ADVICE: &str = "Correct it, and save the file. The agent loads it again by itself.";

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Rules {
    /// The agent reads these files for the policy.
    files: Vec<String>,
    /// Every series gets these, as from a scrape job of Prometheus.
    labels: BTreeMap<String, String>,
    #[serde(skip)]
    program: Program,
}

/// The findings about refused rules. A rule that the operator has switched off adds none.
#[derive(Default)]
struct Refusals(RefCell<Vec<Finding>>);

impl Policy for Rules {
    fn prepare(&self, loading: &dyn Loading) -> Vec<u8> {
        compile::program(loading, &self.labels).encode()
    }

    fn take_prepared(&mut self, prepared: &[u8]) {
        self.program = Program::decode(prepared);
    }

    fn describe(&self, policy: &mut Manifest<Self>) {
        for (series, history) in &self.program.inputs {
            if history.is_zero() {
                policy.reads_latest([series]);
            } else {
                policy.reads_every_point(*history, series);
            }
        }
        for Entry { name, file, alert, .. } in &self.program.entries {
            let rule = policy.rule(name, Self::judge);
            rule.summary(format!("From {file}")).window(seconds(1));
            if let Some(alert) = alert {
                declare(rule, alert);
            }
        }
        policy
            .rule(REFUSED, Self::refused)
            .summary("A rule or a rule file cannot be used")
            .runbook("docs/policies/rules.md#rule-refused")
            .window(seconds(1))
            .never_muted();
    }

    fn check(&self) -> Result<(), Invalid> {
        let is_key = |key: &String| findings::label_key(key) == *key;
        let message = "a key must be letters, digits and _, and not one of the agent's own labels";
        require(self.labels.keys().all(is_key), "labels", message)?;
        require(self.labels.len() <= 8, "labels", "must have at most 8 labels")
    }
}

fn declare(rule: &mut brokerguard_sdk::Rule, alert: &Alert) {
    rule.severity(alert.severity).hold(alert.hold).keep_firing(alert.keep_firing);
    rule.window(alert.history.max(seconds(1))).runbook(&alert.runbook);
    if alert.is_about_groups {
        rule.for_application_team();
    }
}

impl Rules {
    fn judge(&self, round: &Round) -> Judged {
        let entry = self.program.entries.iter().find(|entry| entry.name == round.rule());
        let Some(entry) = entry else { return Ok(()) };
        if let Some(refusal) = entry.refusal_text() {
            let advice = format!(
                "{ADVICE} To do without it, set policy.rules.rule.{}.enabled = false.",
                entry.name
            );
            let finding = Finding::new(refusal).label("alert", &entry.name).advice(advice);
            round.shared::<Refusals>().0.borrow_mut().push(finding);
        }
        let Some(alert) = &entry.alert else {
            for open in round.alerts() {
                round.withdraw(open.labels);
            }
            return Ok(());
        };
        findings::report(round, alert, &self.labels)
    }

    fn refused(&self, round: &Round) -> Judged {
        for (file, reason) in &self.program.refused_files {
            round.report(Finding::new(reason).label("file", file).advice(ADVICE));
        }
        for finding in round.shared::<Refusals>().0.take() {
            round.report(finding);
        }
        Ok(())
    }
}

export!(Rules);

#[cfg(test)]
mod tests;
