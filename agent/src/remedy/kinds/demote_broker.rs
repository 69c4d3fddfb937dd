//! `demote-broker` moves every leadership off this broker, and brings them back in four steps.
//!
//! The wish's value is the percentage of them that is to stay away.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::spec::{KindSpec, Plan, PlanContext, PlanError};
use crate::{
    kafka::{Acl, Partition, PartitionId},
    remedy::{
        Cluster, Lease, Target, TargetGoal, Value,
        target::demotion::{self, Demotion, Move},
    },
};

const ALL: u64 = 100;
/// Each step is away while the wish is above this percentage.
const AWAY_ABOVE: [u64; 4] = [90, 75, 50, 0];
const LAST_STEP: u8 = 3;
/// The partitions are dealt to the steps in this order, so that each step has some of every topic.
const DEALT_TO: [u8; 20] = [0, 3, 2, 3, 1, 3, 2, 3, 1, 3, 0, 3, 2, 3, 2, 3, 1, 3, 2, 3];
/// The controller writes the changes of one request at once.
const BATCH_SIZE: usize = 1_000;
/// Each batch costs a few requests in every pass.
const MAX_BATCHES: usize = 24;
/// A checkpoint holds each batch twice, and may have 512 KiB. This is about 10,000 partitions.
const MAX_BYTES: usize = 160 << 10;

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, _| Ok(Some(wish.value.map_or(ALL, |percent| percent as u64).min(ALL))),
    value_is_rate: false,
    also_allowed_by: &[],
    queries: Vec::new,
    acls: || vec![Acl::AlterCluster],
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DemoteError {
    #[error(
        "only {well} of {all} brokers are known to be well, and a demotion needs half; the agents learn that from each other through [cluster]"
    )]
    TooFewWell { well: usize, all: usize },
    #[error("no partition that this broker leads has an in-sync replica on a broker that is well")]
    NoSuccessor,
    #[error("a demotion begins at 100 percent")]
    NotBegun,
}

type Partitions = BTreeMap<PartitionId, Partition>;

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let (percent, is_new) = (context.value()?, context.claimed.is_empty());
    let live = context.cluster.live_brokers().await?;
    let well = well_brokers(context, &live);
    let all = live.len() + usize::from(!live.contains(&context.broker));
    let is_half_well = well.len() * 2 >= all;
    if is_new && !is_half_well {
        return Err(PlanError::refused(DemoteError::TooFewWell { well: well.len(), all }));
    }

    // A batch that has no lease yet is planned afresh, since nothing of it was written.
    let partitions = context.cluster.all_partitions().await?;
    let claimed = context.claimed.iter().filter(|it| context.table.lease(&it.target).is_some());
    let mut batches = Vec::from_iter(claimed.filter_map(|it| it.target.as_demotion()).cloned());
    batches.retain(|batch| is_away(batch, percent) && batch.has_effect(&partitions));

    let mut successors = &well - &context.table.shedders();
    successors.retain(|id| !context.desired.stopping.contains(id));
    if is_half_well {
        for batch in earlier_batches(context, &successors) {
            if is_away(batch, percent) && batch.has_effect(&partitions) && !batches.contains(batch)
            {
                batches.push(batch.clone());
            }
        }
    }
    if is_half_well && percent == ALL {
        let moves = choose_moves(context, &partitions, &successors).await?;
        let new = into_batches(context, moves, &batches);
        batches.extend(new);
    }
    if is_new && batches.is_empty() {
        let why = if percent == ALL { DemoteError::NoSuccessor } else { DemoteError::NotBegun };
        return Err(PlanError::undecided(why));
    }

    batches.sort();
    let marker =
        TargetGoal { target: demotion::marker(context.broker), value: percent, pace: None };
    let goal = |batch| TargetGoal { target: Target::Demotion(batch), value: 1, pace: None };
    Ok(Plan::all([marker].into_iter().chain(batches.into_iter().map(goal)).collect()))
}

fn is_away(batch: &Demotion, percent: u64) -> bool {
    percent > AWAY_ABOVE[usize::from(batch.step.min(LAST_STEP))]
}

/// The other live brokers that the policy names.
fn well_brokers(context: &PlanContext<'_, impl Cluster>, live: &BTreeSet<i32>) -> BTreeSet<i32> {
    let named = context.wished.request.data.get("successors").unwrap_or_default();
    let ids = named.split(',').filter_map(|id| id.trim().parse().ok());
    ids.filter(|id| *id != context.broker && live.contains(id)).collect()
}

/// A partition stays in its batch until that lease closes, because the lease would undo any other
/// demotion of it. So a broker that is slow again gives up the same batches again.
fn earlier_batches<'a>(
    context: &'a PlanContext<'_, impl Cluster>,
    successors: &BTreeSet<i32>,
) -> Vec<&'a Demotion> {
    let table = context.table;
    let leases = table.leases.iter().filter(|entry| {
        entry.lease.original == Value::Unset && !table.is_in_cooldown(&entry.target, context.now)
    });
    let batches = leases.filter_map(|entry| entry.target.as_demotion());
    let may_move = |batch: &&Demotion| {
        batch.broker == context.broker && batch.each().all(|(_, it)| successors.contains(&it.1))
    };
    batches.filter(may_move).collect()
}

