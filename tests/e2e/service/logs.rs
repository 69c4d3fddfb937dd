use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

use brokerguard_lab::*;
use serde_json::Value;

use super::{PROBE_INPUT, closed_jmx};
use crate::{hot_reload::INPUT, sandbox::probe};

#[test]
fn the_log_comes_as_json_and_a_repeated_line_does_not_flood_it() {
    let chatty = "[policy.probe.settings]\ndo = 'log'\nn = 5\ntext = 'the same again'";
    let agent = Agent::stopped(&format!("{chatty}\n{PROBE_INPUT}{}", closed_jmx()));
    agent.install_plugin("probe.wasm", &probe("probe", "1"));
    agent.start_as(agent.command(&["run", "--log-format", "json"]));
    agent.process().wait_for_log("the same again");
    agent.wait_for_rounds(2);
    agent.stop();

    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let log = agent.log();
    let lines: Vec<Value> = log.lines().map(parse).collect();
    assert!(lines.iter().all(|line| line["time"].is_string() && line["level"].is_string()));
    let repeated: Vec<_> = lines.iter().filter(|it| it["message"] == "the same again").collect();
    assert_eq!(repeated.len(), 3, "{log}");
    assert_eq!([&repeated[0]["level"], &repeated[0]["policy"]], ["warn", "probe"]);
}

#[test]
fn a_plugins_debug_lines_show_only_at_that_level() {
    let jvm = StandIn::start(JmxSetup::default());
    let input = format!("{INPUT}\nlabels = {{ direction = 'in', topic = 'orders' }}");
    let tour = format!("[policy.probe.settings]\ndo = 'tour'\n{input}\n{}", jvm.jmx.toml());
    let agent = Agent::stopped(&tour);
    agent.install_plugin("probe.wasm", &probe("probe", "1"));
    let debug_lines = |arguments: &[&str]| {
        agent.start_as(agent.command(arguments));
        agent.process().wait_for_log("loaded probe");
        agent.wait_for_rounds(5);
        agent.stop();
        agent.log().lines().filter(|it| it.contains("DEBUG") && it.contains("The tour")).count()
    };
    assert_eq!(debug_lines(&["run"]), 0);
    assert!(debug_lines(&["run", "--log-level", "debug"]) > 3, "{}", agent.log());
}

#[test]
fn the_first_start_says_what_it_does_and_answers_status_while_it_compiles() {
    let agent = Agent::stopped(&closed_jmx());
    let process = Process::spawn(agent.command(&["run"]), &agent.folder().join("first.log"));
    process.wait_for_log("loading the policies");

    let status = agent.status();
    assert!(!process.log().contains("is running"), "{}", process.log());
    assert_eq!((status.rounds, status.health.to_string()), (0, "unknown".into()));
    assert!(status.warnings[0].contains("loading the policies"), "{:?}", status.warnings);
}

#[test]
fn lines_have_priorities_only_when_they_go_to_the_journal() {
    let agent = Agent::stopped("nonsense = 1");
    let path = agent.folder().write("stream", "");
    let stream = fs::metadata(&path).unwrap();
    let run = || {
        let mut command = agent.command(&["run"]);
        command.env("JOURNAL_STREAM", format!("{}:{}", stream.dev(), stream.ino()));
        command
    };
    assert_eq!(run().stderr(File::create(&path).unwrap()).status().unwrap().code(), Some(78));
    let journal = fs::read_to_string(&path).unwrap();
    assert!(journal.starts_with("<3>/") && journal.contains("nonsense"), "{journal}");

    let elsewhere = errors(&run().output().unwrap());
    assert!(elsewhere.starts_with("20") && elsewhere.contains(" ERROR /"), "{elsewhere}");
}
