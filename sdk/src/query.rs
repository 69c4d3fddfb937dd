use std::{collections::BTreeSet, fmt::Display, time::Duration};

use crate::{Labels, Round, Unknown};

/// A question about one series, which the host answers without copying its history.
///
/// Whatever the order of the calls, the host selects by label, reduces each series to one value,
/// sums, applies the threshold, and takes the top.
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
    question: Question,
    whole_window: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Question {
    pub name: String,
    pub matching: Labels,
    pub reduction: &'static str,
    pub window: Duration,
    pub sum_by: Option<Vec<String>>,
    pub above: Option<f64>,
    pub top: Option<u32>,
}

/// What the host knows of a series.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// It exists.
    #[non_exhaustive]
    Values {
        /// Sorted by their labels, or after [`Query::top`] the greatest first. Empty if none was
        /// above the threshold.
        rows: Vec<Row>,
        /// Others may exist that could not be read.
        partial: bool,
    },
    /// It does not exist, and that is certain: a meter never used, or another role's gauge.
    Absent,
    /// It may exist, but there is no value, or too little history to reduce.
    Unreadable,
}

/// One series, or one sum, reduced to a value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Those of the series, or those summed by.
    pub labels: Labels,
    /// Always finite.
    pub value: f64,
    /// How much of the window its history covers.
    pub span: Duration,
    /// Oldest first, and only for [`Query::points`].
    pub points: Vec<Point>,
}

impl Row {
    /// The value of a label, or nothing.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).unwrap_or_default()
    }
}

/// One value of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// On the clock of [`Round::now`].
    pub at: Duration,
    /// For a counter, its total then.
    pub value: f64,
}

impl<'a> Query<'a> {
    pub(crate) fn new(round: &'a Round<'a>, name: &str) -> Self {
        let (name, window) = (name.to_owned(), round.window());
        let question = Question { name, window, reduction: "latest", ..Question::default() };
        Self { round, question, whole_window: false }
    }

    /// Only the series with this label.
    pub fn matching(mut self, key: &str, value: impl Display) -> Self {
        self.question.matching = self.question.matching.with(key, value);
        self
    }

    /// Only the series with all of these labels.
    pub fn matching_all(self, labels: &Labels) -> Self {
        labels.iter().fold(self, |query, (key, value)| query.matching(key, value))
    }

    /// Over this time instead of the rule's window.
    pub fn over(mut self, window: Duration) -> Self {
        self.question.window = window;
        self
    }

    /// A series whose history does not yet cover the window counts as not read. Without this, it
    /// is reduced over the history that it has.
    pub fn whole_window(self) -> Self {
        Self { whole_window: true, ..self }
    }

    fn reduce(mut self, reduction: &'static str) -> Self {
        self.question.reduction = reduction;
        self
    }

    /// The last value less the first.
    pub fn increase(self) -> Self {
        self.reduce("increase")
    }

    /// The increase, a second.
    pub fn rate(self) -> Self {
        self.reduce("rate")
    }

    /// The least-squares slope, a second.
    pub fn trend(self) -> Self {
        self.reduce("trend")
    }

    /// The lowest value.
    pub fn min(self) -> Self {
        self.reduce("min")
    }

    /// The highest value.
    pub fn max(self) -> Self {
        self.reduce("max")
    }

    /// The mean of the values.
    pub fn mean(self) -> Self {
        self.reduce("mean")
    }

    /// The latest value, with [`Row::points`]. Beyond the newest 32, the host thins them.
    pub fn points(self) -> Self {
        self.reduce("points")
    }

    /// One row for each combination of these labels.
    pub fn sum_by<'k>(mut self, keys: impl IntoIterator<Item = &'k str>) -> Self {
        self.question.sum_by = Some(keys.into_iter().map(String::from).collect());
        self
    }

    /// Only the rows whose value is greater.
    pub fn above(mut self, threshold: impl Into<f64>) -> Self {
        self.question.above = Some(threshold.into());
        self
    }

    /// Only this many rows, the greatest first.
    pub fn top(mut self, count: u32) -> Self {
        self.question.top = Some(count);
        self
    }

    /// The rows; none if the series is absent.
    ///
    /// If the series is unreadable, `?` leaves the rule undecided. If only part of it was read,
    /// the rule goes on, and is undecided about whatever was not seen.
    pub fn rows(self) -> Result<Vec<Row>, Unknown> {
        match self.clone().answer() {
            Answer::Values { rows, partial } => {
                if partial {
                    self.leave_unseen_undecided();
                }
                Ok(rows)
            }
            Answer::Absent => Ok(Vec::new()),
            Answer::Unreadable => Err(Unknown::new(match self.question.reduction {
                "latest" => format!("{} could not be read", self.question.name),
                _ => format!("{} could not be read, or has too little history", self.question.name),
            })),
        }
    }

    /// The sum of the [`rows`](Self::rows), or `None` if there are none.
    pub fn value(mut self) -> Result<Option<f64>, Unknown> {
        if self.question.above.is_none() && self.question.top.is_none() && !self.whole_window {
            self = self.sum_by([]);
        }
        Ok(self.rows()?.iter().map(|row| row.value).reduce(|sum, value| sum + value))
    }

    /// The host's answer as it is, with nothing marked undecided. For evidence that a rule can do
    /// without, see [`Answer::seen`].
    pub fn answer(self) -> Answer {
        match self.round.host.answer(&self.question) {
            Answer::Values { mut rows, partial } if self.whole_window => {
                let all = rows.len();
                rows.retain(|row| row.span >= self.question.window);
                match rows.len() {
                    0 if all > 0 => Answer::Unreadable,
                    left => Answer::Values { rows, partial: partial || left < all },
                }
            }
            answer => answer,
        }
    }

    /// An earlier finding or wish may end only if the very series that it is about was read.
    fn leave_unseen_undecided(mut self) {
        let round = self.round;
        let reason = format!("only part of {} could be read", self.question.name);
        // This covers no finding. It is there for the operator to see.
        round.undecided([("series", self.question.name.as_str())], &reason);

        let mut open: Vec<_> = round.alerts().into_iter().map(|alert| alert.labels).collect();
        open.extend(round.actions().into_iter().map(|action| action.target));
        open.retain(|labels| {
            let mut asked = self.question.matching.iter();
            asked.all(|(key, value)| labels.get(key).is_none_or(|own| own == value))
        });
        if open.is_empty() {
            return;
        }
        (self.question.sum_by, self.question.above, self.question.top) = (None, None, None);
        let matching = self.question.matching.clone();
        let rows = self.answer().seen();
        let keys = rows.first().map(|row| row.labels.clone()).unwrap_or_default();
        let seen: BTreeSet<_> = rows.into_iter().map(|row| row.labels).collect();
        for labels in open {
            let about: Labels = labels.iter().chain(matching.iter()).collect();
            if !seen.contains(&about.only(keys.iter().map(|(key, _)| key))) {
                round.undecided(labels, &reason);
            }
        }
    }
}

impl Answer {
    /// Whatever rows there are.
    pub fn seen(self) -> Vec<Row> {
        match self {
            Self::Values { rows, .. } => rows,
            Self::Absent | Self::Unreadable => Vec::new(),
        }
    }

    /// The sum of whatever rows there are, or `None` if there are none.
    pub fn sum(self) -> Option<f64> {
        self.seen().iter().map(|row| row.value).reduce(|sum, value| sum + value)
    }
}
