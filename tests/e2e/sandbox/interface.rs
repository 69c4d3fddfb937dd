//! What crosses the boundary, as the kept 1.0.0 plugin sees it.

use brokerguard::{
    alert::Alerts,
    model::{AlertState, Muting, Owner, Severity, Stage},
    series::Coverage,
};
use serde_json::{Value, json};

use super::*;

fn topic(name: &str) -> Labels {
    Labels::new([("topic", name)])
}

#[test]
fn the_kept_plugin_loads_as_it_is_and_declares_itself() {
    let config = format!("[probe-name-goes-here]\n{}", act("tour", 0, ""));
    let plugin = load_with(&loader(), KEPT_PROBE, &config).unwrap();
    assert_eq!(plugin.digest(), files::digest(KEPT_PROBE));

    let manifest = plugin.manifest();
    assert_eq!(
        (&*manifest.version, &*manifest.summary),
        ("probe-version-goes-here", "Calls every import")
    );
    assert_eq!(Value::Object(manifest.default_settings.clone()), json!({"do": ""}));
    assert_eq!(manifest.actions, [Arc::from("run-hook")]);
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

    let plan = World::of(plugin).roster.plan();
    assert_eq!((plan.history(INPUT).as_secs(), plan.0[0].beans), (600, 5_000));
}

