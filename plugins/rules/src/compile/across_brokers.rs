//! Finds out whether a rule means something else on one node than in Prometheus, which sees all.

use crate::{
    eval::NODE_KEYS,
    expression::{Aggregator, Arithmetic, Binary, Comparison, Expression, Grouping, Operator},
};

/// One node has all series that agree in one of these labels.
const LOCAL_KEYS: [&str; 2] = ["consumergroup", "group"];
/// Each replica's broker has these. Any other series of a partition is on one node, or 0 elsewhere.
const OF_EACH_REPLICA: [&str; 7] = [
    "kafka.fetcher.",
    "kafka.log.",
    "kafka.partition.local.",
    "kafka_cluster_partition_insyncreplicascount",
    "kafka_cluster_partition_replicascount",
    "kafka_log_",
    "kafka_server_fetcher",
];
/// No healthy node lacks these.
const ON_EVERY_NODE: [&str; 4] = ["java_lang_", "jvm.", "jvm_", "kafka.broker.up"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    /// It fires on some node exactly when it would fire in Prometheus.
    Same,
    /// It judges this node's part, and not the whole.
    Narrower,
    /// It may fire on a healthy node, only because the rest is elsewhere.
    Misleading,
}

pub(super) fn meaning(expression: &Expression) -> Meaning {
    let own = match expression {
        Expression::Absent(inner, _) if may_be_elsewhere(inner) => Meaning::Misleading,
        Expression::Aggregate(_, grouping, inner) if spans_brokers(grouping, inner) => {
            Meaning::Narrower
        }
        Expression::Binary(binary) => match binary.operator {
            Operator::Filter(comparison) | Operator::Test(comparison) => {
                return of_comparison(binary, comparison).max(of_matching(binary));
            }
            _ => of_matching(binary),
        },
        _ => Meaning::Same,
    };
    expression.children().into_iter().map(meaning).fold(own, Meaning::max)
}

/// In Prometheus, a series may be matched with one of another node.
fn of_matching(Binary { operator, left, right, grouping, .. }: &Binary) -> Meaning {
    let spans = |side: &Expression| !side.selectors().is_empty() && spans_brokers(grouping, side);
    match operator {
        Operator::Unless if spans(right) && may_be_elsewhere(right) => Meaning::Misleading,
        _ if spans(left) && spans(right) => Meaning::Narrower,
        _ => Meaning::Same,
    }
}

fn of_comparison(Binary { left, right, .. }: &Binary, comparison: Comparison) -> Meaning {
    let (subject, comparison, other) = match left {
        Expression::Number(_) => (right, comparison.mirrored(), left),
        _ => (left, comparison, right),
    };
    let threshold = if let Expression::Number(number) = other { Some(*number) } else { None };
    let is_above = matches!(comparison, Comparison::Above | Comparison::AtLeast);
    let is_below = matches!(comparison, Comparison::Below | Comparison::AtMost);
    let asks_for_any = matches!(
        (comparison, threshold),
        (Comparison::Above | Comparison::NotEqual, Some(0.0)) | (Comparison::AtLeast, Some(1.0))
    );
    if let Expression::Aggregate(aggregator, _, inner) = subject {
        let is_same = match aggregator {
            Aggregator::Sum | Aggregator::Count => asks_for_any,
            Aggregator::Max => threshold.is_some() && (is_above || asks_for_any),
            Aggregator::Min => threshold.is_some() && is_below,
            _ => false,
        };
        if is_same {
            return meaning(inner);
        }
    }
    let misleads = match (is_share(subject), is_share(other)) {
        (true, false) => !is_above && !asks_for_any,
        (false, true) => !is_below,
        _ => false,
    };
    if misleads { Meaning::Misleading } else { meaning(subject).max(meaning(other)) }
}

/// Whether each value is this node's share of a total, and so smaller than Prometheus would have it.
fn is_share(expression: &Expression) -> bool {
    match expression {
        Expression::Aggregate(
            Aggregator::Sum | Aggregator::Count | Aggregator::Max,
            grouping,
            inner,
        ) if spans_brokers(grouping, inner) => true,
        Expression::Binary(binary)
            if binary.operator == Operator::Arithmetic(Arithmetic::Divide) =>
        {
            is_share(&binary.left) && !is_share(&binary.right)
        }
        Expression::Binary(binary)
            if matches!(binary.operator, Operator::And | Operator::Unless) =>
        {
            is_share(&binary.left)
        }
        other => other.children().into_iter().any(is_share),
    }
}

fn may_be_elsewhere(expression: &Expression) -> bool {
    let selectors = expression.selectors();
    !names_a_node(expression) && !selectors.iter().all(|it| it.starts_with_any(&ON_EVERY_NODE))
}

fn spans_brokers(grouping: &Grouping, inner: &Expression) -> bool {
    let is_of_replicas = inner.selectors().iter().any(|it| it.starts_with_any(&OF_EACH_REPLICA));
    let keeps_the_node = match grouping {
        Grouping::Only(_) => {
            NODE_KEYS.iter().chain(&LOCAL_KEYS).any(|key| grouping.keeps(key))
                || grouping.keeps("partition") && !is_of_replicas
        }
        Grouping::AllBut(_) => grouping.keeps("instance"),
    };
    !keeps_the_node && !names_a_node(inner) && !is_of_named_groups(grouping, inner)
}

/// A group's series are all on its coordinator, whatever else is dropped.
fn is_of_named_groups(grouping: &Grouping, inner: &Expression) -> bool {
    let selectors = inner.selectors();
    let is_of_groups = selectors.iter().all(|it| it.is_of_groups());
    let names_one =
        selectors.iter().all(|it| it.matching.iter().any(|(key, _)| key.ends_with("group")));
    is_of_groups && (names_one || grouping.keeps("consumergroup") || grouping.keeps("group"))
}

fn names_a_node(expression: &Expression) -> bool {
    match expression {
        Expression::Select(_, matchers) => matchers
            .iter()
            .any(|it| NODE_KEYS.contains(&&*it.key) && !it.is_pattern && !it.is_negated),
        other => other.children().into_iter().any(names_a_node),
    }
}
