//! `limit-remote-fetch` limits how fast this broker reads from remote storage.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::spec::{KindSpec, Plan, PlanContext, PlanError, rate_query, wished_rate};
use crate::{
    kafka::{self, Acl},
    remedy::{
        BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetGoal, TargetSetting,
        Value, target::broker_config,
    },
    series::{Labels, Query},
};

pub(crate) const FETCH_RATE: &str = "remote.log.manager.fetch.max.bytes.per.second";

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, config| Ok(Some(wished_rate(wish)?.max(config.remote_fetch_floor))),
    value_is_rate: true,
    also_allowed_by: &[],
    queries: || {
        let matching = Labels::new([("operation", "fetch")]);
        vec![Query { matching, ..rate_query("kafka.tiered.io") }]
    },
    acls: || vec![Acl::AlterClusterConfigs],
};

#[derive(Debug, thiserror::Error)]
#[error("{FETCH_RATE} is {0} already")]
struct AlreadyLimited(u64);

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let value = context.value()?;
    let target = Target::FetchLimit(FetchLimit { broker: context.broker });
    let observed = broker_config::observe(Some(&context.broker_levels(FETCH_RATE).await?));
    if let Some(limit) = context.usual_value(&target, &observed).filter(|&limit| limit <= value) {
        return Err(PlanError::refused(AlreadyLimited(limit)));
    }
    let measured = context.rows(0).first().map(|(_, rate)| *rate as u64);
    Ok(Plan { measured, ..Plan::all(vec![TargetGoal { target, value, pace: None }]) })
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("the remote fetch rate of broker {broker}")]
pub(crate) struct FetchLimit {
    pub broker: i32,
}

impl TargetSetting for FetchLimit {
    async fn read(&self, cluster: &impl Cluster, _: &BatchRead) -> kafka::Result<Observed> {
        Ok(broker_config::observe(cluster.setting(self.broker, FETCH_RATE).await?.as_deref()))
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> kafka::Result<()> {
        cluster.set_setting(self.broker, FETCH_RATE, value.number()).await
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        tools.alter_config(&broker_config::entity_flags(self.broker), FETCH_RATE, value.number())
    }

    fn next_value(&self, input: &StepInput<'_>) -> Option<Value> {
        let goal = input.goals.iter().map(|goal| goal.value).min()?;
        Some(Value::Number(goal.min(input.shadowed_limit())))
    }
}
