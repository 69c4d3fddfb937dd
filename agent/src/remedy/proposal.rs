//! A plan in words, and as the commands that a person could run in the agent's place.

use std::{fmt::Display, slice};

use super::{
    cluster::Cluster,
    kinds::with_setting,
    lease::{Lease, Pace, Phase, TargetGoal, step::StepInput},
    target::{self, Observed, Target, TargetSetting, Value},
};
use crate::{
    config,
    kafka::{Address, Result},
    model::{Proposal, text::quoted},
};

/// Enough to go from 1 TB/s to 1 kB/s at the default pace.
const MAX_STEPS: usize = 60;

pub(super) async fn propose(
    cluster: &impl Cluster,
    tools: &KafkaTools<'_>,
    broker: i32,
    mut goals: Vec<TargetGoal>,
) -> Result<Proposal> {
    // No other agent reports its broker's traffic for a mere proposal.
    let is_paced = goals.iter().any(|goal| goal.pace.is_some());
    if is_paced && cluster.live_brokers().await?.iter().any(|&id| id != broker) {
        TargetGoal::start_all_from(&mut goals, Pace::UNKNOWN_RATE);
    }
    let targets = Vec::from_iter(goals.iter().map(|goal| &goal.target));
    let found = target::read_all(cluster, &targets).await?;
    let mut proposal = Proposal::default();
    for (goal @ TargetGoal { target, pace, .. }, observed) in goals.iter().zip(found) {
        let values = steps(goal, &observed);
        let Some(last) = values.last() else { continue };
        let mut change = with_setting!(target, |it| it.change(&observed, last));
        let current = observed.value;
        let mut command = with_setting!(target, |it| it.command(tools, last));
        if let (Target::Quota(quota), Some(pace), [first, _, ..]) = (target, pace, &values[..]) {
            let (count, window) = (values.len(), pace.window.as_secs());
            change += &format!(", in {count} steps {window} s apart, the first to {first}");
            let rates = itertools::join(&values, " ");
            let set = tools.alter_config(&quota.entity_flags(), &quota.key, Some("$rate"));
            command = format!("for rate in {rates}; do {set}; sleep {window}; done");
        }
        proposal.changes.push(change + with_setting!(target, |it| it.remark()));
        proposal.commands.push(command);
        proposal.undo.insert(0, with_setting!(target, |it| it.command(tools, &current)));
    }
    Ok(proposal)
}

/// The values that the agent itself would write, by its own rule.
fn steps(goal: &TargetGoal, observed: &Observed) -> Vec<Value> {
    let mut lease =
        Lease { original: observed.value.clone(), phase: Phase::Holding, ..Lease::default() };
    let now = lease.at + goal.pace.map(|pace| pace.window).unwrap_or_default();
    let goals = slice::from_ref(goal);
    while let Some(next) = (StepInput { lease: &lease, goals, observed, now }).next_value()
        && lease.written_values.last() != Some(&next)
        && lease.written_values.len() < MAX_STEPS
    {
        lease.written_values.push(next);
    }
    lease.written_values
}

/// Kafka's command-line tools, with this agent's broker and properties file.
pub(super) struct KafkaTools<'a>(pub &'a config::Kafka);

impl KafkaTools<'_> {
    pub(super) fn tool(&self, name: &str, properties_flag: &str) -> String {
        let (host, port) = self.0.bootstrap.clone();
        let server = quoted(&Address { host, port }.to_string());
        let mut line = format!("kafka-{name}.sh --bootstrap-server {server}");
        if let Some(path) = &self.0.properties_file {
            line += &format!(" {properties_flag} {}", quoted(&path.to_string_lossy()));
        }
        line
    }

    /// Without a value, the command deletes the key.
    pub(super) fn alter_config(&self, entity: &str, key: &str, to: Option<impl Display>) -> String {
        let change =
            to.map_or(format!("--delete-config {key}"), |it| format!("--add-config {key}={it}"));
        format!("{} --alter{entity} {change}", self.tool("configs", "--command-config"))
    }
}
