//! Reads and writes a target in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    cluster::Cluster,
    target::{Seen, Target, Value},
};
use crate::kafka::{Entity, Name, Partition, PartitionId, Quotas, Result, Setting, Source};

pub(super) const FETCH_RATE: &str = "remote.log.manager.fetch.max.bytes.per.second";

/// The moves are listed last, so that one which begins between the two reads is not missed.
pub(super) async fn read(cluster: &impl Cluster, target: &Target) -> Result<Seen> {
    let seen = read_value(cluster, target).await?;
    Ok(if target.is_order() { amid(&cluster.moving().await?, target, seen) } else { seen })
}

pub(super) fn amid(moving: &[PartitionId], target: &Target, seen: Seen) -> Seen {
    let is_moving = moving.iter().any(|id| Target::order(id) == *target);
    Seen { wait: is_moving.then_some("a reassignment is moving it").or(seen.wait), ..seen }
}

/// Whatever reassignment may be under way.
pub(super) async fn read_value(cluster: &impl Cluster, target: &Target) -> Result<Seen> {
    Ok(read_values(cluster, &[target]).await?.remove(0))
}

/// One for each target. All the partitions take one request, and so do all the quotas.
pub(super) async fn read_values(cluster: &impl Cluster, targets: &[&Target]) -> Result<Vec<Seen>> {
    let topics = BTreeSet::from_iter(targets.iter().filter_map(|target| match target {
        Target::Order { topic, .. } => Some(topic.as_str()),
        _ => None,
    }));
    let partitions = match topics.is_empty() {
        true => BTreeMap::new(),
        false => cluster.partitions(&Vec::from_iter(topics)).await?,
    };
    let quotas = match targets.iter().any(|target| matches!(target, Target::Quota { .. })) {
        true => cluster.quotas().await?,
        false => Quotas::new(),
    };
    let mut seen = Vec::new();
    for target in targets {
        seen.push(match target {
            Target::Quota { entity, key } => quota(&quotas, entity, key),
            Target::FetchLimit { broker } => setting(cluster.setting(*broker, FETCH_RATE).await?),
            Target::Pool { broker, key } => setting(cluster.setting(*broker, key).await?),
            Target::Order { topic, partition } => {
                order(partitions.get(&PartitionId::new(topic.as_str(), *partition)))
            }
        });
    }
    Ok(seen)
}

pub(super) async fn write(cluster: &impl Cluster, target: &Target, value: &Value) -> Result<()> {
    let number = value.number();
    match (target, value) {
        (Target::Quota { entity, key }, _) => cluster.set_quota(entity, key, number).await,
        (Target::FetchLimit { broker }, _) => {
            cluster.set_setting(*broker, FETCH_RATE, number).await
        }
        (Target::Pool { broker, key }, _) => cluster.set_setting(*broker, key, number).await,
        (Target::Order { topic, partition }, Value::Order(replicas)) => {
            cluster.reorder(&PartitionId::new(topic.as_str(), *partition), replicas).await
        }
        // The partition was gone when last seen, so it has no order to get back.
        (Target::Order { .. }, _) => Ok(()),
    }
}

pub(super) async fn elect(cluster: &impl Cluster, target: &Target) -> Result<()> {
    let Target::Order { topic, partition } = target else { return Ok(()) };
    cluster.elect(&PartitionId::new(topic.as_str(), *partition)).await
}

pub(super) fn quota(quotas: &Quotas, entity: &Entity, key: &str) -> Seen {
    let limit = |entity: &Entity| Some(*quotas.get(entity)?.get(key)? as u64);
    let mut below: Vec<_> = quotas
        .keys()
        .filter(|other| rank(other) > rank(entity) && may_overlap(entity, other))
        .filter_map(|other| Some((other, limit(other)?)))
        .collect();
    below.sort_by_key(|(other, _)| rank(other));
    // The first that covers all of the entity's clients hides those after it.
    let covering = below.iter().position(|(other, _)| covers(other, entity));
    below.truncate(covering.map_or(below.len(), |place| place + 1));
    let beneath = below.iter().min_by_key(|(_, limit)| *limit);
    let source = match (limit(entity), beneath) {
        (Some(_), _) => "its own quota".into(),
        (None, Some((other, _))) => format!("the quota of {}", super::target::describe(other)),
        (None, None) => "no quota".into(),
    };
    let beneath = beneath.map(|(_, limit)| *limit);
    Seen { value: limit(entity).into(), source, beneath, ..Seen::default() }
}

/// Whether another quota governs every client of this entity.
pub(super) fn is_outranked(quotas: &Quotas, entity: &Entity, key: &str) -> bool {
    quotas.iter().any(|(other, limits)| {
        limits.contains_key(key) && rank(other) < rank(entity) && covers(other, entity)
    })
}

/// Of the quotas that match a client, Kafka applies the lowest in rank.
fn rank(Entity { user, client_id }: &Entity) -> [u8; 2] {
    [user, client_id].map(|name| match name {
        Some(Name::Exact(_)) => 0,
        Some(Name::Default) => 1,
        None => 2,
    })
}

fn exact_names(Entity { user, client_id }: &Entity) -> [Option<&str>; 2] {
    [user, client_id].map(|name| match name {
        Some(Name::Exact(name)) => Some(name.as_str()),
        _ => None,
    })
}

pub(super) fn may_overlap(one: &Entity, other: &Entity) -> bool {
    let mut names = exact_names(one).into_iter().zip(exact_names(other));
    names.all(|(one, other)| one.zip(other).is_none_or(|(one, other)| one == other))
}

fn covers(wide: &Entity, narrow: &Entity) -> bool {
    let mut names = exact_names(wide).into_iter().zip(exact_names(narrow));
    names.all(|(wide, narrow)| wide.is_none() || wide == narrow)
}

/// An override is told by its level, since a default shows through once it is removed.
pub(super) fn setting(levels: Option<Vec<Setting>>) -> Seen {
    let Some(levels) = levels else {
        return Seen { wait: Some("its broker is away"), ..Seen::default() };
    };
    let (own, others): (Vec<_>, Vec<_>) = levels.iter().partition(|it| it.source == Source::Broker);
    let source = match levels.first().map(|level| level.source) {
        Some(Source::Broker) => "the broker's own override",
        Some(Source::Cluster) => "the cluster's default",
        Some(Source::File) => "server.properties",
        _ => "Kafka's default",
    };
    Seen {
        value: own.into_iter().find_map(number).into(),
        source: source.into(),
        beneath: others.into_iter().find_map(number),
        ..Seen::default()
    }
}

pub(super) fn number(level: &Setting) -> Option<u64> {
    level.value.as_ref()?.trim().parse().ok()
}

fn order(partition: Option<&Partition>) -> Seen {
    let Some(partition) = partition else {
        return Seen { source: "no such partition".into(), ..Seen::default() };
    };
    let preferred = partition.replicas.first().filter(|first| partition.isr.contains(first));
    Seen {
        needs_election: preferred.is_some_and(|&first| Some(first) != partition.leader),
        value: Value::Order(partition.replicas.clone()),
        source: "the partition's assignment".into(),
        ..Seen::default()
    }
}
