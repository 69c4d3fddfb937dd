//! Decides when an extended retention goes back. Unlike any other undo, this one can delete data.
//!
//! - A disk that is short of space ends the extension at once, whoever claims it.
//! - Otherwise the undo waits while a group still needs the data. It waits quietly for one lease, in
//!   which the extension may be claimed again. Then it pages for `remedy.undo_notice`, and goes ahead.
//!
//! Each agent keeps its own clock for that, so no agent undoes what it has not told of itself. A
//! lease in the phase `Restoring` is past this decision.

use std::collections::BTreeMap;

use super::{store::StateStore, writer::TargetWriter};
use crate::{
    kafka,
    model::{ActionState, AgentFault, AgentRule, Severity, Stage, text::printable},
    remedy::{
        ActionRequest, Cluster, HistoryEvent, Lease, LeaseTable, Observed, Phase, Result, Target,
        target::retention::{Disk, Disks, Retention},
    },
    series::{Labels, Timestamp},
};

/// In a lease's data, this and a group's name is the key, and the id of its action is the value.
const GROUP: &str = "group:";
const MAX_GROUPS: usize = 50;
/// The disks and the groups are checked once in this many rounds.
const CHECK_ROUNDS: u32 = 3;

const UNREAD_ADVICE: &str = "Start the group's consumers. To keep the data longer, set the topic's retention yourself: the agent then leaves it alone. To delete the data now, run `brokerguard actions release ID --discard`.";
const LOW_ADVICE: &str = "Free some space on that disk, or get the consumers running.";
const FULL_ADVICE: &str = "Kafka deletes the data at its next check of retention. If the data matters more than the disk, raise the topic's retention yourself now.";

#[derive(Default)]
pub(super) struct RetentionWatch {
    /// When the disks of each target were last read, and one that was low, and one that was full.
    disks: BTreeMap<Target, (Timestamp, Option<Disk>, Option<Disk>)>,
    held: BTreeMap<Target, HeldUndo>,
    /// By topic: when a full disk ended its extension.
    ended: BTreeMap<String, (Timestamp, Disk)>,
    /// A person has said that the unread data of these may be deleted.
    pub discarded: Vec<Target>,
}

struct HeldUndo {
    since: Timestamp,
    checked: Timestamp,
    why: Unread,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unread {
    #[error("the undo would delete data that the group {} has not read", printable(.0))]
    Needed(String),
    #[error("the undo may delete data that the group {} has not read, and {}", printable(.0), .1)]
    Unknown(String, kafka::Error),
}

/// The request, with every group that has wanted this extension. Any of them may still need it.
pub(super) fn with_groups(
    table: &LeaseTable,
    target: &Target,
    request: ActionRequest,
) -> ActionRequest {
    if target.as_retention().is_none() {
        return request;
    }
    let earlier = table.lease(target).filter(|lease| !lease.is_watched());
    let mut known = BTreeMap::from_iter(earlier.into_iter().flat_map(groups));
    for (each, _) in table.claims_on(target) {
        let ActionRequest { id, target, .. } = &each.claim.request;
        if let Some(group) = target.get("group").filter(|_| known.len() < MAX_GROUPS) {
            known.insert(group, id);
        }
    }
    let data = known.into_iter().map(|(group, id)| (format!("{GROUP}{group}"), id));
    ActionRequest { data: Labels::new(data), ..request }
}

/// Whether this is the request of a lease that the action has had a part in.
pub(super) fn serves(request: &ActionRequest, id: &str) -> bool {
    request.data.iter().any(|(key, action)| key.starts_with(GROUP) && &**action == id)
}

/// Each group with the id of its action.
fn groups(lease: &Lease) -> impl Iterator<Item = (&str, &str)> {
    let data = lease.request.data.iter();
    data.filter_map(|(key, id)| Some((key.strip_prefix(GROUP)?, &**id))).take(MAX_GROUPS)
}

impl<C: Cluster> TargetWriter<'_, C> {
    /// The writer does this for an extension that is claimed, even while its policy is blind.
    pub(super) async fn watch_extension(&mut self, request: &ActionRequest) -> Result<()> {
        let target = self.target;
        let Some(retention) = target.as_retention() else { return Ok(()) };
        self.state.retention.held.remove(target);
        let lease = self.store.table().lease(target).filter(|lease| lease.applied().is_some());
        let Some(lease) = lease.cloned() else { return Ok(()) };
        if let Some(disk) = self.full_disk(retention).await {
            let undo = Lease { phase: Phase::Restoring, ..lease };
            self.log(Some(undo), Some(disk.to_string())).await?;
        } else if lease.request.data != request.data {
            self.log(Some(Lease { request: request.clone(), ..lease }), None).await?;
        }
        Ok(())
    }

    /// Whether an undo that is due may be written now.
    pub(super) async fn may_undo(&mut self, lease: &Lease, observed: &Observed) -> bool {
        let target = self.target;
        let Some(retention) = target.as_retention() else { return true };
        if lease.applied().is_none() || self.state.retention.discarded.contains(target) {
            return true;
        }
        if !self.state.retention.held.contains_key(target) {
            // The plan may just have ended the action for a disk that has filled since the last look.
            self.state.retention.disks.remove(target);
        }
        if self.full_disk(retention).await.is_some() {
            return true;
        }
        let (now, config) = (self.store.now(), &self.store.config);
        let (every, longest) =
            (config.interval * CHECK_ROUNDS, config.lease() + config.remedy.undo_notice);
        let earlier = self.state.retention.held.get(target).map(|it| (it.since, it.checked));
        if earlier.is_some_and(|(since, _)| now.since(since) >= longest) {
            return true;
        }
        if earlier.is_some_and(|(_, checked)| now.since(checked) < every) {
            return false;
        }
        let Some(why) = self.unread(retention, lease, observed).await else { return true };
        if earlier.is_none() {
            let detail = format!("{target} stays extended for now, since {why}");
            self.store.record(HistoryEvent::new("kept", &lease.request).detail(detail));
        }
        let since = earlier.map_or(now, |(since, _)| since);
        self.state.retention.held.insert(target.clone(), HeldUndo { since, checked: now, why });
        false
    }

