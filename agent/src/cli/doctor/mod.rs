//! Tries every link of the set-up, and changes nothing.

mod agent;
mod audit;
mod features;
mod grants;
mod jmx;
mod kafka;
mod report;

use std::{path::Path, process::ExitCode, time::SystemTime};

use clap::Args;
use report::{Item, Link, Report};

use super::{Output, validate};
use crate::{
    alert,
    daemon::{Setup, control},
    export,
    model::Certificate,
    runtime,
    series::Timestamp,
};

#[derive(Args)]
#[command(after_help = "Exit codes: 0 clean, 1 warnings, 2 failures")]
pub(super) struct Options {
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(path: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let setup = Setup::load(path)?;
    let (config, now) = (&setup.config, SystemTime::now().into());
    let user = runtime::block_on(agent::user(path, config))??;
    let lineup = validate::lineup(&setup);

    let (node, mut items) = jmx::examine(config, &user, now);
    items.extend(runtime::block_on(async {
        let collector = async {
            let Some(destination) = &setup.destination else { return Vec::new() };
            tried(Link::Collector, export::probe(destination).await, now)
        };
        let notifiers =
            async { tried(Link::Notifiers, alert::probe::run(&setup.receivers).await, now) };
        <[_; 3]>::from(tokio::join!(kafka::examine(config, &node, now), collector, notifiers))
            .concat()
    })?);
    items.extend(agent::plugins(config, &lineup));
    items.extend(agent::files(path, config, &user));
    items.extend(agent::state_folder(&config.state_dir, &user));
    let status = control::status(&config.socket);
    items.extend(agent::journal(&config.state_dir, &status));
    items.extend(agent::daemon(config, status));
    items.extend(features::left_off(&setup, &node, &lineup));

    let report = Report::new(items);
    // Exit code 1 is a verdict here, so it cannot stand for a failure to print.
    let _ = options.output.print(&report, Report::lines);
    Ok(ExitCode::from(report.verdict as u8))
}

fn tried(
    link: Link,
    outcomes: Vec<Result<(String, Vec<Certificate>), String>>,
    now: Timestamp,
) -> Vec<Item> {
    let each = outcomes.into_iter().flat_map(|outcome| match outcome {
        Ok((news, certificates)) => {
            [vec![link.pass(news)], link.expiring(&certificates, now)].concat()
        }
        Err(why) => vec![link.fail(why)],
    });
    each.collect()
}
