//! `abort-transaction` writes an abort marker for a transaction that no coordinator will ever end.
//!
//! A marker names a producer and two epochs, and no offset. It aborts whatever that producer has open
//! in that epoch when it lands, however late that is. So it is sent only if the producer can never
//! begin another transaction in that epoch: no coordinator knows it, or its epoch has moved on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    irreversible::ChangeError,
    spec::{KindSpec, PlanContext, PlanError},
};
use crate::{
    kafka::{self, Acl, OpenTransaction, PartitionId, TRANSACTION_STATE},
    model::{
        Proposal,
        text::{printable, quoted},
    },
    remedy::{Cluster, KafkaTools},
    series::{Labels, Query, Timestamp},
};

/// A broker shows itself as a coordinator a moment before it lists that coordinator's producers.
const BETWEEN_SEARCHES: Duration = Duration::from_secs(3);
/// The broker builds about 200 bytes for each producer id of the partition that it is asked about.
const MAX_PRODUCER_IDS: f64 = 250_000.0;

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, _| Ok(place(&wish.target).map(|_| None)?),
    value_is_rate: false,
    also_allowed_by: &[],
    queries: || vec![Query { name: "kafka.producer_id.count".into(), ..Query::default() }],
    acls: || {
        vec![
            Acl::AlterCluster,
            Acl::ReadTopic("*".into()),
            Acl::DescribeTransactionalId("*".into()),
        ]
    },
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum AbortError {
    #[error("abort-transaction needs a topic, a partition and a start_offset")]
    NoPlace,
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the broker has too many producer ids to list them safely; use kafka-transactions.sh")]
    TooManyProducers,
    #[error("no open transaction begins at that offset")]
    NotOpen,
    #[error("it does not hang: the coordinator of {} has it, and will end it", printable(.0))]
    Live(Arc<str>),
    #[error(
        "the producer {} can still write in the same epoch, so the abort could hit its next transaction; restart that producer, or fence it if it is gone",
        printable(.0)
    )]
    SameEpoch(Arc<str>),
    #[error(
        "the agent may not see every transactional id; allow it Describe on TransactionalId *, with no Deny rule"
    )]
    IdsHidden,
    #[error("a transaction coordinator is moving, or has no leader")]
    CoordinatorMoving,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hanging {
    pub partition: PartitionId,
    pub start: i64,
    open: OpenTransaction,
}

fn place(target: &Labels) -> Result<(PartitionId, i64), AbortError> {
    let parsed = || {
        let index: i32 = target.get("partition")?.parse().ok()?;
        let start: i64 = target.get("start_offset")?.parse().ok()?;
        // A producer without an open transaction has the start offset -1.
        (index >= 0 && start >= 0).then_some((PartitionId::new(target.get("topic")?, index), start))
    };
    parsed().ok_or(AbortError::NoPlace)
}

pub(super) async fn find(context: &PlanContext<'_, impl Cluster>) -> Result<Hanging, PlanError> {
    let cluster = context.cluster;
    let (partition, start) = place(&context.wished.request.target).map_err(PlanError::refused)?;
    let partitions = cluster.partitions(&[&partition.topic]).await?;
    if partitions.get(&partition).and_then(|it| it.leader) != Some(context.broker) {
        return Err(PlanError::refused(AbortError::NotLeader));
    }
    if context.rows(0).iter().any(|(_, count)| *count > MAX_PRODUCER_IDS) {
        return Err(PlanError::refused(AbortError::TooManyProducers));
    }
    let open = cluster.open_transaction(&partition, start).await?;
    let open = open.ok_or_else(|| PlanError::refused(AbortError::NotOpen))?;
    let hanging = Hanging { partition, start, open };
    hanging.search(cluster).await?;
    Ok(hanging)
}

impl Hanging {
    /// Asks every coordinator for the producer. Returns the partitions that each coordinates.
    async fn search(
        &self,
        cluster: &impl Cluster,
    ) -> Result<BTreeMap<i32, BTreeSet<i32>>, PlanError> {
        if !cluster.may_see_all_transactions().await? {
            return Err(PlanError::undecided(AbortError::IdsHidden));
        }
        let moving = || PlanError::undecided(AbortError::CoordinatorMoving);
        let mut coordinators = BTreeMap::<i32, BTreeSet<i32>>::new();
        for (id, partition) in cluster.partitions(&[TRANSACTION_STATE]).await? {
            coordinators.entry(partition.leader.ok_or_else(moving)?).or_default().insert(id.index);
        }
        for (&broker, partitions) in &coordinators {
            // A broker that has given up a partition lists nothing of it, and reports no error.
            let before = cluster.coordinated_by(broker).await?;
            let known = cluster.known_producer(broker, self.open.producer_id).await?;
            if let Some(known) = known {
                if known.partitions.contains(&self.partition) {
                    return Err(PlanError::refused(AbortError::Live(known.transactional_id)));
                }
                if known.epoch <= self.open.producer_epoch {
                    return Err(PlanError::refused(AbortError::SameEpoch(known.transactional_id)));
                }
            }
            if before != *partitions || cluster.coordinated_by(broker).await? != *partitions {
                return Err(moving());
            }
        }
        Ok(coordinators)
    }

    pub(super) async fn abort(
        &self,
        cluster: &impl Cluster,
        deadline: Timestamp,
    ) -> Result<(), ChangeError> {
        let first = self.search(cluster).await?;
        cluster.sleep(BETWEEN_SEARCHES).await;
        if self.search(cluster).await? != first {
            return Err(PlanError::undecided(AbortError::CoordinatorMoving).into());
        }
        // A transaction that ended just before the searches would be missing from them too.
        let open = cluster.open_transaction(&self.partition, self.start).await;
        if open.map_err(PlanError::from)? != Some(self.open) {
            return Err(ChangeError::Changed);
        }
        if cluster.now() > deadline {
            return Err(ChangeError::TooLate);
        }
        cluster.abort(&self.partition, &self.open).await.map_err(ChangeError::Failed)?;
        let left = cluster.open_transaction(&self.partition, self.start).await;
        if left.map_err(ChangeError::Failed)?.is_some() {
            let still_open = kafka::Error::Unapplied("the transaction is still open".into());
            return Err(ChangeError::Failed(still_open));
        }
        Ok(())
    }

    pub(super) fn proposal(&self, tools: &KafkaTools) -> Proposal {
        let Self { partition, start, open } = self;
        let change = format!(
            "Abort the transaction of producer id {}, epoch {}, that began at offset {start} of {partition}. Its records there are discarded",
            open.producer_id, open.producer_epoch
        );
        let command = format!(
            "{} abort --topic {} --partition {} --start-offset {start}",
            tools.tool("transactions", "--command-config"),
            quoted(&partition.topic),
            partition.index
        );
        Proposal { changes: vec![change], commands: vec![command], undo: Vec::new() }
    }
}
