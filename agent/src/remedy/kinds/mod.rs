//! Turns a wish into aims at the settings that govern it. It reads the cluster, and writes nothing.

mod leaders;
mod proposal;
mod quotas;
mod settings;

pub(super) use proposal::propose;

use super::{
    Agenda, Terms, Want,
    cluster::Cluster,
    lease::{Aim, Ledger},
};
use crate::{
    kafka,
    model::action_kind::{
        LIMIT_REMOTE_FETCH, METER_CLIENTS, RESIZE_POOL, SHED_LEADERS, THROTTLE_CONSUMER,
        THROTTLE_PRODUCER,
    },
    series::Timestamp,
};

pub(super) struct Survey<'a, C> {
    pub cluster: &'a C,
    pub terms: &'a Terms,
    pub agenda: &'a Agenda,
    pub broker: i32,
    pub ledger: &'a Ledger,
    /// By the log's time.
    pub now: Timestamp,
    /// What this agent already claims for the wish.
    pub claimed: &'a [Aim],
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub aims: Vec<Aim>,
    /// How many of them, from the first, may be claimed now.
    pub ready: usize,
    /// The rate that a limit is meant to lower.
    pub measured: Option<u64>,
}

#[derive(Debug)]
pub(super) enum Hindrance {
    /// It would be in vain or unsafe, so an action in force ends.
    Refused(String),
    /// There is too little to go on, so an action in force stays as it is.
    Unknown(String),
}

pub(super) async fn plan(
    want: &Want,
    survey: &Survey<'_, impl Cluster>,
) -> Result<Plan, Hindrance> {
    let goal = want.value.unwrap_or_default();
    match &*want.kind {
        THROTTLE_PRODUCER => quotas::throttle(survey, quotas::PRODUCE, &want.target, goal).await,
        THROTTLE_CONSUMER => quotas::throttle(survey, quotas::FETCH, &want.target, goal).await,
        METER_CLIENTS => quotas::meter(survey).await,
        LIMIT_REMOTE_FETCH => settings::limit_fetch(survey, goal).await,
        RESIZE_POOL => settings::resize(survey, want.target.get("pool"), goal).await,
        SHED_LEADERS => leaders::shed(survey, goal as usize).await,
        kind => Err(Hindrance::Refused(format!("this release cannot {kind}; upgrade the agent"))),
    }
}

impl Plan {
    fn all(aims: Vec<Aim>) -> Self {
        Self { ready: aims.len(), aims, measured: None }
    }
}

impl From<kafka::Error> for Hindrance {
    fn from(error: kafka::Error) -> Self {
        Self::Unknown(error.to_string())
    }
}
