//! Throttles, and the metering that they need.

use std::{collections::BTreeSet, time::Duration};

use super::{Hindrance, Plan, Survey};
use crate::{
    kafka::{Entity, Name, Quotas},
    remedy::{
        cluster::Cluster,
        lease::{Aim, Pace, Phase},
        levers,
        target::{Target, Value},
    },
    series::Labels,
};

/// Kafka's key, and the `direction` of the series that it limits.
type Flow = (&'static str, &'static str);
pub(super) const PRODUCE: Flow = ("producer_byte_rate", "in");
pub(super) const FETCH: Flow = ("consumer_byte_rate", "out");

const UNLIMITED: u64 = 1 << 40;

pub(super) async fn meter(survey: &Survey<'_, impl Cluster>) -> Result<Plan, Hindrance> {
    let quotas = survey.cluster.quotas().await?;
    let aims = Vec::from_iter(
        [PRODUCE, FETCH].iter().filter_map(|(key, _)| metering(survey, &quotas, key)),
    );
    if aims.is_empty() {
        return Err(Hindrance::Refused(
            "quotas exist, so the brokers meter clients already".into(),
        ));
    }
    Ok(Plan::all(aims))
}

pub(super) async fn throttle(
    survey: &Survey<'_, impl Cluster>,
    (key, direction): Flow,
    client: &Labels,
    goal: u64,
) -> Result<Plan, Hindrance> {
    let is_own_user =
        client.get("user").is_some_and(|it| Some(it) == survey.cluster.principal().as_deref());
    if is_own_user && client.get("client_id").is_none() {
        return Err(Hindrance::Refused("the agent's own user is never throttled".into()));
    }
    let quotas = survey.cluster.quotas().await?;
    let window = window(survey).await?;
    let meter = metering(survey, &quotas, key);
    let target = |entity| Target::Quota { entity, key: key.into() };
    let claimed_pace =
        |target: &Target| survey.claimed.iter().find(|it| it.target == *target)?.pace;

    // A rate reads low for its first window, and a cut from there would be steep.
    let is_throttling = survey.claimed.iter().any(|aim| aim.pace.is_some());
    if let Some(meter) =
        meter.clone().filter(|it| !is_throttling && !has_metered(survey, it, window))
    {
        let later = Aim { target: target(entity_of(client)), goal, pace: None };
        return Ok(Plan { aims: vec![meter, later], ready: 1, measured: None });
    }

    let rates = Rates::of(&survey.agenda.measures.clients, direction);
    let mut entities = rates.governing(client);
    entities.extend(survey.claimed.iter().filter_map(|aim| match &aim.target {
        Target::Quota { entity, .. } if aim.pace.is_some() => Some(entity.clone()),
        _ => None,
    }));
    entities.retain(|entity| !levers::is_outranked(&quotas, entity, key));
    if entities.is_empty() {
        return Err(if levers::is_outranked(&quotas, &entity_of(client), key) {
            Hindrance::Refused(
                "a quota on a user governs it, and outranks one on a client id; throttle the user"
                    .into(),
            )
        } else {
            Hindrance::Unknown("this broker measures no traffic of that client".into())
        });
    }

    let mut plan = Plan::all(meter.into_iter().collect());
    for entity in entities {
        let (seen, rate) = (levers::quota(&quotas, &entity, key), rates.at_most(&entity));
        let own = rates.own(&entity);
        let target = target(entity);
        let earlier = survey.ledger.lease(&target).map_or(&seen.value, |open| &open.lease.earlier);
        let shadowed = earlier.number().or(seen.beneath);
        let claimed = claimed_pace(&target);
        // One in force rises to that limit in steps, and goes no further.
        if let Some(limit) = shadowed.filter(|&limit| limit <= goal && claimed.is_none()) {
            return Err(Hindrance::Refused(format!(
                "a quota of {limit} bytes a second holds it already"
            )));
        }
        plan.measured = plan.measured.max(own);
        let rate = claimed.map_or(rate, |claimed| claimed.rate.max(rate));
        let pace = Pace { rate, window, longest_pause: survey.terms.remedy.longest_pause };
        plan.aims.push(Aim { target, goal, pace: Some(pace) });
    }
    Ok(Plan { ready: plan.aims.len(), ..plan })
}

/// Needed where the only quotas are those that agents made, and will remove.
fn metering<C>(survey: &Survey<'_, C>, quotas: &Quotas, key: &str) -> Option<Aim> {
    let is_passing = |entity: &Entity| {
        let open = survey.ledger.lease(&Target::Quota { entity: entity.clone(), key: key.into() });
        open.is_some_and(|open| open.lease.earlier == Value::Unset)
    };
    let mut limited = quotas.iter().filter(|(_, limits)| limits.contains_key(key));
    let aim = Aim { target: Target::meter(key), goal: UNLIMITED, pace: None };
    limited.all(|(entity, _)| is_passing(entity)).then_some(aim)
}

fn has_metered<C>(survey: &Survey<'_, C>, meter: &Aim, window: Duration) -> bool {
    survey.ledger.lease(&meter.target).is_some_and(|open| {
        open.lease.phase == Phase::Holding && survey.now.since(open.lease.at) >= window
    })
}

async fn window(survey: &Survey<'_, impl Cluster>) -> Result<Duration, Hindrance> {
    if let Some(pace) = survey.claimed.iter().find_map(|aim| aim.pace) {
        return Ok(pace.window);
    }
    let mut seconds: u64 = 1;
    for (key, default) in [("quota.window.num", 11), ("quota.window.size.seconds", 1)] {
        let levels = survey.cluster.setting(survey.broker, key).await?.unwrap_or_default();
        seconds = seconds.saturating_mul(levels.iter().find_map(levers::number).unwrap_or(default));
    }
    Ok(Duration::from_secs(seconds.max(1)))
}

fn entity_of(client: &Labels) -> Entity {
    let name = |key| client.get(key).map(|name| Name::Exact(name.into()));
    Entity { user: name("user"), client_id: name("client_id") }
}

/// The clients that are active, as Kafka tells them apart: by the kind of quota that governs them.
struct Rates(Vec<(Entity, f64)>);

impl Rates {
    fn of(rows: &[(Labels, f64)], direction: &str) -> Self {
        let active = rows
            .iter()
            .filter(|(row, rate)| row.get("direction") == Some(direction) && *rate > 0.0);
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

    /// Without that, all that may be its. Too high a rate only makes the first step gentler.
    fn at_most(&self, entity: &Entity) -> u64 {
        let rows = self.0.iter().filter(|(row, _)| levers::may_overlap(row, entity));
        self.own(entity).unwrap_or_else(|| rows.map(|(_, rate)| rate).sum::<f64>().ceil() as u64)
    }
}
