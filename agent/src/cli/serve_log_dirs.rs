use std::path::{self, PathBuf};

use anyhow::Context;
use clap::Args;

use super::host::{AGENT_USER, Account};
use crate::files::listing::Server;

#[derive(Args)]
pub(super) struct Options {
    /// Where to listen; the agent's log_dirs_socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The only user, besides root, that gets answers
    #[arg(long, value_name = "USER", default_value = AGENT_USER)]
    agent_user: String,
    /// The broker's log dirs, as it spells them
    #[arg(required = true, value_name = "DIR")]
    log_dirs: Vec<PathBuf>,
}

pub(super) fn run(Options { socket, agent_user, log_dirs }: &Options) -> anyhow::Result<()> {
    let agent = Account::named(agent_user)
        .with_context(|| format!("there is no user {agent_user:?}; correct --agent-user"))?;
    let log_dirs = log_dirs.iter().map(path::absolute).collect::<Result<_, _>>()?;
    let server = Server::bind(socket, agent.uid, log_dirs)
        .with_context(|| format!("cannot listen at {}", socket.display()))?;
    Ok(server.run()?)
}
