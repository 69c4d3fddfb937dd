//! The agent as a service: what it tells systemd, `reload`, credentials, and its log.

mod clock;
mod logs;
mod systemd;

use std::fs;

use brokerguard_lab::*;
use serde_json::{Value, json};

use crate::sandbox::probe;

/// The probe loads only where the series that it reads is known.
pub(crate) const PROBE_INPUT: &str =
    "[[bean]]\nname = 'test.input'\npattern = 'test:type=Input'\nattribute = 'Value'\n";

fn closed_jmx() -> String {
    JmxPort::new(JmxSetup::default()).toml()
}

#[test]
fn reload_returns_once_the_change_is_in_force_and_says_what_was_not_taken() {
    let jmx = closed_jmx() + PROBE_INPUT;
    let agent = Agent::running(&format!("interval = '1h'\n{jmx}"));
    agent.configure(&format!("interval = '59m'\n{jmx}"));
    agent.install_plugin("probe.wasm", &probe("probe", "1"));
    let output = agent.run(&["reload"]);
    assert!(output.status.success() && output.stdout.starts_with(b"reloaded."), "{output:?}");
    let status = agent.status();
    assert_eq!(status.interval_seconds, 59.0 * 60.0);
    assert!(status.policies.iter().any(|it| &*it.name == "probe" && it.fuel > 0));

    agent.install_plugin("broken.wasm", b"not a component");
    agent.folder().write("conf.d/state.toml", "state_dir = 'elsewhere'");
    let output = agent.run(&["reload", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(78));
    assert!(report["errors"][0].as_str().unwrap().contains("broken.wasm"), "{report}");
    assert!(report["warnings"][0].as_str().unwrap().starts_with("state_dir has changed"));
    assert!(report["policies"].as_array().unwrap().contains(&json!("probe")));

    agent.configure(&format!("intervl = '1s'\n{jmx}"));
    let socket = agent.socket();
    for arguments in [&["reload"][..], &["reload", "--socket", socket.to_str().unwrap()]] {
        let output = agent.run(arguments);
        assert!(output.status.code() == Some(78) && output.stdout.is_empty(), "{output:?}");
        assert!(errors(&output).contains("did you mean \"interval\""), "{output:?}");
    }
    assert_eq!(agent.status().interval_seconds, 59.0 * 60.0);

    agent.configure(&jmx);
    agent.stop();
    assert_eq!(agent.run(&["reload"]).status.code(), Some(69));
}

#[test]
fn a_path_can_name_a_credential_and_commands_work_without_the_variable() {
    let jvm = StandIn::start(JmxSetup::default());
    let credentials = Scratch::new("credentials");
    let password = JmxPort::password_file();
    credentials.write("jmx.password", fs::read(&password).unwrap());
    let jmx = jvm.jmx.toml();
    let agent = Agent::stopped(
        &jmx.replace(password.to_str().unwrap(), "$CREDENTIALS_DIRECTORY/jmx.password"),
    );
    let mut command = agent.command(&["run"]);
    command.env("CREDENTIALS_DIRECTORY", &*credentials);
    agent.start_as(command);
    agent.wait_for_value("jvm.memory.used", &[], |bytes| bytes > 0.0);

    let outside = agent.command(&["status"]).env_remove("CREDENTIALS_DIRECTORY").output().unwrap();
    assert!(outside.status.success(), "{outside:?}");
}
