//! `--help`, the man page and the shell completions, all made from the one command line.

mod examples;
mod page;

use std::io::{self, Write};

use clap::{Command, CommandFactory};
pub(super) use clap_complete::Shell;

use super::Cli;

const FIRST_STEPS: &str = "Examples:
  # What is wrong with this broker?
  brokerguard status
  # The options of a command, with examples
  brokerguard help maintenance start";

/// The command line, with its examples.
pub fn command() -> Command {
    examples::add_to(Cli::command()).after_help(FIRST_STEPS)
}

pub(super) fn completions(shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "brokerguard", &mut script);
    io::stdout().write_all(&script)
}

pub(super) fn man() -> io::Result<()> {
    page::write(command(), &mut io::stdout().lock())
}
