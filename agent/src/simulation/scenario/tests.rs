use std::{sync::LazyLock, time::Duration};

use super::{
    signal::{Signal, SignalValue},
    *,
};
use crate::{
    model::text::suggestion,
    policy::{Loader, Source},
    series::{Kind, Metric},
};

static POLICY: LazyLock<CompiledPolicy> =
    LazyLock::new(|| Loader::new(None, []).compile(Source::BuiltIn("replica-health")).unwrap());

/// This takes three lines. Replicas are lost from 1m, and cannot be counted from 3m to 4m.
const LOST: &str = "[[series]]\nname = 'kafka.partition.under_replicated'
steps = [{ for = '1m', value = 0 }, { for = '2m', value = 3 }, { for = '1m', unreadable = true }, { for = '1m', value = 0 }]";

const QUIET: &str = "[[expect]]; at = '1m'; quiet = true";

fn run_text(text: &str) -> Result<ScenarioResult, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.toml");
    std::fs::write(&path, text).unwrap();
    let short = |text: &String| text.replace(&*path.to_string_lossy(), "");
    let mut report = run(&POLICY, &path, |_| {}).map_err(|error| short(&error.to_string()))?;
    report.failures = report.failures.iter().map(short).collect();
    Ok(report)
}

fn expecting(expect: &str) -> Result<ScenarioResult, String> {
    run_text(&format!("{LOST}\n[[expect]]\n{}", expect.replace("; ", "\n")))
}

/// What a series shows at each of the first seconds, by tens.
fn shown(kind: Kind, unit: &str, body: &str, count: u64) -> Vec<SignalValue> {
    let series = toml::from_str(&format!("name = 'x'\n{body}")).unwrap();
    let signal = Signal::new("x", &series, &Metric::own("x", kind, unit, "")).unwrap();
    (0..count).map(|round| signal.at(Duration::from_secs(round * 10))).collect()
}

#[test]
fn the_example_in_the_manual_passes() {
    let manual = include_str!("../../../../docs/testing-policies.md");
    let example = manual.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
    let report = run_text(example.unwrap()).unwrap();
    assert_eq!((report.failures, report.warnings), (vec![], vec![]));
    assert_eq!((report.expectations, report.timeline.rounds), (3, 361));
}

#[test]
fn a_scenario_from_windows_runs_the_same() {
    let clean = format!("{LOST}\n[[expect]]\nat = '2m'\nfinding = 'under-replicated'");
    let [clean, saved] = [clean.clone(), format!("\u{feff}{clean}\n \n").replace('\n', " \r\n")]
        .map(|text| serde_json::to_value(run_text(&text).unwrap()).unwrap());
    assert_eq!((&saved["failures"], &saved["expectations"]), (&serde_json::json!([]), &1.into()));
    assert_eq!(saved["rounds"], clean["rounds"]);
}

#[test]
fn a_gauge_follows_its_steps() {
    let steps = "steps = [{ for = '20s', value = 0, to = 10 }, { for = '20s', rate = -0.1 },
        { for = '10s', unreadable = true }, { for = '10s', absent = true }, { for = '10s', to = 2 }]";
    let values =
        |values: &[f64]| values.iter().copied().map(SignalValue::Value).collect::<Vec<_>>();
    let hidden = vec![SignalValue::Unreadable, SignalValue::Absent];
    let expected = [values(&[0.0, 5.0, 10.0, 9.0]), hidden, values(&[8.0, 2.0, 2.0])].concat();
    assert_eq!(shown(Kind::Gauge, "", steps, 9), expected);
}

#[test]
fn a_repeating_counter_keeps_counting_through_gaps() {
    let steps =
        "repeat = true\nsteps = [{ for = '10s', rate = 1 }, { for = '10s', unreadable = true },
        { for = '10s', add = 100, rate = 0, to = 2 }]";
    let (total, gap) = (SignalValue::Value, SignalValue::Unreadable);
    assert_eq!(
        shown(Kind::Counter, "", steps, 7),
        [total(0.0), gap, total(120.0), total(130.0), gap, total(250.0), total(260.0)]
    );
}

#[test]
fn text_is_read_in_the_unit_of_its_series() {
    assert_eq!(shown(Kind::Gauge, "s", "value = '5m'", 1), [SignalValue::Value(300.0)]);
    assert_eq!(shown(Kind::Gauge, "By", "value = '5m'", 1), [SignalValue::Value(5e6)]);
    assert_eq!(
        shown(Kind::Gauge, "By", "value = 0\nrate = '-1KiB/s'", 2)[1],
        SignalValue::Value(-10240.0)
    );
}

