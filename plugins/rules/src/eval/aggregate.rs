//! Combines the samples that share some labels.

use std::collections::BTreeMap;

use super::{
    labels::KeyFilter,
    vector::{Bound, Sample, Vector},
};
use crate::expression::Aggregator;

pub(super) fn apply(aggregator: Aggregator, keys: &KeyFilter, vector: Vector) -> Vector {
    let bound =
        if vector.gap.is_some() { bound_of_part(aggregator, &vector) } else { Bound::Exact };
    let mut groups = BTreeMap::<_, Vec<Sample>>::new();
    for sample in vector.samples {
        groups.entry(keys.apply(&sample.labels)).or_default().push(sample);
    }
    let mut samples = Vec::new();
    for (labels, mut members) in groups {
        match aggregator {
            // What is missing could take the place of any of them.
            Aggregator::Top(_) | Aggregator::Bottom(_) if vector.gap.is_some() => {}
            Aggregator::Top(count) | Aggregator::Bottom(count) => {
                let sign = if matches!(aggregator, Aggregator::Top(_)) { -1.0 } else { 1.0 };
                members.sort_by(|a, b| {
                    let by_value = (sign * a.value).total_cmp(&(sign * b.value));
                    a.value.is_nan().cmp(&b.value.is_nan()).then(by_value)
                });
                samples.extend(members.into_iter().take(count));
            }
            _ => {
                let values = members.iter().map(|sample| sample.value).collect();
                samples.push(Sample { labels, value: combine(aggregator, values) });
            }
        }
    }
    Vector { samples, gap: vector.gap, bound, refuted: Vec::new() }
}

/// What the result for some of the samples says of the result for all.
fn bound_of_part(aggregator: Aggregator, part: &Vector) -> Bound {
    let has_negative = || part.samples.iter().any(|sample| sample.value < 0.0);
    match aggregator {
        Aggregator::Group => Bound::Exact,
        Aggregator::Count => Bound::AtLeast,
        Aggregator::Sum if !has_negative() => part.bound.join(Bound::AtLeast),
        Aggregator::Max => part.bound.join(Bound::AtLeast),
        Aggregator::Min => part.bound.join(Bound::AtMost),
        _ => Bound::Unsure,
    }
}

/// There is at least one value.
pub(super) fn combine(aggregator: Aggregator, mut values: Vec<f64>) -> f64 {
    let count = values.len() as f64;
    let mean = || values.iter().sum::<f64>() / count;
    let variance = || {
        let mean = mean();
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count
    };
    match aggregator {
        Aggregator::Sum => values.iter().sum(),
        Aggregator::Average => mean(),
        Aggregator::Min | Aggregator::Bottom(_) => values.into_iter().fold(f64::NAN, f64::min),
        Aggregator::Max | Aggregator::Top(_) => values.into_iter().fold(f64::NAN, f64::max),
        Aggregator::Count => count,
        Aggregator::Group => 1.0,
        Aggregator::Variance => variance(),
        Aggregator::Deviation => variance().sqrt(),
        Aggregator::Quantile(share) => {
            values.sort_by(|a, b| b.is_nan().cmp(&a.is_nan()).then(a.total_cmp(b)));
            let rank = share * (count - 1.0);
            let lower = rank as usize;
            let upper = (lower + 1).min(values.len() - 1);
            values[lower] * (1.0 - rank.fract()) + values[upper] * rank.fract()
        }
    }
}
