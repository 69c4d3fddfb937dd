//! The part of PromQL that this policy evaluates, with every name resolved.

use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// A scalar is a vector of one sample that has no labels.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Expression {
    Number(f64),
    Time,
    /// A name that only another exporter has.
    Nothing,
    Select(Selector, Vec<Matcher>),
    /// The result of a recording rule, with its labels, and then filtered.
    Recorded(Box<Self>, Vec<(String, String)>, Vec<Matcher>),
    Math(Math, Box<Self>),
    Scalar(Box<Self>),
    /// Its one sample gets these labels.
    Absent(Box<Self>, Vec<(String, String)>),
    Relabel(Box<Self>, Relabel),
    Aggregate(Aggregator, Grouping, Box<Self>),
    Binary(Box<Binary>),
}

/// What is asked of the host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Selector {
    pub series: String,
    /// These have the host's keys.
    pub matching: Vec<(String, String)>,
    /// Without one, it asks for the latest values.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub function: RangeFunction,
    /// A selector that has only an offset has none, and looks back one round.
    pub range: Option<Duration>,
    pub offset: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum RangeFunction {
    Rate,
    Increase,
    Delta,
    InstantRate,
    InstantDelta,
    Changes,
    Resets,
    Derivative,
    /// The seconds to look ahead.
    PredictLinear(f64),
    Last,
    Over(Aggregator),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Aggregator {
    Sum,
    Average,
    Min,
    Max,
    Count,
    Group,
    Deviation,
    Variance,
    Quantile(f64),
    Top(usize),
    Bottom(usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Math {
    Abs,
    Ceil,
    Floor,
    Round(f64),
    Clamp(f64, f64),
    Sqrt,
    Exp,
    Ln,
    Log2,
    Log10,
    Sign,
    /// These three read a value as seconds since 1970.
    Minute,
    Hour,
    DayOfWeek,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Matcher {
    pub key: String,
    pub text: String,
    pub is_pattern: bool,
    pub is_negated: bool,
}

/// `label_replace` has one source and a pattern. `label_join` has no pattern.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Relabel {
    pub target: String,
    pub sources: Vec<String>,
    pub pattern: Option<String>,
    /// The replacement, or the separator.
    pub text: String,
}

/// `by` and `on`, or `without` and `ignoring`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Grouping {
    Only(Vec<String>),
    AllBut(Vec<String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Binary {
    pub operator: Operator,
    pub left: Expression,
    pub right: Expression,
    pub pairing: Pairing,
    pub grouping: Grouping,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Pairing {
    /// The left side may be a scalar too.
    ScalarOnRight,
    ScalarOnLeft,
    OneToOne,
    /// Each has the labels to take from the side that has one series.
    ManyToOne(Vec<String>),
    OneToMany(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operator {
    Arithmetic(Arithmetic),
    Filter(Comparison),
    /// A comparison with `bool`.
    Test(Comparison),
    And,
    Or,
    Unless,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Power,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
}

impl Expression {
    pub(crate) fn children(&self) -> Vec<&Self> {
        match self {
            Self::Number(_) | Self::Time | Self::Nothing | Self::Select(..) => Vec::new(),
            Self::Recorded(inner, ..)
            | Self::Math(_, inner)
            | Self::Scalar(inner)
            | Self::Absent(inner, _)
            | Self::Relabel(inner, _)
            | Self::Aggregate(_, _, inner) => vec![inner],
            Self::Binary(binary) => vec![&binary.left, &binary.right],
        }
    }

    /// Whether any part of it gives this label a value of its own.
    pub(crate) fn sets_label(&self, key: &str) -> bool {
        let is_set_here = match self {
            Self::Recorded(_, labels, _) | Self::Absent(_, labels) => {
                labels.iter().any(|(own, _)| own == key)
            }
            Self::Relabel(_, relabel) => relabel.target == key,
            _ => false,
        };
        is_set_here || self.children().into_iter().any(|child| child.sets_label(key))
    }

    pub(crate) fn selectors(&self) -> Vec<&Selector> {
        match self {
            Self::Select(selector, _) => vec![selector],
            other => other.children().into_iter().flat_map(Self::selectors).collect(),
        }
    }
}

impl Selector {
    pub(crate) fn starts_with_any(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.series.starts_with(prefix))
    }

    pub(crate) fn is_of_groups(&self) -> bool {
        self.series.contains("consumergroup_") || self.series.contains(".consumer_group.")
    }

    pub(crate) fn history(&self) -> Duration {
        /// No interval that suits rules is longer than this.
        const ONE_ROUND: Duration = Duration::from_secs(120);
        self.window.map_or(Duration::ZERO, |it| it.range.unwrap_or(ONE_ROUND) + it.offset)
    }
}

impl Grouping {
    pub(crate) fn keeps(&self, key: &str) -> bool {
        match self {
            Self::Only(keys) => keys.iter().any(|each| each == key),
            Self::AllBut(keys) => keys.iter().all(|each| each != key),
        }
    }
}

impl Arithmetic {
    pub(crate) fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Modulo => left % right,
            Self::Power => left.powf(right),
        }
    }
}

impl Comparison {
    pub(crate) fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Above => left > right,
            Self::AtLeast => left >= right,
            Self::Below => left < right,
            Self::AtMost => left <= right,
        }
    }

    /// The same comparison, with its two sides swapped.
    pub(crate) fn mirrored(self) -> Self {
        match self {
            Self::Above => Self::Below,
            Self::AtLeast => Self::AtMost,
            Self::Below => Self::Above,
            Self::AtMost => Self::AtLeast,
            Self::Equal | Self::NotEqual => self,
        }
    }
}

/// As in Prometheus, a pattern must match the whole text.
pub(crate) fn whole_match(pattern: &str) -> Result<Regex, regex_lite::Error> {
    const MAX_BYTES: usize = 256 << 10;
    RegexBuilder::new(&format!("^(?s:{pattern})$")).size_limit(MAX_BYTES).build()
}
