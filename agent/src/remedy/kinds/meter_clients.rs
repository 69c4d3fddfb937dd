//! `meter-clients` makes the brokers measure each client, with a quota that limits nobody.

use super::spec::{KindSpec, Plan, PlanContext, PlanError};
use crate::{
    kafka::{Acl, Entity, Name, Quotas},
    remedy::{
        Cluster, LeaseTable, TargetGoal, Value,
        target::quota::{self, CONSUMER_RATE, METER, PRODUCER_RATE, Quota},
    },
};

const UNLIMITED: u64 = 1 << 40;

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |_, _| Ok(None),
    value_is_rate: false,
    // No client can be ranked, or throttled in bounded steps, unless it is metered.
    also_allowed_by: &super::throttle::KINDS,
    queries: Vec::new,
    acls: || vec![Acl::AlterClusterConfigs],
};

#[derive(Debug, thiserror::Error)]
#[error("quotas exist, so the brokers meter clients already")]
struct AlreadyMetered;

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let quotas = context.cluster.quotas().await?;
    let meter = |key| needed_meter(context.table, &quotas, key, true);
    let goals = Vec::from_iter([PRODUCER_RATE, CONSUMER_RATE].into_iter().filter_map(meter));
    if goals.is_empty() {
        return Err(PlanError::refused(AlreadyMetered));
    }
    Ok(Plan::all(goals))
}

/// Kafka meters clients only while some quota exists, and separates client ids only while some
/// quota is on a client id. Quotas that agents made do not count, since they will be removed.
pub(super) fn needed_meter(
    table: &LeaseTable,
    quotas: &Quotas,
    key: &str,
    by_client_id: bool,
) -> Option<TargetGoal> {
    let meter = Entity { user: None, client_id: Some(Name::Exact(METER.into())) };
    // The default user's quota governs every client, so no meter would change how they are counted.
    if quota::is_outranked(quotas, &meter, key) {
        return None;
    }
    let is_temporary =
        |entity| table.lease(&Quota::on(entity, key)).is_some_and(|it| it.original == Value::Unset);
    let mut limited = quotas.iter().filter(|(entity, limits)| {
        limits.contains_key(key) && (entity.client_id.is_some() || !by_client_id)
    });
    let goal = TargetGoal { target: Quota::on(&meter, key), value: UNLIMITED, pace: None };
    limited.all(|(entity, _)| is_temporary(entity)).then_some(goal)
}
