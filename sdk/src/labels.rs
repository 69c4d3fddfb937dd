use std::fmt;

use serde::{Deserialize, Serialize};

/// A set of labels, sorted by key.
///
/// ```
/// # use brokerguard_sdk::Labels;
/// let partition = Labels::from([("topic", "orders")]).with("partition", 3);
/// assert_eq!(partition.get("partition"), Some("3"));
/// assert!(partition.includes(&partition.only(["topic"])));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Labels(pub(crate) Vec<(String, String)>);

impl Labels {
    /// No labels at all.
    pub const NONE: Self = Self(Vec::new());

    /// Adds a label, or replaces its value.
    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        match self.0.binary_search_by(|(own, _)| own.as_str().cmp(key)) {
            Ok(index) => self.0[index].1 = value.to_string(),
            Err(index) => self.0.insert(index, (key.to_owned(), value.to_string())),
        }
        self
    }

    /// Returns the value of one label.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    /// Iterates over the keys and values, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether every label of `other` is here too, with the same value.
    pub fn includes(&self, other: &Labels) -> bool {
        other.0.iter().all(|pair| self.0.contains(pair))
    }

    /// Returns only the labels that have one of these keys.
    pub fn only<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Labels {
        keys.into_iter().filter_map(|key| Some((key, self.get(key)?))).collect()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::NONE, |labels, (key, value)| labels.with(key, value))
    }
}

impl<const N: usize> From<[(&str, &str); N]> for Labels {
    fn from(pairs: [(&str, &str); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl From<&Labels> for Labels {
    fn from(labels: &Labels) -> Self {
        labels.clone()
    }
}
