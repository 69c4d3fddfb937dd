//! What 100 Prometheus rules add to a round.

use serde_json::json;

use super::{
    Options, Target,
    compare::TOPICS,
    side_by_side::{self, Variant},
    stage::Stage,
};
use crate::Scratch;

const RULES: usize = 100;
const MOST_MILLISECONDS: f64 = 10.0;
/// The shapes that public rule files have most often. Each rule has a threshold of its own.
const EXPRESSIONS: [&str; 5] = [
    "kafka_server_replicamanager_underreplicatedpartitions",
    "sum without (instance) (kafka_controller_kafkacontroller_offlinepartitionscount)",
    "sum by (instance) (rate(kafka_server_replicamanager_isrshrinks_total[1m]))",
    "min_over_time(kafka_server_replicamanager_underminisrpartitioncount[1m])",
    "kafka_server_replicamanager_leadercount / kafka_server_replicamanager_partitioncount",
];

pub(super) fn run(options: &Options) -> Vec<Target> {
    let rules = EXPRESSIONS.iter().cycle().take(RULES).zip(1..).map(|(expression, number)| {
        json!({"alert": format!("Rule{number}"), "expr": format!("{expression} > {number}")})
    });
    let folder = Scratch::new("rules");
    // JSON is YAML too.
    let text = json!({"groups": [{"name": "benchmark", "rules": Vec::from_iter(rules)}]});
    let file = folder.write("rules.yml", text.to_string());
    let config = format!("policy.rules.settings.files = [{file:?}]");
    let variants = [("no rules", ""), ("100 rules", &*config)];
    let variants = variants.map(|(name, config)| Variant { name, binary: &options.binary, config });

    let stage = Stage::new(&options.kafka, TOPICS);
    let mut targets = Vec::new();
    for pair in side_by_side::measure(&stage, options, variants) {
        let status = pair.agents[1].agent.status();
        let mut findings = status.findings.iter();
        assert!(!findings.any(|it| &*it.rule == "rule-refused"), "{:?}", status.findings);
        let [without, with] = pair.agents.each_ref().map(|it| it.evaluation_time());
        let figure = format!("Milliseconds that {RULES} rules add to a round, with {}", pair.setup);
        targets.push(Target::new(figure, (with - without) * 1e3, MOST_MILLISECONDS));
    }
    targets
}
