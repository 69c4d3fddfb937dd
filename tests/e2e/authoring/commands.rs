//! The author's commands, with no config, agent or broker.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Output},
};

use brokerguard::policy::build::rust_component;
use brokerguard_lab::*;
use serde_json::json;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/recording-1.rec");

fn plugin(folder: &Scratch, arguments: &[&str]) -> Command {
    let mut command = agent_command();
    command.arg("plugin").args(arguments).current_dir(&**folder);
    command.env("XDG_CACHE_HOME", folder.join(".cache"));
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, reason: &str) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains(reason), "{message}");
}

#[test]
fn new_refuses_a_bad_name() {
    let folder = Scratch::new("new");
    for name in ["Hot", "hot_topics", "../hot", "9lives", "hot-", "", &"x".repeat(65)] {
        assert_refused(&mut plugin(&folder, &["new", name]), "cannot name a policy");
    }
    for name in ["agent", "replica-health"] {
        assert_refused(&mut plugin(&folder, &["new", name]), "is built in");
    }
    assert_eq!(fs::read_dir(&*folder).unwrap().count(), 0);
}

#[test]
fn new_overwrites_nothing() {
    let folder = Scratch::new("new");
    folder.write("mine/README.md", "mine");
    assert_refused(&mut plugin(&folder, &["new", "mine"]), "./mine exists");
    assert_eq!(fs::read_to_string(folder.join("mine/README.md")).unwrap(), "mine");
}