/// A partition that the broker leads only for now is included, and so is one that it is about to lead.
async fn choose_moves(
    context: &PlanContext<'_, impl Cluster>,
    partitions: &Partitions,
    successors: &BTreeSet<i32>,
) -> Result<Vec<(Arc<str>, Move)>, PlanError> {
    let (own, table) = (Some(context.broker), context.table);
    let is_unwritten_claim = |target: &Target| {
        table.lease(target).is_none() && context.claimed.iter().any(|goal| goal.target == *target)
    };
    let others = table.targets().filter(|target| !is_unwritten_claim(target));
    let mut taken = BTreeSet::from_iter(others.flat_map(Target::partitions));
    let is_own = |it: &Partition| it.leader == own || it.replicas.first().copied() == own;
    let mut free = Vec::from_iter(partitions.iter().filter(|(_, partition)| is_own(partition)));
    free.retain(|(id, _)| !taken.contains(id));
    if free.is_empty() {
        return Ok(Vec::new());
    }
    taken.extend(context.cluster.moving().await?);

    let mut load = BTreeMap::<i32, usize>::new();
    for leader in partitions.values().filter_map(|partition| partition.leader) {
        *load.entry(leader).or_default() += 1;
    }
    let mut moves = Vec::new();
    for (id, Partition { leader, replicas, isr, .. }) in free {
        let able =
            replicas.iter().copied().filter(|id| isr.contains(id) && successors.contains(id));
        // One that leads already, or is preferred, changes the least.
        let successor = able.min_by_key(|id| {
            (Some(*id) != *leader, Some(id) != replicas.first(), load.get(id).copied())
        });
        if let Some(successor) = successor.filter(|_| !taken.contains(id)) {
            *load.entry(successor).or_default() += usize::from(Some(successor) != *leader);
            moves.push((id.topic.clone(), Move(id.index, successor, replicas.clone())));
        }
    }
    Ok(moves)
}

/// What exceeds the limits stays where it is.
fn into_batches(
    context: &PlanContext<'_, impl Cluster>,
    mut moves: Vec<(Arc<str>, Move)>,
    existing: &[Demotion],
) -> Vec<Demotion> {
    let broker = context.broker;
    // A batch shows as demoted only by a changed order, so each step begins with such a move.
    let reorders = |each: &Move| each.demoted(broker) != each.2;
    // Internal topics go first and return last, since the lease topic and all groups depend on them.
    let is_internal = |topic: &str| topic.starts_with("__") || topic == context.config.topic;
    moves.sort_by_key(|(topic, each)| (!is_internal(topic), !reorders(each)));

    let mut steps: [Vec<_>; 4] = Default::default();
    let mut turns = DEALT_TO.into_iter().cycle();
    let mut elections = Vec::new();
    for (topic, each) in moves {
        if !reorders(&each) {
            elections.push((topic, each));
            continue;
        }
        let step = if is_internal(&topic) { LAST_STEP } else { turns.next().unwrap_or(LAST_STEP) };
        steps[usize::from(step)].push((topic, each));
    }
    if let Some(step) = steps.iter_mut().rev().find(|step| !step.is_empty()) {
        step.extend(elections);
    }

    let mut bytes: usize = existing.iter().map(stored_size).sum();
    let mut batches = Vec::new();
    for (step, moves) in (0..=LAST_STEP).zip(steps).rev() {
        // Dealing them in turn gives each batch some of the moves that reorder.
        let count = moves.len().div_ceil(BATCH_SIZE);
        let count = count.min(moves.iter().filter(|(_, each)| reorders(each)).count());
        for first in 0..count {
            let mut by_topic = BTreeMap::<_, Vec<_>>::new();
            for (topic, each) in moves.iter().skip(first).step_by(count).take(BATCH_SIZE) {
                by_topic.entry(topic.clone()).or_default().push(each.clone());
            }
            let batch = Demotion { broker, step, moves: by_topic.into() };
            let size = stored_size(&batch);
            if bytes + size <= MAX_BYTES && existing.len() + batches.len() < MAX_BATCHES {
                bytes += size;
                batches.push(batch);
            }
        }
    }
    batches
}

fn stored_size(batch: &Demotion) -> usize {
    serde_json::to_vec(&Target::Demotion(batch.clone())).map_or(0, |json| json.len())
}

/// The percentage that is away, once any of it is.
pub(crate) fn value_in_force<'a>(
    wished: Option<u64>,
    mut leases: impl Iterator<Item = &'a Lease>,
) -> Option<u64> {
    wished.filter(|&percent| percent < ALL || leases.any(|lease| lease.applied().is_some()))
}
