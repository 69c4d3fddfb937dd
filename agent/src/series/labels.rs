use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A set of labels, sorted by key. Cloning one is cheap, and its text is never altered.
#[derive(Clone, Debug, Default, Eq, PartialOrd, Ord)]
pub struct Labels(Arc<[(Arc<str>, Arc<str>)]>);

impl Labels {
    /// Of two values for one key, the later wins.
    pub fn new<K: Into<Arc<str>>, V: Into<Arc<str>>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let mut pairs: Vec<(Arc<str>, Arc<str>)> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.reverse();
        pairs.sort_by(|(a, _), (b, _)| a.cmp(b));
        pairs.dedup_by(|(a, _), (b, _)| a == b);
        Self(pairs.into())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| ***name == *key).map(|(_, value)| &**value)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Arc<str>)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every label of `other` is here too, with the same value.
    pub fn includes(&self, other: &Labels) -> bool {
        other.0.iter().all(|pair| self.0.contains(pair))
    }

    /// Whether one of these requests asks for all series that have these labels.
    pub fn is_covered_by(&self, requests: &[Labels]) -> bool {
        requests.iter().any(|request| self.includes(request))
    }

    pub fn only(&self, keys: &[impl AsRef<str>]) -> Labels {
        let kept = self.0.iter().filter(|(key, _)| keys.iter().any(|each| each.as_ref() == &**key));
        Self(kept.cloned().collect())
    }
}

/// Sources hand in the very same set round after round, so its text is seldom compared.
impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// `{key="value", ...}` with the values escaped, or nothing at all for no labels.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (key, value)) in self.iter().enumerate() {
            write!(f, "{}{}={value:?}", if index == 0 { "{" } else { ", " }, key.escape_debug())?;
        }
        f.write_str(if self.is_empty() { "" } else { "}" })
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::<String, String>::deserialize(deserializer).map(Self::new)
    }
}
