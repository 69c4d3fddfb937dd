mod loading;
mod missing_data;

use brokerguard_sdk::testing::{Bench, Files};

use super::*;

const LAG: &str = "kafka_consumergroup_lag";
const ERRORS: &str = "errors_total";
const UNDER_MIN_ISR: &str = "kafka_cluster_partition_underminisr";
const ACTIVE: &str = "active";

fn files() -> Files {
    let mut files = Files::default();
    files.series(LAG, LAG, &["consumergroup", "partition", "topic"]);
    files.series(ERRORS, ERRORS, &["topic"]).series(ACTIVE, ACTIVE, &[]);
    files.series("kafka_broker_up", "kafka.broker.up", &[]);
    files.series("kafka_log_log_size", "kafka_log_log_size", &["partition", "topic"]);
    files.series(UNDER_MIN_ISR, UNDER_MIN_ISR, &["partition", "topic"]);
    files
}

/// `rules` has one rule on each line, without its braces.
fn file(rules: &str) -> String {
    let lines = rules.lines().map(|rule| format!("  - {{{rule}}}\n"));
    format!("groups:\n- name: all\n  rules:\n{}", String::from_iter(lines))
}

fn load(rules: &str) -> (Rules, Vec<String>) {
    let mut policy = Rules::default();
    let warnings = files().file("/r.yml", &file(rules)).load(&mut policy);
    (policy, warnings)
}

fn alert(expression: &str) -> String {
    format!("alert: A, expr: '{expression}'")
}

fn bench(expression: &str) -> Bench<Rules> {
    let (policy, _) = load(&alert(expression));
    assert_eq!(policy.program.entries[0].refusal, None);
    Bench::new(policy)
}
