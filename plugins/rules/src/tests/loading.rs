use super::*;
use crate::compile::refusal::Refusal;

#[test]
fn a_rule_that_cannot_be_evaluated_is_refused_with_its_reason() {
    let unsupported = |what: &str| Refusal::Unsupported(what.into());
    let unknown = Refusal::UnknownSeries(String::new(), "the agent has no series other".into());
    let label = |key: &str| Refusal::UnknownLabel { series: ACTIVE.into(), key: key.into() };
    let value = |key: &str, value| Refusal::OtherValue { key: key.into(), value };
    for (rule, expected) in [
        (alert("other > 1"), unknown.clone()),
        (alert("active unless other"), unknown.clone()),
        (alert("(other or vector(0)) < 1"), unknown),
        (alert(r#"active{env="prod"}"#), label("env")),
        (alert(r#"active{job=~"zookeeper.*"}"#), value("job", "kafka")),
        (alert(r#"active{instance="kafka-1:9404"}"#), value("instance", "the node id")),
        (alert(r#"active{kafka_cluster="prod"}"#), value("kafka_cluster", "the cluster id")),
        (
            alert(r#"sum_of{env="prod"}"#) + "\nrecord: sum_of, expr: sum(active)",
            Refusal::UnknownLabel { series: "sum_of".into(), key: "env".into() },
        ),
        (alert("max_over_time(rate(active[1m])[5m:])"), unsupported("a subquery")),
        (alert("active @ 100"), unsupported("`@`")),
        (alert("active offset -5m"), Refusal::Time("-".into())),
        (
            alert("histogram_quantile(0.9, active)"),
            unsupported("the function `histogram_quantile`"),
        ),
        (alert(r#"{__name__=~"a.*"}"#), unsupported("a selector without one exact name")),
        (alert("topk(scalar(active), active)"), Refusal::NotConstant("topk")),
        (alert("1 + 1"), Refusal::NotAVector),
        (alert("active") + ", for: soon", Refusal::Time("soon".into())),
        (alert("active") + ", labels: {v: '{{ $value }}'}", Refusal::ValueInLabel("v".into())),
        ("alert: A, expr: loop\nrecord: loop, expr: loop + 1".into(), Refusal::TooDeep),
    ] {
        let (policy, warnings) = load(&format!("{rule}\nalert: B, expr: active"));
        assert_eq!(warnings, [format!("A in /r.yml is refused: {expected}.")]);
        let outcome = Bench::new(policy).set(ACTIVE, [], 1).run(minutes(1));
        assert_eq!(outcome.firing(), ["B", REFUSED]);
    }
}

#[test]
fn a_misspelt_key_is_refused_and_not_ignored() {
    let (_, warnings) = load(&(alert("active") + ", fro: 5m"));
    assert!(warnings[0].contains(r#"unknown key "fro""#), "{warnings:?}");
}

#[test]
fn a_refused_rule_that_is_switched_off_raises_no_finding() {
    let mut bench = Bench::new(load(&alert("other")).0);
    assert!(bench.window_for("A", [], None).run(minutes(1)).is_quiet());
}

#[test]
fn another_spelling_beside_a_known_name_is_no_fault() {
    assert_eq!(load(&alert("active_value or active or activepersec_count")).1, [""; 0]);
    assert!(load(&alert("active > 0 or jvm_deadlocks > 0")).1[0].contains("reads jvm_deadlocks"));
}

#[test]
fn a_matcher_that_can_match_here_is_accepted() {
    for expression in [
        r#"active{instance="17"}"#,
        r#"active{instance=~"[0-9]+"}"#,
        r#"active{kafka_cluster="MkU3OEVBNTcwNTJENDM2Qk"}"#,
        r#"copy{topic="a", tier="gold", short="a"}"#,
    ] {
        let copy = r#"label_replace(errors_total, "short", "$1", "topic", "(.).*")"#;
        let recording = format!("record: copy, expr: '{copy}', labels: {{tier: gold}}");
        assert_eq!(load(&format!("{}\n{recording}", alert(expression))).1, [""; 0]);
    }
}

#[test]
fn an_empty_group_and_a_chain_of_merges_load() {
    let text = "groups:\n- name: off\n# rules:\n- name: on\n  rules:\n  - &a {alert: A, expr: active}\n  - &b {<<: *a, alert: B}\n  - {<<: *b, alert: C}\n";
    let mut policy = Rules::default();
    assert_eq!(files().file("/r.yml", text).load(&mut policy), [""; 0]);
    assert_eq!(Bench::new(policy).set(ACTIVE, [], 1).step().stated(), ["A", "B", "C"]);
    let misplaced = "groups:\n- name: all\n  alert: A\n  expr: active\n";
    let warnings = files().file("/r.yml", misplaced).load(&mut Rules::default());
    assert!(warnings[0].contains("has no `rules`"), "{warnings:?}");
}

#[test]
fn a_new_file_does_not_take_the_name_of_a_running_rule() {
    let (mut files, mut policy) = (files(), Rules::default());
    files.file("/b.yml", &file(&alert("active"))).load(&mut policy);
    let warnings = files.file("/a.yml", &file(&alert("errors_total"))).load(&mut policy);
    assert!(warnings[0].starts_with("A in /a.yml is called A-2, since /b.yml"), "{warnings:?}");
    assert_eq!(Bench::new(policy).set(ACTIVE, [], 1).step().stated(), ["A"]);
}

#[test]
fn a_label_that_the_operator_sets_selects_as_in_prometheus() {
    for (env, fires) in [("prod", true), ("test", false)] {
        let mut policy = Rules { labels: [("env".into(), env.into())].into(), ..Rules::default() };
        assert!(
            files()
                .file("/r.yml", &file(&alert(r#"active{env="prod"}"#)))
                .load(&mut policy)
                .is_empty()
        );
        let outcome = Bench::new(policy).set(ACTIVE, [], 1).step();
        assert_eq!(
            outcome.findings.first().map(|(_, it)| it.labels.clone()),
            fires.then(|| [("env", env)].into())
        );
    }
}

#[test]
fn a_rule_that_would_fire_only_because_the_other_brokers_are_unseen_pages_nobody() {
    let (same, narrower, misleading) = ((false, true), (true, true), (true, false));
    for (expression, expected) in [
        ("sum(active) > 0", same),
        ("sum by (kafka_cluster) (active or errors_total) != 0", same),
        ("max(active) > 7", same),
        ("sum by (instance) (errors_total) < 5", same),
        ("sum without (topic) (errors_total) == 0", same),
        ("sum by (consumergroup) (kafka_consumergroup_lag) < 5", same),
        (r#"sum(kafka_consumergroup_lag{consumergroup="a"}) == 0"#, same),
        (r#"absent(active{kafka_node_id="1"})"#, same),
        ("up == 0 or absent(up)", same),
        ("max by (topic, partition) (kafka_cluster_partition_underminisr) == 1", same),
        ("sum by (topic, partition) (kafka_consumergroup_lag) < 5", same),
        ("active unless on () (hour() < 8)", same),
        ("active unless on (instance) errors_total", same),
        ("errors_total and on () active == 1", narrower),
        ("sum(rate(errors_total[5m])) > 100", narrower),
        ("sum(errors_total) / sum(active) < 0.5", narrower),
        ("active > 2 * scalar(avg(active))", narrower),
        ("sum(active) != 1", misleading),
        ("3 > count(active)", misleading),
        ("sum by (topic) (rate(errors_total[5m])) * 8 < 1", misleading),
        ("max(active) == 0", misleading),
        ("absent(active)", misleading),
        ("count by (topic, partition) (kafka_log_log_size) < 3", misleading),
        ("up == 1 unless on () active == 1", misleading),
    ] {
        let (policy, warnings) = load(&(alert(expression) + ", labels: {severity: page}"));
        let pages =
            policy.program.entries[0].alert.as_ref().unwrap().severity == Severity::Critical;
        assert_eq!((!warnings.is_empty(), pages), expected, "{expression}: {warnings:?}");
    }
}

#[test]
fn names_and_labels_become_ones_that_the_agent_takes() {
    let rule = "alert: 5xx rate!, expr: active, labels: {team: a, severity: info}, annotations: {description: \"on\\n {{ $labels.pod }}\"}";
    let (policy, _) = load(&format!("{rule}\n{rule}\nalert: rule-refused, expr: active"));
    let outcome = Bench::new(policy).set(ACTIVE, [], 1).step();
    assert_eq!(outcome.stated(), ["rule-refused-2", "alert-5xx-rate-", "alert-5xx-rate--2"]);
    let finding = outcome.finding("alert-5xx-rate-");
    assert_eq!((&*finding.summary, &finding.labels), ("on 1", &[("exported_team", "a")].into()));
}

#[test]
fn a_bad_edit_leaves_the_earlier_version_running() {
    let (mut files, mut policy) = (files(), Rules::default());
    files.file("/r.yml", &file(&alert("active > 5"))).load(&mut policy);
    for bad in [file(&alert("active >")), "groups: [".into(), "rules: []".into()] {
        let warnings = files.file("/r.yml", &bad).load(&mut policy);
        assert!(warnings[0].contains("Its earlier"), "{warnings:?}");
        let outcome = Bench::new(std::mem::take(&mut policy)).set(ACTIVE, [], 6).run(minutes(1));
        assert_eq!(outcome.firing()[..2], ["A", REFUSED]);
    }
}

#[test]
fn no_mangled_expression_makes_it_panic() {
    const PARTS: [&str; 44] = [
        "active",
        ERRORS,
        "(",
        ")",
        "{",
        "}",
        "[",
        "]",
        "5m",
        "1e99",
        "0x1f",
        "-",
        "+",
        "*",
        " or ",
        " > ",
        " bool ",
        " offset ",
        "sum",
        " by ",
        "rate",
        "topk",
        "label_replace",
        "round",
        "quantile_over_time",
        ",",
        "\"",
        "\"a\"",
        "`",
        "\\",
        "\\u",
        "=~",
        "!~",
        "=",
        "topic",
        "é",
        "#",
        " ",
        ":",
        ".",
        "NaN",
        "9999999999999y",
        " on ",
        " group_left ",
    ];
    let good = [
        r#"sum|| by |(|topic|)|(|rate|(|errors_total|{|topic|=~|"a"|}|[|5m|]| offset |5m|)|)| > |1"#,
        r#"label_replace|(|topk|(|1|,|active|)|,|"a"|,|"b"|,|"c"|,|"d"|)|*| on |(|)| group_left |active"#,
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let mut parts = Vec::from_iter(good[rng.usize(..2)].split('|'));
        for _ in 0..rng.u8(1..4) {
            let place = rng.usize(..parts.len());
            parts.splice(
                place..place + rng.usize(..2),
                rng.choice(PARTS).filter(|_| rng.u8(..4) > 0),
            );
        }
        let (policy, warnings) = load(&alert(&parts.concat()));
        let is_refused = policy.program.entries.first().is_none_or(|entry| entry.alert.is_none());
        assert!(!is_refused || !warnings.is_empty(), "{parts:?}");
        Bench::new(policy).step();
    }
}
