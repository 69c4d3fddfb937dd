//! `throttle-producer` and `throttle-consumer` lower a client's quota in bounded steps.

use std::{collections::BTreeSet, time::Duration};

use super::{
    meter_clients::needed_meter,
    spec::{KindSpec, Plan, PlanContext, PlanError, rate_query, wished_rate},
};
use crate::{
    kafka::{self, Acl, Entity, Name},
    model::ActionKind,
    remedy::{
        Cluster, Pace, Target, TargetGoal,
        lease::Traffic,
        target::{
            broker_config,
            quota::{self, CONSUMER_RATE, PRODUCER_RATE, Quota},
        },
    },
    series::{Answer, Labels, Query, Reduction, Store},
};

pub(crate) const KINDS: [ActionKind; 2] =
    [ActionKind::ThrottleProducer, ActionKind::ThrottleConsumer];
pub(crate) const CLIENT_BYTES: &str = "kafka.network.io";
const CLIENT_RATE: &str = "kafka.client.byte_rate";
/// The broker's settings for the window that quotas are measured over, with Kafka's defaults.
const SAMPLES: (&str, u64) = ("quota.window.num", 11);
const SAMPLE_SECONDS: (&str, u64) = ("quota.window.size.seconds", 1);

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, config| Ok(Some(config.floor(&wish.target)?.max(wished_rate(wish)?))),
    value_is_rate: true,
    also_allowed_by: &[],
    queries: || vec![Query { name: CLIENT_RATE.into(), ..Query::default() }],
    acls: || vec![Acl::AlterClusterConfigs],
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ThrottleError {
    #[error("the agent's own user is never throttled")]
    OwnUser,
    #[error("a quota on a user governs it, and outranks one on a client id; throttle the user")]
    Outranked,
    #[error("this broker measures no traffic of that client")]
    NoTraffic,
    #[error("a quota of {0} bytes a second holds it already")]
    AlreadyLimited(u64),
    #[error("the topics' max.message.bytes is unknown, so a quota could stop the consumer: {0}")]
    BatchSizeUnknown(kafka::Error),
}

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let is_consumer = context.wished.kind == ActionKind::ThrottleConsumer;
    let key = if is_consumer { CONSUMER_RATE } else { PRODUCER_RATE };
    let client = &context.wished.request.target;
    let is_own_user =
        client.get("user").is_some_and(|it| Some(it) == context.cluster.principal().as_deref());
    if is_own_user && client.get("client_id").is_none() {
        return Err(PlanError::refused(ThrottleError::OwnUser));
    }
    let quotas = context.cluster.quotas().await?;
    let window = context.quota_window().await?;
    let mut value = context.value()?;
    if is_consumer {
        value = value.max(context.least_fetch_quota(window).await?);
    }
    let meter = needed_meter(context.table, &quotas, key, client.get("client_id").is_some());

    // A rate reads low for its first window, and a cut from there would be steep.
    if let Some(meter) = &meter
        && context.claimed.iter().all(|goal| goal.pace.is_none())
        && !context.has_held_for(&meter.target, window)
    {
        let later = TargetGoal { target: Quota::on(&entity_of(client), key), value, pace: None };
        return Ok(Plan { goals: vec![meter.clone(), later], ready: 1, measured: None });
    }

    let rates = ClientRates::of(context.rows(0), if is_consumer { "out" } else { "in" });
    let mut entities = rates.governing(client);
    for goal in context.claimed {
        if let (Target::Quota(quota), Some(_)) = (&goal.target, goal.pace) {
            entities.insert(quota.entity.clone());
        }
    }
    entities.retain(|entity| !quota::is_outranked(&quotas, entity, key));
    if entities.is_empty() {
        return Err(if quota::is_outranked(&quotas, &entity_of(client), key) {
            PlanError::refused(ThrottleError::Outranked)
        } else {
            PlanError::undecided(ThrottleError::NoTraffic)
        });
    }

    let mut goals = Vec::from_iter(meter);
    for entity in &entities {
        let target = Quota::on(entity, key);
        let observed = quota::observe(&quotas, entity, key);
        let original = context.table.lease(&target).map_or(&observed.value, |it| &it.original);
        let claimed = context.claimed.iter().find(|it| it.target == target).and_then(|it| it.pace);
        // A throttle in force rises to the limit that it shadows in steps, and goes no further.
        if let Some(limit) = original.number().or(observed.inherited)
            && limit <= value
            && claimed.is_none()
        {
            return Err(PlanError::refused(ThrottleError::AlreadyLimited(limit)));
        }
        let rate = rates.at_most(entity).max(claimed.map_or(0, |pace| pace.rate));
        let pace = Pace { rate, window, longest_pause: context.config.longest_pause };
        goals.push(TargetGoal { target, value, pace: Some(pace) });
    }
    let measured = entities.iter().filter_map(|entity| rates.own(entity)).max();
    Ok(Plan { measured, ..Plan::all(goals) })
}

