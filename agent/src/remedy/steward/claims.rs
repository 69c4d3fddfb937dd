//! Takes wishes on, claims their targets, and renews the claims.

use super::Steward;
use crate::{
    model::{ActionState, Proposal, Stage, action_kind::RUN_HOOK},
    remedy::{
        Agenda, Want,
        agenda::Item,
        cluster::Cluster,
        gate::Obstacle,
        journal::{Fault, Hold},
        kinds::{self, Hindrance, Plan, Survey},
        lease::{Aim, Claim, Claimed, Deed, Refusal},
        report::STALE,
    },
};

/// Each costs the broker a few requests.
const MAX_PLANNED: usize = 50;

/// Why a wish is not taken on, or gets no further.
struct Setback {
    stage: Stage,
    why: String,
    proposal: Option<Proposal>,
}

impl<C: Cluster> Steward<C> {
    pub(super) async fn pursue_wishes(&mut self) {
        let Some(agenda) = self.agenda.clone().filter(|_| !self.is_stopping) else { return };
        let mut items = Vec::from_iter(&agenda.items);
        items.sort_by_key(|item| item.obstacle.is_some());
        for item in items {
            let _ = self.pursue(item, &agenda, None).await;
        }
    }

    /// An error is why it is not held, or not as wished for.
    pub(super) async fn pursue(
        &mut self,
        item: &Item,
        agenda: &Agenda,
        approver: Option<&str>,
    ) -> Result<(), String> {
        let want = &item.want;
        let is_fresh = item.stated == Some(agenda.at)
            && self.cluster.now().since(agenda.at) < self.terms.fresh_for();
        let until = agenda.at + self.terms.lease();
        let result = match self.journal.memory().holds.get(&want.id).cloned() {
            Some(_) if !is_fresh => self.take_up_again(want).await,
            Some(held) => {
                let is_due = until.since(held.until) >= self.terms.lease() / 3;
                self.renew(Hold { want: want.clone(), until, ..held }, is_due, agenda).await
            }
            None => {
                let gate = match &item.obstacle {
                    Some(obstacle) if obstacle.stops(approver.is_some()) => Err(obstacle.into()),
                    _ if !is_fresh => Err(Setback::waits(STALE)),
                    _ => self
                        .journal
                        .fault()
                        .map(Fault::text)
                        .map_or(Ok(()), |why| Err(Setback::waits(why))),
                };
                let approved_by = approver.map(String::from);
                self.begin(
                    Hold { want: want.clone(), approved_by, until, ..Hold::default() },
                    gate,
                    agenda,
                )
                .await
            }
        };
        result.map_err(|Setback { stage, why, proposal }| {
            let state = ActionState { proposal, ..want.state(stage, Some(why.clone())) };
            self.pass.shown.insert(want.id.clone(), state);
            why
        })
    }

    /// A wish that the gate merely holds back is planned all the same, to show what it would do.
    async fn begin(
        &mut self,
        hold: Hold,
        gate: Result<(), Setback>,
        agenda: &Agenda,
    ) -> Result<(), Setback> {
        let want = hold.want.clone();
        if matches!(gate, Err(Setback { stage: Stage::Refused, .. })) {
            return gate;
        }
        if &*want.kind == RUN_HOOK {
            let admitted = gate.and_then(|()| self.admit_hook(&want).map_err(Setback::refused));
            admitted
                .map_err(|setback| Setback { proposal: self.propose_hook(&want), ..setback })?;
            self.keep(hold);
            return Ok(());
        }
        // Its cooldown is not in the topic yet.
        if let Some(bar) = self.endings.get(&want.id) {
            return gate.and(Err(Setback::refused(&bar.why)));
        }
        self.pass.planned += 1;
        if self.pass.planned > MAX_PLANNED {
            return gate.and(Err(Setback::waits(format!(
                "only {MAX_PLANNED} new wishes are planned a round"
            ))));
        }
        let Plan { aims, ready, measured } = match self.plan(&want, agenda, &[]).await {
            Ok(plan) => plan,
            Err(Hindrance::Refused(why)) => return Err(Setback::refused(why)),
            Err(Hindrance::Unknown(why)) => return gate.and(Err(Setback::waits(why))),
        };
        let claimed = match gate {
            Ok(()) => self.claim(Hold { baseline: measured, ..hold }, aims[..ready].into()).await,
            closed => closed,
        };
        let Err(setback) = claimed else { return Ok(()) };
        let proposal = kinds::propose(&aims, &self.survey(agenda, &[])).await.ok();
        Err(Setback { proposal, ..setback })
    }

