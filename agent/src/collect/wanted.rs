//! Decides what a round reads: the exported series, those of the policies, and their inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::catalog::Catalog;
use crate::{
    config::Export,
    model::{Extras, ReadPlan, RequestList},
    series::{Labels, Scope},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct WantedSeries {
    series: BTreeMap<Arc<str>, SeriesDemand>,
    pub export: Export,
    pub extras: Extras,
    /// The most beans that may be read for the series that have jmx_exporter's names.
    pub max_exporter_beans: usize,
    /// Each of these series is read as an input, for these topics at least.
    pub added: BTreeMap<&'static str, Topics>,
    /// Each of these series is not read for these topics, unless they are `added`.
    pub skipped: BTreeMap<&'static str, Topics>,
    /// What this round reads of each series that is on request.
    pub requested: BTreeMap<Arc<str>, Vec<Labels>>,
    /// Some requests for these series did not fit.
    pub cut_requests: Vec<Arc<str>>,
}

type Topics = Arc<BTreeSet<Arc<str>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct SeriesDemand {
    /// The series goes into the snapshot. Otherwise it is only an input to other series.
    kept: bool,
    /// A policy reads it. Export filters do not apply, because they must not hide a topic's faults.
    for_policy: bool,
    max_beans: usize,
}

impl WantedSeries {
    pub(super) fn new(catalog: &Catalog, export: &Export, plan: &ReadPlan) -> Self {
        let mut wanted = Self { export: export.clone(), extras: plan.extras(), ..Self::default() };
        wanted.extras.exporter_series.retain(|name| catalog.get(name).is_none());
        for entry in catalog.entries() {
            if entry.on_request {
                wanted.add_requests(&entry.metric.name, plan.requests(&entry.metric.name));
            } else if !entry.internal && export.wants_metric(&entry.metric) {
                let demand = SeriesDemand { kept: true, for_policy: false, max_beans: usize::MAX };
                wanted.add(catalog, &entry.metric.name, demand);
            }
        }
        let exported = wanted.clone();
        for declared in &plan.0 {
            let extra = declared.series.iter().filter(|name| !exported.contains(name)).count();
            let max_beans = declared.beans / extra.max(1);
            let demand = SeriesDemand { kept: true, for_policy: true, max_beans };
            for name in &declared.series {
                wanted.add(catalog, name, demand);
            }
            if !declared.extras.exporter_series.is_empty() {
                let all = wanted.max_exporter_beans.saturating_add(declared.beans);
                wanted.max_exporter_beans = all.min(export.max_series);
            }
        }
        wanted
    }

    /// The series is read for what the export admits, but stays out of the snapshot.
    pub(super) fn add_input(&mut self, catalog: &Catalog, name: &str) {
        let demand = SeriesDemand { kept: false, for_policy: false, max_beans: usize::MAX };
        self.add(catalog, name, demand);
    }

    /// The series is read whole, for a policy that gets it under another name.
    pub(super) fn add_input_of_policy(&mut self, catalog: &Catalog, name: &str) {
        let demand =
            SeriesDemand { kept: false, for_policy: true, max_beans: self.max_exporter_beans };
        self.add(catalog, name, demand);
    }

    fn add_requests(&mut self, name: &Arc<str>, list: RequestList) {
        if list.is_cut {
            self.cut_requests.push(name.clone());
        }
        if !list.labels.is_empty() {
            self.requested.insert(name.clone(), list.labels);
        }
    }

    /// Takes a requested series out of this round, and returns what was asked of it.
    pub(super) fn postpone(&mut self, name: &str) -> Option<Vec<Labels>> {
        let requests = self.requested.remove(name)?;
        self.series.remove(name);
        Some(requests)
    }

    fn add(&mut self, catalog: &Catalog, name: &str, demand: SeriesDemand) {
        let Some(entry) = catalog.get(name) else { return };
        if entry.on_request && self.requests(name).is_empty() {
            return;
        }
        let max_beans = match entry.metric.scope {
            Scope::Broker => usize::MAX,
            _ => demand.max_beans.min(self.export.max_series),
        };
        let own = self.series.entry(entry.metric.name.clone()).or_default();
        own.kept |= demand.kept;
        own.for_policy |= demand.for_policy;
        own.max_beans = own.max_beans.max(max_beans);
        // A broker-wide figure that left some topics out would be false.
        let for_policy = demand.for_policy || entry.metric.scope == Scope::Broker;
        for need in &entry.needs {
            self.add(catalog, need, SeriesDemand { kept: false, for_policy, ..demand });
        }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.series.contains_key(name) || self.added.contains_key(name)
    }

    /// The labels for which policies asked for an on-request series, the worst first.
    /// An empty set of labels asks for all of it.
    pub(super) fn requests(&self, name: &str) -> &[Labels] {
        self.requested.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn admits(&self, name: &str, labels: &Labels) -> bool {
        self.label_filter(name)(labels)
    }

    /// Returns a test of whether the series with given labels should be read.
    pub(super) fn label_filter(&self, name: &str) -> impl Fn(&Labels) -> bool {
        let demand = self.series.get(name);
        let added = self.added.get(name);
        let skipped = self.skipped.get(name);
        let requested = self.requested.get(name);
        move |labels| {
            if requested.is_some_and(|requests| !labels.is_covered_by(requests)) {
                return false;
            }
            let listed = |list: Option<&Topics>| {
                list.is_some_and(|list| labels.get("topic").is_none_or(|it| list.contains(it)))
            };
            let wanted =
                |demand: &SeriesDemand| demand.for_policy || self.export.wants_labels(labels);
            listed(added) || (demand.is_some_and(wanted) && !listed(skipped))
        }
    }

    pub(super) fn keeps(&self, name: &str) -> bool {
        self.series.get(name).is_some_and(|demand| demand.kept)
    }

    pub(super) fn is_read_by_policy(&self, name: &str) -> bool {
        self.series.get(name).is_some_and(|demand| demand.for_policy)
    }

    pub(super) fn max_beans(&self, name: &str) -> usize {
        let added = if self.added.contains_key(name) { self.export.max_series } else { 0 };
        self.series.get(name).map_or(0, |demand| demand.max_beans).max(added)
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::model::Demand;

    fn wanted(export: &str, series: &[&str], max_beans: usize) -> WantedSeries {
        let series = series.iter().map(|&name| name.into()).collect();
        let plan = ReadPlan(vec![Demand { series, beans: max_beans, ..Demand::default() }]);
        WantedSeries::new(&Catalog::built_in(), &toml::from_str(export).unwrap(), &plan)
    }

    #[test]
    fn detail_is_read_only_if_it_is_exported_or_declared() {
        let name = "kafka.partition.replicas_in_sync";
        assert!(!wanted("", &[], 0).contains(name));
        assert!(wanted("partitions = true", &[], 0).keeps(name));
        let sizes = wanted("partitions = ['kafka.log.s?ze']", &[], 0);
        assert!(sizes.keeps("kafka.log.size") && !sizes.contains(name));
        assert!(wanted("", &[name], 10).keeps(name));
    }

    #[test]
    fn a_series_on_request_is_read_for_its_requests_alone() {
        let name = "kafka.partition.oldest.age";
        assert!(!wanted("partitions = true", &[name], 10).contains(name));

        let orders = Labels::new([("topic", "orders")]);
        let plan = ReadPlan(vec![Demand::requesting(name, [orders.clone()])]);
        let wanted = WantedSeries::new(&Catalog::built_in(), &Export::default(), &plan);
        assert!(wanted.keeps(name));
        assert_eq!(wanted.requests(name), [orders]);
        let admits = |it| wanted.admits(name, &Labels::new([("topic", it), ("partition", "0")]));
        assert!(admits("orders") && !admits("other"));
    }

    #[test]
    fn an_input_stays_out_of_the_snapshot() {
        let wanted = wanted("", &[], 0);
        assert!(wanted.contains("kafka.replica.online") && !wanted.keeps("kafka.replica.online"));
    }

    #[test]
    fn a_policys_beans_are_shared_among_what_only_it_reads() {
        let series = ["kafka.partition.replicas_in_sync", "kafka.fetcher.lag", "kafka.topic.io"];
        assert_eq!(series.map(|name| wanted("", &series, 100).max_beans(name)), [50, 50, 50_000]);
    }

    #[test]
    fn an_input_can_be_read_for_some_topics_only() {
        let (name, mut wanted) = ("kafka.log.segment.count", wanted("", &[], 0));
        wanted.added.insert(name, Arc::new(["orders".into()].into()));
        let admits = |topic| wanted.admits(name, &Labels::new([("topic", topic)]));
        assert!(admits("orders") && !admits("other") && !wanted.keeps(name));
    }

    #[test]
    fn an_export_filter_hides_nothing_from_a_policy() {
        let (filter, noise) = ("topics.exclude = ['tmp-*']", Labels::new([("topic", "tmp-1")]));
        assert!(!wanted(filter, &[], 0).admits("kafka.topic.message.count", &noise));
        let declared = wanted(filter, &["kafka.topic.message.count"], 0);
        assert!(declared.admits("kafka.topic.message.count", &noise));
    }
}
