use std::{collections::BTreeSet, fmt::Display, time::Duration};

use wildmatch::WildMatch;

use crate::{Gap, Labels, Round, Unknown};

/// A query of one series. The host answers it without copying the history into the policy.
///
/// Whatever the order of the calls, the host selects by label, reduces each series to one value,
/// sums, applies the thresholds, and takes the top.
///
/// ```
/// # use brokerguard_sdk::prelude::*;
/// fn busiest(round: &Round) -> Result<Vec<Row>, Unknown> {
///     round.query("kafka.topic.io").matching("direction", "in").rate().top(3).rows()
/// }
/// ```
#[derive(Clone)]
#[must_use = "end it with rows, value or answer"]
pub struct Query<'a> {
    round: &'a Round<'a>,
    pub(crate) spec: QuerySpec,
    whole_window: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct QuerySpec {
    pub name: String,
    pub matching: Labels,
    /// Each has the key of a label, and a pattern or a value.
    pub conditions: Vec<(Condition, String, String)>,
    pub reduction: &'static str,
    pub window: Duration,
    pub sum_by: Option<Vec<String>>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub top: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    Like,
    Unlike,
    NotMatching,
}

impl QuerySpec {
    /// Whether the conditions admit these labels. `missing` is the answer for a key they lack.
    pub(crate) fn admits(&self, labels: &Labels, missing: Option<bool>) -> bool {
        self.conditions.iter().all(|(condition, key, text)| {
            let value = labels.get(key);
            if let (None, Some(answer)) = (value, missing) {
                return answer;
            }
            let value = value.unwrap_or_default();
            match condition {
                Condition::Like => WildMatch::new(text).matches(value),
                Condition::Unlike => !WildMatch::new(text).matches(value),
                Condition::NotMatching => text != value,
            }
        })
    }
}

/// What the host knows of a series.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The series exists.
    #[non_exhaustive]
    Values {
        /// The rows are sorted by labels, or by descending value after [`Query::top`]. There are
        /// none if no value passed the thresholds.
        rows: Vec<Row>,
        /// Whether there may be more series that could not be read.
        partial: bool,
    },
    /// The series certainly does not exist, as with an unused meter or another role's gauge.
    Absent,
    /// The series may exist, but it has no value or too little history.
    Unreadable,
}

/// One series, or one sum, reduced to a value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The labels of the series, or the labels that the sum is grouped by.
    pub labels: Labels,
    /// The value. One that the host computes is always finite.
    pub value: f64,
    /// How much of the window its history covers.
    pub span: Duration,
    /// The points, oldest first. They are present only after [`Query::points`].
    pub points: Vec<Point>,
}

impl Row {
    /// Returns the value of a label, or an empty string.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).unwrap_or_default()
    }
}

/// One value of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The time, on the clock of [`Round::now`].
    pub at: Duration,
    /// The value. For a counter, this is its total at that time.
    pub value: f64,
}

impl<'a> Query<'a> {
    pub(crate) fn new(round: &'a Round<'a>, name: &str) -> Self {
        let (name, window) = (name.to_owned(), round.window());
        let spec = QuerySpec { name, window, reduction: "latest", ..QuerySpec::default() };
        Self { round, spec, whole_window: false }
    }

    /// Selects only the series with this label.
    pub fn matching(mut self, key: &str, value: impl Display) -> Self {
        self.spec.matching = self.spec.matching.with(key, value);
        self
    }

    /// Selects only the series with all of these labels.
    pub fn matching_all(self, labels: &Labels) -> Self {
        labels.iter().fold(self, |query, (key, value)| query.matching(key, value))
    }

    /// Leaves out the series with this label.
    pub fn not_matching(self, key: &str, value: impl Display) -> Self {
        self.with(Condition::NotMatching, key, value.to_string())
    }

    /// Selects only the series whose label matches the pattern. In it, `*` stands for any text and
    /// `?` for any one character.
    pub fn like(self, key: &str, pattern: &str) -> Self {
        self.with(Condition::Like, key, pattern.into())
    }

    /// Leaves out the series whose label matches the pattern, such as `__*`.
    pub fn unlike(self, key: &str, pattern: &str) -> Self {
        self.with(Condition::Unlike, key, pattern.into())
    }

    fn with(mut self, condition: Condition, key: &str, text: String) -> Self {
        self.spec.conditions.push((condition, key.into(), text));
        self
    }

    /// Uses this time instead of the rule's window.
    pub fn over(mut self, window: Duration) -> Self {
        self.spec.window = window;
        self
    }

    /// Treats a series as unreadable until its history covers the window. Without this, the host
    /// uses whatever history there is.
    pub fn whole_window(self) -> Self {
        Self { whole_window: true, ..self }
    }

    fn reduce(mut self, reduction: &'static str) -> Self {
        self.spec.reduction = reduction;
        self
    }

    /// Asks for the last value minus the first.
    pub fn increase(self) -> Self {
        self.reduce("increase")
    }

    /// Asks for the increase per second.
    pub fn rate(self) -> Self {
        self.reduce("rate")
    }

    /// Asks for the slope of a least-squares line, per second.
    pub fn trend(self) -> Self {
        self.reduce("trend")
    }

    /// Asks for the lowest value.
    pub fn min(self) -> Self {
        self.reduce("min")
    }

    /// Asks for the highest value.
    pub fn max(self) -> Self {
        self.reduce("max")
    }

    /// Asks for the mean of the values.
    pub fn mean(self) -> Self {
        self.reduce("mean")
    }

    /// Asks for the latest value and [`Row::points`]. Only the newest 32 points are complete.
    pub fn points(self) -> Self {
        self.reduce("points")
    }

