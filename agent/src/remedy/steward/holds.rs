//! The wishes that this agent has taken on, and how each ends.

use std::time::Duration;

use super::Steward;
use crate::{
    kafka::Result,
    model::action_kind::RUN_HOOK,
    remedy::{
        Event,
        agenda::Item,
        cluster::Cluster,
        journal::{Entry, Hold},
        lease::{Deed, Ending},
    },
};

/// Longer than any rate is averaged over.
const FUTILE_AFTER: Duration = Duration::from_secs(120);

impl<C: Cluster> Steward<C> {
    /// The clock may have been set back since they were journalled.
    pub(super) fn bound_holds(&mut self) {
        let latest = self.cluster.now() + self.terms.lease();
        for (id, hold) in self.journal.memory().holds.clone() {
            if hold.until > latest {
                self.journal.commit(Entry::Hold(id, Some(Hold { until: latest, ..hold })));
            }
        }
    }

    pub(super) fn review_holds(&mut self) {
        let (agent, now) = (self.agent(), self.cluster.now());
        for (id, hold) in self.journal.memory().holds.clone() {
            let item =
                self.agenda.as_ref().map(|it| it.items.iter().find(|item| item.want.id == id));
            let is_unclaimed = self.pass.is_linked
                && &*hold.want.kind != RUN_HOOK
                && self.log.ledger.claim_of(&agent, &id).is_none();
            let why = match item {
                Some(None) => "it is no longer wished for".into(),
                Some(Some(Item { obstacle: Some(obstacle), .. }))
                    if obstacle.stops(hold.approved_by.is_some()) =>
                {
                    obstacle.text()
                }
                _ if hold.until <= now => "its lease ran out".into(),
                _ if is_unclaimed => {
                    let barred = self.log.ledger.why_barred(&agent, &id);
                    barred.unwrap_or("its claim has expired").into()
                }
                _ => continue,
            };
            self.end_hold(&id, why);
        }
    }

    pub(super) fn end_hold(&mut self, id: &str, why: String) {
        let Some(Hold { want, .. }) = self.journal.memory().holds.get(id).cloned() else { return };
        self.journal.commit(Entry::Hold(id.into(), None));
        self.futile.remove(id);
        self.record(Event::new("ended", &want).detail(&why));
        let bar = self.cooldown(format!("it ended: {why}"));
        if &*want.kind == RUN_HOOK {
            self.cool_hook(&want, bar);
        } else if !self.pass.is_linked || self.log.ledger.claim_of(&self.agent(), id).is_some() {
            self.endings.insert(id.into(), bar);
        }
    }

    pub(super) async fn withdraw_claims(&mut self) -> Result<()> {
        let agent = self.agent();
        let own = self.log.ledger.claims.iter().filter(|each| each.agent == agent);
        for (action, is_parked) in
            Vec::from_iter(own.map(|it| (it.claim.want.id.clone(), it.parked)))
        {
            let ending = match self.journal.memory().holds.contains_key(&action) {
                true if self.is_stopping && !is_parked => Ending::Parked,
                true => continue,
                false => self.endings.get(&action).cloned().map_or(Ending::Plain, Ending::Barred),
            };
            self.append(Deed::Withdraw { action, ending }).await?;
        }
        self.endings.clear();
        Ok(())
    }

    pub(super) fn keep(&mut self, hold: Hold) {
        let Hold { want, approved_by, .. } = &hold;
        if !self.journal.memory().holds.contains_key(&want.id) {
            self.record(Event {
                by: approved_by.clone(),
                ..Event::new("began", want).detail(&want.reason)
            });
        }
        self.journal.commit(Entry::Hold(want.id.clone(), Some(hold)));
    }

    /// A limit that the rate stays far above, and that has not lowered it, does not reach it.
    pub(super) fn futility(&mut self, hold: &Hold, measured: Option<u64>) -> Option<String> {
        let (id, now) = (&hold.want.id, self.cluster.now());
        let figures = self.in_force(hold).zip(measured).zip(hold.baseline);
        let Some(((limit, rate), _)) =
            figures.filter(|&((limit, rate), before)| rate / 2 >= limit && rate >= before / 5 * 4)
        else {
            self.futile.remove(id);
            return None;
        };
        (now.since(*self.futile.entry(id.clone()).or_insert(now)) >= FUTILE_AFTER).then(|| {
            format!("a limit of {limit} had no effect: the rate stayed at {rate} bytes a second")
        })
    }
}
