//! What `brokerguard actions` shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Reconciler;
use crate::{
    model::ActionState,
    remedy::{Cluster, HistoryEvent, Lease, Pause, Target},
};

/// The answer to an order. This is also `actions --json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ActionsOverview {
    pub paused: Option<Pause>,
    /// These are this agent's own.
    pub actions: Vec<ActionState>,
    /// What any agent of the cluster has changed, and not yet put back.
    pub leases: Vec<LeaseSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEvent>,
    pub warnings: Vec<String>,
    /// Why the order was not carried out in full.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseSummary {
    /// It is the id of the action that set it.
    pub id: String,
    pub setting: String,
    #[serde(rename = "earlier")]
    pub original: serde_json::Value,
    pub value: serde_json::Value,
    /// The brokers whose agents claim it.
    pub claimed_by: BTreeSet<i32>,
}

impl<C: Cluster> Reconciler<C> {
    pub(super) fn overview(&self) -> ActionsOverview {
        let (report, table) = (self.report(), self.store.table());
        let summary = |(target, lease): (&Target, &Lease)| LeaseSummary {
            id: lease.request.id.clone(),
            setting: target.to_string(),
            original: serde_json::json!(lease.original),
            value: serde_json::json!(lease.written_values.last()),
            claimed_by: table.claims_on(target).map(|(each, _)| each.claim.broker).collect(),
        };
        let problems = report.faults.iter().map(|problem| problem.summary.clone());
        let mut warnings = Vec::from_iter(problems.chain(report.warnings.clone()));
        // The report has this warning only for an agent that takes part.
        let takes_part = self.store.takes_part();
        if !takes_part && let Some(warning) = self.topic_warning() {
            warnings.push(warning);
        }
        ActionsOverview {
            actions: self.desired.as_ref().map_or(report.actions.clone(), |it| report.actions(it)),
            leases: self.unrestored().into_iter().map(summary).collect(),
            warnings,
            paused: report.paused,
            ..ActionsOverview::default()
        }
    }

    /// What any agent has changed, and not yet put back.
    pub(super) fn unrestored(&self) -> BTreeMap<&Target, &Lease> {
        let logged = self.store.table().leases.iter().map(|entry| (&entry.target, &entry.lease));
        let mut leases = BTreeMap::from_iter(logged);
        if !self.store.is_synced {
            leases.extend(self.store.state().leases.iter().map(|(target, lease)| (target, lease)));
        }
        leases.retain(|_, lease| !lease.is_watched());
        leases
    }
}
