//! Moves each target that is this agent's to move, one step at a time.

use std::time::Duration;

use super::Steward;
use crate::{
    kafka::{Error, Result},
    remedy::{
        Event,
        cluster::Cluster,
        lease::{
            Aim, Deed, Lease, Open, Phase,
            step::{self, Step},
        },
        levers,
        target::{Seen, Target, Value},
    },
};

/// The others leave an undo to its keeper for this long, or a third of the lease if that is less.
const GRACE: Duration = Duration::from_secs(30);
/// A write, the note that it was read back, and an election.
const STEPS_A_PASS: usize = 3;

impl<C: Cluster> Steward<C> {
    pub(super) async fn tend_targets(&mut self) {
        let ledger = &self.log.ledger;
        let claimed = ledger.claims.iter().flat_map(|each| &each.claim.aims).map(|aim| &aim.target);
        let mut targets =
            Vec::from_iter(ledger.open.iter().map(|open| &open.target).chain(claimed).cloned());
        // Metering begins before a throttle does, but no undo waits behind anything else.
        targets
            .sort_by_key(|it| (ledger.claims_on(it).next().is_some(), !it.is_meter(), it.clone()));
        targets.dedup();
        self.failures.retain(|target, _| targets.contains(target));
        for target in targets {
            if let Err(error) = self.tend(&target).await {
                self.fail(&target, &error);
            }
        }
    }

    async fn tend(&mut self, target: &Target) -> Result<()> {
        for _ in 0..STEPS_A_PASS {
            let Some((aims, blank)) = self.duty(target).filter(|_| !self.knows_more_of(target))
            else {
                self.failures.remove(target);
                return Ok(());
            };
            let seen = self.read(target).await?;
            let open = self.log.ledger.lease(target).cloned();
            let (lease, now) = (open.as_ref().map(|open| &open.lease), self.log.now(&self.cluster));
            let update = |lease, bar| Deed::Update {
                target: target.clone(),
                revision: open.as_ref().map(|open| open.revision),
                lease,
                bar,
            };
            match step::decide(lease, &Vec::from_iter(&aims), &seen, blank, now) {
                Step::Wait => return self.wait(target, lease, &aims, &seen).await,
                Step::Close => drop(self.append(update(None, None)).await?),
                Step::Note(next) => {
                    if self.append(update(Some(next.clone()), None)).await?
                        && next.phase == Phase::Restored
                    {
                        self.record(
                            Event::new("restored", &next.want).detail(restored(target, &next)),
                        );
                    }
                }
                Step::Yield(next) => {
                    let bar = self.cooldown(format!("someone else changed {target}"));
                    if self.append(update(Some(next.clone()), Some(bar))).await? {
                        let ours = lease.map_or(&Value::Unset, Lease::intended);
                        self.record(Event::new("yielded", &next.want).on(
                            target,
                            ours,
                            &seen.value,
                        ));
                    }
                }
                Step::Write(next) => {
                    if !self.log_and_write(target, &seen, open, next).await? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// The live aims at a target that is this agent's to move, and the lease that it would open.
    fn duty(&self, target: &Target) -> Option<(Vec<Aim>, Lease)> {
        let (agent, ledger) = (self.agent(), &self.log.ledger);
        let blank = |want| Lease { want, watch: self.terms.lease(), ..Lease::default() };
        if let Some((writer, _)) = ledger.claims_on(target).next() {
            let aims = ledger.claims_on(target).map(|(_, aim)| aim.clone()).collect();
            let is_ours = writer.agent == agent && self.agenda.is_some();
            return is_ours.then(|| (aims, blank(writer.claim.want.clone())));
        }
        let Open { lease, keeper, kept_since, .. } = ledger.lease(target)?;
        let is_overdue =
            self.log.now(&self.cluster).since(*kept_since) >= GRACE.min(lease.watch / 3);
        (*keeper == agent || is_overdue).then(|| (Vec::new(), blank(lease.want.clone())))
    }

    async fn wait(
        &mut self,
        target: &Target,
        lease: Option<&Lease>,
        aims: &[Aim],
        seen: &Seen,
    ) -> Result<()> {
        let Some(lease) = lease.filter(|_| seen.wait.is_none()) else {
            self.failures.remove(target);
            return Ok(());
        };
        if seen.value != *lease.intended() {
            self.pass.is_busy |= !self.failures.contains_key(target);
            return Ok(());
        }
        self.failures.remove(target);
        let goal = aims.iter().filter(|aim| aim.pace.is_some()).map(|aim| aim.goal).min();
        self.pass.is_busy |= goal.zip(seen.value.number()).is_some_and(|(goal, held)| goal < held);
        if seen.needs_election && lease.phase != Phase::Yielded {
            levers::elect(&self.cluster, target).await?;
        }
        Ok(())
    }

    pub(super) fn fail(&mut self, target: &Target, error: &Error) {
        let why = error.to_string();
        let is_news = self.failures.insert(target.clone(), why.clone()).is_none();
        if let Some(lease) = self.journal.memory().lease(target).filter(|_| is_news) {
            self.record(Event::new("failed", &lease.want).detail(format!("{target}: {why}")));
        }
        if error.is_final() {
            let holds = self.journal.memory().holds.iter();
            let aimed = holds.filter(|(_, hold)| hold.targets.contains(target));
            for id in Vec::from_iter(aimed.map(|(id, _)| id.clone())) {
                self.end_hold(&id, why.clone());
                self.pass.is_busy = true;
            }
        }
    }
}

pub(super) fn restored(target: &Target, lease: &Lease) -> String {
    format!("{target} reads {} again, from {}", lease.earlier, lease.source)
}
