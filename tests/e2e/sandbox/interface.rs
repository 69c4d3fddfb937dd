//! What crosses the boundary, as the kept 1.0.0 plugin sees it.

use brokerguard::{
    alert::Alerts,
    model::{AlertState, Muting, Owner, Severity, Stage},
    series::{Coverage, Gap},
};
use serde_json::{Value, json};

use super::*;

fn topic(name: &str) -> Labels {
    Labels::new([("topic", name)])
}

#[test]
fn the_kept_plugin_declares_itself() {
    let config = format!("[probe-name-goes-here]\n{}", behaving("tour", 0, ""));
    let plugin = load_with(&loader(), KEPT_PROBE, &config).unwrap();
    assert_eq!(plugin.digest(), files::digest(KEPT_PROBE));

    let manifest = plugin.manifest();
    assert_eq!(
        (&*manifest.version, &*manifest.summary),
        ("probe-version-goes-here", "Calls every import")
    );
    assert_eq!(Value::Object(manifest.default_settings.clone()), json!({"do": ""}));
    assert_eq!(manifest.actions, [brokerguard::model::ActionKind::RunHook]);
    let output = &manifest.outputs[0].metric;
    assert_eq!((output.kind, output.scope, &*output.unit), (Kind::Level, Scope::Topic, "By"));
    assert_eq!(&*output.help, "What the probe emits");
    let [first, second] = &manifest.rules[..] else { panic!("{manifest:?}") };
    assert_eq!(
        (&*first.summary, first.runbook.as_deref()),
        ("The first rule", Some("https://runbooks.example/first"))
    );
    let outline = [first, second]
        .map(|rule| (rule.severity, rule.window.as_secs(), rule.hold.as_secs(), rule.owner));
    assert_eq!(outline[0], (Severity::Critical, 60, 0, Owner::Application));
    assert_eq!(outline[1], (Severity::Warning, 300, 30, Owner::Platform));
    assert_eq!((first.muting, second.muting), (Muting::Fleet, Muting::Agent));

    let plan = Harness::of(plugin).runner.plan();
    assert_eq!((plan.retention(INPUT).thinned.as_secs(), plan.0[0].beans), (600, 5_000));
}

#[test]
fn the_kept_plugin_can_make_every_call() {
    let tuning = "rule.second.enabled = false\n\
        rule.first = { window = '2m', override = [{ topic = 'batch-*', window = '2h' }] }";
    let mut harness = Harness::of(load_probe(&(behaving("tour", 0, "") + tuning)).unwrap());
    let rates =
        [("a", "in", 0.5), ("b", "in", 2.0), ("c", "in", 3.0), ("d", "in", 4.0), ("e", "out", 9.0)];
    for seconds in [0.0, 10.0, 20.0] {
        harness.record(rates.map(|(topic, direction, rate)| {
            (Labels::new([("topic", topic), ("direction", direction)]), rate * seconds)
        }));
    }
    harness.node = serde_json::from_value(json!({
        "node_id": 3, "cluster_id": "abc", "version": "7.6.1-ccs", "broker": true, "kraft": true,
    }))
    .unwrap();
    let known = json!({"orders": {"retention.ms": "5"}, "other": {}});
    harness.topics = TopicSettings { known: serde_json::from_value(known).unwrap(), gap: None };
    harness.alerts = Alerts::default()
        .advance(&harness.round(), harness.at, None, |_| false)
        .into_iter()
        .map(|each| each.alert)
        .collect();
    harness.alerts.push(Alert { policy: "another".into(), ..harness.alerts[0].clone() });
    let action = |policy: &str| ActionState {
        policy: policy.into(),
        rule: "first".into(),
        kind: "run-hook".into(),
        target: Labels::new([("hook", policy)]),
        state: Stage::Active,
        value: Some(1.5),
        ..ActionState::default()
    };
    harness.actions = vec![action("another"), action("probe")];
    harness.remedy =
        toml::from_str("throttleable = [{ client_id = 'b*', floor = '1KiB' }]").unwrap();

    let verdict = harness.outcome().unwrap();
    let [finding] = &verdict.findings[..] else { panic!("the second rule is off: {verdict:?}") };
    let seen: Value = serde_json::from_str(&finding.advice).unwrap();
    let expected = json!({
        "now": 1_030_000,
        "interval": 10_000,
        "windows": [120_000, 7_200_000, null],
        "facts": ["3", "abc", "7.6.1-ccs", "3.6", "true", "false", "true", "false", null],
        "setting": "5",
        "settings": [["orders", "5"]],
        "state": [1, 2, 3],
        "present": true,
        "partial": false,
        "labels": [[["topic", "d"]], [["topic", "c"]]],
        "values": [4.0, 3.0],
        "spans": [20_000, 20_000],
        "points": [[1_020_000, 5.0], [1_030_000, 10.0]],
        "alerts": [[[["topic", "orders.eu.v1"]], true, 1_030_000, "info", "curiosity"]],
        "actions": [["run-hook", [["hook", "probe"]], "active", 1.5]],
        "floors": [1024.0, null, null],
    });
    assert_eq!(seen, expected);

    assert_eq!((&*finding.summary, &finding.labels), ("The tour is over", &topic("orders.eu.v1")));
    let wish = &verdict.wishes[0];
    assert_eq!((wish.kind.name(), wish.target.get("hook")), ("run-hook", Some("page")));
    assert_eq!(
        (wish.value, &*wish.reason, wish.data.get("disk")),
        (Some(2.5), "To be thorough", Some("/data"))
    );
    assert!(
        verdict.is_undecided("first", &topic("unseen"))
            && !verdict.is_undecided("first", &topic("a"))
    );
    assert_eq!(verdict.withdrawn, [(Arc::from("first"), topic("moved"))].into());
    let emitted = &verdict.series[0];
    assert_eq!(
        (emitted.coverage, &emitted.values[..]),
        (Coverage::Partial, &[(topic("orders"), 7.0)][..])
    );
}

