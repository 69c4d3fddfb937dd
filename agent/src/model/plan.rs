use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{RequestList, Requests};

/// What the loaded policies need read. It is handed to the next round's collection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadPlan(pub Vec<Demand>);

/// What one policy needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub series: Vec<Arc<str>>,
    /// Its longest window.
    pub history: Duration,
    /// In place of `history`, for the series named.
    pub histories: BTreeMap<Arc<str>, Duration>,
    /// The most beans that may be read for it alone, beyond those that are exported anyway.
    pub beans: usize,
    /// What its last evaluation asked for. A series that is on request is read for nothing else.
    pub requests: Requests,
}

#[cfg(test)]
impl Demand {
    pub fn requesting(name: &str, labels: impl IntoIterator<Item = crate::series::Labels>) -> Self {
        let list = RequestList { labels: labels.into_iter().collect(), is_cut: false };
        let requests = [(name.into(), list)].into();
        Self { series: vec![name.into()], beans: usize::MAX, requests, ..Self::default() }
    }
}

impl ReadPlan {
    /// How much history of `name` the policies need.
    pub fn history(&self, name: &str) -> Duration {
        let readers =
            self.0.iter().filter(|demand| demand.series.iter().any(|each| &**each == name));
        let needed = readers.map(|demand| *demand.histories.get(name).unwrap_or(&demand.history));
        needed.max().unwrap_or_default()
    }

    /// What all policies together ask for of `name`.
    pub fn requests(&self, name: &str) -> RequestList {
        RequestList::merge(&Vec::from_iter(self.0.iter().filter_map(|it| it.requests.get(name))))
    }
}
