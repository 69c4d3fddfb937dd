//! A batch of partitions whose leaderships leave one broker together.
//!
//! A lease for each of thousands of partitions would fit neither the journal nor a checkpoint. So the
//! target itself lists each partition's original order, and its value says only whether any of them
//! is demoted. A partition whose order is neither the original nor the demoted one is a person's,
//! and is left alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetSetting, Value,
    replica_order::ReplicaOrder,
};
use crate::{
    kafka::{Partition, PartitionId, Result},
    model::text::quoted,
};

/// A broker shows the result of a move this long after the controller stops listing it.
pub(crate) const METADATA_LAG: Duration = Duration::from_secs(1);
const DEMOTED: Value = Value::Number(1);
/// No topic can have this name.
const MARKER_TOPIC: &str = "(demoted broker)";
/// A proposal is part of every `status`, so it gives no commands for a larger batch.
const MAX_IN_A_COMMAND: usize = 250;

type Partitions = BTreeMap<PartitionId, Partition>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Demotion {
    pub broker: i32,
    /// The batches of step 0 return first.
    pub step: u8,
    /// By topic.
    pub moves: Arc<BTreeMap<Arc<str>, Vec<Move>>>,
}

/// A partition's index, the broker that is to lead it, and its original replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Move(pub i32, pub i32, pub Vec<i32>);

/// Each demotion also claims this order of no partition. So every release counts the broker among
/// those that shed leaders: it limits their number, and moves no leadership to them.
pub(crate) fn marker(broker: i32) -> Target {
    Target::Order(ReplicaOrder { topic: MARKER_TOPIC.into(), partition: broker })
}

pub(crate) fn is_marker(order: &ReplicaOrder) -> bool {
    order.topic == MARKER_TOPIC
}

impl Move {
    /// The demoted broker goes last, so that it does not take over if the successor fails.
    pub(crate) fn demoted(&self, broker: i32) -> Vec<i32> {
        let Self(_, successor, original) = self;
        let mut replicas = original.clone();
        replicas.sort_by_key(|id| (*id == broker, id != successor));
        replicas
    }
}

/// One partition of a batch, as the cluster shows it.
struct Shown<'a> {
    id: PartitionId,
    partition: &'a Partition,
    original: &'a [i32],
    demoted: Vec<i32>,
}

impl Shown<'_> {
    /// A partition whose successor is first already needs only an election, and so has no undo.
    fn is_demoted(&self) -> bool {
        self.partition.replicas == self.demoted && self.demoted != self.original
    }

    fn order(&self, is_away: bool) -> &[i32] {
        if is_away { &self.demoted } else { self.original }
    }

    /// Whether the first replica of this order can lead, and does not.
    fn needs_election(&self, order: &[i32]) -> bool {
        let Partition { leader, isr, .. } = self.partition;
        order.first().is_some_and(|first| isr.contains(first) && Some(*first) != *leader)
    }
}

impl Demotion {
    pub(crate) fn each(&self) -> impl Iterator<Item = (PartitionId, &Move)> {
        self.moves.iter().flat_map(|(topic, moves)| {
            moves.iter().map(|each| (PartitionId::new(topic.clone(), each.0), each))
        })
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        self.moves.keys().map(|topic| &**topic)
    }

    /// Whether any partition is still in one of the two orders that the agent may write.
    pub(crate) fn has_effect(&self, partitions: &Partitions) -> bool {
        self.shown(partitions).any(|it| it.demoted != it.original)
    }

    fn shown<'a>(&'a self, partitions: &'a Partitions) -> impl Iterator<Item = Shown<'a>> {
        self.each().filter_map(|(id, each)| {
            let partition = partitions.get(&id)?;
            let (original, demoted) = (&each.2, each.demoted(self.broker));
            let is_ours = partition.replicas == *original || partition.replicas == demoted;
            is_ours.then_some(Shown { id, partition, original, demoted })
        })
    }

    async fn partitions(&self, cluster: &impl Cluster) -> Result<Partitions> {
        cluster.partitions(&Vec::from_iter(self.topics())).await
    }

