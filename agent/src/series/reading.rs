use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Labels, Metric};

/// One round's values for one name.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub metric: Arc<Metric>,
    pub coverage: Coverage,
    /// Finite, one for each label set. A counter's is its increase since it was last read.
    pub values: Vec<(Labels, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    /// A series without a value does not exist. With no values at all: absent by design.
    Complete,
    /// A series without a value may exist: it could not be read, or was cut.
    Partial,
}

impl Reading {
    pub fn new(
        metric: &Arc<Metric>,
        coverage: Coverage,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) -> Self {
        Self { metric: metric.clone(), coverage, values: values.into_iter().collect() }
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

    pub fn is_unreadable(&self) -> bool {
        self.coverage == Coverage::Partial && self.values.is_empty()
    }
}
