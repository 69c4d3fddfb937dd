//! The topics that have a replica here. They change seldom, so they are not read every round.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    collect::{
        KafkaRound, Round, SourceOutput,
        broker_log::mask,
        changes::{TopicOverrides, Topics},
    },
    kafka::{Each, Error, LogDir, PartitionId, Replica, Result, Settings, Topic},
    model::TopicSettings,
    series::{Gap, Labels, Reading, Timestamp},
};

/// JMX does not show a changed setting, so a change is noticed only after this time.
const REFRESH: Duration = Duration::from_secs(60);
/// History tells of a change to any setting of up to this many topics. For more, that costs too much.
const TOPICS_WITH_ALL_KEYS: usize = 200;

#[derive(Default)]
pub(crate) struct Topology {
    pub dirs: Vec<LogDir>,
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub settings: Arc<TopicSettings>,
    /// The partitions that have a replica here, and those of them that are led here. Both are sorted.
    pub hosted: Vec<PartitionId>,
    pub led: Vec<PartitionId>,
    /// This is when those were read, with the counts of replicas and of leaders at that time.
    placed: Option<(Timestamp, [Option<f64>; 2])>,
    factors: Option<Reading>,
    /// This is when it was read, with the counts of replicas and of leaders at that time.
    read: Option<(Timestamp, [Option<f64>; 2])>,
    settings_read_at: Option<Timestamp>,
    /// The keys that policies had declared when the settings were read.
    declared_keys: BTreeSet<String>,
    /// An ACL keeps the agent from listing the log dirs.
    pub(super) may_not_list: bool,
    refused_topic: Option<Error>,
    refused_settings: Option<Error>,
    /// These wait to be taken by the source of changes. The first is what `topics` was, and when.
    pub(super) replaced: Option<(Timestamp, Topics)>,
    pub(super) overrides: Option<TopicOverrides>,
}

impl Topology {
    pub(in crate::collect) fn is_due(&self, round: &Round) -> bool {
        let counts = round.readings.replica_counts();
        self.read.is_none_or(|(at, then)| then != counts || round.at.since(at) >= REFRESH)
    }

    /// Makes it due in the next round.
    pub(super) fn expire(&mut self) {
        self.read = None;
    }

    pub(super) fn placed_at(&self) -> Option<Timestamp> {
        self.placed.map(|(at, _)| at)
    }

    /// Why `hosted` and `led` may lack partitions.
    pub(super) fn gap(&self, round: &Round) -> Option<Gap> {
        let is_current =
            self.placed.is_some_and(|(_, then)| then == round.readings.replica_counts());
        match &self.refused_topic {
            Some(Error::Denied(_)) => Some(Gap::Forbidden),
            _ if !is_current && self.may_not_list => Some(Gap::Forbidden),
            None if is_current => None,
            _ => Some(Gap::Unreadable),
        }
    }

    /// If it is due, `dirs` must list their replicas. Without them, the settings of the topics that
    /// are known here are still kept current.
    pub(super) async fn refresh(
        &mut self,
        round: &KafkaRound<'_>,
        dirs: Option<&[LogDir]>,
    ) -> Result<SourceOutput> {
        let settings_are_old =
            self.settings_read_at.is_some_and(|at| round.at.since(at) >= REFRESH);
        if self.is_due(round) && self.settings.gap.is_none() {
            // New topics may exist. The gap stays if a request below fails or times out.
            Arc::make_mut(&mut self.settings).gap = Some(Gap::Unreadable);
        }
        match dirs {
            Some(dirs) if self.is_due(round) => {
                self.read_placement(round, dirs).await?;
                let lists_all = dirs.iter().all(|dir| dir.error.is_none());
                self.read_settings(round, lists_all).await?;
                self.read = Some((round.at, round.readings.replica_counts()));
            }
            None if settings_are_old => self.read_settings(round, false).await?,
            Some(_) if self.declared_keys != round.wanted.extras.topic_keys => {
                self.read_settings(round, self.settings.gap.is_none()).await?;
            }
            _ => {}
        }
        let mut output = SourceOutput::default();
        if let Some(error) = self.refused_topic.as_ref().or(self.refused_settings.as_ref()) {
            output = SourceOutput::warning(format!("cannot read some topics: {error}"));
        }
        if dirs.is_some() {
            output.readings.extend(self.factors.clone());
        }
        Ok(output)
    }

    /// Returns the replication factors as the beans would give them, or `None` if any is unknown.
    /// Only the topic label is used, so the replicas of a topic share their labels.
    fn factors(&self, round: &Round) -> Option<Reading> {
        if self.dirs.is_empty() {
            return None;
        }
        let here = round.node.node_id?;
        let replicas = self.dirs.iter().flat_map(|dir| &dir.replicas).filter(|each| !each.future);
        let labels = self.topics.keys().map(|name| (name, Labels::new([("topic", name.clone())])));
        let labels = BTreeMap::from_iter(labels);
        let factors = replicas.map(|Replica { partition: id, .. }| {
            let partition = self.topics.get(&id.topic)?.partitions.get(&id.index)?;
            let factor = if partition.leader == Some(here) { partition.replicas.len() } else { 0 };
            Some((labels.get(&id.topic)?.clone(), factor as f64))
        });
        Some(round.complete("kafka.replica.factor", factors.collect::<Option<Vec<_>>>()?))
    }

