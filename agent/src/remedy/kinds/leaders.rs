//! Picks the leaderships to shed, and who gets each.

use super::{Hindrance, Plan, Survey};
use crate::{
    kafka::{Partition, PartitionId},
    remedy::{
        cluster::Cluster,
        lease::{Aim, Phase, step::READ_BACK},
        target::Target,
    },
};

const AT_A_TIME: usize = 3;
const BUSIEST_TOPICS: usize = 50;

pub(super) async fn shed(
    survey: &Survey<'_, impl Cluster>,
    count: usize,
) -> Result<Plan, Hindrance> {
    let mut aims = Vec::from_iter(survey.claimed.iter().take(count).cloned());
    let has_settled = aims.iter().all(|aim| {
        survey.ledger.lease(&aim.target).is_some_and(|open| {
            open.lease.phase == Phase::Holding && survey.now.since(open.lease.at) >= READ_BACK
        })
    });
    if aims.len() == count || !has_settled {
        return Ok(Plan::all(aims));
    }
    let ready = aims.len() + AT_A_TIME;
    let shedders = survey.ledger.shedders();
    for (id, Partition { replicas, isr, .. }) in busiest(survey).await? {
        let may_lead =
            |id: &i32| *id != survey.broker && isr.contains(id) && !shedders.contains(id);
        let heirs = replicas.into_iter().filter(may_lead).filter_map(|id| u64::try_from(id).ok());
        let heir = heirs.min_by_key(|&id| aims.iter().filter(|aim| aim.goal == id).count());
        if let Some(goal) = heir.filter(|_| aims.len() < count) {
            aims.push(Aim { target: Target::order(&id), goal, pace: None });
        }
    }
    if aims.is_empty() {
        return Err(Hindrance::Unknown(
            "no busy partition that this broker leads has an in-sync replica on a broker that may take it".into(),
        ));
    }
    Ok(Plan { ready: ready.min(aims.len()), aims, measured: None })
}

/// Kafka counts bytes by topic, so each partition is taken to have an equal share.
async fn busiest(
    survey: &Survey<'_, impl Cluster>,
) -> Result<Vec<(PartitionId, Partition)>, Hindrance> {
    let rates = survey.agenda.measures.topics.iter();
    let mut topics =
        Vec::from_iter(rates.filter_map(|(row, rate)| Some((row.get("topic")?, *rate))));
    topics.retain(|&(name, rate)| {
        rate > 0.0 && !name.starts_with("__") && name != survey.terms.remedy.topic
    });
    topics.sort_by(|one, other| other.1.total_cmp(&one.1));
    topics.truncate(BUSIEST_TOPICS);
    if topics.is_empty() {
        return Err(Hindrance::Unknown(
            "no topic has measurable traffic on this broker yet".into(),
        ));
    }
    let names = Vec::from_iter(topics.iter().map(|(name, _)| *name));
    let mut led = survey.cluster.partitions(&names).await?;
    led.retain(|_, partition| partition.leader == Some(survey.broker));
    let moving = survey.cluster.moving().await?;

    let mut ranked = Vec::new();
    for (name, rate) in topics {
        let own = led.iter().filter(|(id, _)| &*id.topic == name);
        let share = rate / own.clone().count() as f64;
        ranked.extend(own.map(|(id, partition)| (share, id.clone(), partition.clone())));
    }
    ranked.retain(|(_, id, partition)| {
        let target = Target::order(id);
        // One that is led for an absent broker goes back to it by itself.
        partition.replicas.first() == Some(&survey.broker)
            && !moving.contains(id)
            && !survey.ledger.is_cooling(&target, survey.now)
            && survey.ledger.claims_on(&target).next().is_none()
            && survey.ledger.lease(&target).is_none_or(|open| open.lease.is_watched())
    });
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    Ok(ranked.into_iter().map(|(_, id, partition)| (id, partition)).collect())
}