    /// Where it cannot be claimed as now planned, it is renewed as it stands.
    async fn renew(
        &mut self,
        mut hold: Hold,
        is_due: bool,
        agenda: &Agenda,
    ) -> Result<(), Setback> {
        if &*hold.want.kind == RUN_HOOK {
            is_due.then(|| self.keep(hold));
            return Ok(());
        }
        self.require_link()?;
        let Some(Claimed { claim: before, parked, .. }) = self.claimed(&hold.want).cloned() else {
            return Ok(());
        };
        let mut plan = self.plan(&hold.want, agenda, &before.aims).await;
        if let Ok(Plan { measured, .. }) = plan {
            hold.baseline = hold.baseline.or(measured);
            plan = self.futility(&hold, measured).map_or(plan, |why| Err(Hindrance::Refused(why)));
        }
        let changed = match plan {
            Err(Hindrance::Refused(why)) => {
                self.end_hold(&hold.want.id, why.clone());
                return Err(Setback::refused(why));
            }
            Err(Hindrance::Unknown(why)) => Err(Setback::waits(why)),
            Ok(Plan { aims, ready, .. })
                if is_due || parked || differ(&before.aims, &aims[..ready]) =>
            {
                self.claim(hold.clone(), aims[..ready].into()).await
            }
            Ok(_) => Ok(()),
        };
        if changed.is_err() && (is_due || parked) {
            self.claim(hold, before.aims).await?;
        }
        changed
    }

    async fn plan(&self, want: &Want, agenda: &Agenda, claimed: &[Aim]) -> Result<Plan, Hindrance> {
        if self.terms.kafka.is_none() {
            return Err(Hindrance::Refused("the config has no [kafka] section".into()));
        }
        if self.journal.memory().fleet.broker.is_none() {
            return Err(Hindrance::Unknown("this broker's id is not known yet".into()));
        }
        kinds::plan(want, &self.survey(agenda, claimed)).await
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
        self.require_link()?;
        let (agent, now) = (self.agent(), self.log.now(&self.cluster));
        if let Some(refusal) = self.log.ledger.refusal(&agent, &claim, now) {
            self.pass.budget_spent |= matches!(refusal, Refusal::Budget(_));
            return Err(Setback::refused(refusal));
        }
        let taken = self.append(Deed::Claim(claim)).await.map_err(Setback::cut_off)?;
        if taken { Ok(()) } else { Err(Setback::waits("another agent came first")) }
    }

    fn require_link(&self) -> Result<(), Setback> {
        match &self.pass.cut_off {
            _ if self.pass.is_linked => Ok(()),
            Some(error) => Err(Setback::cut_off(error)),
            None => Err(Setback::cut_off("it does not exist yet")),
        }
    }
}

impl Setback {
    fn waits(why: impl ToString) -> Self {
        Self { stage: Stage::Proposed, why: why.to_string(), proposal: None }
    }

    fn refused(why: impl ToString) -> Self {
        Self { stage: Stage::Refused, ..Self::waits(why) }
    }

    fn cut_off(why: impl std::fmt::Display) -> Self {
        Self::waits(format!("the lease topic is out of reach: {why}"))
    }
}

impl From<&Obstacle> for Setback {
    fn from(obstacle: &Obstacle) -> Self {
        Self { stage: obstacle.stage(), ..Self::waits(obstacle.text()) }
    }
}

/// A controller's goal wavers, so a small change of it waits for the next renewal.
fn differ(before: &[Aim], after: &[Aim]) -> bool {
    before.len() != after.len()
        || before.iter().zip(after).any(|(before, after)| {
            let slack = before.pace.map_or(0, |_| before.goal / 10);
            before.target != after.target || before.goal.abs_diff(after.goal) > slack
        })
}
