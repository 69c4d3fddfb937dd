//! Seeded random series and expressions must give the alerts that Prometheus's own test runner expects.
//!
//! Prometheus 2 includes the first moment of a range and Prometheus 3 does not, so no range here
//! begins on a sample. `BROKERGUARD_SEEDS` is how many seeds to run.

use std::process::Command;

use brokerguard::{names::exporter, series::Labels};
use fastrand::Rng;
use serde_json::Value;

use super::*;

const RULES: usize = 150;
const ROUNDS: usize = 90;
/// The series begin when the agent has watched for every range. Until then, it leaves rules undecided.
const FIRST_SAMPLE: usize = 24;
const TARGET: [(&str, &str); 3] = [("job", "kafka"), ("instance", "one"), ("kafka_node_id", "1")];

struct Series {
    name: &'static str,
    labels: Labels,
    values: Vec<Option<f64>>,
}

/// The labels of a result, which decide how it can be matched without an error.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Partition,
    Topic,
    /// A topic, and none of the target's labels.
    TopicAlone,
}

#[test]
fn the_alerts_are_those_of_promtool() {
    let seeds = std::env::var("BROKERGUARD_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        compare(&mut Rng::with_seed(seed), seed);
    }
}

fn compare(rng: &mut Rng, seed: u64) {
    let all = series(rng);
    let mut rules = Vec::from_iter((0..RULES).map(|number| alert(rng, number)));
    rules.insert(
        0,
        json!({"record": "topic:load:max", "expr": "max without (part) (load)", "labels": {}}),
    );
    let file = rule_file(rules);
    let known = ["load", "flaky", "sent_total", "limit"].map(|name| {
        let keys = if name == "limit" {
            vec!["topic".into()]
        } else {
            vec!["part".into(), "topic".into()]
        };
        KnownSeries { labels: Some(keys), ..name.into() }
    });
    let labels = TARGET.map(|(key, value)| format!("{key} = '{value}'")).join(", ");
    let mut ours = Simulated::new(&file, &format!("labels = {{ {labels} }}"), &known);
    assert!(ours.warnings.iter().all(|it| !it.contains("refused")), "{:#?}", ours.warnings);

    let (mut expectations, mut firing) = (Vec::new(), 0);
    for round in 0..ROUNDS {
        let outcome = ours.round(known.iter().map(|it| reading(&it.name, &all, round)).collect());
        for name in (0..RULES)
            .map(|number| format!("Rule{number}"))
            .filter(|_| round >= FIRST_SAMPLE && round % 3 == 0)
        {
            assert_eq!(outcome.verdicts[0].undecided, []);
            let own = outcome
                .alerts
                .iter()
                .filter(|it| *it.rule == *name && it.state == AlertState::Firing);
            let alerts = Vec::from_iter(own.map(|alert| {
                let value = if alert.summary == "inf" {
                    "+Inf".into()
                } else {
                    alert.summary.replace("-inf", "-Inf")
                };
                json!({"exp_labels": alert.labels, "exp_annotations": {"summary": value}})
            }));
            firing += usize::from(!alerts.is_empty());
            expectations.push(json!({"eval_time": format!("{}s", round * 10), "alertname": name, "exp_alerts": alerts}));
        }
    }
    let share = firing as f64 / expectations.len() as f64;
    assert!((0.3..0.8).contains(&share), "the rules must both fire and stay quiet, not {share}");

    let folder = Scratch::new("promtool");
    folder.write("rules.yml", &file);
    let test = json!({"interval": "10s", "input_series": Vec::from_iter(all.iter().map(input)), "alert_rule_test": expectations});
    folder.write(
        "test.yml",
        json!({"rule_files": ["rules.yml"], "evaluation_interval": "10s", "tests": [test]})
            .to_string(),
    );
    let output = Command::new("promtool")
        .args(["test", "rules", "test.yml"])
        .current_dir(&*folder)
        .output()
        .unwrap();
    let report = errors(&output) + &String::from_utf8_lossy(&output.stdout);
    let written: Value = serde_json::from_str(&file).unwrap();
    let differing = written["groups"][0]["rules"].as_array().unwrap().iter().filter(|rule| {
        rule["alert"].as_str().is_some_and(|name| report.contains(&format!("alertname: {name},")))
    });
    let differing =
        Vec::from_iter(differing.map(|rule| format!("{}: {}", rule["alert"], rule["expr"])));
    assert!(output.status.success(), "seed {seed}: {differing:#?}\n{:.3000}", report);
}

