//! The real binary, under a cap on its memory, against input that is past the limits of
//! `docs/limits.md`. Past the cap an allocation fails and the process aborts.

mod files;
mod peers;

use std::{os::unix::fs::symlink, process::Command, time::Instant};

use brokerguard_lab::*;

const CAP: u64 = 512 << 20;

/// Nothing listens at its JMX port.
fn lone_agent(config: &str) -> Agent {
    Agent::stopped(&format!("{config}\n{}", JmxPort::new(JmxSetup::open()).toml()))
}

/// The cap is on writable memory, since wasmtime reserves far more addresses than it uses. It is
/// soft, so that the child that compiles plugins can set its own.
fn capped(agent: &Agent, arguments: &[&str]) -> Command {
    let (plain, named) = (agent.command(arguments), agent.folder().join(AGENT_NAME));
    if !named.exists() {
        symlink(plain.get_program(), &named).unwrap();
    }
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={CAP}:")).arg(named).args(plain.get_args());
    for (name, _) in plain.get_envs() {
        command.env_remove(name);
    }
    command.current_dir(&**agent.folder()).env("XDG_CACHE_HOME", agent.folder().join("cache"));
    command
}

fn start_capped(agent: &Agent) {
    agent.start_as(capped(agent, &["run"]));
    let limits =
        std::fs::read_to_string(format!("/proc/{}/limits", agent.process().pid())).unwrap();
    let data = limits.lines().find(|line| line.starts_with("Max data size")).unwrap();
    assert!(data.contains(&CAP.to_string()), "{data}");
}

/// Its exit code, and all that it printed. `--nocapture` shows how long it took.
#[track_caller]
fn run_capped(agent: &Agent, arguments: &[&str]) -> (i32, String) {
    let started = Instant::now();
    let output = capped(agent, arguments).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{:.2?}: {arguments:?}: {:.200}", started.elapsed(), text.trim());
    (output.status.code().unwrap_or_else(|| panic!("{}: {text:.2000}", output.status)), text)
}

#[track_caller]
fn assert_refuses(agent: &Agent, arguments: &[&str], words: &str) {
    let (code, text) = run_capped(agent, arguments);
    assert!(code != 0 && text.contains(words), "exit {code} without {words:?}: {text:.2000}");
}

#[track_caller]
fn wait_for_warning(agent: &Agent, words: &str) {
    let warns = |all: &Vec<String>| all.iter().any(|each| each.contains(words));
    wait_until(words, || agent.status().warnings, warns);
}
