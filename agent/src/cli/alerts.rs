use std::{path::Path, process::ExitCode};

use anyhow::bail;
use clap::{Args, Subcommand};
use serde::{Deserialize, de::IntoDeserializer};

use super::Output;
use crate::{
    alert::{
        Receivers,
        test_alert::{self, Delivery},
    },
    config::Config,
    daemon::control,
    model::{Alert, Owner, Severity},
    runtime,
    series::{Labels, WallTime},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Send a test alert along every route, or along those that one finding would take
    Test(Test),
}

#[derive(Args)]
pub(super) struct Test {
    /// Follow an application team's finding on this topic
    #[arg(long)]
    topic: Option<String>,
    /// Follow an application team's finding on this group
    #[arg(long)]
    group: Option<String>,
    /// Follow a finding of this policy
    #[arg(long)]
    policy: Option<String>,
    /// Follow a finding of this rule
    #[arg(long)]
    rule: Option<String>,
    /// Follow a finding of this severity [default: critical]
    #[arg(long, value_parser = severity)]
    severity: Option<Severity>,
    /// Make that finding the platform team's, although it has a topic or a group
    #[arg(long)]
    platform: bool,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(path: &Path, Command::Test(test): &Command) -> anyhow::Result<ExitCode> {
    let config = Config::load(path)?;
    // A receiver that is off shows as a delivery that failed.
    let (receivers, _) = Receivers::open(&config);
    let node = control::status(&config.socket).map(|status| status.broker.node).unwrap_or_default();
    let like = test.finding();
    let now = WallTime::now().to_steady();
    let drill = test_alert::run(&receivers, like.as_ref(), &node, now, config.interval);
    let deliveries = runtime::block_on(drill)?;
    if deliveries.is_empty() {
        bail!("no route matches, so nothing was sent; add a [[route]] to {}", path.display());
    }
    test.output.print(&deliveries, |all| all.iter().map(line).collect())?;
    let all_delivered = deliveries.iter().all(|delivery| delivery.error.is_none());
    Ok(if all_delivered { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Test {
    fn finding(&self) -> Option<Alert> {
        let names = [&self.topic, &self.group, &self.policy, &self.rule];
        let is_chosen = names.iter().any(|name| name.is_some()) || self.severity.is_some();
        let labels = [("topic", &self.topic), ("group", &self.group)].into_iter();
        (is_chosen || self.platform).then(|| Alert {
            policy: self.policy.as_deref().unwrap_or_default().into(),
            rule: self.rule.as_deref().unwrap_or_default().into(),
            severity: self.severity.unwrap_or(Severity::Critical),
            labels: Labels::new(labels.filter_map(|(key, value)| Some((key, value.as_deref()?)))),
            owner: if self.platform { Owner::Platform } else { Owner::Application },
            ..Alert::default()
        })
    }
}

fn severity(text: &str) -> Result<Severity, serde::de::value::Error> {
    Severity::deserialize(text.into_deserializer())
}

fn line(Delivery { team, notifier, receiver, severity, error }: &Delivery) -> String {
    match error {
        None => format!("sent      {team}: the {notifier} at {receiver}, as {severity}"),
        Some(why) => format!("NOT SENT  {team}: the {notifier} at {receiver} {why}"),
    }
}
