//! Arithmetic, comparisons and set operators, with the matching of their two sides.

use std::collections::{BTreeMap, BTreeSet};

use brokerguard_sdk::Unknown;

use super::{
    FUEL_TO_COMBINE, FUEL_TO_FILTER, LabelSet,
    labels::{self, KeyFilter, Symbols},
    vector::{Bound, Sample, Vector},
};
use crate::expression::{Arithmetic, Binary, Comparison, Grouping, Operator, Pairing};

/// Two values that belong together, with the labels of their result.
type Pair = (LabelSet, f64, f64);

pub(super) fn fuel(binary: &Binary) -> usize {
    match binary.pairing {
        Pairing::ScalarOnLeft | Pairing::ScalarOnRight => FUEL_TO_FILTER,
        _ => FUEL_TO_COMBINE,
    }
}

pub(super) fn apply(
    binary: &Binary,
    left: Vector,
    right: Vector,
    symbols: &mut Symbols,
) -> Result<Vector, Unknown> {
    let keys = symbols.key_filter(&binary.grouping);
    let gap = left.gap.clone().or(right.gap.clone());
    let mut result = Vector::unknown(gap);
    match binary.operator {
        Operator::Or => return Ok(or(binary, &keys, left, right)),
        // What is missing on the right could remove any sample.
        Operator::Unless if right.gap.is_some() => {}
        Operator::And | Operator::Unless => {
            let present = signatures(&keys, &right);
            let is_wanted = binary.operator == Operator::And;
            let is_kept =
                |sample: &Sample| present.contains(&keys.apply(&sample.labels)) == is_wanted;
            result.samples = left.samples.into_iter().filter(is_kept).collect();
            (result.bound, result.refuted) = (left.bound, left.refuted);
        }
        Operator::Arithmetic(arithmetic) => {
            result.bound = bound_of_arithmetic(arithmetic, &binary.pairing, &left, &right);
            for (labels, a, b) in pairs(&binary.pairing, &keys, left, right, symbols)? {
                result.samples.push(Sample { labels, value: arithmetic.apply(a, b) });
            }
        }
        Operator::Test(comparison) => {
            if left.bound.join(right.bound) != Bound::Exact {
                result.bound = Bound::Unsure;
            }
            for (labels, a, b) in pairs(&binary.pairing, &keys, left, right, symbols)? {
                result.samples.push(Sample { labels, value: comparison.holds(a, b).into() });
            }
        }
        Operator::Filter(comparison) => {
            let takes_right = matches!(binary.pairing, Pairing::ScalarOnLeft);
            result.bound = if takes_right { right.bound } else { left.bound };
            let difference = left.bound.join(right.bound.negated());
            let proof = proof_of(comparison, difference);
            for (labels, a, b) in pairs(&binary.pairing, &keys, left, right, symbols)? {
                if proof.is_some_and(|proof| proof.holds(a, b)) {
                    result.samples.push(Sample { labels, value: if takes_right { b } else { a } });
                } else if result.gap.is_some() && difference == Bound::Exact {
                    result.refuted.push(labels);
                }
            }
        }
    }
    match binary.pairing {
        Pairing::ScalarOnLeft | Pairing::ScalarOnRight => Ok(result),
        _ => result.check_unique(),
    }
}

/// The comparison of the known values that shows `comparison` to hold for the true ones.
/// `difference` is the bound of the left value minus the right.
fn proof_of(comparison: Comparison, difference: Bound) -> Option<Comparison> {
    match (difference, comparison) {
        (Bound::Exact, _)
        | (Bound::AtLeast, Comparison::Above | Comparison::AtLeast)
        | (Bound::AtMost, Comparison::Below | Comparison::AtMost) => Some(comparison),
        (Bound::AtLeast, Comparison::NotEqual) => Some(Comparison::Above),
        (Bound::AtMost, Comparison::NotEqual) => Some(Comparison::Below),
        _ => None,
    }
}

