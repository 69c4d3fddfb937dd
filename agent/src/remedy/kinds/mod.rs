//! Registers the kinds of action, and the types of target that they change.
//!
//! A kind is one file, with a [`KindSpec`] and a `plan` function. A plan reads the cluster and writes
//! nothing: the reconciler claims, writes and undoes for every kind alike. A kind that changes a new
//! type of setting also implements `TargetSetting` in its file, as [`resize_pool`] does.

pub(super) mod abort_transaction;
pub(super) mod clear_throttle;
pub(super) mod demote_broker;
pub(super) mod extend_retention;
pub(super) mod irreversible;
pub(super) mod limit_remote_fetch;
pub(super) mod meter_clients;
pub(super) mod resize_pool;
pub(super) mod run_hook;
pub(super) mod shed_leaders;
mod spec;
mod stored;
pub(super) mod throttle;

use derive_more::Display;
use serde::{Deserialize, Serialize};
pub(super) use spec::{KindSpec, Plan, PlanContext, PlanError, RATE_WINDOW, Rows, measure};
pub use spec::{acls, value_is_rate};

use super::{
    cluster::Cluster,
    target::{
        demotion::Demotion, quota::Quota, replica_order::ReplicaOrder, retention::Retention,
        unknown::UnknownTarget,
    },
};
use crate::model::ActionKind;

pub(super) fn spec(kind: ActionKind) -> KindSpec {
    match kind {
        ActionKind::ThrottleProducer | ActionKind::ThrottleConsumer => throttle::SPEC,
        ActionKind::MeterClients => meter_clients::SPEC,
        ActionKind::LimitRemoteFetch => limit_remote_fetch::SPEC,
        ActionKind::ResizePool => resize_pool::SPEC,
        ActionKind::ShedLeaders => shed_leaders::SPEC,
        ActionKind::RunHook => run_hook::SPEC,
        ActionKind::DemoteBroker => demote_broker::SPEC,
        ActionKind::ExtendRetention => extend_retention::SPEC,
        ActionKind::ClearReplicationThrottle => clear_throttle::SPEC,
        ActionKind::AbortTransaction => abort_transaction::SPEC,
    }
}

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    match context.wished.kind {
        ActionKind::ThrottleProducer | ActionKind::ThrottleConsumer => {
            throttle::plan(context).await
        }
        ActionKind::MeterClients => meter_clients::plan(context).await,
        ActionKind::LimitRemoteFetch => limit_remote_fetch::plan(context).await,
        ActionKind::ResizePool => resize_pool::plan(context).await,
        ActionKind::ShedLeaders => shed_leaders::plan(context).await,
        ActionKind::DemoteBroker => demote_broker::plan(context).await,
        ActionKind::ExtendRetention => extend_retention::plan(context).await,
        // A hook has no target in Kafka, and a change that cannot be undone has no lease.
        ActionKind::RunHook
        | ActionKind::ClearReplicationThrottle
        | ActionKind::AbortTransaction => Ok(Plan::all(Vec::new())),
    }
}

/// [`stored`] has the form in which each type is written down.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "stored::StoredTarget", into = "stored::StoredTarget")]
pub(crate) enum Target {
    Quota(Quota),
    FetchLimit(limit_remote_fetch::FetchLimit),
    Pool(resize_pool::Pool),
    Order(ReplicaOrder),
    Demotion(Demotion),
    Retention(Retention),
    Irreversible(irreversible::OneChange),
    Unknown(UnknownTarget),
}

/// Evaluates the body with the target's `TargetSetting`, whose async methods rule out `dyn`.
macro_rules! with_setting {
    ($target:expr, |$setting:ident| $body:expr) => {
        match $target {
            Target::Quota($setting) => $body,
            Target::FetchLimit($setting) => $body,
            Target::Pool($setting) => $body,
            Target::Order($setting) => $body,
            Target::Demotion($setting) => $body,
            Target::Retention($setting) => $body,
            Target::Irreversible($setting) => $body,
            Target::Unknown($setting) => $body,
        }
    };
}
pub(super) use with_setting;
