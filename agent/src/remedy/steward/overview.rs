//! What `brokerguard actions` shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Steward;
use crate::{
    model::ActionState,
    remedy::{Event, Pause, cluster::Cluster, lease::Lease, target::Target},
};

/// The answer to an order. This is also `actions --json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overview {
    pub paused: Option<Pause>,
    /// This agent's.
    pub actions: Vec<ActionState>,
    /// What any agent of the cluster has changed, and not yet put back.
    pub leases: Vec<Leased>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Event>,
    pub warnings: Vec<String>,
    /// Why the order was not carried out in full.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leased {
    /// Of the action that set it.
    pub id: String,
    pub setting: String,
    pub earlier: serde_json::Value,
    pub value: serde_json::Value,
    /// The brokers whose agents claim it.
    pub claimed_by: BTreeSet<i32>,
}

impl<C: Cluster> Steward<C> {
    pub(super) fn overview(&self) -> Overview {
        let (report, ledger) = (self.report(), &self.log.ledger);
        let leased = |(target, lease): (&Target, &Lease)| Leased {
            id: lease.want.id.clone(),
            setting: target.to_string(),
            earlier: serde_json::json!(lease.earlier),
            value: serde_json::json!(lease.ours.last()),
            claimed_by: ledger.claims_on(target).map(|(each, _)| each.claim.broker).collect(),
        };
        let troubles = report.troubles.iter().map(|trouble| trouble.summary.clone());
        Overview {
            actions: self
                .agenda
                .as_ref()
                .map_or_else(|| report.actions.clone(), |it| report.actions(it)),
            leases: self.unrestored().into_iter().map(leased).collect(),
            warnings: troubles
                .chain(report.warnings.iter().cloned())
                .chain(self.cut_off().filter(|_| !self.is_engaged()))
                .collect(),
            paused: report.paused,
            ..Overview::default()
        }
    }

    /// What any agent has changed, and not yet put back.
    pub(super) fn unrestored(&self) -> BTreeMap<&Target, &Lease> {
        let open = self.log.ledger.open.iter().map(|open| (&open.target, &open.lease));
        let copies = self.journal.memory().leases.iter().filter(|_| !self.pass.is_linked);
        let mut leases =
            BTreeMap::from_iter(open.chain(copies.map(|(target, lease)| (target, lease))));
        leases.retain(|_, lease| !lease.is_watched());
        leases
    }
}