/// Which topics' alerts the kept plugin leaves undecided, after it has asked for settings and roles.
fn held_topics(node: Node, topics: TopicSettings) -> Vec<&'static str> {
    let mut harness = Harness::of(load_probe(&behaving("tour", 0, "")).unwrap());
    harness.record([(topic("a"), 1.0)]);
    harness.node = node;
    harness.topics = topics;
    let names = ["orders", "hidden"];
    let alert = |name| Alert {
        policy: "probe".into(),
        rule: "second".into(),
        labels: topic(name),
        ..Alert::default()
    };
    harness.alerts = names.map(alert).into();
    let verdict = harness.outcome().unwrap();
    names.into_iter().filter(|name| verdict.is_undecided("second", &topic(name))).collect()
}

#[test]
fn the_kept_plugin_resolves_nothing_that_unknown_settings_or_roles_hide() {
    let broker = || Node { broker: true, ..Node::default() };
    let only_orders = |gap| TopicSettings { known: [("orders".into(), [].into())].into(), gap };
    assert_eq!(held_topics(broker(), only_orders(None)), [""; 0]);
    assert_eq!(held_topics(broker(), only_orders(Some(Gap::Forbidden))), ["hidden"]);
    assert_eq!(held_topics(broker(), TopicSettings::default()), ["orders", "hidden"]);
    assert_eq!(held_topics(Node::default(), only_orders(None)), ["orders", "hidden"]);
}

#[test]
fn a_query_for_a_label_that_the_series_lacks_is_refused_with_the_near_miss() {
    let outcome = |declared: Option<[&str; 2]>, found: [&str; 2]| {
        let labels = declared.map(|keys| keys.map(String::from).into());
        let known = [KnownSeries { labels, ..INPUT.into() }];
        let config = policies(&format!("[probe]\n{}", behaving("tour", 0, "")));
        let compiled = compile_with(&loader(), &probe("probe", "1")).unwrap();
        let mut harness = Harness::of(compiled.configure(&config, &known).unwrap());
        harness.record([(Labels::new(found.map(|key| (key, "in"))), 1.0)]);
        harness.outcome()
    };
    // The tour matches by direction, and sums by topic.
    let right = ["direction", "topic"];
    outcome(Some(right), right).unwrap();
    for (keys, asked) in
        [(["directions", "topic"], "direction"), (["direction", "topics"], "topic")]
    {
        for declared in [Some(keys), None] {
            let near_miss = format!("; did you mean \"{asked}s\"?");
            assert_refused!(
                outcome(declared, keys),
                CallError::UnknownLabel { key, hint, .. } if key == asked && hint.starts_with(&near_miss)
            );
        }
    }
}

#[test]
fn a_label_may_be_spelt_like_the_agents_own() {
    let verdict = evaluate(&behaving("label", 0, "jvm.memory.type")).unwrap();
    assert_eq!(verdict.findings[0].labels.get("jvm.memory.type"), Some("1"));
}

#[test]
fn the_kept_plugin_wishes_for_whatever_its_settings_list() {
    let settings = "settings.do = 'wish'\nsettings.wishes = [{ kind = 'meter-clients' }, \
        { kind = 'run-hook', target.hook = 'page', value = 2, data.disk = '/data', rule = 'second' }]";
    let verdict = evaluate(settings).unwrap();
    let [meter, hook] = &verdict.wishes[..] else { panic!("{verdict:?}") };
    assert_eq!((&*meter.rule, meter.kind.name(), meter.value), ("first", "meter-clients", None));
    assert_eq!(
        (&*hook.rule, hook.target.get("hook"), hook.value, hook.data.get("disk")),
        ("second", Some("page"), Some(2.0), Some("/data"))
    );
}

