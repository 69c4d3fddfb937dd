//! Repeats the agent's checks. Here a refusal is a panic, so that the policy's test fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use crate::{Finding, Labels, Manifest, Output, hours, query::QuerySpec, seconds};

/// What the agent collects: `series NAME LABEL...`, `on-request NAME LABEL...` or
/// `topic-setting KEY` on each line.
const CATALOG: &str = include_str!("catalog.txt");
static SERIES: LazyLock<BTreeMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let lines = CATALOG.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let series = lines.filter(|words| matches!(words[0], "series" | "on-request"));
    series.map(|words| (words[1], words[2..].to_vec())).collect()
});
static ON_REQUEST: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    CATALOG.lines().filter_map(|line| line.strip_prefix("on-request ")?.split(' ').next()).collect()
});
static TOPIC_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    CATALOG.lines().filter_map(|line| line.strip_prefix("topic-setting ")).collect()
});
const RESERVED_LABELS: [&str; 6] = ["alertname", "cluster", "policy", "rule", "severity", "team"];
const MAX_LABELS: usize = 16;
const WEEK: Duration = hours(7 * 24);

pub(super) fn manifest<P>(manifest: &Manifest<P>) {
    assert!(manifest.rules.len() <= 1_000, "it declares more than 1,000 rules");
    assert!(manifest.inputs.len() <= 1_000, "it declares more than 1,000 series to read");
    assert!(manifest.outputs.len() <= 64, "it declares more than 64 series to emit");

    let mut rules = BTreeSet::new();
    for (rule, _) in &manifest.rules {
        let name = &rule.name;
        assert!(
            is_name(&name.to_ascii_lowercase(), 64, &['-', '_']),
            "a rule's name is a letter and up to 63 more letters, digits, '-' and '_', not {name:?}"
        );
        assert!(rules.insert(name), "it declares the rule {name} twice");
        assert!((seconds(1)..=WEEK).contains(&rule.window), "the window of {name} is not 1s to 7d");
        assert!(rule.hold <= WEEK, "the hold of {name} is more than 7d");
    }
    for (name, history) in &manifest.inputs {
        dotted_name(name);
        assert!(history.is_none_or(|it| it <= WEEK), "the history of {name} is more than 7d");
    }
    let mut outputs = BTreeSet::new();
    for output in &manifest.outputs {
        let name = &output.name;
        dotted_name(name);
        assert!(outputs.insert(name), "it declares the series {name} twice");
        assert!(
            !name.replace('.', "_").starts_with("brokerguard_") && !SERIES.contains_key(&**name),
            "it emits {name}, a name that is the agent's own; choose another"
        );
        assert!(
            output.unit.len() < 64 && output.unit.chars().all(|c| c.is_ascii_graphic()),
            "a unit is up to 63 ASCII characters with no spaces, not {:?}",
            output.unit
        );
        label_keys(output.labels.iter().map(String::as_str));
    }
}

pub(super) fn query(spec: &QuerySpec, outputs: &[Output]) {
    labels(&spec.matching);
    label_keys(spec.sum_by.iter().flatten().map(String::as_str));
    assert!(!spec.above.is_some_and(f64::is_nan), "it asked for values above NaN");
    assert!(!spec.below.is_some_and(f64::is_nan), "it asked for values below NaN");

    let name = spec.name.as_str();
    let own = outputs.iter().find(|output| output.name == name);
    let own = own.map(|output| output.labels.iter().map(String::as_str).collect());
    // The labels of an operator's own bean are not known here.
    let Some(known) = own.or_else(|| SERIES.get(name).cloned()) else { return };
    let summed = spec.sum_by.iter().flatten().map(String::as_str);
    let tested = spec.conditions.iter().map(|(_, key, _)| key.as_str());
    for key in spec.matching.iter().map(|(key, _)| key).chain(summed).chain(tested) {
        assert!(known.contains(&key), "{name} has no label {key:?}; its labels are {known:?}");
    }
}

pub(super) fn is_on_request(name: &str) -> bool {
    ON_REQUEST.contains(name)
}

pub(super) fn request(name: &str, asked: &Labels) {
    labels(asked);
    // The labels of an operator's own bean are not known here.
    let Some(known) = SERIES.get(name) else { return };
    for (key, _) in asked.iter() {
        assert!(known.contains(&key), "{name} has no label {key:?}; its labels are {known:?}");
    }
}

pub(super) fn finding(finding: &Finding) {
    labels(&finding.labels);
    for key in RESERVED_LABELS {
        assert!(
            finding.labels.get(key).is_none(),
            "the label {key:?} is the agent's own; give the finding another"
        );
    }
    if let Some(cause) = &finding.cause {
        dashed_name(cause);
    }
}

pub(super) fn topic_key(key: &str, declared: &[String]) {
    assert!(
        TOPIC_KEYS.contains(&key) || declared.iter().any(|own| own == key),
        "the agent does not collect the topic setting {key:?}; declare it, or use one of {}",
        TOPIC_KEYS.join(", ")
    );
}

pub(super) fn labels(labels: &Labels) {
    label_keys(labels.iter().map(|(key, _)| key));
}

fn label_keys<'a>(keys: impl Iterator<Item = &'a str>) {
    for (place, key) in keys.enumerate() {
        assert!(place < MAX_LABELS, "it gave more than {MAX_LABELS} labels");
        assert!(
            is_name(&key.to_ascii_lowercase(), 128, &['.', '_']),
            "a key is a letter and up to 127 more letters, digits, '.' and '_', not {key:?}"
        );
    }
}

fn dashed_name(text: &str) {
    assert!(
        is_name(text, 64, &['-']),
        "a name is a letter and up to 63 more lower-case letters, digits and '-', not {text:?}"
    );
}

fn dotted_name(text: &str) {
    assert!(
        is_name(text, 128, &['.', '_']),
        "a name is a letter and up to 127 more lower-case letters, digits, '.' and '_', not {text:?}"
    );
}

fn is_name(text: &str, longest: usize, joiners: &[char]) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || joiners.contains(&c);
    text.len() <= longest
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && text.chars().all(is_allowed)
}
