//! Whether two answers to one query match.

use std::collections::BTreeMap;

use serde_json::Value;

const TOLERANCE: f64 = 0.05;

/// The values of each series over the compared time, by its labels.
pub(super) struct Answer(BTreeMap<String, Vec<f64>>);

/// The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    Equal,
    Close,
    /// The two read at different moments, and a value such as the used heap jumps in between.
    InRange,
    BothEmpty,
    OtherValues,
    OtherSeries,
}

impl Likeness {
    pub(super) fn is_match(self) -> bool {
        self <= Self::InRange
    }

    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Close => "within 5%",
            Self::InRange => "in range",
            Self::BothEmpty => "BOTH EMPTY",
            Self::OtherValues => "OTHER VALUES",
            Self::OtherSeries => "OTHER SERIES",
        }
    }
}

impl Answer {
    pub(super) fn new(result: &[Value]) -> Self {
        let series = result.iter().map(|series| {
            let points = series["values"].as_array().into_iter().flatten();
            let values = points.filter_map(|point| point[1].as_str()?.parse().ok());
            (series["metric"].to_string(), values.collect())
        });
        Self(series.collect())
    }

    /// The worst series decides.
    pub(super) fn likeness(&self, reference: &Self) -> Likeness {
        if !self.0.keys().eq(reference.0.keys()) {
            return Likeness::OtherSeries;
        }
        let pairs = self.0.values().zip(reference.0.values());
        pairs.map(|(ours, theirs)| likeness(ours, theirs)).max().unwrap_or(Likeness::BothEmpty)
    }

    /// The sum of the series' means, and the number of series.
    pub(super) fn summary(&self) -> String {
        let sum = self.0.values().map(|values| mean(values)).fold(0.0, |sum, next| sum + next);
        format!("{sum:.3} ({})", self.0.len())
    }
}

fn likeness(ours: &[f64], theirs: &[f64]) -> Likeness {
    let (our_mean, their_mean) = (mean(ours), mean(theirs));
    let is_between =
        theirs.iter().any(|&it| it <= our_mean) && theirs.iter().any(|&it| it >= our_mean);
    if ours.iter().map(|it| it.to_bits()).eq(theirs.iter().map(|it| it.to_bits())) {
        Likeness::Equal
    } else if ours.len() != theirs.len() {
        Likeness::OtherValues
    } else if (our_mean - their_mean).abs() <= their_mean.abs() * TOLERANCE {
        Likeness::Close
    } else if is_between {
        Likeness::InRange
    } else {
        Likeness::OtherValues
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_answers_with_the_same_series_and_like_values_match() {
        let answer = |labels: &str, values: &[f64]| Answer([(labels.into(), values.into())].into());
        let (reference, empty) = (answer("a", &[80.0, 120.0]), Answer::new(&[]));
        for (ours, expected) in [
            (answer("a", &[80.0, 120.0]), Likeness::Equal),
            (answer("a", &[104.0, 104.0]), Likeness::Close),
            (answer("a", &[110.0, 110.0]), Likeness::InRange),
            (answer("a", &[121.0, 121.0]), Likeness::OtherValues),
            (answer("a", &[100.0]), Likeness::OtherValues),
            (answer("b", &[80.0, 120.0]), Likeness::OtherSeries),
        ] {
            assert_eq!(ours.likeness(&reference), expected);
        }
        assert!(!empty.likeness(&reference).is_match() && !empty.likeness(&empty).is_match());
    }
}
