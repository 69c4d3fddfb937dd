//! Registers the kinds of action, and the types of target that they change.
//!
//! A kind is one file, with a [`KindSpec`] and a `plan` function. A plan reads the cluster and writes
//! nothing: the reconciler claims, writes and undoes for every kind alike. A kind that changes a new
//! type of setting also implements `TargetSetting` in its file, as [`resize_pool`] does.

pub(super) mod limit_remote_fetch;
pub(super) mod meter_clients;
pub(super) mod resize_pool;
pub(super) mod run_hook;
pub(super) mod shed_leaders;
mod spec;
pub(super) mod throttle;

use derive_more::Display;
use serde::{Deserialize, Serialize};
pub(super) use spec::{KindSpec, Plan, PlanContext, PlanError, RATE_WINDOW, Rows, measure};
pub use spec::{acls, value_is_rate};

use super::{
    cluster::Cluster,
    target::{quota::Quota, replica_order::ReplicaOrder, unknown::UnknownTarget},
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
        // A hook has no target in Kafka.
        ActionKind::RunHook => Ok(Plan::all(Vec::new())),
    }
}

/// The names of the variants and their fields are stored, so they never change. The fields of a new
/// type must be strings or integers, which an older agent can keep without knowing the type.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(crate) enum Target {
    Quota(Quota),
    FetchLimit(limit_remote_fetch::FetchLimit),
    Pool(resize_pool::Pool),
    Order(ReplicaOrder),
    #[serde(untagged)]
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
            Target::Unknown($setting) => $body,
        }
    };
}
pub(super) use with_setting;
