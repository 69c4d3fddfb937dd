use std::collections::BTreeMap;

use crate::{Answer, Query, Row, Unknown};

/// One query divided by another. [`Query::divided_by`] makes one.
///
/// There is one row for each row of the divisor that is not 0. A row that the dividend lacks counts
/// as 0, since Kafka creates many meters only at their first event.
///
/// ```
/// # use brokerguard_sdk::prelude::*;
/// fn failing(round: &Round) -> Result<Vec<Row>, Unknown> {
///     let by_type = |name| round.query(name).rate().sum_by(["type"]);
///     by_type("kafka.request.failed").divided_by(by_type("kafka.request.count")).above(0.05).rows()
/// }
/// ```
#[derive(Clone)]
#[must_use = "end it with rows or value"]
pub struct Ratio<'a> {
    dividend: Query<'a>,
    divisor: Query<'a>,
    above: Option<f64>,
    below: Option<f64>,
}

impl<'a> Query<'a> {
    /// Divides each row by the row of `divisor` that has the same labels.
    pub fn divided_by(self, divisor: Query<'a>) -> Ratio<'a> {
        Ratio { dividend: self, divisor, above: None, below: None }
    }
}

impl Ratio<'_> {
    /// Keeps only the rows whose ratio is above the threshold.
    pub fn above(self, threshold: impl Into<f64>) -> Self {
        Self { above: Some(threshold.into()), ..self }
    }

    /// Keeps only the rows whose ratio is below the threshold.
    pub fn below(self, threshold: impl Into<f64>) -> Self {
        Self { below: Some(threshold.into()), ..self }
    }

    /// Returns the rows, sorted as the divisor's are. Missing data counts as in [`Query::rows`].
    ///
    /// # Panics
    ///
    /// If the labels of the two queries have different keys. Give both the same `sum_by`.
    pub fn rows(self) -> Result<Vec<Row>, Unknown> {
        let (dividends, is_partial) = whole_rows(self.dividend)?;
        let (divisors, _) = whole_rows(self.divisor)?;
        if let (Some(dividend), Some(divisor)) = (dividends.first(), divisors.first()) {
            let keys = |row: &Row| Vec::from_iter(row.labels.0.iter().map(|it| it.0.clone()));
            let (ours, theirs) = (keys(dividend), keys(divisor));
            assert!(ours == theirs, "a ratio needs the same labels, not {ours:?} and {theirs:?}");
        }
        let dividends = BTreeMap::from_iter(dividends.iter().map(|row| (&row.labels, row)));
        let ratios = divisors.into_iter().filter_map(|divisor| {
            let (dividend, span) = match dividends.get(&divisor.labels) {
                Some(row) => (row.value, row.span.min(divisor.span)),
                None if is_partial => return None,
                None => (0.0, divisor.span),
            };
            Some(Row { value: dividend / divisor.value, span, points: Vec::new(), ..divisor })
        });
        let passes = |value: f64| {
            value.is_finite()
                && self.above.is_none_or(|threshold| value > threshold)
                && self.below.is_none_or(|threshold| value < threshold)
        };
        Ok(ratios.filter(|row| passes(row.value)).collect())
    }

    /// Returns the ratio of the two totals, or `None` if the divisor is absent or 0.
    pub fn value(self) -> Result<Option<f64>, Unknown> {
        let (dividend, divisor) = (self.dividend.sum_by([]), self.divisor.sum_by([]));
        Ok(Self { dividend, divisor, ..self }.rows()?.pop().map(|row| row.value))
    }
}

/// Also returns whether rows may be missing. A sum that lacks a part would give a false ratio.
fn whole_rows(query: Query) -> Result<(Vec<Row>, bool), Unknown> {
    let answer = query.clone().answer();
    let is_partial = matches!(answer, Answer::Values { partial: true, .. });
    if is_partial && query.spec.sum_by.is_some() {
        return Err(Unknown::new(format!("only part of {} could be read", query.spec.name)));
    }
    Ok((query.rows_of(answer)?, is_partial))
}