    async fn read_placement(&mut self, round: &KafkaRound<'_>, dirs: &[LogDir]) -> Result<()> {
        let topics = round.client.topics(Some(&topic_names(dirs))).await?;
        self.refused_topic = topics.values().find_map(|topic| topic.as_ref().err()).cloned();
        let topics = topics.into_iter().filter_map(|(name, each)| Some((name, each.ok()?)));
        let before = std::mem::replace(&mut self.topics, topics.collect());
        self.replaced = self.placed_at().map(|at| (at, before));
        self.dirs = dirs.to_vec();
        self.factors = self.factors(round);
        if let Some(here) = round.node.node_id {
            self.list_partitions(here);
            self.placed = Some((round.at, round.readings.replica_counts()));
        }
        Ok(())
    }

    fn list_partitions(&mut self, here: i32) {
        self.hosted.clear();
        self.led.clear();
        for (name, topic) in &self.topics {
            for (&index, partition) in &topic.partitions {
                if partition.replicas.contains(&here) && !partition.offline.contains(&here) {
                    self.hosted.push(PartitionId::new(name.clone(), index));
                }
                if partition.leader == Some(here) {
                    self.led.push(PartitionId::new(name.clone(), index));
                }
            }
        }
    }

    /// `lists_all` is whether `self.dirs` is known to list every replica here.
    async fn read_settings(&mut self, round: &KafkaRound<'_>, lists_all: bool) -> Result<()> {
        let names = topic_names(&self.dirs);
        let declared = &round.wanted.extras.topic_keys;
        let kept =
            [TopicSettings::KEYS, &Vec::from_iter(declared.iter().map(String::as_str))].concat();
        let keys = if names.len() <= TOPICS_WITH_ALL_KEYS { &[][..] } else { &kept };
        let settings = round.client.topic_settings(&names, keys).await?;
        self.declared_keys.clone_from(declared);
        self.overrides = Some(TopicOverrides::new(&settings, keys.is_empty()));
        self.refused_settings = settings.values().find_map(|each| each.as_ref().err()).cloned();
        self.settings = Arc::new(known_settings(settings, &kept, lists_all));
        self.settings_read_at = Some(round.at);
        Ok(())
    }
}

fn topic_names(dirs: &[LogDir]) -> Vec<&str> {
    let replicas = dirs.iter().flat_map(|dir| &dir.replicas);
    Vec::from_iter(BTreeSet::from_iter(replicas.map(|replica| &*replica.partition.topic)))
}

fn known_settings(
    replies: Each<Arc<str>, Settings>,
    keys: &[&str],
    lists_all: bool,
) -> TopicSettings {
    let mut known = BTreeMap::new();
    let mut gap = if lists_all { None } else { Some(Gap::Unreadable) };
    for (name, reply) in replies {
        match reply {
            Ok(settings) => {
                let kept = settings.into_iter().filter(|(key, _)| keys.contains(&&**key));
                let values = kept.filter_map(|(key, it)| {
                    // A key that a policy declares may have any text, even a login.
                    let is_usual = TopicSettings::KEYS.contains(&&*key);
                    Some((
                        key,
                        it.value.map(|text| if is_usual { text } else { mask(&text).into() })?,
                    ))
                });
                known.insert(name.to_string(), values.collect());
            }
            Err(Error::Denied(_)) => gap = Some(Gap::Forbidden),
            Err(_) => gap = gap.or(Some(Gap::Unreadable)),
        }
    }
    TopicSettings { known, gap }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Acl;

    #[test]
    fn a_topic_that_was_not_read_is_unknown_rather_than_absent() {
        let hidden = |error: Option<Error>, lists_all| {
            let mut replies = Each::from([("open".into(), Ok(Settings::new()))]);
            replies.extend(error.map(|error| ("hidden".into(), Err(error))));
            let settings = known_settings(replies, TopicSettings::KEYS, lists_all);
            assert_eq!(settings.lookup("open", "retention.ms"), Ok(None));
            settings.lookup("hidden", "retention.ms").err()
        };
        let denied = Error::Denied(Acl::DescribeTopicConfigs("hidden".into()));
        assert_eq!(hidden(None, true), None);
        assert_eq!(hidden(None, false), Some(Gap::Unreadable));
        assert_eq!(hidden(Some(Error::Failed(-1)), true), Some(Gap::Unreadable));
        assert_eq!(hidden(Some(denied), true), Some(Gap::Forbidden));
    }
}
