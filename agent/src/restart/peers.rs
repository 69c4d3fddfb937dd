//! Asks the other brokers that the partitions would depend on after a stop.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::{task::JoinSet, time::timeout};

use super::{BrokerFacts, MIN_ISR};
use crate::kafka::{Broker, Client, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the brokers that answered, each with its default min ISR. A crashed broker stays in the
/// ISR until its session ends.
///
/// Only the broker with that id answers for its settings, so no proxy or other broker can answer in
/// its place. The request touches neither a disk nor ZooKeeper.
pub(super) async fn ask(client: &Client, ids: BTreeSet<i32>) -> BTreeMap<i32, Option<usize>> {
    let mut calls = JoinSet::new();
    for id in ids {
        let client = client.clone();
        calls.spawn(async move {
            let min_isr = match timeout(TIMEOUT, client.broker_setting(id, MIN_ISR)).await.ok()? {
                Ok(levels) => levels.first().and_then(|level| level.value.as_ref()?.parse().ok()),
                Err(Error::Denied(_)) => None,
                Err(_) => return None,
            };
            Some((id, min_isr))
        });
    }
    calls.join_all().await.into_iter().flatten().collect()
}

/// Under ZooKeeper no offset shows how old a broker's metadata is. So a replica counts as in sync
/// only if this peer says so too. The same holds where the local node cannot be asked.
pub(super) async fn confirm_in_sync(
    client: &Client,
    broker: &mut BrokerFacts,
    peer: i32,
) -> Result<()> {
    let topics = BTreeSet::from_iter(broker.replicas.iter().map(|replica| &*replica.id.topic));
    let seen = client.partitions_seen_by(Broker::Id(peer), &Vec::from_iter(topics)).await?;
    for replica in &mut broker.replicas {
        let in_sync = seen.get(&replica.id).map_or(&[][..], |partition| &partition.isr);
        replica.partition.isr.retain(|id| in_sync.contains(id));
    }
    Ok(())
}
