use std::sync::LazyLock;

use super::{
    signal::{Shown, Signal},
    *,
};
use crate::{
    policy::{Loader, Source},
    series::{Kind, Metric},
};

static POLICY: LazyLock<Candidate> =
    LazyLock::new(|| Loader::new(None, []).candidate(Source::BuiltIn("replica-health")).unwrap());

/// Three lines. Copies are lost from 1m, and cannot be counted from 3m to 4m.
const LOST: &str = "[[series]]\nname = 'kafka.partition.under_replicated'
steps = [{ for = '1m', value = 0 }, { for = '2m', value = 3 }, { for = '1m', unreadable = true }, { for = '1m', value = 0 }]";

fn play(text: &str) -> Result<Report, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.toml");
    std::fs::write(&path, text).unwrap();
    let short = |text: &String| text.replace(&*path.to_string_lossy(), "");
    let mut report = run(&POLICY, &path).map_err(|error| short(&error.to_string()))?;
    report.failures = report.failures.iter().map(short).collect();
    Ok(report)
}

fn expecting(expect: &str) -> Result<Report, String> {
    play(&format!("{LOST}\n[[expect]]\n{}", expect.replace("; ", "\n")))
}

/// What a series shows at each of the first seconds, by tens.
fn shown(kind: Kind, unit: &str, body: &str, count: u64) -> Vec<Shown> {
    let series = toml::from_str(&format!("name = 'x'\n{body}")).unwrap();
    let signal = Signal::new("x", &series, &Metric::own("x", kind, unit, "")).unwrap();
    (0..count).map(|round| signal.at(Duration::from_secs(round * 10))).collect()
}

#[test]
fn the_example_in_the_manual_passes() {
    let manual = include_str!("../../../../docs/testing-policies.md");
    let example = manual.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
    let report = play(example.unwrap()).unwrap();
    assert_eq!((report.failures, report.warnings), (vec![], vec![]));
    assert_eq!((report.expectations, report.timeline.rounds), (3, 361));
}

#[test]
fn a_scenario_from_windows_plays_the_same() {
    let clean = format!("{LOST}\n[[expect]]\nat = '2m'\nfinding = 'under-replicated'");
    let [clean, saved] = [clean.clone(), format!("\u{feff}{clean}\n \n").replace('\n', " \r\n")]
        .map(|text| serde_json::to_value(play(&text).unwrap()).unwrap());
    assert_eq!((&saved["failures"], &saved["expectations"]), (&serde_json::json!([]), &1.into()));
    assert_eq!(saved["rounds"], clean["rounds"]);
}

#[test]
fn a_gauge_ramps_slopes_hides_and_then_stays() {
    let steps = "steps = [{ for = '20s', value = 0, to = 10 }, { for = '20s', rate = -0.1 },
        { for = '10s', unreadable = true }, { for = '10s', absent = true }, { for = '10s', to = 2 }]";
    let values = |values: &[f64]| values.iter().copied().map(Shown::Value).collect::<Vec<_>>();
    let hidden = vec![Shown::Unreadable, Shown::Absent];
    let expected = [values(&[0.0, 5.0, 10.0, 9.0]), hidden, values(&[8.0, 2.0, 2.0])].concat();
    assert_eq!(shown(Kind::Gauge, "", steps, 9), expected);
}

#[test]
fn a_counter_counts_on_through_gaps_and_repeats() {
    let steps =
        "repeat = true\nsteps = [{ for = '10s', rate = 1 }, { for = '10s', unreadable = true },
        { for = '10s', add = 100, rate = 0, to = 2 }]";
    let (total, gap) = (Shown::Value, Shown::Unreadable);
    assert_eq!(
        shown(Kind::Counter, "", steps, 7),
        [total(0.0), gap, total(120.0), total(130.0), gap, total(250.0), total(260.0)]
    );
}

#[test]
fn text_is_read_in_the_unit_of_its_series() {
    assert_eq!(shown(Kind::Gauge, "s", "value = '5m'", 1), [Shown::Value(300.0)]);
    assert_eq!(shown(Kind::Gauge, "By", "value = '5m'", 1), [Shown::Value(5e6)]);
    assert_eq!(
        shown(Kind::Gauge, "By", "value = 0\nrate = '-1KiB/s'", 2)[1],
        Shown::Value(-10240.0)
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
fn a_failure_gives_its_line_what_was_expected_and_what_was_found() {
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
        let failures = play(&format!("{quiet}\n{rest}")).unwrap().failures;
        assert!(failures.concat().contains(failure), "{failures:?}");
    }
}

#[test]
fn an_expectation_that_could_prove_nothing_is_an_error() {
    for (expect, error) in [
        ("finding = 'under-replicatd'", ":5: expect[0].finding: the policy declares no rule"),
        ("quiet = 'broker-dwn'", "did you mean \"broker-down\""),
        ("action = 'shed-leaders'; state = 'none'", "declares no action"),
        ("at = '1m'", "give one of finding"),
        ("quiet = true; finding = 'broker-down'", "give one of finding"),
        ("quiet = false", "quiet is true, or"),
        ("quiet = true; cause = 'x'", "does not go with quiet"),
        ("finding = 'broker-down'; state = 'gone'", "use one of firing, pending, none"),
        ("from = '2m'; until = '1m'; quiet = true", "no round falls in this time"),
        ("from = '61s'; by = '69s'; quiet = true", "no round falls in this time"),
        ("at = '1m'; by = '2m'; quiet = true", "give at alone"),
        ("at = '12d'; quiet = true", "more than 100000 rounds"),
        ("qiuet = true", "did you mean \"quiet\""),
    ] {
        let refusal = expecting(expect).unwrap_err();
        assert!(refusal.contains(error), "{expect}: {refusal}");
    }
    assert!(play(LOST).unwrap_err().contains("it expects nothing"));
}

#[test]
fn a_world_that_no_node_could_show_is_an_error() {
    let series = |name: &str, rest: &str| format!("[[series]]\nname = 'kafka.{name}'\n{rest}");
    for (rest, error) in [
        (series("topic.oi", "rate = 1"), "did you mean \"kafka.topic.io\""),
        (series("topic.io", "rate = 1\nlabels.topc = 'a'"), "did you mean \"topic\""),
        (series("topic.io", "value = 1"), "is a counter; give its rate"),
        (series("topic.io", "rate = -1"), "never falls"),
        (series("topic.io", "rate = '1,5MiB'"), "or a size such as"),
        (series("broker.up", "value = nan"), "write a number"),
        (series("broker.up", ""), "give either steps"),
        (series("broker.up", "steps = [{ for = '1m' }]"), "the value that it starts from"),
        (series("broker.up", "steps = [{ value = 1 }, { value = 0 }]"), "say how long it lasts"),
        (series("broker.up", "value = 1\n").repeat(2), "an earlier series"),
        ("[policy.replica-helth]".into(), "what is tested is [policy.replica-health]"),
        ("[policy.replica-health]\nsettings.churn_cycles = 1".into(), ":5: policy.replica-health"),
    ] {
        let refusal = play(&format!("[[expect]]\nat = '1m'\nquiet = true\n{rest}")).unwrap_err();
        assert!(refusal.contains(error), "{rest}: {refusal}");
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
    let refusal = play(&format!("{bean}\n{LOST}\n[[expect]]\nquiet = true")).unwrap_err();
    assert!(refusal.starts_with(":2: bean[0].name: "), "{refusal}");
}