#[test]
fn what_is_true_passes() {
    for expect in [
        "until = '90s'; quiet = true",
        "at = '69s'; finding = 'under-replicated'; state = 'pending'",
        "from = '90s'; until = '270s'; finding = 'under-replicated'; count = 1; says = '3 partitions'",
        "by = '90s'; finding = 'under-replicated'; severity = 'critical'",
        "from = '3m'; until = '4m'; undecided = 'under-replicated'",
        "from = '4m'; undecided = 'under-replicated'; state = 'none'",
        "from = '270s'; finding = 'under-replicated'; state = 'none'",
        "quiet = 'broker-down'",
    ] {
        assert_eq!(expecting(expect).unwrap().failures, [""; 0], "{expect}");
    }
}

#[test]
fn a_failure_says_what_was_found_instead() {
    assert_eq!(
        expecting("at = '70s'; finding = 'under-replicated'").unwrap().failures,
        [
            ":4: expect[0]: expected firing under-replicated at 1m 10s, but at 1m 10s found pending critical under-replicated: An in-sync replica is missing from 3 partitions led here (it first holds at 1m 30s)"
        ]
    );
    for (expect, found) in [
        ("until = '91s'; quiet = true", "but at 1m 30s found firing"),
        ("by = '89s'; finding = 'under-replicated'", "at some time from 0s to 1m 20s"),
        ("from = '2m'; finding = 'under-replicated'", "but at 4m 30s found none"),
        ("at = '2m'; finding = 'under-replicated'; severity = 'info'", "found firing critical"),
        ("at = '2m'; finding = 'under-replicated'; cause = 'x'", "[x] at 2m, but"),
        ("at = '2m'; finding = 'under-replicated'; labels.broker = 2", "{broker=\"2\"} at 2m, but"),
        ("at = '2m'; finding = 'under-replicated'; says = 'fine'", "that says \"fine\""),
        ("at = '2m'; finding = 'under-replicated'; count = 2", "expected exactly 2"),
        ("at = '2m'; finding = 'under-replicated'; state = 'none'", "expected no under-replicated"),
        ("at = '2m'; undecided = 'under-replicated'", "found none (it first holds at 3m)"),
    ] {
        let failures = expecting(expect).unwrap().failures;
        assert!(failures.concat().contains(found), "{expect}: {failures:?}");
    }
}

#[test]
fn a_policy_that_is_blind_or_fails_is_not_quiet() {
    let quiet = "[[expect]]\nuntil = '1m'\nquiet = true";
    for (rest, failure) in [
        ("[[series]]\nname = 'kafka.partition.offline'\nunreadable = true", "undecided throughout"),
        ("[policy.replica-health]\nmax_fuel = 100_000", "it failed at 0s"),
    ] {
        let failures = run_text(&format!("{quiet}\n{rest}")).unwrap().failures;
        assert!(failures.concat().contains(failure), "{failures:?}");
    }
}

#[track_caller]
fn refusal(text: &str) -> Reason {
    let file = toml::from_str(&text.replace("; ", "\n")).unwrap();
    simulate(&POLICY, file, &Origin::default(), |_| {}).unwrap_err().reason
}

fn unknown(what: &'static str, name: &str, meant: &str) -> Reason {
    Reason::Unknown { what, name: name.into(), hint: suggestion(name, [meant]) }
}

#[test]
fn an_expectation_that_could_prove_nothing_is_an_error() {
    let reason = |expect: &str| refusal(&format!("{LOST}; [[expect]]; {expect}"));
    let every_10s = || Reason::NoRoundInSpan(Duration::from_secs(10));
    for (expect, expected) in [
        ("finding = 'under-replicatd'", unknown("rule", "under-replicatd", "under-replicated")),
        ("quiet = 'broker-dwn'", unknown("rule", "broker-dwn", "broker-down")),
        ("action = 'shed-leaders'; state = 'none'", unknown("declared action", "shed-leaders", "")),
        ("quiet = true; cause = 'x'", Reason::NotAllowedWith("quiet")),
        ("from = '2m'; until = '1m'; quiet = true", every_10s()),
        ("from = '61s'; by = '69s'; quiet = true", every_10s()),
        ("at = '12d'; quiet = true", Reason::TooManyRounds),
    ] {
        assert_eq!(reason(expect), expected);
    }
    assert!(matches!(reason("at = '1m'"), Reason::Missing(_)));
    assert!(matches!(reason("quiet = true; finding = 'broker-down'"), Reason::Conflict(_)));
    assert!(matches!(reason("at = '1m'; by = '2m'; quiet = true"), Reason::Conflict(_)));
    assert!(matches!(reason("quiet = false"), Reason::BadValue(_)));
    assert!(matches!(reason("finding = 'broker-down'; state = 'gone'"), Reason::BadValue(_)));
    assert_eq!(refusal(LOST), Reason::NoExpectations);
}