#[test]
fn a_rule_is_tuned_apart_for_the_topics_of_an_override() {
    let overrides = "rule.second = { hold = '0s', override = [\
        { topic = '1', enabled = false }, { topic = '2', severity = 'info' }, { topic = '3', hold = '1h' }] }";
    let verdict = evaluate(&(behaving("findings", 5, "") + overrides)).unwrap();
    let mut alerts = Alerts::default();
    alerts.advance(&[verdict], Timestamp::default(), None, |_| false);
    let found: Vec<_> = alerts
        .iter()
        .filter_map(|each| Some((each.labels.get("topic")?, each.severity, each.state)))
        .collect();
    let expected = [
        ("2", Severity::Info, AlertState::Firing),
        ("3", Severity::Warning, AlertState::Pending),
        ("4", Severity::Warning, AlertState::Firing),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_plugin_may_do_only_what_it_declared() {
    for (behaviour, text, expected) in [
        ("read", "kafka.topic.io", "input series"),
        ("emit-as", "kafka.topic.io", "output series"),
        ("wish-for", "shed-leaders", "action"),
        ("report-as", "frist", "rule"),
    ] {
        assert_refused!(
            evaluate(&behaving(behaviour, 0, text)),
            CallError::Undeclared { what, name, .. } if *what == expected && name == text
        );
    }
    evaluate(&behaving("read", 0, INPUT)).unwrap();
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    for (behaviour, text, meant) in [
        ("report-as", "frist", "first"),
        ("declare-input", "kafka.topics.io", "kafka.topic.io"),
        ("declare-action", "throttle-producers", "throttle-producer"),
    ] {
        let message = match load_probe(&behaving(behaviour, 0, text)) {
            Ok(plugin) => Harness::of(plugin).outcome().unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(message.ends_with(&format!("; did you mean {meant:?}?")), "{message}");
    }
}

#[test]
fn an_invalid_argument_is_refused() {
    let result = |behaviour, text| evaluate(&behaving(behaviour, 0, text));
    assert_refused!(result("wish-nan", ""), CallError::InvalidArgument { given, .. } if given == "NaN");
    assert_refused!(result("label", "team"), CallError::Reserved { what: "label", name: "team" });
    assert_refused!(result("label", "a b"), CallError::InvalidArgument { what: "label key", .. });
}

#[test]
fn a_call_from_the_wrong_export_is_refused() {
    assert_refused!(
        evaluate(&behaving("declare-late", 0, "")),
        CallError::OnlyAllowedIn("describe")
    );
    assert_refused!(
        evaluate(&behaving("query-early", 0, "")),
        CallError::OnlyAllowedIn("evaluate")
    );
}

#[test]
fn a_declaration_that_cannot_be_met_is_refused_at_load() {
    use LoadError::Call;
    let declare = |what, name| load_probe(&behaving(&format!("declare-{what}"), 0, name));
    assert_refused!(declare("input", "kafka.topics.io"), LoadError::UnknownSeries { .. });
    for name in ["kafka.topic.io", "kafka_topic_io", "brokerguard.anything"] {
        assert_refused!(declare("output", name), LoadError::ReservedSeries(_));
    }
    assert_refused!(declare("output", "Not a name"), Call(CallError::InvalidArgument { .. }));
    assert_refused!(declare("action", "throttle-producers"), Call(CallError::UnknownValue(_)));
    assert_refused!(declare("rule", "first"), Call(CallError::DeclaredTwice { what: "rule", .. }));
    assert_refused!(load(&probe("agent", "1")), Call(CallError::Reserved { name: "agent", .. }));
}

#[test]
fn what_the_host_does_not_offer_is_refused_by_name() {
    let importing = |interface, function| {
        load(
            &HandmadePolicy { import: Some((interface, function)), ..HandmadePolicy::default() }
                .wasm(),
        )
    };
    for foreign in ["wasi:clocks/monotonic-clock@0.2.0", "acme:net/sockets"] {
        assert_refused!(importing(foreign, "now"), LoadError::ForbiddenImport(name) if name == foreign);
    }
    let (next_major, next_minor) =
        ("brokerguard:policy/evidence@2.0.0", "brokerguard:policy/evidence@1.9.0");
    assert_refused!(importing(next_major, "now"), LoadError::UnsupportedImport(name) if name == next_major);
    assert_refused!(
        importing(next_minor, "newer-function"),
        LoadError::UnsupportedImport(what) if what.contains("newer-function")
    );
    importing(next_minor, "now").unwrap();
}

#[test]
fn a_file_that_is_no_policy_says_what_it_is() {
    assert_refused!(load(b""), LoadError::Empty);
    assert_refused!(load(b"<html>"), LoadError::NotWebAssembly);
    assert_refused!(load(&wasm_encoder::Module::HEADER), LoadError::CoreModule);
    assert_refused!(load(&wasm_encoder::Component::HEADER), LoadError::NotAPolicy(_));
}

#[test]
fn a_plugins_text_stays_text() {
    let (hostile, shown) = ("\x1b[2J\nforged\u{202e}", r"\u{1b}[2J\nforged\u{202e}");
    assert_eq!(evaluate(&behaving("say", 1, hostile)).unwrap().findings[0].summary, shown);
    assert_refused!(evaluate(&behaving("fail", 0, hostile)), error if error.to_string() == shown);
    assert_refused!(load_probe(&behaving("refuse", 0, hostile)), LoadError::Config(it) if it.message == shown);
}

#[test]
fn nan_has_the_same_bits_on_every_machine() {
    assert_eq!(evaluate(&behaving("nan", 0, "")).unwrap().findings[0].summary, "7ff8000000000000");
}