    async fn unread(
        &self,
        retention: &Retention,
        lease: &Lease,
        observed: &Observed,
    ) -> Option<Unread> {
        // With the default unknown, anything that is unread may be in danger.
        let usual = lease.original.number().or(observed.inherited).unwrap_or(0);
        for (group, _) in groups(lease) {
            let now = self.store.now().to_wall();
            match retention.endangers(&self.store.cluster, group, usual, now).await {
                Ok(false) => {}
                Ok(true) => return Some(Unread::Needed(group.into())),
                Err(error) => return Some(Unread::Unknown(group.into(), error)),
            }
        }
        None
    }

    /// A disk that cannot be read ends nothing. The plan then raises the limit no further.
    pub(super) async fn full_disk(&mut self, retention: &Retention) -> Option<Disk> {
        let Self { store, state, target } = self;
        let (now, watch) = (store.now(), &mut state.retention);
        let every = store.config.interval * CHECK_ROUNDS;
        if watch.disks.get(target).is_none_or(|(at, ..)| now.since(*at) >= every) {
            let disks = Disks::of(&store.cluster, &retention.topic).await.unwrap_or_default();
            let config = &store.config.remedy;
            watch.disks.insert((*target).clone(), (now, disks.low(config), disks.full(config)));
        }
        let disk = watch.disks.get(target)?.2.clone()?;
        watch.ended.insert(retention.topic.clone(), (now, disk.clone()));
        Some(disk)
    }
}

impl RetentionWatch {
    /// Forgets the extensions that are over, and the waits of those that are wanted again.
    pub(super) fn tidy(&mut self, store: &StateStore<impl Cluster>) {
        let is_in_force =
            |target: &Target| lease_of(store, target).and_then(Lease::applied).is_some();
        let is_wanted = |target: &Target| {
            store.wants(target) || (store.is_synced && store.table().is_claimed(target))
        };
        self.held.retain(|target, _| is_in_force(target) && !is_wanted(target));
        // Only the agent that is in charge of a target keeps its reading fresh.
        let lease = store.config.lease();
        self.disks.retain(|it, (at, ..)| is_in_force(it) && store.now().since(*at) < lease);
        self.ended.retain(|_, (at, _)| store.now().since(*at) < lease);
    }

    pub(super) fn why_held(&self, target: &Target) -> Option<&Unread> {
        self.held.get(target).map(|held| &held.why)
    }

    /// Every agent lists these, so that the policy beside a group's new coordinator can take over.
    pub(super) fn held_actions(&self, store: &StateStore<impl Cluster>) -> Vec<ActionState> {
        let mut states = Vec::new();
        for (target, held) in &self.held {
            let (Some(retention), Some(lease)) = (target.as_retention(), lease_of(store, target))
            else {
                continue;
            };
            for (group, id) in groups(lease) {
                let target = Labels::new([("group", group), ("topic", &retention.topic)]);
                let state = lease.request.state(Stage::Releasing, Some(held.why.to_string()));
                states.push(ActionState { id: id.into(), target, ..state });
            }
        }
        states
    }

    /// One for each topic, with the gravest of its causes.
    pub(super) fn faults(&self, store: &StateStore<impl Cluster>) -> Vec<AgentFault> {
        let (config, mut faults) = (&store.config, BTreeMap::new());
        let mut tell = |topic: &str, cause: &str, summary: String, advice: String| {
            let fault = AgentFault {
                rule: AgentRule::RetentionEnding,
                labels: Labels::new([("topic", topic)]),
                severity: Severity::Critical,
                cause: Some(cause.into()),
                summary: format!("The extended retention of {} {summary}", printable(topic)),
                advice,
            };
            faults.insert(topic.to_owned(), fault);
        };
        for (target, (_, low, _)) in &self.disks {
            if let (Some(retention), Some(disk)) = (target.as_retention(), low) {
                let least = (config.remedy.retention_free * 100.0).round();
                let summary = format!("ends at {least}% of free space, and {disk}");
                tell(&retention.topic, "disk-low", summary, LOW_ADVICE.into());
            }
        }
        for (target, HeldUndo { since, why, .. }) in &self.held {
            if let (Some(retention), Some(lease)) = (target.as_retention(), lease_of(store, target))
                && store.now().since(*since) >= config.lease()
            {
                let at = (*since + config.lease() + config.remedy.undo_notice).to_wall();
                let summary = format!("ends at {at}, since no policy wishes for it; {why}");
                let advice = UNREAD_ADVICE.replace("ID", &lease.request.id);
                tell(&retention.topic, "unread-data", summary, advice);
            }
        }
        for (topic, (_, disk)) in &self.ended {
            tell(topic, "disk-full", format!("has ended, since {disk}"), FULL_ADVICE.into());
        }
        faults.into_values().collect()
    }
}

fn lease_of<'a>(store: &'a StateStore<impl Cluster>, target: &Target) -> Option<&'a Lease> {
    let (logged, journalled) = (store.table().lease(target), store.state().lease(target));
    if store.is_synced { logged } else { journalled.or(logged) }
}
