//! Rule files in the real sandbox: as people save them, past the limits, and in the commands.

use std::{os::unix::fs::symlink, process::Command};

use brokerguard::{
    collect::catalog::Catalog, daemon::known_series, names::exporter, series::Labels,
};

use super::*;

const LAG: &str = "kafka_consumergroup_lag";
const LAGGING: &str = "groups:\n- name: lag\n  rules:\n  - alert: Lagging\n    expr: kafka_consumergroup_lag > 1000\n    for: 2m\n";

/// The command uses the agent's cache.
pub(super) fn plugin(agent: &Agent, arguments: &[&str]) -> Command {
    let _ = symlink("state", agent.folder().join("brokerguard"));
    let mut command = agent.command(&[&["plugin"], arguments].concat());
    command.env("XDG_CACHE_HOME", &**agent.folder()).current_dir(&**agent.folder());
    command
}

fn simulated(file: impl AsRef<[u8]>) -> Simulated {
    Simulated::new(file, "", &known_series(&Catalog::built_in()))
}

fn lag(partitions: usize, value: f64) -> Vec<Reading> {
    let labels = |number: usize| {
        let (group, topic) = (format!("group-{}", number / 100), format!("topic-{}", number / 10));
        Labels::new([
            ("consumergroup", group),
            ("topic", topic),
            ("partition", (number % 10).to_string()),
        ])
    };
    vec![Reading::complete(&exporter::metric(LAG), (0..partitions).map(|it| (labels(it), value)))]
}

fn stated(outcome: &Outcome) -> Vec<&str> {
    outcome.verdicts[0].findings.iter().map(|finding| &*finding.rule).collect()
}

#[test]
fn a_file_from_windows_or_from_kubernetes_gives_the_same_rule() {
    let utf16 =
        [0xfeff].into_iter().chain(LAGGING.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let in_kubernetes =
        format!("---\nkind: PrometheusRule\nspec:\n  {}\n---\n", LAGGING.replace('\n', "\n  "));
    let windows = format!("\u{feff}{}", LAGGING.replace('\n', "  \r\n"));
    for file in [utf16, in_kubernetes.into_bytes(), windows.into_bytes()] {
        let mut rules = simulated(file);
        assert_eq!(stated(&rules.round(lag(1, 2_000.0))), ["Lagging"], "{:?}", rules.warnings);
    }
}

#[test]
fn an_expression_past_a_limit_is_refused_by_name_and_the_others_run() {
    let nested = |depth| format!("{}{LAG}{}", "abs(".repeat(depth), ")".repeat(depth));
    let hostile = [
        (nested(64), "nested more than 64 deep"),
        (nested(1_500), "more than 8 KiB, or 1000 words"),
        (format!("{}{LAG}", "-".repeat(999)), "nested more than 64 deep"),
        (format!("{LAG}{}", "+1".repeat(499)), "nested more than 64 deep"),
        (format!("{LAG} # {}", "x".repeat(100_000)), "more than 8 KiB"),
        (format!(r#"{LAG}{{topic=~"((a{{999}}){{999}}){{999}}"}}"#), "not a pattern"),
        (format!("rate({LAG}[1e300])"), "not a time"),
        (format!("rate({LAG}[8d])"), "not a time of up to 7d"),
    ];
    let mut alerts = vec![json!({"alert": "Good", "expr": nested(63)})];
    alerts.extend(
        hostile
            .iter()
            .enumerate()
            .map(|(place, (expr, _))| json!({"alert": format!("Bad{place}"), "expr": expr})),
    );
    let mut rules = simulated(rule_file(alerts));
    for (place, (_, reason)) in hostile.iter().enumerate() {
        let warning = &rules.warnings[place];
        assert!(
            warning.starts_with(&format!("Bad{place} in ")) && warning.contains(reason),
            "{warning}"
        );
    }
    assert_eq!(stated(&rules.round(lag(1, 1.0)))[..2], ["Good", "rule-refused"]);
}

#[test]
fn the_most_rules_load_and_run_within_the_default_limits() {
    let description = "A long description of {{ $labels.topic }}. ".repeat(9);
    let rule = |number| {
        let expr =
            format!(r#"sum by (consumergroup) (delta({LAG}{{topic=~"topic-.*"}}[5m])) > {number}"#);
        json!({"alert": format!("Rule{number}"), "expr": expr, "for": "1m", "annotations": {"description": description}})
    };
    let mut rules = simulated(rule_file((0..460).map(rule)));
    assert!(
        matches!(&rules.warnings[..], [only] if only.contains("there may be 300 rules")),
        "{:?}",
        &rules.warnings[..3]
    );
    assert_eq!(rules.round(lag(10, 1.0)).verdicts[0].rules.len(), 301);
}

#[test]
fn a_rule_with_too_many_series_is_undecided_and_the_others_run() {
    let mut rules = simulated(rule_file([
        json!({"alert": "Large", "expr": format!("sum by (consumergroup) (delta({LAG}[5m]) or {LAG}) > 1e9")}),
        json!({"alert": "Larger", "expr": format!("max_over_time({LAG}[1m]) + min_over_time({LAG}[1m]) > 1e9")}),
        json!({"alert": "Narrow", "expr": format!(r#"{LAG}{{topic="topic-7",partition="0"}} > 0"#)}),
    ]));
    let outcome = [(); 2].map(|()| rules.round(lag(100_000, 1.0))).into_iter().last().unwrap();
    assert_eq!(stated(&outcome), ["Narrow"]);
    let undecided = &outcome.verdicts[0].undecided;
    assert!(
        undecided.len() == 2 && undecided.iter().all(|it| it.reason.contains("more series than")),
        "{undecided:?}"
    );
}

#[test]
fn plugin_test_lists_what_loads_and_plays_a_scenario() {
    let agent = Agent::stopped("").with_rules_compiled();
    agent.folder().write("lag.yml", LAGGING);
    agent.folder().write(
        "mixed.yaml",
        format!("{LAGGING}  - alert: Full\n    expr: kubelet_volume_stats_used_bytes > 1\n"),
    );
    let test = |arguments: &[&str]| {
        let output = plugin(&agent, &[&["test"], arguments].concat()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(test(&["lag.yml"]), (Some(0), "ok   Lagging\n1 loaded, 0 refused\n".into()));
    let (code, shown) = test(&["mixed.yaml"]);
    assert!(
        code == Some(1) && shown.contains("is refused: the agent has no series kubelet_volume"),
        "{shown}"
    );

    let scenario = |fires_at: &str| {
        let series = format!(
            "name = '{LAG}'\nlabels.consumergroup = 'billing'\nsteps = [{{ for = '1m', value = 0 }}, {{ for = '5m', value = 5000 }}]"
        );
        agent.folder().write("lag.toml", format!("[[series]]\n{series}\n[[expect]]\nat = '{fires_at}'\nfinding = 'Lagging'\nlabels.group = 'billing'"));
        test(&["lag.yml", "lag.toml"]).0
    };
    assert_eq!([scenario("3m"), scenario("2m 50s")], [Some(0), Some(1)]);
}
