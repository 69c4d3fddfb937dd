//! `extend-retention` raises a topic's limits, so that it deletes nothing while a group is behind.
//!
//! The limits stay finite, and a little ahead of the log. So the topic stops growing soon after the
//! last agent has gone.

use std::time::Duration;

use super::spec::{KindSpec, Plan, PlanContext, PlanError};
use crate::{
    kafka::{self, Acl, Settings},
    remedy::{
        Cluster, Target, TargetGoal, Value,
        target::{
            self,
            retention::{self, Disk, Disks, Limit, Retention, UNLIMITED},
        },
    },
};

/// This is more than `lag-past-retention` looks ahead, so that an extension ends that finding.
const LONGEST_LEAD: Duration = Duration::from_secs(5 * 3600);
const LEAST_SIZE_LEAD: u64 = 64 << 20;
const CLEANUP: &str = "cleanup.policy";
const TIERED: &str = "remote.storage.enable";
const LOCAL_LIMITS: [&str; 2] = ["local.retention.ms", "local.retention.bytes"];

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, config| {
        let named = |key| wish.target.get(key).filter(|name| !name.is_empty());
        let (Some(_), Some(topic)) = (named("group"), named("topic")) else {
            return Err(ExtendError::NoNames.into());
        };
        if topic.starts_with("__") || topic == config.topic {
            return Err(ExtendError::Internal.into());
        }
        Ok(None)
    },
    value_is_rate: false,
    also_allowed_by: &[],
    queries: Vec::new,
    acls: || vec![Acl::AlterTopicConfigs("*".into())],
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExtendError {
    #[error("extend-retention needs a group and a topic")]
    NoNames,
    #[error("the retention of an internal topic is never changed")]
    Internal,
    #[error("the topic does not exist")]
    NoTopic,
    #[error("the topic deletes nothing by age or by size")]
    DeletesNothing,
    #[error("{0}, which is too little; see remedy.retention_free")]
    NoRoom(Disk),
    #[error("the free space of broker {0} is unknown: {1}")]
    RoomUnknown(i32, kafka::Error),
    #[error("no broker that is up has a replica of the topic")]
    NoReplica,
    #[error("the brokers' default for {0} cannot be read")]
    NoDefault(&'static str),
}

pub(super) async fn plan(context: &PlanContext<'_, impl Cluster>) -> Result<Plan, PlanError> {
    let topic = context.wished.request.target.get("topic").unwrap_or_default();
    let keys = [CLEANUP, TIERED, LOCAL_LIMITS[0], LOCAL_LIMITS[1]];
    let settings = context.cluster.topic_settings(&[topic], &keys).await?.remove(topic);
    let settings = settings.ok_or_else(|| PlanError::undecided(ExtendError::NoTopic))?;
    if !text(&settings, CLEANUP).contains("delete") {
        return Err(PlanError::refused(ExtendError::DeletesNothing));
    }
    let limits = [Limit::Time, Limit::Size];
    let targets = limits.map(|limit| Target::Retention(Retention { topic: topic.into(), limit }));
    let lease = |target| context.table.lease(target).filter(|lease| lease.applied().is_some());

    let disks = Disks::of(context.cluster, topic).await?;
    let has_begun = targets.iter().any(|target| lease(target).is_some());
    let short = if has_begun { disks.full(context.config) } else { disks.low(context.config) };
    if let Some(disk) = short {
        return Err(PlanError::refused(ExtendError::NoRoom(disk)));
    }
    if let Some((broker, error)) = disks.unread {
        return Err(PlanError::undecided(ExtendError::RoomUnknown(broker, error)));
    }
    if disks.fullest.is_none() {
        return Err(PlanError::undecided(ExtendError::NoReplica));
    }

    let found = target::read_all(context.cluster, &targets.each_ref()).await?;
    let mut goals = Vec::new();
    for ((limit, target), observed) in limits.into_iter().zip(&targets).zip(found) {
        let no_default = || PlanError::undecided(ExtendError::NoDefault(limit.key()));
        let usual = context.usual_value(target, &observed).ok_or_else(no_default)?;
        if usual == UNLIMITED {
            continue;
        }
        let current = lease(target).and_then(|lease| lease.applied()).and_then(Value::number);
        let value = match limit {
            Limit::Time => {
                let elapsed = lease(target).map(|lease| context.now.since(lease.original_at));
                let needed = usual.saturating_add(millis(elapsed.unwrap_or_default()));
                // It must outlast the time in which another agent takes over from a dead one.
                let lead =
                    (needed / 2).min(millis(LONGEST_LEAD)).max(2 * millis(context.config.lease));
                let most = usual.saturating_add(millis(context.config.max_extension));
                ahead(current, needed, lead).min(most)
            }
            // No broker reports the size of the whole log, and the local limits protect the disks.
            Limit::Size if keeps_little_locally(&settings) => UNLIMITED,
            Limit::Size => {
                let needed = usual.max(disks.largest);
                ahead(current, needed, (needed / 4).max(LEAST_SIZE_LEAD))
            }
        };
        goals.push(TargetGoal { target: target.clone(), value, pace: None });
    }
    if goals.is_empty() {
        return Err(PlanError::refused(ExtendError::DeletesNothing));
    }
    Ok(Plan::all(goals))
}

/// A limit that is between one and two leads ahead of what is needed, so that it seldom changes.
fn ahead(current: Option<u64>, needed: u64, lead: u64) -> u64 {
    let least = needed.saturating_add(lead);
    current.filter(|&current| current >= least).unwrap_or(least.saturating_add(lead))
}

fn keeps_little_locally(settings: &Settings) -> bool {
    let is_limited = |key| retention::number(settings, key).is_some_and(|it| it != UNLIMITED);
    text(settings, TIERED) == "true" && LOCAL_LIMITS.into_iter().any(is_limited)
}

fn text<'a>(settings: &'a Settings, key: &str) -> &'a str {
    settings.get(key).and_then(|setting| setting.value.as_deref()).unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
