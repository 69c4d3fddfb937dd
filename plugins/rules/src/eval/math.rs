//! The functions that change each value by itself.

use super::vector::{Bound, Vector};
use crate::expression::Math;

pub(super) fn apply(function: Math, mut vector: Vector) -> Vector {
    if matches!(function, Math::Clamp(low, high) if high < low) {
        return Vector::default();
    }
    for sample in &mut vector.samples {
        sample.value = of(function, sample.value);
    }
    let keeps_order = !matches!(function, Math::Abs | Math::Minute | Math::Hour | Math::DayOfWeek);
    if !keeps_order && vector.bound != Bound::Exact {
        vector.bound = Bound::Unsure;
    }
    vector
}

fn of(function: Math, value: f64) -> f64 {
    let whole = |seconds_in_one: f64| (value / seconds_in_one).floor();
    match function {
        _ if value.is_nan() => value,
        Math::Abs => value.abs(),
        Math::Ceil => value.ceil(),
        Math::Floor => value.floor(),
        Math::Round(step) => (value * step.recip() + 0.5).floor() / step.recip(),
        Math::Clamp(low, high) => value.min(high).max(low),
        Math::Sqrt => value.sqrt(),
        Math::Exp => value.exp(),
        Math::Ln => value.ln(),
        Math::Log2 => value.log2(),
        Math::Log10 => value.log10(),
        Math::Sign if value == 0.0 => value,
        Math::Sign => value.signum(),
        Math::Minute => whole(60.0).rem_euclid(60.0),
        Math::Hour => whole(3_600.0).rem_euclid(24.0),
        // 1970 began on a Thursday, and Sunday is 0.
        Math::DayOfWeek => (whole(86_400.0) + 4.0).rem_euclid(7.0),
    }
}