#[test]
fn the_kept_plugin_sees_its_own_evidence_and_is_heard_in_full() {
    let tuning = "rule.second.enabled = false\n\
        rule.first = { window = '2m', override = [{ topic = 'batch-*', window = '2h' }] }";
    let mut world = World::of(load_probe(&(act("tour", 0, "") + tuning)).unwrap());
    let rates =
        [("a", "in", 0.5), ("b", "in", 2.0), ("c", "in", 3.0), ("d", "in", 4.0), ("e", "out", 9.0)];
    for seconds in [0.0, 10.0, 20.0] {
        world.record(rates.map(|(topic, direction, rate)| {
            (Labels::new([("topic", topic), ("direction", direction)]), rate * seconds)
        }));
    }
    world.node = serde_json::from_value(json!({
        "node_id": 3, "cluster_id": "abc", "version": "7.6.1-ccs", "broker": true, "kraft": true,
    }))
    .unwrap();
    world.topics =
        serde_json::from_value(json!({"orders": {"retention.ms": "5"}, "other": {}})).unwrap();
    world.alerts = Alerts::default()
        .advance(&world.round(), world.at)
        .into_iter()
        .map(|each| each.alert)
        .collect();
    world.alerts.push(Alert { policy: "another".into(), ..world.alerts[0].clone() });
    let action = |policy: &str| ActionState {
        policy: policy.into(),
        rule: "first".into(),
        kind: "run-hook".into(),
        target: Labels::new([("hook", policy)]),
        state: Stage::Active,
        value: Some(1.5),
        ..ActionState::default()
    };
    world.actions = vec![action("another"), action("probe")];
    world.remedy = toml::from_str("throttleable = [{ client_id = 'b*', floor = '1KiB' }]").unwrap();

    let verdict = world.outcome().unwrap();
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
    assert_eq!((&*wish.kind, wish.target.get("hook")), ("run-hook", Some("page")));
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

#[test]
fn the_kept_plugin_wishes_for_whatever_its_settings_list() {
    let settings = "settings.do = 'wish'\nsettings.wishes = [{ kind = 'meter-clients' }, \
        { kind = 'run-hook', target.hook = 'page', value = 2, data.disk = '/data', rule = 'second' }]";
    let verdict = evaluate(settings).unwrap();
    let [meter, hook] = &verdict.wishes[..] else { panic!("{verdict:?}") };
    assert_eq!((&*meter.rule, &*meter.kind, meter.value), ("first", "meter-clients", None));
    assert_eq!(
        (&*hook.rule, hook.target.get("hook"), hook.value, hook.data.get("disk")),
        ("second", Some("page"), Some(2.0), Some("/data"))
    );
}

#[test]
fn a_rule_is_tuned_apart_for_the_topics_of_an_override() {
    let overrides = "rule.second = { hold = '0s', override = [\
        { topic = '1', enabled = false }, { topic = '2', severity = 'info' }, { topic = '3', hold = '1h' }] }";
    let verdict = evaluate(&(act("findings", 5, "") + overrides)).unwrap();
    let mut alerts = Alerts::default();
    alerts.advance(&[verdict], Timestamp::default());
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
    for (deed, text, expected) in [
        ("read", "kafka.topic.io", "did not declare that it reads \"kafka.topic.io\""),
        ("emit-as", "kafka.topic.io", "did not declare that it emits"),
        ("wish-for", "shed-leaders", "did not declare that it may wish for \"shed-leaders\""),
        ("wish-nan", "", "wished for the value NaN"),
        ("report-as", "frist", "did not declare the rule \"frist\"; did you mean \"first\"?"),
        ("label", "team", "the label \"team\" is the agent's own"),
        ("label", "a b", "not \"a b\""),
        ("declare-late", "", "only describe may declare"),
        ("query-early", "", "only evaluate may ask for evidence"),
    ] {
        assert_refused(evaluate(&act(deed, 0, text)), expected);
    }
    evaluate(&act("read", 0, INPUT)).unwrap();
}

#[test]
fn a_declaration_that_cannot_be_met_is_refused_at_load() {
    for (deed, text, expected) in [
        ("declare-input", "kafka.topics.io", "no such series; did you mean \"kafka.topic.io\"?"),
        ("declare-output", "kafka.topic.io", "a name that is the agent's own"),
        ("declare-output", "kafka_topic_io", "a name that is the agent's own"),
        ("declare-output", "brokerguard.anything", "a name that is the agent's own"),
        ("declare-output", "Not a name", "not \"Not a name\""),
        ("declare-action", "throttle-producers", "did you mean \"throttle-producer\"?"),
        ("declare-rule", "first", "declares the rule first twice"),
    ] {
        assert_refused(load_probe(&act(deed, 0, text)), expected);
    }
    assert_refused(load(&probe("agent", "1")), "is the agent's own");
}

#[test]
fn what_the_host_does_not_offer_is_refused_by_name() {
    let importing = |interface, function| {
        load(&Tiny { import: Some((interface, function)), ..Tiny::default() }.wasm())
    };
    assert_refused(
        importing("wasi:clocks/monotonic-clock@0.2.0", "now"),
        "imports wasi:clocks/monotonic-clock@0.2.0, but a plugin gets no WASI",
    );
    assert_refused(importing("acme:net/sockets", "open"), "imports acme:net/sockets");
    assert_refused(importing("brokerguard:policy/evidence@2.0.0", "now"), "serves version 1");
    assert_refused(
        importing("brokerguard:policy/evidence@1.9.0", "newer-function"),
        "newer-function",
    );
    importing("brokerguard:policy/evidence@1.9.0", "now").unwrap();
}

#[test]
fn a_file_that_is_no_policy_says_what_it_is() {
    assert_refused(load(b""), "it is empty");
    assert_refused(load(b"<html>"), "not WebAssembly");
    assert_refused(load(&wasm_encoder::Module::HEADER), "a core module, not a component");
    assert_refused(load(&wasm_encoder::Component::HEADER), "not a policy");
}

#[test]
fn a_plugins_text_stays_text() {
    let (hostile, shown) = ("\x1b[2J\nforged\u{202e}", r"\u{1b}[2J\nforged\u{202e}");
    assert_eq!(evaluate(&act("say", 1, hostile)).unwrap().findings[0].summary, shown);
    assert_refused(evaluate(&act("fail", 0, hostile)), shown);
    assert_refused(load_probe(&act("refuse", 0, hostile)), shown);
}

#[test]
fn nan_has_the_same_bits_on_every_machine() {
    assert_eq!(evaluate(&act("nan", 0, "")).unwrap().findings[0].summary, "7ff8000000000000");
}