fn series(rng: &mut Rng) -> Vec<Series> {
    let mut all = Vec::new();
    for (name, parts) in [("load", 2), ("flaky", 2), ("sent_total", 2), ("limit", 1)] {
        for (topic, part) in
            ["a", "ab", "c"].into_iter().flat_map(|topic| (0..parts).map(move |part| (topic, part)))
        {
            let part = (name != "limit").then(|| ("part", part.to_string()));
            // This keeps any two values apart, so that `topk` has no tie to break.
            let fraction = (all.len() + 1) as f64 / 64.0;
            let (mut value, mut is_there) =
                (if name == "sent_total" { 5_000.0 } else { 50.0 }, true);
            let values = (0..ROUNDS).map(|round| {
                value = match (name, rng.u8(..20)) {
                    ("sent_total", 0) if round > FIRST_SAMPLE + 15 => rng.u8(..40).into(),
                    ("sent_total", 1..15) => value + f64::from(rng.u8(..40)),
                    ("sent_total", _) | (_, ..8) => value,
                    _ => rng.u8(..100).into(),
                };
                is_there ^= name == "flaky" && rng.u8(..6) == 0;
                (is_there && round >= FIRST_SAMPLE).then_some(value + fraction)
            });
            let values = values.collect();
            all.push(Series {
                name,
                labels: Labels::new([("topic", topic.into())].into_iter().chain(part)),
                values,
            });
        }
    }
    all
}

fn reading(name: &str, all: &[Series], round: usize) -> Reading {
    let own = all.iter().filter(|series| series.name == name);
    Reading::complete(
        &exporter::metric(name),
        own.filter_map(|it| Some((it.labels.clone(), it.values[round]?))),
    )
}