#[test]
fn a_missing_tool_gets_the_command_that_installs_it() {
    let folder = Scratch::new("tools");
    run(&mut plugin(&folder, &["new", "in-rust"]));
    run(&mut plugin(&folder, &["new", "in-python", "--lang", "python"]));
    let refused = |project, reason| {
        let mut build = plugin(&folder, &["build", project]);
        build.env("PATH", folder.join("bin")).env_remove("BROKERGUARD_WASM_TOOLCHAIN");
        assert_refused(&mut build, reason);
    };
    let install = |tool: &str, answer: &str| {
        let path = folder.write(&format!("bin/{tool}"), format!("#!/bin/sh\necho {answer}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    };
    let pip = "python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1";
    assert_refused(&mut plugin(&folder, &["build", "in-rust", "--out", "."]), "not a regular file");
    refused(".", "has no Cargo.toml or pyproject.toml");
    refused("in-rust", "https://rustup.rs");
    refused("in-python", pip);

    install("rustc", "/no/such/target");
    install("componentize-py", "componentize-py 0.17.2");
    refused("in-rust", "rustup target add wasm32-unknown-unknown");
    refused("in-python", "has version 0.17.2");
}

#[test]
fn projects_that_share_a_target_folder_each_build_their_own_plugin() {
    let folder = Scratch::new("shared-target");
    folder.write(".cargo/config.toml", "[build]\ntarget-dir = 'shared'");
    // As in the template, each library is named `policy`.
    let manifest = "[package]\nname = 'NAME'\nedition = '2024'\n\
        [lib]\nname = 'policy'\ncrate-type = ['cdylib']\n[workspace]";
    let source =
        "#[unsafe(no_mangle)] extern \"C\" fn text() -> *const u8 { \"I am NAME\".as_ptr() }";
    for name in ["one", "two"] {
        folder.write(&format!("{name}/Cargo.toml"), manifest.replace("NAME", name));
        folder.write(&format!("{name}/src/lib.rs"), source.replace("NAME", name));
    }
    for name in ["one", "two", "one"] {
        let wasm = rust_component(&folder.join(name)).unwrap();
        assert!(String::from_utf8_lossy(&wasm).contains(&format!("I am {name}")), "{name}");
    }
}

fn json(folder: &Scratch, arguments: &[&str]) -> serde_json::Value {
    json_of(&plugin(folder, arguments).arg("--json").output().unwrap())
}

#[test]
fn a_built_in_policy_is_inspected_by_its_listed_name() {
    let folder = Scratch::new("built-in");
    let (listed, shown) = (json(&folder, &["list"]), json(&folder, &["inspect", "replica-health"]));
    let entry = listed.as_array().unwrap().iter().find(|each| each["name"] == "replica-health");
    assert_eq!(entry.unwrap()["digest"], shown["digest"]);
    assert_eq!(shown["rules"][0]["name"], "broker-down");
    assert_refused(&mut plugin(&folder, &["inspect", "replica-helth"]), "\"replica-health\"?");
}

#[test]
fn the_exit_code_of_test_gives_the_worst_result() {
    let folder = Scratch::new("built-in");
    assert_refused(
        &mut plugin(&folder, &["test", "replica-health"]),
        "no .toml file in scenarios/",
    );

    let test = || plugin(&folder, &["test", "replica-health"]).output().unwrap();
    folder.write("scenarios/a.toml", "[[expect]]\nuntil = '1m'\nquiet = true");
    assert_eq!(test().status.code(), Some(0));
    folder.write(
        "scenarios/b.toml",
        "[[expect]]\nat = '1m'\nfinding = 'broker-down'\ncause = \"\\u001b[2J\"",
    );
    assert_eq!(test().status.code(), Some(1));
    assert!(String::from_utf8(test().stdout).unwrap().contains(r"[\u{1b}[2J]"));
    folder.write("scenarios/c.toml", "");
    assert_eq!(test().status.code(), Some(78));
}

#[test]
fn a_built_in_policy_is_replayed_by_name() {
    let folder = Scratch::new("built-in");
    let events = |arguments: &[&str]| {
        let replay = json(&folder, &[&["replay", "replica-health", RECORDING], arguments].concat());
        assert_eq!(
            (&replay["missing"]["kafka.broker.up"], &replay["lost_rounds"]),
            (&json!(12), &json!(1))
        );
        let events = replay["events"].as_array().unwrap().iter();
        let findings = events.filter(|event| event["event"] == "finding");
        findings
            .map(|it| format!("{} {}", &it["at"].as_str().unwrap()[14..19], it["state"]))
            .collect::<Vec<_>>()
    };
    // The recording lacks the broker's state, so its later count of 0 is no evidence of a recovery.
    assert_eq!(events(&[]), ["01:00 \"firing\""]);
    folder.write("tuning.toml", "[policy.replica-health]\nhold = '0s'");
    assert_eq!(events(&["--config", "tuning.toml"]), ["00:30 \"firing\""]);
    let replay = ["replay", "replica-health", RECORDING, "--set", "churn_cycles=1"];
    assert_refused(&mut plugin(&folder, &replay), "churn_cycles: must be 2 or more");
}

#[test]
fn sdk_updates_a_copy_and_touches_nothing_else() {
    let folder = Scratch::new("sdk");
    run(&mut plugin(&folder, &["new", "alone"]));
    let current = fs::read(folder.join("alone/sdk/src/query.rs")).unwrap();
    let [changed, stale, own] = ["sdk/src/query.rs", "sdk/src/gone.rs", "src/lib.rs"]
        .map(|it| folder.write(&format!("alone/{it}"), "old"));
    run(&mut plugin(&folder, &["sdk", "alone"]));
    assert_eq!(
        [changed, stale, own].map(|it| fs::read(it).ok()),
        [Some(current), None, Some(b"old".into())]
    );

    folder.write("sdk/src/mine.rs", "mine");
    assert_refused(&mut plugin(&folder, &["sdk"]), "is not a copy of the SDK");
}

#[test]
fn python_policies_share_one_copy_of_the_sdk() {
    let folder = Scratch::new("sdk");
    run(&mut plugin(&folder, &["sdk", "--lang", "python"]));
    run(&mut plugin(&folder, &["new", "one", "--lang", "python"]));
    assert!(folder.join("one/brokerguard_sdk").is_symlink());
    run(Command::new("python3").args(["-B", "-m", "unittest"]).current_dir(folder.join("one")));
    assert_refused(&mut plugin(&folder, &["sdk", "one"]), "the folder that holds the shared one");
}
