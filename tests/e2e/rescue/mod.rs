//! The built-in policies in `enforce`, from a real fault to the cluster as it was before.

mod following;
mod outage;
mod pool;
mod remedies;
mod shedding;

use brokerguard::model::{ActionState, Stage};
use brokerguard_lab::{Agent, Scratch, agent_command, wait_for};

#[test]
fn a_scenario_sees_metering_and_then_a_throttle_come_into_force() {
    let (cache, mut command) = (Scratch::new("scenario"), agent_command());
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/rescue/filling.toml");
    command.args(["plugin", "test", "capacity", scenario]).env("XDG_CACHE_HOME", &*cache);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn wait_for_active(agent: &Agent, kind: &str) -> ActionState {
    wait_for(&format!("{kind} to be in force"), || {
        let status = agent.status();
        let mut actions = status.actions.iter();
        let active = actions.find(|each| &*each.kind == kind && each.state == Stage::Active);
        active.cloned().ok_or((status.actions, status.findings))
    })
}
