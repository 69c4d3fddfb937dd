//! The topics that have a replica here. They change seldom, so they are not read every round.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    collect::{Found, Round},
    kafka::{Client, Error, LogDir, Replica, Settings, Topic},
    model::TopicSettings,
    series::{Labels, Reading, Timestamp},
};

/// What bears on a policy's judgement. All of a topic's settings would take ten times the memory.
const KEYS: &[&str] = &[
    "cleanup.policy",
    "local.retention.bytes",
    "local.retention.ms",
    "min.insync.replicas",
    "remote.copy.lag.bytes",
    "remote.copy.lag.ms",
    "remote.log.copy.disable",
    "remote.storage.enable",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
    "unclean.leader.election.enable",
];

/// A changed setting leaves no sign in JMX, so it is seen only this late.
const REFRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Topology {
    pub dirs: Vec<LogDir>,
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub settings: Arc<TopicSettings>,
    factors: Option<Reading>,
    /// When it was read, and the counts of replicas and of leaders here at that time.
    read: Option<(Timestamp, [Option<f64>; 2])>,
    warnings: Vec<String>,
}

impl Topology {
    pub(in crate::collect) fn is_due(&self, round: Round) -> bool {
        let counts = round.readings.replica_counts();
        self.read.is_none_or(|(at, then)| then != counts || round.at.since(at) >= REFRESH)
    }

    /// If it is due, `dirs` must list their replicas.
    pub(super) async fn refresh(
        &mut self,
        client: &Client,
        round: Round<'_>,
        dirs: &[LogDir],
    ) -> Result<Found, Error> {
        if self.is_due(round) {
            let read = Some((round.at, round.readings.replica_counts()));
            *self = Self { read, ..Self::fetch(client, dirs).await? };
            self.factors = self.factors(round);
        }
        Ok(Found {
            readings: Vec::from_iter(self.factors.clone()),
            warnings: self.warnings.clone(),
        })
    }

    /// As the beans have them, or nothing if any is unknown. Only their topic is of use, so the
    /// replicas of one share their labels.
    fn factors(&self, round: Round) -> Option<Reading> {
        let here = round.node.node_id.filter(|_| !self.dirs.is_empty())?;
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

    async fn fetch(client: &Client, dirs: &[LogDir]) -> Result<Self, Error> {
        let replicas = dirs.iter().flat_map(|dir| &dir.replicas);
        let names: BTreeSet<_> = replicas.map(|replica| &*replica.partition.topic).collect();
        let names = Vec::from_iter(names);
        let (topics, settings) =
            tokio::try_join!(client.topics(Some(&names)), client.topic_settings(&names, KEYS))?;

        let refused = topics.values().filter_map(|topic| topic.as_ref().err());
        let mut refused = refused.chain(settings.values().filter_map(|each| each.as_ref().err()));
        let warning = refused.next().map(|error| format!("cannot read some topics: {error}"));
        let settings = settings
            .into_iter()
            .filter_map(|(name, each)| Some((name.to_string(), values(each.ok()?))));
        Ok(Self {
            topics: topics
                .into_iter()
                .filter_map(|(name, each)| Some((name, each.ok()?)))
                .collect(),
            settings: Arc::new(settings.collect()),
            dirs: dirs.to_vec(),
            factors: None,
            read: None,
            warnings: warning.into_iter().collect(),
        })
    }
}

fn values(settings: Settings) -> BTreeMap<String, String> {
    settings.into_iter().filter_map(|(key, setting)| Some((key, setting.value?))).collect()
}
