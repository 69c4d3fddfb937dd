//! What a round hands to the reconciler.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{gate::GateDenial, kinds::Rows, lease::Traffic};
use crate::{
    config::{self, Config, Remedy},
    model::{ActionKind, ActionState, Mode, Node, Severity, Stage, StopLease},
    series::{Labels, Timestamp},
};

#[derive(Clone, Debug, Default)]
pub struct DesiredState {
    pub(super) at: Timestamp,
    pub(super) node: Node,
    pub(super) wished: Vec<WishedAction>,
    /// How many wishes were dropped because there were too many.
    pub(super) dropped: usize,
    /// The answers to the queries of each kind that is wished for, in the order of its queries.
    pub(super) measurements: BTreeMap<ActionKind, Vec<Rows>>,
    pub(super) traffic: Traffic,
    /// These brokers hold the right to stop, so they get no leaderships.
    pub(super) stopping: BTreeSet<i32>,
}

#[derive(Clone, Debug)]
pub(super) struct WishedAction {
    pub kind: ActionKind,
    pub request: ActionRequest,
    /// When an evaluation last wished for it, if one has since the agent started.
    pub last_wished: Option<Timestamp>,
    pub denial: Option<GateDenial>,
    /// That of its rule's worst finding when it was last wished for, or else the rule's own.
    pub severity: Severity,
}

/// A policy's wish, brought within the operator's bounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ActionRequest {
    /// It is the same on every agent.
    pub(super) id: String,
    pub(super) policy: Arc<str>,
    pub(super) rule: Arc<str>,
    /// It is stored by name, since a newer release may have written a kind that this one lacks.
    pub(super) kind: Arc<str>,
    pub(super) target: Labels,
    pub(super) value: Option<u64>,
    pub(super) reason: String,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(super) data: Labels,
}

/// What the reconciler needs of the config.
#[derive(Clone, Debug, Default)]
pub struct ReconcilerConfig {
    pub(super) remedy: Remedy,
    pub(super) kafka: Option<config::Kafka>,
    pub(super) interval: Duration,
    /// Some policy is allowed an action, so this agent also undoes what a dead one has left.
    pub(super) allows_actions: bool,
    /// Some policy is in `enforce` and is allowed an action in Kafka.
    pub(super) enforces: bool,
}

impl DesiredState {
    /// Whether the config lets any of its wishes be applied, with a person's approval or without.
    pub fn may_act(&self) -> bool {
        self.wished.iter().any(|wished| wished.denial_if_approved(true).is_none())
    }

    pub fn note_stop_leases(&mut self, leases: &[StopLease]) {
        let held = leases.iter().filter(|lease| lease.is_held(self.at.to_wall()));
        self.stopping = held.map(|lease| lease.node_id).collect();
    }

    pub(super) fn find(&self, id: &str) -> Option<&WishedAction> {
        self.wished.iter().find(|wished| wished.request.id == id)
    }
}

impl WishedAction {
    /// A person's approval stands in for `enforce`, and for nothing else.
    pub(super) fn denial_if_approved(&self, is_approved: bool) -> Option<&GateDenial> {
        match &self.denial {
            Some(GateDenial::NotEnforced { .. } | GateDenial::Irreversible(_)) if is_approved => {
                None
            }
            denial => denial.as_ref(),
        }
    }
}

impl ActionRequest {
    pub(super) fn is(&self, kind: ActionKind) -> bool {
        &*self.kind == kind.name()
    }

    /// The name of the hook that it runs. It is `None` for an action in Kafka.
    pub(super) fn hook(&self) -> Option<&str> {
        self.is(ActionKind::RunHook).then(|| self.target.get("hook").unwrap_or_default())
    }

    pub(super) fn state(&self, state: Stage, obstacle: Option<String>) -> ActionState {
        ActionState {
            id: self.id.clone(),
            policy: self.policy.clone(),
            rule: self.rule.clone(),
            kind: self.kind.clone(),
            target: self.target.clone(),
            state,
            value: self.value.map(|value| value as f64),
            reason: self.reason.clone(),
            obstacle,
            ..ActionState::default()
        }
    }
}

impl ReconcilerConfig {
    pub fn of(config: &Config) -> Self {
        let enforces = |policy: &config::Policy| {
            policy.mode == Some(Mode::Enforce)
                && policy.allowed_kinds().any(|kind| kind != ActionKind::RunHook)
        };
        Self {
            remedy: config.remedy.clone(),
            kafka: config.kafka.clone(),
            interval: config.interval,
            allows_actions: config.policy.values().any(|policy| !policy.allow.is_empty()),
            enforces: config.policy.values().any(enforces),
        }
    }

    /// For how long after a round its wishes may begin or renew an action.
    pub(super) fn fresh_for(&self) -> Duration {
        (3 * self.interval + Duration::from_secs(30)).min(self.lease())
    }

    /// A lease is renewed by rounds, so it outlasts a few.
    pub(super) fn lease(&self) -> Duration {
        self.remedy.lease.max(3 * self.interval)
    }
}
