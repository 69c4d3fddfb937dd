//! docs/metrics.md is generated from the catalog. `BLESS=1 scripts/test reference` rewrites it.

use std::{collections::BTreeSet, env, fmt::Write, fs};

use brokerguard::{
    collect::catalog::{BeanSource, Catalog, Entry, Label, Role, Source},
    config::Export,
    daemon::own_metrics,
    series::{Kind, Metric},
};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md");
const HEAD: &str = "# Metrics

<!-- Generated from agent/src/collect/catalog by `BLESS=1 scripts/test reference`. -->

Export, `brokerguard metrics` and policies all use these names. [Collection](collection.md) says what
the kinds mean, when a series is absent, and how to add a bean of your own.
";

#[test]
fn the_metrics_reference_is_current() {
    let page = render();
    if env::var_os("BLESS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).is_ok_and(|saved| saved == page);
    assert!(is_current, "docs/metrics.md is stale; run `BLESS=1 scripts/test reference`");
}

fn render() -> String {
    let (catalog, mut page) = (Catalog::built_in(), String::from(HEAD));
    let entries: Vec<_> = catalog.entries().filter(|entry| !entry.internal).collect();
    for section in entries.chunk_by(|a, b| a.section == b.section) {
        writeln!(page, "\n## {}\n", section[0].section).unwrap();
        page += "| Name | Kind | Unit | Labels | Meaning | Where |\n|---|---|---|---|---|---|\n";
        for entry in section {
            page += &row(&entry.metric, &labels(entry), &conditions(entry));
        }
    }
    // The agent's own section is the catalog's last.
    page + &own_metrics().iter().map(|metric| row(metric, "", "")).collect::<String>()
}

fn row(metric: &Metric, labels: &str, conditions: &str) -> String {
    let kind = match metric.kind {
        Kind::Gauge => "gauge",
        Kind::Level => "level",
        Kind::Counter => "counter",
    };
    let (name, unit, help) = (&metric.name, &metric.unit, metric.help.replace("__", "\\_\\_"));
    format!("| `{name}` | {kind} | {unit} | {labels} | {help} | {conditions} |\n")
}

fn labels(entry: &Entry) -> String {
    let describe = |key: &String| {
        let own =
            entry.beans.iter().flat_map(|bean| &bean.labels).filter(|(each, _)| **each == **key);
        let fixed = own.filter_map(|(_, label)| match label {
            Label::Fixed(value) => Some(&**value),
            _ => None,
        });
        match Vec::from_iter(BTreeSet::from_iter(fixed)).join(", ") {
            values if values.is_empty() => format!("`{key}`"),
            values => format!("`{key}` ({values})"),
        }
    };
    entry.labels.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn conditions(entry: &Entry) -> String {
    let mut nodes: Vec<_> = entry.beans.iter().map(nodes).collect();
    nodes.dedup();
    let option = match Export::default().wants_metric(&entry.metric) {
        true => None,
        false if entry.metric.name.ends_with(".moving_rate") => {
            Some("exported with `rates`".into())
        }
        false => Some("exported with `partitions`".into()),
    };
    let all = [
        Some(nodes.join(" or ")).filter(|text| !text.is_empty()),
        (entry.source == Source::Kafka).then(|| "needs `[kafka]`".into()),
        entry.only_if.as_ref().map(|gate| format!("while `{gate}` > 0")),
        option,
    ];
    all.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn nodes(bean: &BeanSource) -> String {
    let roles = bean.on.iter().filter_map(|role| {
        Some(match role {
            Role::Kafka => None?,
            Role::Broker => "broker",
            Role::Controller => "controller",
            Role::ControllerOnly => "controller-only",
            Role::Combined => "combined",
            Role::NotCombined => "not combined",
            Role::Kraft => "KRaft",
            Role::Zookeeper => "ZooKeeper",
            Role::Tiered => "tiering",
        })
    });
    let versions = [
        bean.since.map(|since| format!("from {since}")),
        bean.until.map(|until| format!("up to {until}")),
    ];
    roles.map(String::from).chain(versions.into_iter().flatten()).collect::<Vec<_>>().join(" ")
}
