//! `clear-replication-throttle` deletes what a reassignment has left behind: the lists of throttled
//! replicas that cover this broker, and the rates of the brokers that hold those topics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    irreversible::ChangeError,
    spec::{KindSpec, PlanContext, PlanError},
};
use crate::{
    kafka::{self, Acl, SettingSource, Settings},
    model::{
        Proposal,
        text::{quoted, shortened},
    },
    remedy::{
        Cluster, KafkaTools,
        lease::step::READ_BACK,
        target::{broker_config, demotion::METADATA_LAG},
    },
    series::{Query, Timestamp},
};

pub(crate) const RATES: [&str; 2] =
    ["follower.replication.throttled.rate", "leader.replication.throttled.rate"];
pub(crate) const LISTS: [&str; 2] =
    ["follower.replication.throttled.replicas", "leader.replication.throttled.replicas"];
/// One approval clears this many topics. The next proposal has the rest.
const MAX_TOPICS: usize = 200;

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |_, _| Ok(None),
    value_is_rate: false,
    also_allowed_by: &[],
    queries: || {
        vec![Query { name: "kafka.topic.replication.throttled".into(), ..Query::default() }]
    },
    acls: || vec![Acl::AlterClusterConfigs, Acl::AlterTopicConfigs("*".into())],
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClearError {
    #[error("{0} is being reassigned, and may need the throttle")]
    Reassigning(kafka::PartitionId),
    #[error("no topic on this broker has a list of throttled replicas")]
    NoThrottle,
}

/// By key.
type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Throttle {
    lists: BTreeMap<Arc<str>, Values>,
    rates: BTreeMap<i32, Values>,
}

pub(super) async fn find(context: &PlanContext<'_, impl Cluster>) -> Result<Throttle, PlanError> {
    let cluster = context.cluster;
    require_no_move(cluster).await?;
    let topics =
        BTreeSet::from_iter(context.rows(0).iter().filter_map(|(row, _)| row.get("topic")));
    let is_all = topics.len() <= MAX_TOPICS;
    let topics = Vec::from_iter(topics.into_iter().take(MAX_TOPICS));
    let mut brokers = BTreeSet::new();
    // Without a rate, the remaining lists would never be reported.
    if is_all && !topics.is_empty() {
        let partitions = cluster.partitions(&topics).await?.into_values();
        brokers.extend(partitions.flat_map(|partition| partition.replicas));
        brokers = &brokers & &cluster.live_brokers().await?;
    }
    let throttle = read(cluster, &topics, brokers).await?;
    if throttle.lists.is_empty() {
        return Err(PlanError::refused(ClearError::NoThrottle));
    }
    Ok(throttle)
}

/// A default of the whole cluster is no leftover, since no tool sets one. It stays.
async fn read(
    cluster: &impl Cluster,
    topics: &[&str],
    brokers: BTreeSet<i32>,
) -> kafka::Result<Throttle> {
    let mut throttle = Throttle::default();
    for (topic, settings) in cluster.topic_settings(topics, &LISTS).await? {
        throttle.lists.insert(topic, overrides(&settings, LISTS, SettingSource::Topic));
    }
    for broker in brokers {
        let settings = cluster.broker_settings(broker, &RATES).await?;
        throttle.rates.insert(broker, overrides(&settings, RATES, SettingSource::Broker));
    }
    throttle.lists.retain(|_, values| !values.is_empty());
    throttle.rates.retain(|_, values| !values.is_empty());
    Ok(throttle)
}

fn overrides(settings: &Settings, keys: [&'static str; 2], level: SettingSource) -> Values {
    let each = keys.into_iter().filter_map(|key| {
        let setting = settings.get(key).filter(|setting| setting.source == level)?;
        Some((key, setting.value.clone()?))
    });
    each.collect()
}

async fn require_no_move(cluster: &impl Cluster) -> Result<(), PlanError> {
    let moving = cluster.moving().await?.into_iter().next();
    moving.map_or(Ok(()), |id| Err(PlanError::refused(ClearError::Reassigning(id))))
}

impl Throttle {
    pub(super) async fn clear(
        &self,
        cluster: &impl Cluster,
        deadline: Timestamp,
    ) -> Result<(), ChangeError> {
        let topics = Vec::from_iter(self.lists.keys().map(|topic| &**topic));
        require_no_move(cluster).await?;
        if cluster.now() > deadline {
            return Err(ChangeError::TooLate);
        }
        let deletions = LISTS.map(|key| (key, None));
        cluster.set_topic_settings(&topics, &deletions).await.map_err(ChangeError::Failed)?;
        for (&broker, values) in &self.rates {
            require_no_move(cluster).await.map_err(ChangeError::Interrupted)?;
            for key in values.keys() {
                cluster.set_setting(broker, key, None).await.map_err(ChangeError::Failed)?;
            }
        }

        let read_by = cluster.now() + READ_BACK;
        loop {
            if let Some(id) = cluster.moving().await.map_err(ChangeError::Failed)?.pop() {
                return Err(ChangeError::Collided(id));
            }
            let left = read(cluster, &topics, self.rates.keys().copied().collect()).await;
            if left.map_err(ChangeError::Failed)? == Self::default() {
                return Ok(());
            }
            if cluster.now() >= read_by {
                let stale = kafka::Error::Unapplied("a throttle is still set".into());
                return Err(ChangeError::Failed(stale));
            }
            cluster.sleep(METADATA_LAG / 4).await;
        }
    }

    pub(super) fn proposal(&self, tools: &KafkaTools) -> Proposal {
        let topics = self.lists.iter().map(|(topic, values)| {
            let flags = format!(" --entity-type topics --entity-name {}", quoted(topic));
            (format!("topic {topic}"), flags, values)
        });
        let brokers = self
            .rates
            .iter()
            .map(|(&id, values)| (format!("broker {id}"), broker_config::entity_flags(id), values));
        let mut proposal = Proposal::default();
        for (name, flags, values) in topics.chain(brokers) {
            let each = values.iter().map(|(key, value)| format!("{key}={}", shortened(value, 100)));
            proposal.changes.push(format!("Delete {} from {name}", itertools::join(each, " and ")));
            let keys = itertools::join(values.keys(), ",");
            proposal.commands.push(tools.alter_config(&flags, &keys, None::<&str>));
        }
        proposal
    }
}
