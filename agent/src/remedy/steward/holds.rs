//! Takes wishes on, claims their targets, renews the claims, and ends them.

use std::time::Duration;

use super::Steward;
use crate::{
    kafka::Result,
    model::{ActionState, Proposal, Stage},
    remedy::{
        Agenda, Event, Want,
        agenda::Item,
        cluster::Cluster,
        gate::Obstacle,
        journal::{Entry, Hold},
        kinds::{self, HOOK, Hindrance, Plan, Survey},
        lease::{Aim, Claim, Claimed, Deed, Ending, Refusal},
    },
};

/// Each costs the broker a few requests.
const MAX_PLANNED: usize = 50;
/// Longer than any rate is averaged over.
const FUTILE_AFTER: Duration = Duration::from_secs(120);

/// Why a wish is not taken on, or gets no further.
type Setback = (Stage, String);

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
                && &*hold.want.kind != HOOK
                && self.log.ledger.claim_of(&agent, &id).is_none();
            let why = match item {
                Some(None) => "it is no longer wished for".into(),
                Some(Some(Item { obstacle: Some(obstacle), .. }))
                    if stops(obstacle, hold.approved_by.is_some()) =>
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
        if &*want.kind == HOOK {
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

    pub(super) async fn pursue_wishes(&mut self) {
        let Some(agenda) = self.agenda.clone().filter(|_| !self.is_stopping) else { return };
        // A wish that has just ended must not begin again before its cooldown is in the topic.
        let mut items = Vec::from_iter(
            agenda.items.iter().filter(|it| !self.endings.contains_key(&it.want.id)),
        );
        items.sort_by_key(|item| item.obstacle.is_some());
        for item in items {
            let _ = self.pursue(item, &agenda, None).await;
        }
    }

    /// An error is why it is not held now.
    pub(super) async fn pursue(
        &mut self,
        item: &Item,
        agenda: &Agenda,
        approver: Option<&str>,
    ) -> Result<(), String> {
        let mut proposal = None;
        let Err((stage, why)) = self.try_to_hold(item, agenda, approver, &mut proposal).await
        else {
            return Ok(());
        };
        let state = ActionState { proposal, ..item.want.state(stage, Some(why.clone())) };
        self.pass.shown.insert(item.want.id.clone(), state);
        Err(why)
    }

    async fn try_to_hold(
        &mut self,
        item: &Item,
        agenda: &Agenda,
        approver: Option<&str>,
        proposal: &mut Option<Proposal>,
    ) -> Result<(), Setback> {
        let want = &item.want;
        let held = self.journal.memory().holds.get(&want.id).cloned();
        let is_fresh = item.stated == Some(agenda.at)
            && self.cluster.now().since(agenda.at) < self.terms.fresh_for();
        if held.is_some() && !is_fresh {
            return self.take_up_again(want).await;
        }
        let gate = match &item.obstacle {
            Some(obstacle @ Obstacle::Refused(_)) => return Err((Stage::Refused, obstacle.text())),
            Some(obstacle) if held.is_none() && stops(obstacle, approver.is_some()) => {
                Err(obstacle.text())
            }
            _ if !is_fresh => Err(crate::remedy::report::STALE.into()),
            _ => self
                .journal
                .fault()
                .filter(|_| held.is_none())
                .map_or(Ok(()), |fault| Err(fault.text())),
        };
        let gate = gate.map_err(|why| (Stage::Proposed, why));
        let hold = Hold {
            want: want.clone(),
            until: agenda.at + self.terms.lease(),
            ..held
                .clone()
                .unwrap_or(Hold { approved_by: approver.map(String::from), ..Hold::default() })
        };
        let is_due =
            held.as_ref().is_none_or(|held| hold.until.since(held.until) >= self.terms.lease() / 3);
        if &*want.kind == HOOK {
            *proposal = self.propose_hook(want);
            gate?;
            if held.is_none() {
                self.admit_hook(want).map_err(|why| (Stage::Refused, why))?;
            }
            is_due.then(|| self.keep(hold));
            return Ok(());
        }

        if held.is_none() {
            self.pass.planned += 1;
            if self.pass.planned > MAX_PLANNED && approver.is_none() {
                gate?;
                return Err((
                    Stage::Proposed,
                    format!("only {MAX_PLANNED} new wishes are planned a round"),
                ));
            }
        }
        let claimed = self.claimed(want).filter(|_| held.is_some()).cloned();
        let plan = match self.plan(want, agenda, claimed.as_ref()).await {
            Ok(plan) => plan,
            Err(Hindrance::Refused(why)) => {
                self.end_hold(&want.id, why.clone());
                return Err((Stage::Refused, why));
            }
            Err(Hindrance::Unknown(why)) => {
                gate?;
                if let Some(claimed) = claimed.filter(|it| is_due || it.parked) {
                    self.claim(hold, claimed.claim.aims).await?;
                }
                return Err((Stage::Proposed, why));
            }
        };
        let hold = Hold { baseline: hold.baseline.or(plan.measured), ..hold };
        if let Some(why) = self.futility(&hold, plan.measured) {
            self.end_hold(&want.id, why.clone());
            return Err((Stage::Refused, why));
        }

        let aims = plan.aims[..plan.ready].to_vec();
        let Some(Claimed { claim: before, parked, .. }) = claimed else {
            let taken = match gate {
                Ok(()) => self.claim(hold, aims).await,
                closed => closed,
            };
            if taken.is_err() {
                *proposal = kinds::propose(&plan.aims, &self.survey(agenda, &[])).await.ok();
            }
            return taken;
        };
        if !(is_due || parked || differ(&before.aims, &aims)) {
            return Ok(());
        }
        let taken = self.claim(hold.clone(), aims).await;
        if taken.is_err() && (is_due || parked) {
            self.claim(hold, before.aims).await?;
        }
        taken
    }

    async fn plan(
        &self,
        want: &Want,
        agenda: &Agenda,
        claimed: Option<&Claimed>,
    ) -> Result<Plan, Hindrance> {
        if self.terms.kafka.is_none() {
            return Err(Hindrance::Refused("the config has no [kafka] section".into()));
        }
        if self.journal.memory().fleet.broker.is_none() {
            return Err(Hindrance::Unknown("this broker's id is not known yet".into()));
        }
        kinds::plan(want, &self.survey(agenda, claimed.map_or(&[], |it| &it.claim.aims))).await
    }

    fn survey<'a>(&'a self, agenda: &'a Agenda, claimed: &'a [Aim]) -> Survey<'a, C> {
        Survey {
            cluster: &self.cluster,
            terms: &self.terms,
            agenda,
            broker: self.journal.memory().fleet.broker.unwrap_or(-1),
            ledger: &self.log.ledger,
            now: self.log.now(&self.cluster),
            claimed,
        }
    }

    fn claimed(&self, want: &Want) -> Option<&Claimed> {
        self.log.ledger.claim_of(&self.agent(), &want.id)
    }

    /// After a stop, for no longer than was left of it.
    async fn take_up_again(&mut self, want: &Want) -> Result<(), Setback> {
        let Some(parked) = self.claimed(want).filter(|it| it.parked) else { return Ok(()) };
        let length = parked.expires.since(self.log.now(&self.cluster));
        self.put(Claim { length, ..parked.claim.clone() }).await
    }

    /// The claim comes first: one without a hold is withdrawn before it is acted on.
    async fn claim(&mut self, hold: Hold, aims: Vec<Aim>) -> Result<(), Setback> {
        let targets = aims.iter().map(|aim| aim.target.clone()).collect();
        let claim = Claim {
            want: hold.want.clone(),
            broker: self.journal.memory().fleet.broker.unwrap_or(-1),
            aims,
            length: hold.until.since(self.cluster.now()),
            budget: self.terms.remedy.budget,
            max_shedders: self.terms.remedy.max_shedders,
        };
        self.put(claim).await?;
        self.keep(Hold { targets, ..hold });
        Ok(())
    }

    async fn put(&mut self, claim: Claim) -> Result<(), Setback> {
        let unreached =
            |why: String| (Stage::Proposed, format!("the lease topic is out of reach: {why}"));
        if !self.pass.is_linked {
            let why = self.pass.cut_off.as_ref().map(ToString::to_string);
            return Err(unreached(why.unwrap_or("it does not exist yet".into())));
        }
        let (agent, now) = (self.agent(), self.log.now(&self.cluster));
        if let Some(refusal) = self.log.ledger.refusal(&agent, &claim, now) {
            self.pass.budget_spent |= matches!(refusal, Refusal::Budget(_));
            return Err((Stage::Refused, refusal.to_string()));
        }
        match self.append(Deed::Claim(claim)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err((Stage::Proposed, "another agent came first".into())),
            Err(error) => Err(unreached(error.to_string())),
        }
    }

    fn keep(&mut self, hold: Hold) {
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
    fn futility(&mut self, hold: &Hold, measured: Option<u64>) -> Option<String> {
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

fn stops(obstacle: &Obstacle, is_approved: bool) -> bool {
    !(is_approved && obstacle.yields_to_approval())
}

/// A controller's goal wavers, so a small change of it waits for the next renewal.
fn differ(before: &[Aim], after: &[Aim]) -> bool {
    before.len() != after.len()
        || before.iter().zip(after).any(|(before, after)| {
            let slack = before.pace.map_or(0, |_| before.goal / 10);
            before.target != after.target || before.goal.abs_diff(after.goal) > slack
        })
}