    /// Writes the orders that the value stands for. Returns the partitions that a reassignment was
    /// moving just afterwards, and not just before.
    pub(crate) async fn reorder(
        &self,
        cluster: &impl Cluster,
        value: &Value,
    ) -> Result<Vec<PartitionId>> {
        let is_away = *value != Value::Unset;
        // With a list before and after, no move that is under way or has just ended is missed.
        let mut moving = BTreeSet::from_iter(cluster.moving().await?);
        cluster.sleep(METADATA_LAG).await;
        let partitions = self.partitions(cluster).await?;
        moving.extend(cluster.moving().await?);

        let (mut orders, mut elections) = (Vec::new(), Vec::new());
        for shown in self.shown(&partitions).filter(|it| !moving.contains(&it.id)) {
            let order = shown.order(is_away);
            if shown.partition.replicas != order {
                orders.push((shown.id.clone(), order.to_vec()));
            }
            if shown.needs_election(order) {
                elections.push(shown.id.clone());
            }
        }
        if orders.is_empty() {
            return Ok(Vec::new());
        }
        cluster.reorder_all(&orders).await?;
        // Clients are waiting, so this comes before the read-back. A later step repeats what fails.
        if !elections.is_empty() {
            let _ = cluster.elect_all(&elections).await;
        }
        let mut collided = cluster.moving().await.unwrap_or_default();
        collided.retain(|id| orders.iter().any(|(written, _)| written == id));
        Ok(collided)
    }

    /// Makes the first replica lead, in each partition that has the order that the value stands for.
    pub(crate) async fn elect(&self, cluster: &impl Cluster, value: &Value) -> Result<()> {
        let partitions = self.partitions(cluster).await?;
        let due = self.shown(&partitions).filter(|shown| {
            let order = shown.order(*value != Value::Unset);
            shown.partition.replicas == order && shown.needs_election(order)
        });
        let due = Vec::from_iter(due.map(|shown| shown.id));
        if due.is_empty() { Ok(()) } else { cluster.elect_all(&due).await }
    }
}

impl TargetSetting for Demotion {
    async fn read(&self, cluster: &impl Cluster, batch: &BatchRead) -> Result<Observed> {
        let moving = BTreeSet::from_iter(cluster.moving().await?);
        let at_rest = self.shown(&batch.partitions).filter(|it| !moving.contains(&it.id));
        let at_rest = Vec::from_iter(at_rest);
        let is_demoted = at_rest.iter().any(Shown::is_demoted);
        Ok(Observed {
            value: if is_demoted { DEMOTED } else { Value::Unset },
            source: "the partitions' assignments".into(),
            // A move that is cancelled leaves the demoted order, so the undo waits for its end.
            must_wait: !is_demoted && self.each().any(|(id, _)| moving.contains(&id)),
            needs_election: at_rest.iter().any(|it| it.needs_election(&it.partition.replicas)),
            is_gone: self.each().all(|(id, _)| !batch.partitions.contains_key(&id)),
            inherited: None,
        })
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> Result<()> {
        self.reorder(cluster, value).await.map(drop)
    }

    fn next_value(&self, _: &StepInput<'_>) -> Option<Value> {
        Some(DEMOTED)
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        let count = self.each().count();
        if count > MAX_IN_A_COMMAND {
            return format!("# {count} partitions are too many to show; use `actions approve`");
        }
        let (mut orders, mut elections) = (Vec::new(), Vec::new());
        for (id, each) in self.each() {
            let (topic, partition) = (&*id.topic, id.index);
            let replicas =
                if *value == Value::Unset { each.2.clone() } else { each.demoted(self.broker) };
            orders.push(json!({"topic": topic, "partition": partition, "replicas": replicas}));
            elections.push(json!({"topic": topic, "partition": partition}));
        }
        format!(
            "echo {} | {} --execute --additional --reassignment-json-file /dev/stdin; echo {} | {} --election-type preferred --path-to-json-file /dev/stdin",
            quoted(&json!({"version": 1, "partitions": orders}).to_string()),
            tools.tool("reassign-partitions", "--command-config"),
            quoted(&json!({"partitions": elections}).to_string()),
            tools.tool("leader-election", "--admin.config"),
        )
    }

    fn change(&self, _: &Observed, _: &Value) -> String {
        let successors = BTreeSet::from_iter(self.each().map(|(_, each)| each.1));
        format!("Move {self} to brokers {successors:?}, by changing only the order of replicas")
    }
}

impl fmt::Display for Demotion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.each().take(2).map(|(id, _)| id.to_string()));
        write!(f, "broker {}'s leaderships of {}", self.broker, names.join(", "))?;
        match self.each().count() - names.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
