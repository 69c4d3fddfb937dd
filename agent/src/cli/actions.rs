use std::{path::Path, process::ExitCode};

use clap::{Args, Subcommand};

use super::{Ask, complain};
use crate::{
    collect::OneShotSession,
    config::Config,
    daemon::control,
    kafka::Client,
    model::{ActionState, Proposal},
    remedy::{
        ActionsChange, ActionsCommand, ActionsOverview, HistoryEvent, Journal, LeaseSummary,
        LiveCluster, Reconciler, ReconcilerConfig,
    },
    runtime,
    series::WallTime,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show this agent's proposals and actions, and what any agent has changed in the cluster
    List(Ask),
    /// Apply one proposal, for as long as its policy wishes for it, or once if it cannot be undone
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
        /// Undo an extended retention even if that deletes data that a group has not read
        #[arg(long, conflicts_with = "forget")]
        discard: bool,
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
    // A running agent puts the socket's peer in place of this name.
    let by = runtime::block_on(control::current_user())?;
    let changing = |change| ActionsCommand::Change { change, by };
    let (order, ask) = match command {
        Command::List(ask) => (ActionsCommand::List, ask),
        Command::History(ask) => (ActionsCommand::History, ask),
        Command::Pause(ask) => (changing(ActionsChange::Pause), ask),
        Command::Resume(ask) => (changing(ActionsChange::Resume), ask),
        Command::Approve { id, ask } => (changing(ActionsChange::Approve { id: id.clone() }), ask),
        Command::Release { which, discard: true, ask, .. } => {
            (changing(ActionsChange::Discard { id: which.id.clone() }), ask)
        }
        Command::Release { which, forget, ask, .. } => {
            (changing(ActionsChange::Release { id: which.id.clone(), forget: *forget }), ask)
        }
    };
    let overview = match &ask.socket {
        Some(socket) => control::actions(socket, order)?,
        None => {
            let config = Config::load_usable(config)?;
            let needs_the_daemon = matches!(command, Command::Approve { .. });
            match control::actions(&config.socket, order.clone()) {
                Err(unanswered) if unanswered.is_not_running() && !needs_the_daemon => {
                    without_the_daemon(&config, order)?
                }
                answer => answer?,
            }
        }
    };
    if matches!(command, Command::History(_)) {
        let line = |event: &HistoryEvent| format!("{}  {event}", event.at);
        ask.output.print(&overview.history, |history| history.iter().map(line).collect())?;
    } else {
        ask.output.print(&overview, lines)?;
    }
    for error in &overview.errors {
        complain(error);
    }
    Ok(if overview.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// It never makes the journal, which would then belong to whoever ran this.
fn without_the_daemon(config: &Config, order: ActionsCommand) -> anyhow::Result<ActionsOverview> {
    let journal = Journal::open(&config.state_dir, false)?.with_hook_copy(&config.socket);
    // For as long as this client lives, the reconciler's own knows the session too.
    let client = config.kafka.as_ref().map(Client::new);
    if let Some(client) = &client
        && let Ok(mut jmx) = OneShotSession::open(&config.jmx, WallTime::now().to_steady())
    {
        client.set_zookeeper_session(jmx.zookeeper_session().unwrap_or_default());
    }
    let cluster = LiveCluster::new(|| WallTime::now().to_steady());
    let mut reconciler = Reconciler::new(cluster, ReconcilerConfig::of(config), journal);
    let mut overview = runtime::block_on(reconciler.execute(order))?;
    overview.warnings.push("the agent is not running, so it proposes and renews nothing".into());
    Ok(overview)
}

fn lines(overview: &ActionsOverview) -> Vec<String> {
    let ActionsOverview { paused, actions, leases, warnings, .. } = overview;
    let mut lines = Vec::from_iter(paused.iter().map(ToString::to_string));
    lines.extend(actions.iter().flat_map(action));
    if actions.is_empty() {
        lines.push("no actions or proposals on this agent".into());
    }
    if !leases.is_empty() {
        lines.push("changed in the cluster:".into());
    }
    lines.extend(leases.iter().map(lease));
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

fn lease(LeaseSummary { id, setting, original, value, claimed_by }: &LeaseSummary) -> String {
    let original = if original.is_null() { "unset".into() } else { original.to_string() };
    let brokers = Vec::from_iter(claimed_by.iter().map(|id| format!("broker {id}"))).join(", ");
    let state =
        if brokers.is_empty() { "being undone".into() } else { format!("wanted by {brokers}") };
    format!("  {id}  {setting}: {value}, was {original}; {state}")
}
