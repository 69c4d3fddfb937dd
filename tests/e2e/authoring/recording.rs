use std::{fs, path::Path};

use brokerguard::{
    model::{AlertState, Mode},
    recording::Reader,
};
use brokerguard_lab::*;
use serde_json::json;

use super::{ORDERS, traffic};

fn start_recorder(agent: &Agent, name: &str, more: &[&str]) -> (Process, String) {
    let file = agent.folder().join(name).display().to_string();
    let command = agent.command(&[&["record", "--out", &file], more].concat());
    let recorder = Process::spawn(command, &agent.folder().join(format!("{name}.log")));
    wait_for("a round to be recorded", || rounds_in(&file) > 0);
    (recorder, file)
}

fn rounds_in(file: &str) -> usize {
    let Ok(mut reader) = Reader::open(Path::new(file)) else { return 0 };
    std::iter::from_fn(|| reader.next_round().unwrap().map(drop)).count()
}

fn replay(agent: &Agent, arguments: &[&str]) -> std::process::Output {
    let mut command = agent.command(&[&["plugin", "replay", "--json"], arguments].concat());
    command.env("XDG_CACHE_HOME", &**agent.folder()).output().unwrap()
}

/// `agent` runs `plugin`, which is the guide's.
pub(super) fn a_replay_finds_what_the_live_agent_found(agent: &Agent, plugin: &Path) {
    let tuning = "[policy.hot-topics]\nwindow = '3s'\nhold = '2s'\nmode = 'shadow'";
    agent.folder().write("conf.d/short.toml", tuning);
    agent.wait_for_status("the tuning", |status| {
        status.policies.iter().any(|each| &*each.name == "hot-topics" && each.mode == Mode::Shadow)
    });
    let (recorder, file) = start_recorder(agent, "burst.rec", &[]);

    ORDERS.driver().create_topic("burst");
    let producer = traffic("burst");
    let of_burst = || {
        let mut findings = agent.status().findings.into_iter();
        findings
            .find(|it| it.labels.get("topic") == Some("burst") && it.state == AlertState::Firing)
    };
    let live = wait_for("the burst to fire", of_burst);
    producer.stop();
    wait_until("the burst to resolve", of_burst, Option::is_none);
    agent.wait_for_rounds(1);
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success(), "{}", recorder.log());

    let [first, second] = [(); 2].map(|()| replay(agent, &[plugin.to_str().unwrap(), &file]));
    assert_eq!(first.stdout, second.stdout);
    let report = json_of(&first);
    assert_eq!([&report["torn"], &report["missing"]], [&json!(null), &json!({})]);
    let events = report["events"].as_array().unwrap().iter();
    let events: Vec<_> = events.filter(|event| event["labels"]["topic"] == "burst").collect();
    assert!(events.iter().any(|event| event["since"] == json!(live.since)), "{events:?}\n{live:?}");

    let replayed = events.iter().map(|event| match event["state"].as_str() {
        Some("firing") => format!(": {}", event["summary"].as_str().unwrap()),
        _ => String::new(),
    });
    let log = agent.log();
    let logged = log.lines().filter_map(|line| line.split_once("{topic=\"burst\"} (shadow)"));
    assert_eq!(replayed.collect::<Vec<_>>(), logged.map(|(_, rest)| rest).collect::<Vec<_>>());
    assert_eq!(events.last().unwrap()["state"], "resolved");
}

#[test]
fn a_recorder_that_dies_leaves_the_others_recording() {
    let detail = "kafka.partition.replicas_in_sync";
    let agent = Agent::beside(ORDERS.node(1), "[policy.replica-health]\nmode = 'off'");
    assert_eq!(agent.metrics(detail), []);
    let (asking, _) = start_recorder(&agent, "asking.rec", &["--series", detail]);
    agent.wait_for_value(detail, &[("topic", "orders")], |replicas| replicas == 1.0);
    let (plain, file) = start_recorder(&agent, "plain.rec", &[]);

    let spare = agent.folder().join("spare.rec").display().to_string();
    let refusal = |arguments: &[&str]| {
        let output = agent.run(&[&["record", "--for", "1s", "--out"], arguments].concat());
        assert!(!output.status.success() && !Path::new(&spare).exists(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal(&[&spare]).contains("already being recorded"));
    assert!(refusal(&[&file]).contains("exists"));

    asking.freeze();
    agent.wait_for_rounds(2);
    asking.signal(Signal::KILL);
    wait_until("its series to end", || agent.metrics(detail), Vec::is_empty);
    assert!(refusal(&[&spare, "--series", "kafka.log.sise"]).contains("\"kafka.log.size\"?"));

    agent.stop();
    assert_eq!(plain.wait().code(), Some(69), "{}", plain.log());
    let rounds = rounds_in(&file);
    assert!(plain.log().contains(&format!("holds {rounds} rounds")), "{}", plain.log());

    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 5]).unwrap();
    let report = json_of(&replay(&agent, &["replica-health", &file]));
    assert_eq!(report["rounds"], rounds - 1);
    assert!(report["torn"].is_string(), "{report}");
}