/// A scrape that no longer has a series marks it as stale.
fn input(series: &Series) -> Value {
    let own = series.labels.iter().map(|(key, value)| (&**key, &**value));
    let values =
        series.values.iter().map(|value| value.map_or("stale".into(), |it| it.to_string()));
    json!({"series": format!("{}{}", series.name, Labels::new(own.chain(TARGET))), "values": Vec::from_iter(values).join(" ")})
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn alert(rng: &mut Rng, number: usize) -> Value {
    let (inner, _) = expression(rng, 3);
    let expr = match rng.u8(..12) {
        0 => format!(
            "absent(flaky{{topic=\"a\",part={}}})",
            pick(rng, &[r#""0""#, r#""1""#, r#"~"1|2""#])
        ),
        1 => format!(
            "absent_over_time(flaky{{topic=\"c\",part=\"0\"}}[{}])",
            pick(rng, &["15s", "35s"])
        ),
        2 => format!(r#"label_replace({inner}, "zone", "z-$1", "topic", "a(.*)") > 20.3"#),
        3 => format!(r#"label_join({inner}, "both", "/", "topic", "part") < 40.3"#),
        4 => format!("(sum({inner}) or vector(7)) > scalar(limit{{topic=\"a\"}}) + 0.3"),
        5 => format!("{inner} and on () minute() % 2 == 0"),
        _ => format!(
            "({inner}) {} {}.37",
            pick(rng, &[">", "<", ">=", "<="]),
            pick(rng, &["0", "2", "30", "60"])
        ),
    };
    json!({
        "alert": format!("Rule{number}"),
        // Round values would lie halfway between two printed ones, where the last bit decides.
        "expr": format!("({expr}) + 0.00000123"),
        "for": pick(rng, &["0s", "0s", "10s", "25s", "1m"]),
        "keep_firing_for": pick(rng, &["0s", "0s", "20s", "45s"]),
        "labels": {"about": "t-{{ $labels.topic }}"},
        "annotations": {"summary": "{{ printf \"%.4f\" $value }}"},
    })
}

fn selector(rng: &mut Rng, name: &str) -> String {
    let matchers = [
        "",
        "",
        "",
        r#"{topic="a"}"#,
        r#"{topic!="c",job="kafka"}"#,
        r#"{topic=~"a.*|x"}"#,
        r#"{topic!~"a"}"#,
    ];
    format!("{name}{}", pick(rng, &matchers))
}

fn leaf(rng: &mut Rng) -> (String, Shape) {
    let range = pick(rng, &["[15s]", "[45s]", "[1m5s]", "[125s]", "[35s] offset 30s"]);
    let name = pick(rng, &["load", "flaky"]);
    let [gauge, counter, steady, limit] =
        [name, "sent_total", "load", "limit"].map(|name| selector(rng, name));
    let over_time = ["avg", "min", "max", "sum", "count", "last", "present", "stddev", "stdvar"];
    let text = match rng.u8(..12) {
        0 | 1 => gauge,
        2 => return (limit, Shape::Topic),
        3 | 4 => {
            format!("{}({counter}{range})", pick(rng, &["rate", "increase", "irate", "resets"]))
        }
        5 => format!("{}({gauge}{range})", pick(rng, &["delta", "idelta", "changes", "deriv"])),
        6 | 7 => format!("{}_over_time({gauge}{range})", pick(rng, &over_time)),
        8 => format!("quantile_over_time(0.9, {gauge}{range})"),
        9 => format!("predict_linear({gauge}{range}, 2 * 60)"),
        10 if rng.bool() => format!("{steady} offset 1m"),
        10 => format!("{}{gauge})", pick(rng, &["topk(2, ", "bottomk by (topic) (1, "])),
        _ => return (selector(rng, "topic:load:max"), Shape::Topic),
    };
    (text, Shape::Partition)
}

fn expression(rng: &mut Rng, depth: u8) -> (String, Shape) {
    if depth == 0 || rng.u8(..5) == 0 {
        return leaf(rng);
    }
    let (left, shape) = expression(rng, depth - 1);
    let aggregator = pick(rng, &["sum", "avg", "min", "max", "count", "group", "stddev", "stdvar"]);
    match rng.u8(..10) {
        0 => (format!("{aggregator} by (topic) ({left})"), Shape::TopicAlone),
        1 if shape != Shape::TopicAlone => {
            (format!("{aggregator} without (part) ({left})"), Shape::Topic)
        }
        1 => (format!("quantile by (topic) (0.3, {left})"), Shape::TopicAlone),
        2 => {
            let function = pick(
                rng,
                &[
                    "abs(X)",
                    "ceil(X + 0.13)",
                    "floor(X + 0.13)",
                    "round(X + 0.13, 5)",
                    "clamp(X, 1, 70)",
                    "clamp_min(X, 9)",
                    "sqrt(X - 0.13)",
                    "-(X)",
                ],
            );
            (function.replace('X', &format!("({left})")), shape)
        }
        3 => {
            let with_scalar = pick(
                rng,
                &[
                    "X * 3",
                    "100 - X",
                    "X / 7",
                    "(X + 0.13) % 9",
                    "X ^ 2 / 50",
                    "30.3 < X",
                    "X != 0.13",
                    "X > bool 30.3",
                ],
            );
            (format!("({})", with_scalar.replace('X', &format!("({left})"))), shape)
        }
        _ => {
            let right = expression(rng, depth - 1);
            binary(rng, (left, shape), right)
        }
    }
}

fn binary(
    rng: &mut Rng,
    (left, ours): (String, Shape),
    (right, theirs): (String, Shape),
) -> (String, Shape) {
    let is_set = rng.u8(..3) == 0;
    let operator = match is_set {
        true => {
            pick(rng, if ours == theirs { &["and", "or", "unless"] } else { &["and", "unless"] })
        }
        false => pick(rng, &["+", "-", "*", "/", ">", "<", "> bool"]),
    };
    let (matching, shape) = match (ours, theirs) {
        _ if ours == theirs && (!is_set || rng.bool()) => ("", ours),
        _ if is_set => (pick(rng, &["on (topic)", "ignoring (part)"]), ours),
        (Shape::Partition, Shape::Topic) => ("ignoring (part) group_left ()", ours),
        (Shape::Partition, _) => ("on (topic) group_left ()", ours),
        (_, Shape::Partition) => ("on (topic) group_right ()", theirs),
        _ => ("on (topic)", Shape::TopicAlone),
    };
    // The addition keeps rounding errors from deciding a comparison of equal values, or a division.
    (format!("(({left}) {operator} {matching} (({right}) + 0.13))"), shape)
}
