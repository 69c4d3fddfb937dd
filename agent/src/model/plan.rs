use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Bean, RequestList, Requests};
use crate::series::Retention;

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
    /// The series of which it needs every point, and for how long.
    pub every_point: BTreeMap<Arc<str>, Duration>,
    pub extras: Arc<Extras>,
    /// The most beans that may be read for it alone, beyond those that are exported anyway.
    pub beans: usize,
    /// What its last evaluation asked for. A series that is on request is read for nothing else.
    pub requests: Requests,
}

/// What the agent collects only because a policy declares it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub beans: Vec<Bean>,
    /// The series that have jmx_exporter's names.
    pub exporter_series: BTreeSet<Arc<str>>,
    pub topic_keys: BTreeSet<String>,
    pub broker_keys: BTreeSet<String>,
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
    pub fn retention(&self, name: &str) -> Retention {
        let readers =
            self.0.iter().filter(|demand| demand.series.iter().any(|each| &**each == name));
        let needed = readers.map(|demand| *demand.histories.get(name).unwrap_or(&demand.history));
        let whole = self.0.iter().filter_map(|demand| demand.every_point.get(name).copied());
        Retention {
            thinned: needed.max().unwrap_or_default(),
            every_point: whole.max().unwrap_or_default(),
        }
    }

    /// Those of all policies together. Several policies may declare the same bean.
    pub fn extras(&self) -> Extras {
        let mut all = Extras::default();
        for own in self.0.iter().map(|demand| &demand.extras) {
            let known = all.beans.len();
            for bean in &own.beans {
                if all.beans[..known].iter().all(|other| other.name != bean.name) {
                    all.beans.push(bean.clone());
                }
            }
            all.exporter_series.extend(own.exporter_series.iter().cloned());
            all.topic_keys.extend(own.topic_keys.iter().cloned());
            all.broker_keys.extend(own.broker_keys.iter().cloned());
        }
        all
    }

    /// What all policies together ask for of `name`.
    pub fn requests(&self, name: &str) -> RequestList {
        RequestList::merge(&Vec::from_iter(self.0.iter().filter_map(|it| it.requests.get(name))))
    }
}
