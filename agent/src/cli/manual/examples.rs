//! The examples that end each command's `--help`, and its part of the man page.

use clap::Command;

/// What it does, and the arguments. Each belongs to the command that its first words name.
const EXAMPLES: &[(&str, &str)] = &[
    ("As root or as the broker's user, beside the one broker that runs here", "try"),
    ("One verdict for a script, from one of several brokers", "try --pid 4242 --json"),
    ("As root, beside the one broker that runs here", "init --otlp-endpoint http://127.0.0.1:4318"),
    (
        "Only show the plan; the broker need not run",
        "init --print --properties server.properties --broker-user kafka",
    ),
    (
        "Use a JMX port that has TLS and a login already",
        "init --ca-file ca.pem --username monitor --password-file jmx.password",
    ),
    ("Leave the running broker alone, and print the flags for its next start", "init --no-attach"),
    ("Once, after a restart of the broker", "attach"),
    (
        "After every restart, as in the systemd unit that init writes",
        "attach --watch /etc/brokerguard-jmx",
    ),
    (
        "In a pod, as the broker's user, with files that it makes itself",
        "attach --watch --agent-dir /run/brokerguard-jmx",
    ),
    ("As a container's probe", "ping --socket /run/brokerguard/control.sock"),
    ("As root, who can also read the broker's JMX files", "doctor"),
    ("The missing ACL grants, as commands", "doctor --json | jq -r '.items[].commands[]'"),
    (
        "As in the systemd unit that init writes",
        "serve-log-dirs --socket /run/brokerguard-log-dirs/socket /var/lib/kafka",
    ),
    ("After an install from source", "precompile"),
    ("For a monitoring system", "check"),
    ("Before you stop this node", "check --safe-to-stop --wait 10m"),
    ("Before you go on to the next", "check --ready --wait 30m"),
    ("Run in the foreground, on a config of your own", "run --config ./brokerguard.toml"),
    ("With a log for a shipper", "run --log-format json"),
    ("Did the agent accept my change?", "reload"),
    ("What is wrong with this broker?", "status"),
    ("With nothing left out", "status --all"),
    ("For a script", "status --json"),
    ("What did it show last night? A time is UTC, unless you add an offset", "status --at 22:59"),
    ("What was the last incident?", "why"),
    ("The one at that time, with every event", "why --at '2026-12-30 23:59+01:00' --all"),
    ("Only its cause, for a script", "why --json | jq -r .cause"),
    ("Last night on this host, as one page", "report --since 12h --out night.html"),
    ("Several hosts' recordings, as Markdown", "report kafka-1.rec kafka-2.rec --out night.md"),
    ("Watch it. Press a for all rows, and q to quit", "top"),
    ("The series of each topic", "metrics 'kafka.topic.*'"),
    ("Every series, for a script", "metrics --json"),
    ("Check a new config before it is put in place", "validate /tmp/brokerguard.toml"),
    ("What would be done, and what is in force?", "actions list"),
    ("Apply one proposal", "actions approve 3f2a9c81d0b4"),
    ("Undo one action", "actions release 3f2a9c81d0b4"),
    ("Put everything back, on every broker", "actions release --all"),
    ("Before you reassign partitions or change quotas", "actions pause"),
    ("Once you are done", "actions resume"),
    ("What did this agent do last night?", "actions history"),
    ("Send a test alert along every route. This pages people", "alerts test"),
    ("Who is notified when this group lags?", "alerts test --group billing --severity warning"),
    ("What to do about a page", "runbook broker-down"),
    ("Before a restart of the broker", "maintenance start --for 30m"),
    ("Once the broker is back in sync", "maintenance end"),
    ("Start a policy in Rust", "plugin new hot-topics"),
    ("Start one in Python", "plugin new hot-topics --lang python"),
    ("Build the policy in this folder", "plugin build --out hot-topics.wasm"),
    ("Run the scenarios of the policy in this folder", "plugin test"),
    ("Run a built-in policy through one of yours", "plugin test capacity full-disk.toml --verbose"),
    ("Would a lower limit have fired?", "plugin replay hot-topics.wasm peak.rec --set limit=10MiB"),
    ("Before you install a team's policy", "plugin inspect hot-topics.wasm"),
    ("The rules and settings of a built-in one", "plugin inspect tiered-storage"),
    ("Which policies would this config load?", "plugin list"),
    ("Record half an hour", "record --out peak.rec --for 30m"),
    ("The last two hours, from history", "record --out night.rec --since 2h"),
    ("For bash", "completions bash > ~/.local/share/bash-completion/completions/brokerguard"),
    ("For fish", "completions fish > ~/.config/fish/completions/brokerguard.fish"),
    ("Read it without installing it", "man | man -l -"),
];

/// A command with commands of its own gets the first example of each.
pub(super) fn add_to(root: Command) -> Command {
    root.mut_subcommands(|command| add_below(command, ""))
}

fn add_below(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let mut own: Vec<_> =
        EXAMPLES.iter().filter(|(_, line)| format!("{line} ").starts_with(&path)).collect();
    if command.has_subcommands() {
        own.dedup_by_key(|(_, line)| line[path.len()..].split(' ').next());
    }
    let command = command.mut_subcommands(|inner| add_below(inner, &path));
    if own.is_empty() {
        return command;
    }
    let shown = own.iter().map(|(what, line)| format!("  # {what}\n  brokerguard {line}"));
    let before = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    command.after_help(format!("{before}Examples:\n{}", shown.collect::<Vec<_>>().join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::manual::command;

    #[test]
    fn every_example_parses_and_is_in_the_help_of_its_command() {
        for (_, line) in EXAMPLES {
            let words = shlex::split(line.split(['>', '|']).next().unwrap()).unwrap();
            let words = [vec!["brokerguard".into()], words].concat();
            command().try_get_matches_from(&words).unwrap_or_else(|error| panic!("{error}"));
            let help = command().try_get_matches_from([words, vec!["--help".into()]].concat());
            assert!(help.unwrap_err().to_string().contains(line), "{line}");
        }
    }
}
