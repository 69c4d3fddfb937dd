//! The order of a partition's replicas. A goal is the id of the broker that is to lead.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetSetting, Value};
use crate::{
    kafka::{PartitionId, Result},
    model::text::quoted,
};

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("the replicas of {topic}-{partition}")]
pub(crate) struct ReplicaOrder {
    pub topic: String,
    pub partition: i32,
}

impl ReplicaOrder {
    pub(crate) fn of(id: &PartitionId) -> Target {
        Target::Order(Self { topic: id.topic.to_string(), partition: id.index })
    }

    pub(crate) fn id(&self) -> PartitionId {
        PartitionId::new(self.topic.as_str(), self.partition)
    }
}

impl TargetSetting for ReplicaOrder {
    async fn read(&self, _: &impl Cluster, batch: &BatchRead) -> Result<Observed> {
        let Some(partition) = batch.partitions.get(&self.id()) else {
            return Ok(Observed { source: "no such partition".into(), ..Observed::default() });
        };
        let preferred = partition.replicas.first().filter(|first| partition.isr.contains(first));
        Ok(Observed {
            needs_election: preferred.is_some_and(|&first| Some(first) != partition.leader),
            value: Value::Order(partition.replicas.clone()),
            source: "the partition's assignment".into(),
            ..Observed::default()
        })
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> Result<()> {
        // A partition that was gone when last seen has no order to get back.
        let Value::Order(replicas) = value else { return Ok(()) };
        cluster.reorder(&self.id(), replicas).await
    }

    /// The replicas stay the same, so nothing is copied.
    fn next_value(&self, StepInput { lease, goals, .. }: &StepInput<'_>) -> Option<Value> {
        let Value::Order(mut replicas) = lease.original.clone() else { return None };
        let leader = goals.first()?.value;
        let place = replicas.iter().position(|&id| u64::try_from(id) == Ok(leader))?;
        replicas[..=place].rotate_right(1);
        Some(Value::Order(replicas))
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        let Value::Order(replicas) = value else { return String::new() };
        let Self { topic, partition } = self;
        let assignment = json!({"topic": topic, "partition": partition, "replicas": replicas});
        format!(
            "echo {} | {} --execute --additional --reassignment-json-file /dev/stdin; {} --election-type preferred --topic {} --partition {partition}",
            quoted(&json!({"version": 1, "partitions": [assignment]}).to_string()),
            tools.tool("reassign-partitions", "--command-config"),
            tools.tool("leader-election", "--admin.config"),
            quoted(topic),
        )
    }

    fn remark(&self) -> &'static str {
        ", and elect the first"
    }
}
