//! `resize-pool` changes the number of this broker's threads for remote storage.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::spec::{KindSpec, Plan, PlanContext, PlanError, wished_count};
use crate::{
    kafka::{self, Acl, SettingSource},
    model::Version,
    remedy::{
        BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetGoal, TargetSetting,
        Value, target::broker_config,
    },
};

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, _| Ok(Some(wished_count(wish)?)),
    value_is_rate: false,
    also_allowed_by: &[],
    queries: Vec::new,
    acls: || vec![Acl::AlterClusterConfigs],
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ResizeError {
    #[error("the pool must be copier or reader")]
    NoSuchPool,
    #[error(
        "this Kafka cannot resize the pool while it runs; set {key}={wished} in server.properties, and restart the broker"
    )]
    NeedsRestart { key: &'static str, wished: u64 },
    #[error("the broker does not say what {0} is")]
    SizeUnknown(&'static str),
    #[error("{key} is {usual}, and stays within half to double of the {file} in server.properties")]
    OutOfRange { key: &'static str, usual: u64, file: u64 },
}

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let wished = context.value()?;
    let pool = context.wished.request.target.get("pool");
    let key = match pool {
        Some("copier") => "remote.log.manager.copier.thread.pool.size",
        Some("reader") => "remote.log.reader.threads",
        _ => return Err(PlanError::refused(ResizeError::NoSuchPool)),
    };
    let node = &context.desired.node;
    // KAFKA-19131: 4.0.0 stores a larger reader pool, and then fails to apply it.
    let is_broken = pool == Some("reader") && node.version.as_deref() == Some("4.0.0");
    if is_broken || node.release().is_some_and(|release| release < Version(4, 0)) {
        return Err(PlanError::refused(ResizeError::NeedsRestart { key, wished }));
    }
    let target = Target::Pool(Pool { broker: context.broker, key: key.into() });
    let levels = context.broker_levels(key).await?;
    let usual = context.usual_value(&target, &broker_config::observe(Some(&levels)));
    let fixed_sources = [SettingSource::File, SettingSource::BuiltIn];
    let mut fixed = levels.iter().filter(|level| fixed_sources.contains(&level.source));
    let (Some(file), Some(usual)) = (fixed.find_map(broker_config::number), usual) else {
        return Err(PlanError::undecided(ResizeError::SizeUnknown(key)));
    };
    // Kafka refuses to more than halve or double a pool, on undo and at a restart too.
    let (least, most) = (file.max(usual).div_ceil(2), file.min(usual).saturating_mul(2));
    let value = wished.max(least).min(most);
    let moves_as_wished = value != usual && value.cmp(&usual) == wished.cmp(&usual);
    if least > most || !moves_as_wished {
        return Err(PlanError::refused(ResizeError::OutOfRange { key, usual, file }));
    }
    Ok(Plan::all(vec![TargetGoal { target, value, pace: None }]))
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{key} of broker {broker}")]
pub(crate) struct Pool {
    pub broker: i32,
    pub key: String,
}

impl TargetSetting for Pool {
    async fn read(&self, cluster: &impl Cluster, _: &BatchRead) -> kafka::Result<Observed> {
        Ok(broker_config::observe(cluster.setting(self.broker, &self.key).await?.as_deref()))
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> kafka::Result<()> {
        cluster.set_setting(self.broker, &self.key, value.number()).await
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        tools.alter_config(&broker_config::entity_flags(self.broker), &self.key, value.number())
    }

    /// Kafka refuses to more than halve or double a pool at once.
    fn next_value(&self, StepInput { goals, observed, .. }: &StepInput<'_>) -> Option<Value> {
        let threads = observed.value.number().or(observed.inherited)?;
        let goal = goals.iter().map(|goal| goal.value).max()?;
        Some(Value::Number(goal.clamp(threads.div_ceil(2), threads.saturating_mul(2))))
    }
}
