use std::fs::File;

use brokerguard::recording::{Header, LINE_BYTES, compress_line};
use brokerguard_lab::*;

use super::{CAP, assert_refuses, lone_agent, start_capped, wait_for_warning};

/// Twice the cap, and takes no room on the disk.
fn huge(agent: &Agent, name: &str) {
    let path = agent.folder().write(name, "");
    File::options().write(true).open(path).unwrap().set_len(2 * CAP).unwrap();
}

#[test]
fn a_config_that_is_too_large_too_deep_or_has_too_many_keys_is_refused() {
    let agent = lone_agent("");
    let keys: String = (0..50_000).map(|number| format!("k{number} = 1\n")).collect();
    let dotted = format!("{{ {} = ", ["a"; 70].join("."));
    for (text, words) in [
        (format!("[{}]\n{keys}", "s".repeat(1 << 20)), "longer than the limit of 512 bytes"),
        (format!("route = [{}]", "{},".repeat(1 << 20)), "more than the limit of 100,000 keys"),
        (format!("a = {}", "[".repeat(100_000)), "not valid TOML"),
        (format!("a = {}1{}", dotted.repeat(70), "}".repeat(70)), "limit of 512 bytes"),
    ] {
        agent.configure(&text);
        assert_refuses(&agent, &["validate"], words);
    }
    huge(&agent, "brokerguard.toml");
    assert_refuses(&agent, &["validate"], "larger than the limit of 4 MiB");

    agent.configure("");
    for name in ["conf.d/a.toml", "conf.d/b.toml"] {
        agent.folder().write(name, "\n".repeat(3 << 20));
    }
    assert_refuses(&agent, &["validate"], "of 4 MiB in all");
}

#[test]
fn a_huge_file_that_the_config_names_is_refused() {
    let agent = lone_agent("");
    huge(&agent, "huge");
    let jmx = "[jmx]\ninsecure = true\naddress = '127.0.0.1:1'";
    for config in [
        "otlp = { endpoint = 'http://127.0.0.1:1', headers_file = 'huge' }",
        "otlp = { endpoint = 'https://127.0.0.1:1', ca_file = 'huge' }",
        "route = [{ webhook_url_file = 'huge' }]",
    ] {
        agent.configure(&format!("{config}\n{jmx}"));
        assert_refuses(&agent, &["validate"], "larger than the limit of 4 MiB");
    }

    // The agent starts without these, since they may yet be mended.
    let (jmx, port) = (JmxPort::new(JmxSetup::open()).toml(), free_port());
    agent.configure(&format!(
        "kafka = {{ bootstrap = '127.0.0.1:{port}', properties_file = 'huge' }}\n{jmx}"
    ));
    huge(&agent, "plugins/huge.wasm");
    start_capped(&agent);
    wait_for_warning(&agent, "larger than the limit of 4 MiB");
    agent.process().wait_for_log("larger than the limit of 64 MiB");
}

#[test]
fn a_key_store_that_claims_four_billion_entries_is_refused() {
    let agent = lone_agent("otlp = { endpoint = 'https://127.0.0.1:1', ca_file = 'store' }");
    agent.folder().write("store", [&b"\xfe\xed\xfe\xed\0\0\0\x02"[..], &[0xff; 60]].concat());
    assert_refuses(&agent, &["validate"], "not a readable PEM, DER, PKCS#12 or JKS file");
}

#[test]
fn huge_state_files_are_not_read_and_the_agent_watches_on() {
    let agent = lone_agent("policy_defaults.hold = '0s'");
    agent.start();
    agent.stop();
    for name in ["state/alerts.json", "state/journal", "state/node.json"] {
        huge(&agent, name);
    }
    start_capped(&agent);
    wait_for_warning(&agent, "larger than the limit of 256 MiB");
    assert!(agent.wait_for_firing("journal-damaged").summary.contains("bytes in place of"));
}

#[test]
fn a_scenario_or_a_recording_past_a_limit_is_refused() {
    let agent = lone_agent("");
    let test = ["plugin", "test", "saturation", "scenario.toml"];
    huge(&agent, "scenario.toml");
    assert_refuses(&agent, &test, "larger than the limit of 4 MiB");
    agent.folder().write("scenario.toml", "duration = '100years'\n[[expect]]\nquiet = true");
    assert_refuses(&agent, &test, "more than 100000 rounds");

    let round = |number: usize, rest: &str| {
        format!(r#"{{"round":{number},"at":{number},"interval":1000,{rest}}}"#)
    };
    let names = Vec::from_iter((0..9).map(|place| format!(r#"["s{place}","gauge"]"#))).join(",");
    let first = round(1, &format!(r#""series":[{names}]"#));
    let crowded = round(2, &format!(r#""labels":{{"0":[{}{{}}]}}"#, "{},".repeat(2_000_000)));
    let short = Vec::from_iter(('a'..='z').map(|key| format!(r#""{key}":"""#))).join(",");
    let (sets, values) = (vec![format!("{{{short}}}"); 40_000].join(","), "0 ".repeat(40_000));
    let piling = (0..2).map(|place| {
        round(
            2 + place,
            &format!(r#""labels":{{"{place}":[{sets}]}},"values":{{"{place}":"{values}"}}"#),
        )
    });
    for (lines, words) in [
        (vec![" ".repeat(LINE_BYTES as usize) + "{}"], "larger than the limit of 32 MiB"),
        (vec![crowded], "more than the limit of 2000000 items"),
        (piling.collect(), "more than the limit of 128 MiB"),
    ] {
        let header = serde_json::to_string(&Header::default()).unwrap();
        let lines = [&header, &first].into_iter().chain(&lines);
        let file = Vec::from_iter(lines.flat_map(|line| compress_line(line.as_bytes()).unwrap()));
        agent.folder().write("past.rec", file);
        assert_refuses(&agent, &["plugin", "replay", "saturation", "past.rec"], words);
    }
}
