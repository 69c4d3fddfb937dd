use std::{env, path::Path, process::ExitCode, time::SystemTime};

use clap::{Args, Subcommand};

use super::{Ask, complain};
use crate::{
    config::Config,
    daemon::control,
    model::{ActionState, Proposal},
    remedy::{Change, Event, Journal, Leased, Live, Order, Overview, Steward, Terms},
    runtime,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show this agent's proposals and actions, and what any agent has changed in the cluster
    List(Ask),
    /// Apply one proposal, for as long as its policy wishes for it
    Approve {
        /// From `actions list`
        id: String,
        #[command(flatten)]
        ask: Ask,
    },
    /// Undo an action for every agent, and start its cooldown; works with the agent stopped
    Release {
        #[command(flatten)]
        which: Which,
        /// Give up the undo, as for a broker that is gone for good
        #[arg(long, conflicts_with = "all")]
        forget: bool,
        #[command(flatten)]
        ask: Ask,
    },
    /// Stop new actions on every agent of the cluster; those in force go on
    Pause(Ask),
    /// End the pause
    Resume(Ask),
    /// Show who wished what and why, each value written, and what came of it
    History(Ask),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Which {
    /// From `actions list`
    id: Option<String>,
    /// Every action in the cluster, and this agent's hooks
    #[arg(long)]
    all: bool,
}

pub(super) fn run(config: &Path, command: &Command) -> anyhow::Result<ExitCode> {
    let changing = |change| Order::Change { change, by: person() };
    let (order, ask) = match command {
        Command::List(ask) => (Order::List, ask),
        Command::History(ask) => (Order::History, ask),
        Command::Pause(ask) => (changing(Change::Pause), ask),
        Command::Resume(ask) => (changing(Change::Resume), ask),
        Command::Approve { id, ask } => (changing(Change::Approve { id: id.clone() }), ask),
        Command::Release { which, forget, ask } => {
            (changing(Change::Release { id: which.id.clone(), forget: *forget }), ask)
        }
    };
    let overview = match &ask.socket {
        Some(socket) => control::actions(socket, order)?,
        None => {
            let config = Config::load(config)?;
            match control::actions(&config.socket, order.clone()) {
                Err(unanswered)
                    if unanswered.is_not_running()
                        && !matches!(command, Command::Approve { .. }) =>
                {
                    without_the_daemon(&config, order)?
                }
                answer => answer?,
            }
        }
    };
    if matches!(command, Command::History(_)) {
        let line = |event: &Event| format!("{}  {event}", event.at);
        ask.output.print(&overview.history, |history| history.iter().map(line).collect())?;
    } else {
        ask.output.print(&overview, lines)?;
    }
    overview.errors.iter().for_each(|error| complain(error));
    Ok(if overview.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// It never makes the journal, which would then belong to whoever ran this.
fn without_the_daemon(config: &Config, order: Order) -> anyhow::Result<Overview> {
    let journal = Journal::open(&config.state_dir, false)?;
    let cluster = Live::new(|| SystemTime::now().into());
    let mut overview =
        runtime::block_on(Steward::new(cluster, Terms::of(config), journal).obey(order))?;
    overview.warnings.push("the agent is not running, so it proposes and renews nothing".into());
    Ok(overview)
}

fn person() -> String {
    let name = ["SUDO_USER", "USER"].into_iter().find_map(|key| env::var(key).ok());
    let name = name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{name:.64}@{}", rustix::system::uname().nodename().to_string_lossy())
}

fn lines(Overview { paused, actions, leases, warnings, .. }: &Overview) -> Vec<String> {
    let mut lines = Vec::from_iter(paused.iter().map(ToString::to_string));
    lines.extend(actions.iter().flat_map(action));
    if actions.is_empty() {
        lines.push("no actions or proposals on this agent".into());
    }
    if !leases.is_empty() {
        lines.push("changed in the cluster:".into());
    }
    lines.extend(leases.iter().map(leased));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}

fn action(action: &ActionState) -> Vec<String> {
    let ActionState { id, state, kind, target, value, policy, rule, .. } = action;
    let value = value.map(|value| format!(" = {value}")).unwrap_or_default();
    let Proposal { changes, commands, undo } = action.proposal.clone().unwrap_or_default();
    let details = [
        ("why", vec![format!("{policy}/{rule}: {}", action.reason)]),
        ("until", action.expires.iter().map(|at| format!("{at}, unless renewed")).collect()),
        ("but", action.obstacle.iter().cloned().collect()),
        ("would", changes),
        ("by hand", commands),
        ("to undo", undo),
    ];
    let details = details.into_iter().flat_map(|(label, texts)| {
        texts.into_iter().map(move |text| format!("  {:<8} {text}", format!("{label}:")))
    });
    [format!("{id}  {state}  {kind}{target}{value}")].into_iter().chain(details).collect()
}

fn leased(Leased { id, setting, earlier, value, claimed_by }: &Leased) -> String {
    let earlier = if earlier.is_null() { "unset".into() } else { earlier.to_string() };
    let brokers = Vec::from_iter(claimed_by.iter().map(|id| format!("broker {id}"))).join(", ");
    let state =
        if brokers.is_empty() { "being undone".into() } else { format!("wanted by {brokers}") };
    format!("  {id}  {setting}: {value}, was {earlier}; {state}")
}
