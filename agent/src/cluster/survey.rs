//! What Kafka itself says of its nodes. It is asked only while somebody looks at the cluster.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::kafka::{self, Client, Cluster, Partition};

/// A quorum that has no leader keeps the request, and the brokers are worth showing without it.
const QUORUM_WITHIN: Duration = Duration::from_millis(800);

#[derive(Clone, Debug)]
pub struct Survey {
    pub cluster: Cluster,
    /// Empty under ZooKeeper. `None` if the quorum does not answer.
    pub voters: Option<Vec<i32>>,
    pub active_controller: Option<i32>,
    /// By broker, for the topics that the agent may see. `None` if it was not asked for.
    pub placement: Option<BTreeMap<i32, Placement>>,
    pub partitions: usize,
    pub under_replicated: usize,
    pub without_leader: usize,
}

/// The replicas that Kafka has assigned to one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub replicas: usize,
    pub leaders: usize,
    pub out_of_sync: usize,
}

impl Survey {
    pub fn of_brokers(cluster: Cluster) -> Self {
        Self {
            cluster,
            voters: None,
            active_controller: None,
            placement: None,
            partitions: 0,
            under_replicated: 0,
            without_leader: 0,
        }
    }

    /// To describe every partition is costly in a large cluster, so the caller chooses.
    pub async fn take(client: &Client, with_partitions: bool) -> kafka::Result<Self> {
        let mut survey = Self::of_brokers(client.cluster().await?);
        if with_partitions {
            let topics = client.topics(None).await?;
            survey.count(topics.values().flatten().flat_map(|topic| topic.partitions.values()));
        }
        match timeout(QUORUM_WITHIN, client.quorum()).await {
            Ok(Ok(quorum)) => {
                survey.voters = Some(quorum.voters.iter().map(|voter| voter.id).collect());
                survey.active_controller = Some(quorum.leader);
            }
            Ok(Err(kafka::Error::Unsupported { .. })) => survey.voters = Some(Vec::new()),
            Ok(Err(_)) | Err(_) => {}
        }
        Ok(survey)
    }

    pub(super) fn count<'a>(&mut self, partitions: impl IntoIterator<Item = &'a Partition>) {
        let brokers = self.placement.insert(BTreeMap::new());
        for Partition { leader, replicas, isr, .. } in partitions {
            self.partitions += 1;
            self.without_leader += usize::from(leader.is_none());
            self.under_replicated += usize::from(leader.is_some() && isr.len() < replicas.len());
            for id in replicas {
                let broker = brokers.entry(*id).or_default();
                broker.replicas += 1;
                broker.leaders += usize::from(*leader == Some(*id));
                broker.out_of_sync += usize::from(!isr.contains(id));
            }
        }
    }

    /// Every node that Kafka lists, that votes, or that holds a replica.
    pub(super) fn members(&self) -> impl Iterator<Item = i32> {
        let holders = self.placement.iter().flat_map(BTreeMap::keys);
        self.cluster.brokers.keys().chain(self.voters.iter().flatten()).chain(holders).copied()
    }

    /// Whether a node that is not among the members has certainly left the cluster.
    pub(super) fn is_whole(&self) -> bool {
        self.voters.is_some() && self.placement.is_some()
    }
}
