//! Tries every link of the set-up, and changes nothing.

mod agent;
mod audit;
mod broker;
mod broker_log;
mod cluster;
mod collector;
mod features;
mod grants;
mod jmx;
mod kafka;
mod limits;
mod listeners;
mod log_dirs;
mod probe;
mod report;
mod summaries;

use std::{path::Path, process::ExitCode};

use clap::Args;
use report::{CheckResult, Component, DoctorReport};

use super::{Output, host, validate};
use crate::{
    alert,
    daemon::{Setup, control},
    export,
    outbound::Probe,
    runtime,
    series::{Timestamp, WallTime},
};

#[derive(Args)]
#[command(after_help = "Exit codes: 0 clean, 1 warnings, 2 failures, 3 not all could be checked")]
pub(super) struct Options {
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(path: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let setup = Setup::load(path)?;
    let config = &setup.config;
    let now = WallTime::now().to_steady();
    let user = host::agent_user(path, config)?;
    let destination = collector::destination(&setup, &user);
    let policy_set = validate::policy_set(&setup);

    let (node, mut items) = jmx::examine(config, &user, now);
    let (broker, more) = broker::examine(config, &node, &user, now);
    items.extend(more);
    let collector = async {
        match destination {
            Ok(Some(target)) => {
                probe_items(Component::Collector, export::probe(&target).await, now)
            }
            Ok(None) => vec![Component::Features.off("export, since there is no otlp.endpoint")],
            Err(item) => vec![item],
        }
    };
    let (kafka, collector, notifiers) = runtime::block_on(async {
        let notifiers = alert::probe::run(&setup.receivers);
        tokio::join!(kafka::examine(config, &node, broker.as_ref(), now), collector, notifiers)
    })?;
    items.extend([kafka, collector, probe_items(Component::Notifiers, notifiers, now)].concat());
    items.extend(agent::plugins(config, &policy_set));
    items.extend(agent::files(path, config, &user));
    items.push(agent::state_folder(&config.state_dir, &user));
    items.push(broker_log::examine(config, &user));
    let status = control::status(&config.socket);
    items.extend(agent::journal(&config.state_dir, &status));
    items.extend(agent::daemon(config, status));
    items.extend(features::disabled(config, &node, &policy_set));

    let report = DoctorReport::new(items);
    // Exit code 1 is a verdict here, so it cannot stand for a failure to print.
    let _ = options.output.print(&report, DoctorReport::lines);
    Ok(ExitCode::from(report.verdict as u8))
}

fn probe_items(link: Component, probes: Vec<Probe>, now: Timestamp) -> Vec<CheckResult> {
    let items = probes.into_iter().flat_map(|probe| match probe {
        Probe::Passed { message, certificates } => {
            [vec![link.pass(message)], link.expiring(&certificates, now)].concat()
        }
        Probe::Failed { message } => vec![link.fail(message)],
    });
    items.collect()
}
