//! Moves each target that is this agent's to move, one step at a time.

use std::time::Duration;

use super::{
    demotions, retention,
    store::StateStore,
    writer::{TargetWriter, WriterState},
};
use crate::remedy::{
    Cluster, Error, HistoryEvent, Lease, Phase, Result, Target, TargetGoal, Value,
    lease::{
        LeaseEntry,
        step::{self, Step},
    },
};

/// The others leave an undo to its agent for this long, or a third of the lease if that is less.
const GRACE: Duration = Duration::from_secs(30);
/// This allows a write, the record that it was read back, and an election.
const STEPS_A_PASS: usize = 3;

impl WriterState {
    /// Without `may_apply` it only undoes.
    pub(super) async fn step_all(&mut self, store: &mut StateStore<impl Cluster>, may_apply: bool) {
        let table = store.table();
        let is_claimed = |target: &Target| table.is_claimed(target);
        let mut targets = Vec::from_iter(table.targets().cloned());
        // Metering begins before a throttle does, but no undo waits behind anything else.
        targets.sort_by_key(|it| {
            (is_claimed(it), !it.is_meter(), demotions::turn(it, is_claimed(it)), it.clone())
        });
        targets.dedup();
        self.failures.retain(|target, _| targets.contains(target));
        self.waiting_since.retain(|target, _| targets.contains(target));
        self.unknown_since.retain(|target, _| targets.contains(target) && !is_claimed(target));
        for target in targets {
            let mut writer = TargetWriter { store, state: self, target: &target };
            if let Err(error) = writer.step(may_apply).await {
                writer.fail(error);
            }
        }
    }
}

impl<C: Cluster> TargetWriter<'_, C> {
    async fn step(&mut self, may_apply: bool) -> Result<()> {
        let target = self.target;
        self.check_unknown()?;
        if target.as_retention().is_some()
            && let Some((goals, blank)) = self.own_work(may_apply)
            && !goals.is_empty()
        {
            self.watch_extension(&blank.request).await?;
        }
        if self.may_meet_an_undo() {
            self.state.is_busy = true;
            return Ok(());
        }
        if demotions::needs_no_step(self.store, target) {
            return Ok(());
        }
        for _ in 0..STEPS_A_PASS {
            let Some((mut goals, blank)) = self.own_work(may_apply) else {
                self.state.failures.remove(target);
                return Ok(());
            };
            if !self.prepare_first_step(&mut goals).await? {
                self.state.is_busy = true;
                return Ok(());
            }
            let observed = self.read().await?;
            let lease = self.store.table().lease(target).cloned();
            let now = self.store.topic_time();
            match step::decide(lease.as_ref(), &goals, &observed, blank, now) {
                Step::Wait => {
                    let is_readable =
                        |it: &Lease| !observed.must_wait && !step::is_deleted(it, &observed);
                    let lease = lease.filter(is_readable);
                    if lease.as_ref().is_some_and(|lease| observed.value != *lease.intended()) {
                        self.state.is_busy |= !self.state.failures.contains_key(target);
                        return Ok(());
                    }
                    self.state.failures.remove(target);
                    let Some(lease) = lease else { return Ok(()) };
                    // A throttle that is still above its goal has further steps to take.
                    let mut paced = goals.iter().filter(|goal| goal.pace.is_some());
                    self.state.is_busy |=
                        paced.any(|goal| Some(goal.value) < observed.value.number());
                    return self.elect_if_needed(&lease, &observed).await;
                }
                Step::Write(next) => {
                    if let Some(lease) = lease.as_ref().filter(|_| goals.is_empty())
                        && !self.may_undo(lease, &observed).await
                    {
                        self.state.failures.remove(target);
                        break;
                    }
                    if !self.log_and_write(&observed, next).await? {
                        break;
                    }
                }
                Step::Close if self.store.overlaps().is_overlaid(target) => break,
                Step::Close => {
                    self.log(None, None).await?;
                }
                Step::Log(next) => {
                    let is_restored = next.phase == Phase::Restored;
                    if self.log(Some(next.clone()), None).await? && is_restored {
                        self.store.record(HistoryEvent::restored(target, &next));
                    }
                }
                Step::Yield(next) => {
                    let why = format!("someone else changed {target}");
                    let intended = lease.as_ref().map_or(&Value::Unset, Lease::intended);
                    let event = HistoryEvent::new("yielded", &next.request);
                    if self.log(Some(next), Some(why)).await? {
                        self.store.record(event.on(target, intended, &observed.value));
                    }
                }
                Step::Deleted(next) => {
                    let why = format!("the topic was deleted, and with it {target}");
                    let event = HistoryEvent::new("deleted", &next.request).detail(&why);
                    if self.log(Some(next), Some(why)).await? {
                        self.store.record(event);
                    }
                }
            }
        }
        Ok(())
    }

    /// These targets are claimed again with the value that they still show. An undo that another
    /// agent has just begun would then land afterwards, and pass for a person's change.
    fn may_meet_an_undo(&self) -> bool {
        let Self { store, target, .. } = self;
        (target.as_demotion().is_some() || target.as_retention().is_some())
            && store.table().is_claimed(target)
            && store.table().lease(target).is_some_and(|lease| {
                lease.phase == Phase::Restoring
                    && store.topic_time().since(lease.at) < step::READ_BACK
            })
    }

    /// Only a newer agent can undo a target of an unknown type. It has one lease to do that.
    fn check_unknown(&mut self) -> Result<()> {
        let Self { store, state, target } = self;
        if matches!(target, Target::Unknown(_))
            && let Some(lease) = store.table().lease(target).filter(|lease| !lease.is_watched())
        {
            let since = *state.unknown_since.entry(target.clone()).or_insert(store.now());
            if store.now().since(since) >= lease.watch {
                return Err(Error::UnknownTarget);
            }
        }
        Ok(())
    }

    /// If the target is this agent's to move: its live goals, and the lease that the agent would open.
    fn own_work(&self, may_apply: bool) -> Option<(Vec<TargetGoal>, Lease)> {
        let Self { store, target, .. } = self;
        if store.is_journal_ahead(target) {
            return None;
        }
        let (agent, table) = (store.agent(), store.table());
        let blank = |request| Lease { request, watch: store.config.lease(), ..Lease::default() };
        if let Some((writer, _)) = table.claims_on(target).next() {
            let goals = table.claims_on(target).map(|(_, goal)| goal.clone()).collect();
            let is_writer = writer.agent == agent && may_apply;
            let request = || retention::with_groups(table, target, writer.claim.request.clone());
            return is_writer.then(|| (goals, blank(request())));
        }
        let LeaseEntry { lease, undo_agent, assigned_at, .. } = table.entry(target)?;
        let is_overdue = store.topic_time().since(*assigned_at) >= GRACE.min(lease.watch / 3);
        (*undo_agent == agent || is_overdue).then(|| (Vec::new(), blank(lease.request.clone())))
    }
}
