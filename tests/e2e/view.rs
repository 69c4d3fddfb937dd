//! `status` and `top`, in a real terminal and in a pipe.

use std::io;

use brokerguard::daemon::overview::Subject;
use brokerguard_lab::*;
use rustix::process::{Pid, kill_process, test_kill_process};
use serde_json::Value;

use crate::{hot_reload::INPUT, sandbox::probe};

/// An agent with no broker, beside which the probe acts on these settings.
fn agent_with_probe(settings: &str) -> Agent {
    let jmx = JmxPort::new(JmxSetup::default()).toml();
    let probing = format!("[policy.probe]\nmode = 'observe'\nsettings = {{ {settings} }}");
    let agent = Agent::running(&format!("{INPUT}\n{probing}\n{jmx}"));
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    agent.wait_for_firing("first");
    agent
}

#[test]
fn a_real_brokers_figures_are_in_json_in_text_and_live() {
    let (cluster, topic) = (Cluster::shared(KAFKA_4_1), "view.orders");
    let driver = cluster.driver();
    driver.create_topic(Topic::new(topic).tiered());
    driver.produce(topic, 1234);
    driver.commit("view.billing", topic, 0, 0);
    let agent = Agent::beside(cluster.node(1), "");
    let figure = |table: &str, name: &str| {
        let status: Value =
            serde_json::from_slice(&agent.run(&["status", "--json"]).stdout).ok()?;
        let mut rows = status["overview"][table]["rows"].as_array()?.iter();
        rows.find(|row| row["labels"]["topic"] == topic)?["values"][name].as_f64()
    };
    wait_until("the lag", || figure("consumer_lag", "records"), |&lag| lag == Some(1234.0));

    let _traffic = driver.start_producer(Producer::to(topic).rate(300).size(1000));
    wait_until(
        "the size of a record",
        || agent.status().overview,
        |overview| {
            let mut rows = overview.table(Subject::Topics).rows.iter();
            let row = rows.find(|row| row.labels.get("topic") == Some(topic));
            let [bytes, records] = ["bytes_in", "records"].map(|name| row?.sum(&[name]).known());
            bytes
                .zip(records)
                .is_some_and(|(bytes, records)| (bytes / records - 1050.0).abs() < 100.0)
        },
    );
    wait_for("uploads", || figure("copy_lag", "upload").is_some_and(|rate| rate > 0.0));

    // Only records that the agent saw arrive have an age.
    assert_eq!(figure("consumer_lag", "seconds"), None);
    let end = wait_for("the log's end", || figure("consumer_lag", "records"));
    driver.commit("view.billing", topic, 0, end as u64);

    // The group's row, the topic's, and every cell of the requests that are sure to be made.
    let all = || String::from_utf8(agent.run(&["status", "--all"]).stdout).unwrap();
    let text = wait_until("every figure", all, |text| {
        let row = |start| text.lines().find(|line| line.starts_with(start)).unwrap_or("?");
        let rows = ["  (all topics)", "  view.orders ", "  produce", "Idle", "  view.billing on"];
        rows.into_iter().all(|start| !row(start).contains('?')) && !row("  produce").contains('-')
    });
    assert!(text.contains("% free"), "{text}");

    let terminal = Terminal::open(&agent);
    terminal.enter("brokerguard status");
    let screen = terminal.wait_for_prompt();
    let titles = ["Throughput", "Requests", "Idle", "Consumer lag", "Copy lag", "Disks", "Actions"];
    assert!(screen.contains("Kafka 4.1") && screen.contains("Throughput"), "{screen}");
    terminal.resize(100, 60);
    terminal.enter("brokerguard top");
    terminal.wait_for_text(&[&titles[..], &["█", "q quit"]].concat());
}

