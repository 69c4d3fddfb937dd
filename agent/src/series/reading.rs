use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Labels, Metric};

/// One round's values for one name.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub metric: Arc<Metric>,
    pub coverage: Coverage,
    /// Why series are missing, if the coverage is partial.
    pub cause: Gap,
    /// Finite, one for each label set. A counter's is its increase since it was last read.
    pub values: Vec<(Labels, f64)>,
    /// For a series that is on request, the requests that this answers. The values and the
    /// coverage then say nothing about other labels.
    pub answered: Option<Vec<Labels>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    /// A series without a value does not exist. With no values at all: absent by design.
    Complete,
    /// A series without a value may exist: it could not be read, or was cut.
    Partial,
}

/// Why something that may exist is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Gap {
    /// The broker gave no value.
    #[default]
    Unreadable,
    /// It was left out to stay within a limit.
    Cut,
    /// The agent's Kafka user is not allowed to see it.
    Forbidden,
    /// The agent is not set up to collect it.
    NotCollected,
    /// It is read only on request, and no request for all of it has been answered.
    NotRequested,
}

impl Reading {
    pub fn new(
        metric: &Arc<Metric>,
        coverage: Coverage,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) -> Self {
        let values = values.into_iter().collect();
        Self { metric: metric.clone(), coverage, cause: Gap::Unreadable, values, answered: None }
    }

    pub fn complete(metric: &Arc<Metric>, values: impl IntoIterator<Item = (Labels, f64)>) -> Self {
        Self::new(metric, Coverage::Complete, values)
    }

    pub fn single(metric: &Arc<Metric>, value: f64) -> Self {
        Self::complete(metric, [(Labels::default(), value)])
    }

    pub fn unreadable(metric: &Arc<Metric>) -> Self {
        Self::new(metric, Coverage::Partial, [])
    }

    /// Says that series are missing, and why.
    pub fn mark_partial(&mut self, cause: Gap) {
        self.coverage = Coverage::Partial;
        self.cause = cause;
    }

    /// Makes this the answer to those of the requests, or the parts of them, that it covers.
    pub fn keep_requested(&mut self, requests: &[Labels]) {
        let mut answered = requests.to_vec();
        if let Some(earlier) = self.answered.take() {
            answered.retain(|request| request.is_covered_by(&earlier));
            let is_part = |it: &Labels| it.is_covered_by(requests) && !requests.contains(it);
            answered.extend(earlier.into_iter().filter(is_part));
        }
        self.values.retain(|(labels, _)| labels.is_covered_by(&answered));
        self.answered = Some(answered);
    }

    /// Why series are missing, if any are.
    pub fn gap(&self) -> Option<Gap> {
        (self.coverage == Coverage::Partial).then_some(self.cause)
    }

    pub fn is_unreadable(&self) -> bool {
        self.coverage == Coverage::Partial && self.values.is_empty()
    }
}