/// This broker's traffic. The counter misses no client, and the clients' rates show a surge sooner.
pub(crate) fn traffic(store: &Store) -> Traffic {
    let total = |name: &str, direction: &str, reduction| {
        let matching = Labels::new([("direction", direction)]);
        match store.answer(&Query { matching, reduction, ..rate_query(name) }).0 {
            Answer::Values { rows, .. } => Some(rows.iter().map(|row| row.value).sum::<f64>()),
            Answer::Absent | Answer::Unreadable => None,
        }
    };
    let highest = |direction| {
        let counted = total(CLIENT_BYTES, direction, Reduction::Rate)?;
        let metered = total(CLIENT_RATE, direction, Reduction::Latest).unwrap_or_default();
        Some(counted.max(metered).ceil() as u64)
    };
    Traffic { produced: highest("in"), fetched: highest("out") }
}

impl<C: Cluster> PlanContext<'_, C> {
    /// Kafka throws away a fetch response that would exceed the quota, and never splits a batch. So
    /// a batch larger than the quota allows in all but one sample of the window is never delivered.
    async fn least_fetch_quota(&self, window: Duration) -> Result<u64, PlanError> {
        let batch = self.cluster.largest_batch().await.map_err(ThrottleError::BatchSizeUnknown);
        let batch = batch.map_err(PlanError::undecided)?;
        let sample = self.window_setting(SAMPLE_SECONDS).await?;
        let seconds = window.as_secs().saturating_sub(sample).max(1);
        // The quota counts the rest of the response too.
        Ok(batch.saturating_add(batch / 10).div_ceil(seconds))
    }

    async fn quota_window(&self) -> kafka::Result<Duration> {
        if let Some(pace) = self.claimed.iter().find_map(|goal| goal.pace) {
            return Ok(pace.window);
        }
        let samples = self.window_setting(SAMPLES).await?;
        let seconds = samples.saturating_mul(self.window_setting(SAMPLE_SECONDS).await?);
        Ok(Duration::from_secs(seconds.max(1)))
    }

    async fn window_setting(&self, (key, default): (&str, u64)) -> kafka::Result<u64> {
        let levels = self.cluster.setting(self.broker, key).await?.unwrap_or_default();
        Ok(levels.iter().find_map(broker_config::number).unwrap_or(default))
    }
}

fn entity_of(client: &Labels) -> Entity {
    let name = |key| client.get(key).map(|name| Name::Exact(name.into()));
    Entity { user: name("user"), client_id: name("client_id") }
}

/// The clients that are active, as Kafka separates them: by the kind of quota that governs them.
struct ClientRates(Vec<(Entity, f64)>);

impl ClientRates {
    fn of(rows: &[(Labels, f64)], direction: &str) -> Self {
        let rows = rows.iter().filter(|(row, _)| row.get("direction") == Some(direction));
        let active = rows.filter(|(_, rate)| *rate > 0.0);
        Self(active.map(|(row, rate)| (entity_of(row), *rate)).collect())
    }

    /// Where a quota would take hold of this client.
    fn governing(&self, client: &Labels) -> BTreeSet<Entity> {
        let wished = entity_of(client);
        if wished.user.is_some() {
            return (self.at_most(&wished) > 0).then_some(wished).into_iter().collect();
        }
        let rows = self.0.iter().filter(|(row, _)| row.client_id == wished.client_id);
        rows.map(|(row, _)| row.clone()).collect()
    }

    /// What a quota on this very entity counts.
    fn own(&self, entity: &Entity) -> Option<u64> {
        self.0.iter().find(|(row, _)| row == entity).map(|(_, rate)| rate.ceil() as u64)
    }

    /// Without that, it is every rate that may be the entity's.
    /// Too high a rate only makes the first step gentler.
    fn at_most(&self, entity: &Entity) -> u64 {
        let rows = self.0.iter().filter(|(row, _)| quota::may_overlap(row, entity));
        self.own(entity).unwrap_or_else(|| rows.map(|(_, rate)| rate).sum::<f64>().ceil() as u64)
    }
}