#[test]
fn a_flood_of_findings_fits_the_screen_and_can_all_be_seen() {
    let agent = agent_with_probe("do = 'findings', n = 60");
    let terminal = Terminal::open(&agent);
    terminal.enter("brokerguard status");
    let screen = terminal.wait_for_prompt();
    assert!(screen.lines().take(2).any(|line| line.starts_with("CRITICAL")), "{screen}");
    assert!(screen.contains("the most severe") && screen.contains("rows left out"), "{screen}");
    assert!(screen.contains("Throughput    unknown") && terminal.is_styled(), "{screen}");

    for command in ["status", "top"] {
        let piped = String::from_utf8(agent.run(&[command]).stdout).unwrap();
        assert_eq!(piped.matches("probe/second{").count(), 59, "{piped}");
        assert!(piped.lines().all(|line| line.chars().count() <= 80) && !piped.contains('\x1b'));

        let (_, closed) = io::pipe().unwrap();
        let output = agent.command(&[command]).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }

    terminal.enter("NO_COLOR=1 brokerguard status");
    terminal.wait_for_prompt();
    assert!(!terminal.is_styled());
    terminal.enter("NO_COLOR=1 brokerguard top");
    terminal.wait_for_text(&["CRITICAL", "rows left out"]);
    assert!(!terminal.is_styled());
    terminal.press("a");
    terminal.wait_for_text(&["rows 1-23 of"]);
    terminal.press("End");
    terminal.wait_for_text(&["Policies", "tiered-storage"]);
}

#[test]
fn a_plugins_text_does_nothing_to_the_terminal() {
    let agent =
        agent_with_probe(r#"do = 'say', n = 1, text = "\u001b]2;owned\u0007\u001b[2J\nOK end""#);
    let terminal = Terminal::open(&agent);
    for command in ["brokerguard status", "brokerguard top"] {
        terminal.enter(command);
        let screen = terminal.wait_for_text(&["CRITICAL", "]2;owned", "OK end", "Disks"]);
        assert!(!screen.contains("\nOK") && terminal.state("#{pane_title}") != "owned", "{screen}");
    }
}

#[test]
fn top_outlasts_the_agent_and_a_resize_and_always_gives_the_terminal_back() {
    let agent = Agent::running(&JmxPort::new(JmxSetup::default()).toml());
    let terminal = Terminal::open(&agent);
    // The shell mends the terminal's modes before each prompt, so they are read before that.
    let start = || {
        terminal
            .enter(r#"m=$(stty -g); brokerguard top; echo "code $? $(stty -g | grep -c "$m")""#);
        terminal.wait_for_text(&["round ", "q quit"]);
        Pid::from_raw(terminal.foreground()).unwrap()
    };
    let is_given_back = || terminal.state("#{alternate_on} #{cursor_flag}") == "0 1";
    let ends_cleanly = || {
        terminal.wait_for_text(&["code 0 1"]);
        assert!(is_given_back());
    };

    start();
    agent.stop();
    terminal.wait_for_text(&["UNKNOWN", "Still trying", "running"]);
    agent.start();
    terminal.wait_for_text(&["round "]);
    for (columns, rows) in [(20, 3), (150, 50), (80, 24)] {
        terminal.resize(columns, rows);
        let last_row = || terminal.text().lines().nth(usize::from(rows) - 1).map(String::from);
        wait_for("the keys on the last row", || {
            last_row().is_some_and(|it| it.starts_with("q quit"))
        });
    }
    agent.process().freeze();
    terminal.wait_for_text(&["Still trying", "does not answer"]);
    terminal.press("q");
    ends_cleanly();
    agent.process().thaw();

    start();
    terminal.press("C-c");
    ends_cleanly();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        kill_process(start(), signal).unwrap();
        ends_cleanly();
    }

    let top = start();
    terminal.press("C-z");
    terminal.wait_for_text(&["Stopped"]);
    assert!(is_given_back());
    terminal.enter("fg");
    terminal.wait_for_text(&["round ", "q quit"]);
    drop(terminal);
    wait_for("top to end with its terminal", || test_kill_process(top).is_err());
}