    /// Sums the values, giving one row for each combination of these labels.
    pub fn sum_by<'k>(mut self, keys: impl IntoIterator<Item = &'k str>) -> Self {
        self.spec.sum_by = Some(keys.into_iter().map(String::from).collect());
        self
    }

    /// Keeps only the rows whose value is above the threshold.
    pub fn above(mut self, threshold: impl Into<f64>) -> Self {
        self.spec.above = Some(threshold.into());
        self
    }

    /// Keeps only the rows whose value is below the threshold. A sum that may lack a part is never
    /// kept, and the rule is undecided about it.
    pub fn below(mut self, threshold: impl Into<f64>) -> Self {
        self.spec.below = Some(threshold.into());
        self
    }

    /// Keeps only this many rows, the greatest first.
    pub fn top(mut self, count: u32) -> Self {
        self.spec.top = Some(count);
        self
    }

    /// Returns the rows. There are none if the series is absent.
    ///
    /// If the series is unreadable, `?` leaves the rule undecided. If only a part was read, the
    /// rule continues, and is undecided about the part that was not read.
    pub fn rows(self) -> Result<Vec<Row>, Unknown> {
        let answer = self.clone().answer();
        self.rows_of(answer)
    }

    pub(crate) fn rows_of(self, answer: Answer) -> Result<Vec<Row>, Unknown> {
        match answer {
            Answer::Values { rows, partial } => {
                if partial {
                    self.leave_unseen_undecided();
                }
                Ok(rows)
            }
            Answer::Absent => Ok(Vec::new()),
            Answer::Unreadable => {
                let name = &self.spec.name;
                let gap = self.round.gap(name).unwrap_or(Gap::Unreadable);
                if gap == Gap::NotRequested {
                    return Err(Unknown::not_requested(name));
                }
                if gap == Gap::Unreadable && self.spec.reduction != "latest" {
                    return Err(Unknown::new(format!("{name} {gap}, or has too little history")));
                }
                Err(Unknown::new(format!("{name} {gap}")))
            }
        }
    }

    /// Returns the sum of the [`rows`](Self::rows), or `None` if there are none.
    pub fn value(mut self) -> Result<Option<f64>, Unknown> {
        let QuerySpec { above, below, top, .. } = self.spec;
        if above.is_none() && below.is_none() && top.is_none() && !self.whole_window {
            self = self.sum_by([]);
        }
        Ok(self.rows()?.iter().map(|row| row.value).reduce(|sum, value| sum + value))
    }

    /// Returns the host's answer, and marks nothing as undecided. Use it with [`Answer::seen`] for
    /// data that the rule can judge without.
    pub fn answer(self) -> Answer {
        match self.round.host.answer(&self.spec) {
            Answer::Values { mut rows, partial } if self.whole_window => {
                let all = rows.len();
                rows.retain(|row| row.span >= self.spec.window);
                match rows.len() {
                    0 if all > 0 => Answer::Unreadable,
                    left => Answer::Values { rows, partial: partial || left < all },
                }
            }
            answer => answer,
        }
    }

    /// Reduces each series with your own function, which gets all its points in the window, oldest
    /// first. A series for which it returns `None` has no row. It marks nothing as undecided.
    ///
    /// Declare the series with [`reads_every_point`](crate::Manifest::reads_every_point). Series that
    /// ended in the window count too. Use no sum or threshold with it.
    pub fn reduce_points(self, mut reduce: impl FnMut(&[Point]) -> Option<f64>) -> Answer {
        let Self { round, spec, .. } = self.reduce("every-point");
        round.host.reduce_points(&spec, &mut reduce)
    }

    /// An earlier finding or wish may end only if its own series was read.
    fn leave_unseen_undecided(mut self) {
        let round = self.round;
        let name = &self.spec.name;
        let gap = round.gap(name);
        let reason = match gap {
            None | Some(Gap::Unreadable) => format!("only part of {name} could be read"),
            Some(gap) => format!("part of {name} {gap}"),
        };
        if gap != Some(Gap::NotRequested) {
            // No finding has this label. The entry only shows the gap to the operator.
            round.undecided([("series", self.spec.name.as_str())], &reason);
        }

        let mut open = round.open_subjects();
        open.retain(|labels| {
            let mut asked = self.spec.matching.iter();
            asked.all(|(key, value)| labels.get(key).is_none_or(|own| own == value))
                && self.spec.admits(labels, Some(true))
        });
        if open.is_empty() {
            return;
        }
        let hides_sums = self.spec.sum_by.is_some() && self.spec.below.is_some();
        self.spec = QuerySpec { sum_by: None, above: None, below: None, top: None, ..self.spec };
        let matching = self.spec.matching.clone();
        let rows = if hides_sums { Vec::new() } else { self.answer().seen() };
        let seen: BTreeSet<_> = rows.iter().map(|row| &row.labels).collect();
        // Not every series of a name has every label.
        let keys: BTreeSet<_> = seen.iter().flat_map(|it| it.iter()).map(|(key, _)| key).collect();
        for labels in open {
            let about: Labels = labels.iter().chain(matching.iter()).collect();
            if !seen.contains(&about.only(keys.iter().copied())) {
                round.undecided(labels, &reason);
            }
        }
    }
}

impl Answer {
    /// Whether every series that exists was read.
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Absent | Self::Values { partial: false, .. })
    }

    /// Returns the rows that were read, if any.
    pub fn seen(self) -> Vec<Row> {
        match self {
            Self::Values { rows, .. } => rows,
            Self::Absent | Self::Unreadable => Vec::new(),
        }
    }

    /// Returns the sum of the rows that were read, or `None` if there are none.
    pub fn sum(self) -> Option<f64> {
        self.seen().iter().map(|row| row.value).reduce(|sum, value| sum + value)
    }
}