#[test]
fn a_series_that_no_node_could_show_is_an_error() {
    let reason = |name: &str, rest: &str| {
        refusal(&format!("{QUIET}; [[series]]; name = 'kafka.{name}'; {rest}"))
    };
    assert_eq!(
        reason("topic.oi", "rate = 1"),
        unknown("series", "kafka.topic.oi", "kafka.topic.io")
    );
    assert_eq!(
        reason("topic.io", "rate = 1; labels.topc = 'a'"),
        unknown("label", "topc", "topic")
    );
    assert_eq!(reason("topic.io", "value = 1"), Reason::ValueOfCounter);
    assert_eq!(reason("topic.io", "rate = -1"), Reason::FallingCounter);
    assert_eq!(reason("broker.up", "steps = [{ add = 1 }]"), Reason::AddToGauge);
    assert!(matches!(reason("topic.io", "rate = '1,5MiB'"), Reason::BadValue(_)));
    assert!(matches!(reason("broker.up", "value = nan"), Reason::BadValue(_)));
    for incomplete in ["", "steps = [{ for = '1m' }]", "steps = [{ value = 1 }, { value = 0 }]"] {
        assert!(matches!(reason("broker.up", incomplete), Reason::Missing(_)), "{incomplete}");
    }
    let twice = "value = 1; [[series]]; name = 'kafka.broker.up'; value = 1";
    assert_eq!(reason("broker.up", twice), Reason::DuplicateSeries);
}

#[test]
fn a_section_for_another_policy_is_an_error() {
    let reason = refusal(&format!("{QUIET}; [policy.replica-helth]"));
    assert_eq!(reason, Reason::OtherPolicy("replica-health".into()));
}

#[test]
fn an_error_gives_its_line() {
    let settings = "quiet = true; [policy.replica-health]; settings.churn_cycles = 1";
    for (expect, start) in [
        ("finding = 'x'", ":5: expect[0].finding: there is no rule \"x\""),
        ("qiuet = true", ":5: expect[0].qiuet: "),
        (settings, ":7: policy.replica-health.settings.churn_cycles: "),
    ] {
        let message = expecting(expect).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_series_that_the_policy_would_overlook_is_a_warning() {
    let report =
        expecting("at = '0s'; quiet = true; [[series]]; name = 'kafka.topic.io'; rate = 1");
    let warnings = report.unwrap().warnings.concat();
    assert!(warnings.contains("does not read") && warnings.contains("also has"), "{warnings}");
}

#[test]
fn a_bean_is_checked_as_in_the_agents_config() {
    let bean = "[[bean]]\nname = 'Not a name'\npattern = 'd:k=v'\nattribute = 'Value'";
    let refusal = run_text(&format!("{bean}\n{LOST}\n[[expect]]\nquiet = true")).unwrap_err();
    assert!(refusal.starts_with(":2: bean[0].name: "), "{refusal}");
}

#[test]
fn input_can_be_unknown_as_on_a_real_node() {
    let bean = |name| format!("[[bean]]\nname = '{name}'\npattern = 'a:b=c'\nattribute = 'D'");
    let gone = |name| format!("[[series]]\nname = '{name}'\nsteps = [{{ absent = true }}]");
    let text = [
        "topics_unreadable = { from = '1m', until = '2m' }".to_owned(),
        bean("needed"),
        bean("spare") + "\noptional = true",
        gone("needed"),
        gone("spare"),
    ];
    let file: File = toml::from_str(&text.join("\n")).unwrap();
    let catalog = Catalog::with_beans(&file.config().unwrap().beans).unwrap();
    let mut node = SimulatedNode::new(&file, &catalog, &Default::default()).unwrap();

    let snapshots = [0, 60, 120].map(|seconds| node.snapshot(Duration::from_secs(seconds)));
    assert_eq!(snapshots.each_ref().map(|each| each.topics.gap.is_some()), [false, true, false]);
    let unreadable = snapshots[0].readings.iter().map(|each| each.is_unreadable());
    assert_eq!(Vec::from_iter(unreadable), [true, false]);
}

#[test]
fn a_topic_setting_that_the_agent_does_not_collect_is_refused() {
    let topic = "[[topic]]\nname = 'orders'\nsettings.retention.msec = 1";
    let refused = run_text(&format!("{topic}\n[[expect]]\nat = '1m'\nquiet = true")).unwrap_err();
    assert!(refused.contains("\"retention.msec\"; did you mean \"retention.ms\"?"), "{refused}");
}
