//! `shed-leaders` moves the leaderships of this broker's busiest partitions to other brokers.

use super::spec::{KindSpec, Plan, PlanContext, PlanError, rate_query, wished_count};
use crate::{
    kafka::{Acl, Partition, PartitionId},
    remedy::{
        Cluster, Lease, Target, TargetGoal, Value,
        lease::step::READ_BACK,
        target::{self, replica_order::ReplicaOrder},
    },
    series::Query,
};

const AT_A_TIME: usize = 3;
const BUSIEST_TOPICS: usize = 50;

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, config| Ok(Some(wished_count(wish)?.min(config.max_shed))),
    value_is_rate: false,
    also_allowed_by: &[],
    queries: || vec![Query { sum_by: Some(vec!["topic".into()]), ..rate_query("kafka.topic.io") }],
    acls: || vec![Acl::AlterCluster],
};

#[derive(Debug, thiserror::Error)]
enum ShedError {
    #[error(
        "no busy partition that this broker leads has an in-sync replica on a broker that may take it"
    )]
    NoSuccessor,
    #[error("no topic has measurable traffic on this broker yet")]
    NoTraffic,
}

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let count = context.value()? as usize;
    // A goal for a deleted topic is left out, since it would end the whole action.
    let claimed = Vec::from_iter(context.claimed.iter().map(|goal| &goal.target));
    let found = context.claimed.iter().zip(target::read_all(context.cluster, &claimed).await?);
    let existing = found.filter(|(_, observed)| observed.value != Value::Unset);
    let mut goals = Vec::from_iter(existing.map(|(goal, _)| goal.clone()).take(count));

    let has_settled = goals.iter().all(|goal| context.has_held_for(&goal.target, READ_BACK));
    if goals.len() == count || !has_settled {
        return Ok(Plan::all(goals));
    }
    let ready = goals.len() + AT_A_TIME;
    let shedders = &context.table.shedders() | &context.desired.stopping;
    for (id, Partition { replicas, isr, .. }) in busiest(context).await? {
        let may_lead =
            |id: &i32| *id != context.broker && isr.contains(id) && !shedders.contains(id);
        let successors = replicas.into_iter().filter(may_lead).filter_map(|id| id.try_into().ok());
        let load = |id: &u64| goals.iter().filter(|goal| goal.value == *id).count();
        if let Some(value) = successors.min_by_key(load)
            && goals.len() < count
        {
            goals.push(TargetGoal { target: ReplicaOrder::of(&id), value, pace: None });
        }
    }
    if goals.is_empty() {
        return Err(PlanError::undecided(ShedError::NoSuccessor));
    }
    Ok(Plan { ready: ready.min(goals.len()), goals, measured: None })
}

/// Kafka counts bytes by topic, so each partition is taken to have an equal share.
async fn busiest(
    context: &PlanContext<'_, impl Cluster>,
) -> Result<Vec<(PartitionId, Partition)>, PlanError> {
    let rates = context.rows(0).iter().filter_map(|(row, rate)| Some((row.get("topic")?, *rate)));
    let mut topics = Vec::from_iter(rates);
    let is_internal = |name: &str| name.starts_with("__") || name == context.config.topic;
    topics.retain(|&(name, rate)| rate > 0.0 && !is_internal(name));
    topics.sort_by(|one, other| other.1.total_cmp(&one.1));
    topics.truncate(BUSIEST_TOPICS);
    if topics.is_empty() {
        return Err(PlanError::undecided(ShedError::NoTraffic));
    }
    let names = Vec::from_iter(topics.iter().map(|(name, _)| *name));
    let mut led = context.cluster.partitions(&names).await?;
    led.retain(|_, partition| partition.leader == Some(context.broker));
    // A demotion puts back only the orders that it wrote.
    let demotions = context.table.targets().filter(|target| target.as_demotion().is_some());
    for id in demotions.flat_map(Target::partitions) {
        led.remove(&id);
    }
    let moving = context.cluster.moving().await?;

    let mut ranked = Vec::new();
    for (name, rate) in topics {
        let own = led.iter().filter(|(id, _)| &*id.topic == name);
        let share = rate / own.clone().count() as f64;
        ranked.extend(own.map(|(id, partition)| (share, id.clone(), partition.clone())));
    }
    ranked.retain(|(_, id, partition)| {
        let target = ReplicaOrder::of(id);
        // One that is led for an absent broker goes back to it by itself.
        let is_preferred = partition.replicas.first() == Some(&context.broker);
        let is_free = !context.table.is_claimed(&target)
            && context.table.lease(&target).is_none_or(Lease::is_watched)
            && !context.table.is_in_cooldown(&target, context.now);
        is_preferred && is_free && !moving.contains(id)
    });
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    Ok(ranked.into_iter().map(|(_, id, partition)| (id, partition)).collect())
}
