//! A result, and how much of it is certain.

use std::{collections::BTreeSet, rc::Rc};

use brokerguard_sdk::Unknown;

use super::LabelSet;

#[derive(Clone, Default)]
pub(crate) struct Vector {
    /// Each of them is certainly in the true result.
    pub samples: Vec<Sample>,
    /// Why the true result may have more samples, or other values.
    pub gap: Option<Rc<str>>,
    /// It is exact unless there is a gap.
    pub(super) bound: Bound,
    /// With a gap, these are certainly not in the true result.
    pub refuted: Vec<LabelSet>,
}

#[derive(Clone)]
pub(crate) struct Sample {
    pub labels: LabelSet,
    pub value: f64,
}

/// How the true values relate to those of the samples.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Bound {
    #[default]
    Exact,
    AtLeast,
    AtMost,
    Unsure,
}

impl Bound {
    /// What holds for the values of both.
    pub(super) fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact, only) | (only, Self::Exact) => only,
            _ if self == other => self,
            _ => Self::Unsure,
        }
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Self::AtLeast => Self::AtMost,
            Self::AtMost => Self::AtLeast,
            same => same,
        }
    }
}

impl Vector {
    pub(super) fn scalar(value: f64) -> Self {
        Self { samples: vec![Sample { labels: LabelSet::default(), value }], ..Self::default() }
    }

    pub(super) fn unknown(gap: Option<Rc<str>>) -> Self {
        Self { gap, ..Self::default() }
    }

    pub(super) fn into_scalar(self) -> Self {
        let value = if let [only] = &self.samples[..] { only.value } else { f64::NAN };
        let bound = if self.gap.is_some() { Bound::Unsure } else { Bound::Exact };
        Self { gap: self.gap, bound, ..Self::scalar(value) }
    }

    pub(super) fn absence(self, labels: LabelSet) -> Self {
        match (self.samples.is_empty(), self.gap) {
            (false, _) => Self::default(),
            (true, None) => {
                Self { samples: vec![Sample { labels, value: 1.0 }], ..Self::default() }
            }
            (true, gap) => Self::unknown(gap),
        }
    }

    pub(super) fn check_unique(self) -> Result<Self, Unknown> {
        let distinct = BTreeSet::from_iter(self.samples.iter().map(|sample| &sample.labels));
        if distinct.len() < self.samples.len() {
            return Err(Unknown::new(
                "two results have the same labels; keep what tells them apart",
            ));
        }
        Ok(self)
    }
}