fn bound_of_arithmetic(
    arithmetic: Arithmetic,
    pairing: &Pairing,
    left: &Vector,
    right: &Vector,
) -> Bound {
    let is_positive = |side: &Vector| {
        side.bound == Bound::Exact && side.samples.iter().all(|sample| sample.value > 0.0)
    };
    match arithmetic {
        _ if left.bound.join(right.bound) == Bound::Exact => Bound::Exact,
        Arithmetic::Add => left.bound.join(right.bound),
        Arithmetic::Subtract => left.bound.join(right.bound.negated()),
        Arithmetic::Multiply | Arithmetic::Divide if is_positive(right) => left.bound,
        Arithmetic::Multiply if matches!(pairing, Pairing::ScalarOnLeft) && is_positive(left) => {
            right.bound
        }
        _ => Bound::Unsure,
    }
}

fn signatures(keys: &KeyFilter, vector: &Vector) -> BTreeSet<LabelSet> {
    vector.samples.iter().map(|sample| keys.apply(&sample.labels)).collect()
}

fn or(binary: &Binary, keys: &KeyFilter, mut left: Vector, mut right: Vector) -> Vector {
    let present = signatures(keys, &left);
    right.samples.retain(|sample| !present.contains(&keys.apply(&sample.labels)));
    if left.gap.is_some() {
        // A missing sample on the left would take the place of one on the right. Without `on` and
        // `ignoring` it has the same labels, so only the value is in doubt.
        right.bound = Bound::Unsure;
        if !matches!(&binary.grouping, Grouping::AllBut(keys) if keys.is_empty()) {
            right.samples.clear();
        }
    }
    if !right.samples.is_empty() {
        left.bound = left.bound.join(right.bound);
    }
    left.samples.extend(right.samples);
    Vector { gap: left.gap.or(right.gap), refuted: Vec::new(), ..left }
}

fn pairs(
    pairing: &Pairing,
    keys: &KeyFilter,
    left: Vector,
    right: Vector,
    symbols: &mut Symbols,
) -> Result<Vec<Pair>, Unknown> {
    let scalar = |side: &Vector| side.samples.first().map_or(f64::NAN, |only| only.value);
    let swap = |(labels, a, b): Pair| (labels, b, a);
    let with_scalar = |side: Vector, scalar: f64| {
        side.samples.into_iter().map(move |Sample { labels, value }| (labels, value, scalar))
    };
    Ok(match pairing {
        Pairing::ScalarOnRight => with_scalar(left, scalar(&right)).collect(),
        Pairing::ScalarOnLeft => with_scalar(right, scalar(&left)).map(swap).collect(),
        Pairing::OneToOne => matched(keys, left, right, None, symbols)?,
        Pairing::ManyToOne(taken) => matched(keys, left, right, Some(taken), symbols)?,
        Pairing::OneToMany(taken) => {
            matched(keys, right, left, Some(taken), symbols)?.into_iter().map(swap).collect()
        }
    })
}

/// With `taken`, several samples of `many` may match one of `one`, and get those labels from it.
fn matched(
    keys: &KeyFilter,
    many: Vector,
    one: Vector,
    taken: Option<&[String]>,
    symbols: &mut Symbols,
) -> Result<Vec<Pair>, Unknown> {
    let mut partners = BTreeMap::new();
    for sample in one.samples.iter().filter(|_| !many.samples.is_empty()) {
        if partners.insert(keys.apply(&sample.labels), sample).is_some() {
            return Err(Unknown::new(
                "a series matches several on the other side; name more labels in `on`, or use `group_left` or `group_right`",
            ));
        }
    }
    let taken = taken.map(|taken| Vec::from_iter(taken.iter().map(|key| symbols.of(key))));
    let pairs = many.samples.into_iter().filter_map(|sample| {
        let signature = keys.apply(&sample.labels);
        let partner = partners.get(&signature)?;
        let Some(taken) = &taken else { return Some((signature, sample.value, partner.value)) };
        let mut all = sample.labels.to_vec();
        for &key in taken {
            labels::set(&mut all, key, labels::get(&partner.labels, key));
        }
        Some((all.into(), sample.value, partner.value))
    });
    Ok(pairs.collect())
}
