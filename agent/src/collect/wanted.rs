//! What a round reads: what is exported, what a policy declares, and what those are made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::catalog::Catalog;
use crate::{
    config::Export,
    model::ReadPlan,
    series::{Labels, Scope},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wanted {
    series: BTreeMap<Arc<str>, Want>,
    export: Export,
    /// By series: the topics that are read whoever else wants them, and those that are never read.
    added: BTreeMap<&'static str, Topics>,
    skipped: BTreeMap<&'static str, Topics>,
}

type Topics = Arc<BTreeSet<Arc<str>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Want {
    /// For its own sake, not only as an input.
    kept: bool,
    /// The export filters do not apply, since leaving a topic out of export must not hide its faults.
    judged: bool,
    beans: usize,
}

impl Wanted {
    pub(super) fn new(catalog: &Catalog, export: &Export, plan: &ReadPlan) -> Self {
        let mut wanted = Self { export: export.clone(), ..Self::default() };
        for entry in catalog.entries() {
            if !entry.internal && export.wants_metric(&entry.metric) {
                let want = Want { kept: true, judged: false, beans: usize::MAX };
                wanted.add(catalog, &entry.metric.name, want);
            }
        }
        let exported = wanted.clone();
        for demand in &plan.0 {
            let extra = demand.series.iter().filter(|name| !exported.contains(name)).count();
            let want = Want { kept: true, judged: true, beans: demand.beans / extra.max(1) };
            demand.series.iter().for_each(|name| wanted.add(catalog, name, want));
        }
        wanted
    }

    fn add(&mut self, catalog: &Catalog, name: &str, want: Want) {
        let Some(entry) = catalog.get(name) else { return };
        let beans = match entry.metric.scope {
            Scope::Broker => usize::MAX,
            _ => want.beans.min(self.export.max_series),
        };
        let own = self.series.entry(entry.metric.name.clone()).or_default();
        own.kept |= want.kept;
        own.judged |= want.judged;
        own.beans = own.beans.max(beans);
        // A broker-wide figure that left some topics out would be false.
        let judged = want.judged || entry.metric.scope == Scope::Broker;
        for need in &entry.needs {
            self.add(catalog, need, Want { kept: false, judged, ..want });
        }
    }

    /// Reads `name` as an input, for these topics at least.
    pub(super) fn add_topics(&mut self, name: &'static str, topics: &Topics) {
        self.added.insert(name, topics.clone());
    }

    pub(super) fn skip_topics(&mut self, name: &'static str, topics: &Topics) {
        self.skipped.insert(name, topics.clone());
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.series.contains_key(name) || self.added.contains_key(name)
    }

    /// Whether one series of a wanted name is worth reading.
    pub(super) fn admits(&self, name: &str, labels: &Labels) -> bool {
        self.admission(name)(labels)
    }

    /// The same, for many series of one name.
    pub(super) fn admission(&self, name: &str) -> impl Fn(&Labels) -> bool {
        let (want, added, skipped) =
            (self.series.get(name), self.added.get(name), self.skipped.get(name));
        move |labels| {
            let listed = |list: Option<&Topics>| {
                list.is_some_and(|list| labels.get("topic").is_none_or(|it| list.contains(it)))
            };
            let wanted = |want: &Want| want.judged || self.export.wants_labels(labels);
            listed(added) || (want.is_some_and(wanted) && !listed(skipped))
        }
    }

    pub(super) fn keeps(&self, name: &str) -> bool {
        self.series.get(name).is_some_and(|want| want.kept)
    }

    /// The most beans that may be read for a name.
    pub(super) fn beans(&self, name: &str) -> usize {
        let added = if self.added.contains_key(name) { self.export.max_series } else { 0 };
        self.series.get(name).map_or(0, |want| want.beans).max(added)
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::model::Demand;

    fn wanted(export: &str, series: &[&str], beans: usize) -> Wanted {
        let series = series.iter().map(|&name| name.into()).collect();
        let plan = ReadPlan(vec![Demand { series, beans, ..Demand::default() }]);
        Wanted::new(&Catalog::built_in(), &toml::from_str(export).unwrap(), &plan)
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
    fn an_input_is_read_but_not_kept() {
        let wanted = wanted("", &[], 0);
        assert!(wanted.contains("kafka.replica.online") && !wanted.keeps("kafka.replica.online"));
    }

    #[test]
    fn a_policys_beans_are_shared_among_what_only_it_reads() {
        let series = ["kafka.partition.replicas_in_sync", "kafka.fetcher.lag", "kafka.topic.io"];
        assert_eq!(series.map(|name| wanted("", &series, 100).beans(name)), [50, 50, 50_000]);
    }

    #[test]
    fn an_input_can_be_read_for_some_topics_only() {
        let (name, mut wanted) = ("kafka.log.segment.count", wanted("", &[], 0));
        wanted.add_topics(name, &Arc::new(["orders".into()].into()));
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
