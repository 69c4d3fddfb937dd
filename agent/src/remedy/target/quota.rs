//! A client quota. A goal is in bytes a second.

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetSetting, Value};
use crate::{
    kafka::{Entity, Name, Quotas, Result},
    model::text::quoted,
    remedy::lease::{Pace, Phase},
};

pub(crate) const PRODUCER_RATE: &str = "producer_byte_rate";
pub(crate) const CONSUMER_RATE: &str = "consumer_byte_rate";
/// A client id that nobody uses. A quota on it makes the brokers meter every client.
pub(crate) const METER: &str = "brokerguard-meter";
/// A raise waits this many windows after a cut, so that the cut's effect has been seen.
const WINDOWS_AFTER_CUT: u32 = 3;

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{key} of {}", describe(entity))]
pub(crate) struct Quota {
    pub entity: Entity,
    pub key: String,
}

impl Quota {
    pub(crate) fn on(entity: &Entity, key: &str) -> Target {
        Target::Quota(Self { entity: entity.clone(), key: key.into() })
    }

    pub(super) fn is_meter(&self) -> bool {
        matches!(&self.entity.client_id, Some(Name::Exact(id)) if id == METER)
    }

    /// How `kafka-configs.sh` names the entity.
    pub(crate) fn entity_flags(&self) -> String {
        let flags = |kind: &str, name: &Option<Name>| match name {
            None => String::new(),
            Some(Name::Default) => format!(" --entity-type {kind} --entity-default"),
            Some(Name::Exact(it)) => format!(" --entity-type {kind} --entity-name {}", quoted(it)),
        };
        flags("users", &self.entity.user) + &flags("clients", &self.entity.client_id)
    }
}

impl TargetSetting for Quota {
    async fn read(&self, _: &impl Cluster, batch: &BatchRead) -> Result<Observed> {
        Ok(observe(&batch.quotas, &self.entity, &self.key))
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> Result<()> {
        cluster.set_quota(&self.entity, &self.key, value.number()).await
    }

    fn next_value(&self, input: &StepInput<'_>) -> Option<Value> {
        let goal = input.goals.iter().map(|goal| goal.value).min()?;
        let fastest = input.goals.iter().filter_map(|goal| goal.pace).max_by_key(|pace| pace.rate);
        let limit = fastest.map_or(goal, |pace| paced(input, goal, pace));
        Some(Value::Number(limit.min(input.shadowed_limit())))
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        tools.alter_config(&self.entity_flags(), &self.key, value.number())
    }

    fn remark(&self) -> &'static str {
        if self.is_meter() {
            ". It limits nobody, and has the brokers meter clients"
        } else {
            ". A quota reaches every broker, and a throttle only buys time"
        }
    }
}

fn paced(input @ StepInput { lease, now, .. }: &StepInput<'_>, goal: u64, pace: Pace) -> u64 {
    // Kafka pauses a client for (rate / quota - 1) windows.
    let kept = pace.window.div_duration_f64(pace.window.saturating_add(pace.longest_pause));
    let cut = |rate: u64| goal.max((rate as f64 * kept).ceil() as u64);
    let Some(current) = lease.applied().and_then(Value::number) else {
        return cut(pace.rate.min(input.shadowed_limit()));
    };
    let previous = lease.written_values.iter().rev().nth(1).and_then(Value::number);
    let was_cut = previous.is_none_or(|previous| previous > current);
    let windows = if goal > current && was_cut { WINDOWS_AFTER_CUT } else { 1 };
    if lease.phase == Phase::Writing || now.since(lease.at) < pace.window.saturating_mul(windows) {
        current
    } else if goal < current {
        cut(current)
    } else {
        goal.min(current.saturating_add(current.div_ceil(4)))
    }
}

pub(crate) fn observe(quotas: &Quotas, entity: &Entity, key: &str) -> Observed {
    let limit = |entity: &Entity| Some(*quotas.get(entity)?.get(key)? as u64);
    let is_shadowed = |other: &&Entity| rank(other) > rank(entity) && may_overlap(entity, other);
    let below = quotas.keys().filter(is_shadowed).filter_map(|other| Some((other, limit(other)?)));
    let below = below.sorted_by_key(|(other, _)| rank(other));
    // The first that covers all of the entity's clients hides those after it.
    let visible = below.take_while_inclusive(|(other, _)| !covers(other, entity));
    let inherited = visible.min_by_key(|(_, limit)| *limit);
    let source = match (limit(entity), inherited) {
        (Some(_), _) => "its own quota".into(),
        (None, Some((other, _))) => format!("the quota of {}", describe(other)),
        (None, None) => "no quota".into(),
    };
    let inherited = inherited.map(|(_, limit)| limit);
    Observed { value: limit(entity).into(), source, inherited, ..Observed::default() }
}

/// Whether another quota governs every client of this entity.
pub(crate) fn is_outranked(quotas: &Quotas, entity: &Entity, key: &str) -> bool {
    quotas.iter().any(|(other, limits)| {
        limits.contains_key(key) && rank(other) < rank(entity) && covers(other, entity)
    })
}

/// Of the quotas that match a client, Kafka applies the lowest in rank.
fn rank(Entity { user, client_id }: &Entity) -> [u8; 2] {
    [user, client_id].map(|name| match name {
        Some(Name::Exact(_)) => 0,
        Some(Name::Default) => 1,
        None => 2,
    })
}

fn exact_names(Entity { user, client_id }: &Entity) -> [Option<&str>; 2] {
    [user, client_id].map(|name| match name {
        Some(Name::Exact(name)) => Some(name.as_str()),
        _ => None,
    })
}

pub(crate) fn may_overlap(one: &Entity, other: &Entity) -> bool {
    let mut names = exact_names(one).into_iter().zip(exact_names(other));
    names.all(|(one, other)| one.zip(other).is_none_or(|(one, other)| one == other))
}

fn covers(wide: &Entity, narrow: &Entity) -> bool {
    let mut names = exact_names(wide).into_iter().zip(exact_names(narrow));
    names.all(|(wide, narrow)| wide.is_none() || wide == narrow)
}

fn describe(Entity { user, client_id }: &Entity) -> String {
    let part = |(kind, name): (&str, &Option<Name>)| match name.as_ref()? {
        Name::Default => Some(format!("the default {kind}")),
        Name::Exact(name) => Some(format!("{kind} {name:?}")),
    };
    [("user", user), ("client id", client_id)].into_iter().filter_map(part).join(" with ")
}
