//! Begins, renews and ends this agent's actions. It claims targets, and writes no setting.

mod irreversible;

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{hooks, store::StateStore};
use crate::{
    model::{ActionState, Proposal, Stage},
    remedy::{
        ActionRequest, ActiveAction, Cluster, DesiredState, Error, JournalFault, KafkaTools,
        LeaseOp, TargetGoal, WishedAction,
        gate::GateDenial,
        kinds::{self, Plan, PlanContext, PlanError, irreversible::ChangeError, run_hook},
        lease::{Claim, ClaimEntry, ClaimRefusal},
        proposal,
        report::STALE,
    },
    series::Timestamp,
};

/// Each plan costs the broker a few requests.
const MAX_PLANNED: usize = 50;
/// This is longer than any rate is averaged over.
const INEFFECTIVE_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Admission {
    /// By action: what this pass did not apply, and why.
    pub not_applied: BTreeMap<String, ActionState>,
    /// How many new wishes this pass has planned.
    planned: usize,
    pub is_budget_spent: bool,
    /// By action: since when its limit has had no effect.
    ineffective_since: BTreeMap<String, Timestamp>,
    /// By action: the change that cannot be undone, as a person is shown it.
    shown: BTreeMap<String, irreversible::Shown>,
}

/// Why a wish is not taken on, or gets no further.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotApplied {
    #[error(transparent)]
    Gate(GateDenial),
    #[error("{STALE}")]
    Stale,
    #[error(transparent)]
    Journal(JournalFault),
    /// It has just ended for this reason, and its cooldown is not in the topic yet.
    #[error("{0}")]
    JustEnded(String),
    #[error("only {MAX_PLANNED} new wishes are planned a round")]
    TooManyPlans,
    #[error("the config has no [kafka] section")]
    NoKafka,
    #[error("this broker's id is not known yet")]
    NoBrokerId,
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// What an earlier look at the cluster found.
    #[error("{1}")]
    Found(Stage, String),
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error("a limit of {limit} had no effect: the rate stayed at {rate} bytes a second")]
    Ineffective { limit: u64, rate: u64 },
    #[error(transparent)]
    Claim(#[from] ClaimRefusal),
    #[error("another agent came first")]
    LostRace,
    #[error("the lease topic is out of reach: {0}")]
    TopicUnreachable(#[from] Error),
    #[error("the lease topic is out of reach: it does not exist yet")]
    NoTopic,
}

type Result<T = ()> = std::result::Result<T, NotApplied>;

impl NotApplied {
    fn stage(&self) -> Stage {
        match self {
            Self::Gate(denial) => denial.stage(),
            Self::Found(stage, _) => *stage,
            Self::Change(_) => Stage::Refused,
            Self::Plan(PlanError::Refused(_)) | Self::Ineffective { .. } => Stage::Refused,
            Self::JustEnded(_) | Self::NoKafka | Self::Claim(_) => Stage::Refused,
            Self::Plan(PlanError::Undecided(_)) | Self::Stale | Self::Journal(_) => Stage::Proposed,
            Self::TooManyPlans | Self::NoBrokerId | Self::LostRace => Stage::Proposed,
            Self::TopicUnreachable(_) | Self::NoTopic => Stage::Proposed,
        }
    }
}

pub(super) fn end_finished_actions<C: Cluster>(
    store: &mut StateStore<C>,
    desired: Option<&DesiredState>,
) {
    let (agent, now) = (store.agent(), store.now());
    for (id, action) in store.state().actions.clone() {
        let wished = desired.and_then(|desired| desired.find(&id));
        let denial = wished.and_then(|it| it.denial_if_approved(action.approved_by.is_some()));
        let needs_claim = store.is_synced && action.request.hook().is_none();
        let why = if desired.is_some() && wished.is_none() {
            "it is no longer wished for".into()
        } else if let Some(denial) = denial {
            denial.to_string()
        } else if action.until <= now {
            "its lease ran out".into()
        } else if needs_claim && store.table().claim_of(&agent, &id).is_none() {
            store.table().cooldown_reason(&agent, &id).unwrap_or("its claim has expired").into()
        } else {
            continue;
        };
        store.end_action(&id, &why);
    }
}

impl Admission {
    pub(super) fn begin_pass(&mut self) {
        self.not_applied.clear();
        self.planned = 0;
        self.is_budget_spent = false;
    }

    pub(super) async fn admit_all<C: Cluster>(
        &mut self,
        store: &mut StateStore<C>,
        desired: Option<&DesiredState>,
    ) {
        self.ineffective_since.retain(|id, _| store.state().actions.contains_key(id));
        let (Some(desired), false) = (desired, store.is_stopping) else { return };
        self.shown.retain(|id, _| desired.find(id).is_some());
        let is_stale = |it: &WishedAction| it.last_wished != Some(desired.at);
        let mut all = Vec::from_iter(&desired.wished);
        // The budget and the plans of one round go to the most important wishes first.
        all.sort_by_key(|it| (it.denial.is_some(), is_stale(it), Reverse(it.severity)));
        for wished in all {
            // The reason is kept for the report.
            let _ = self.admit(store, desired, wished, None).await;
        }
    }

    pub(super) async fn admit<C: Cluster>(
        &mut self,
        store: &mut StateStore<C>,
        desired: &DesiredState,
        wished: &WishedAction,
        approver: Option<&str>,
    ) -> Result {
        let mut attempt = Attempt { admission: self, store, desired, wished, proposal: None };
        let result = attempt.run(approver).await;
        let proposal = attempt.proposal;
        if let Err(reason) = &result {
            let state = wished.request.state(reason.stage(), Some(reason.to_string()));
            self.not_applied.insert(state.id.clone(), ActionState { proposal, ..state });
        }
        result
    }
}

/// One attempt to begin or renew one action.
struct Attempt<'a, C> {
    admission: &'a mut Admission,
    store: &'a mut StateStore<C>,
    desired: &'a DesiredState,
    wished: &'a WishedAction,
    /// What a wish that did not begin would have done.
    proposal: Option<Proposal>,
}

impl<C: Cluster> Attempt<'_, C> {
    async fn run(&mut self, approver: Option<&str>) -> Result {
        let request = self.wished.request.clone();
        let is_fresh = self.wished.last_wished == Some(self.desired.at)
            && self.store.now().since(self.desired.at) < self.store.config.fresh_for();
        let lease = self.store.config.lease();
        let until = self.desired.at + lease;
        if let Some(active) = self.store.state().actions.get(&request.id).cloned() {
            if !is_fresh {
                return self.unpark().await;
            }
            let is_due = until.since(active.until) >= lease / 3;
            return self.renew(ActiveAction { request, until, ..active }, is_due).await;
        }
        let fault = self.store.journal.fault();
        let gate = match self.wished.denial_if_approved(approver.is_some()) {
            Some(denial) if denial.stage() == Stage::Refused => {
                return Err(NotApplied::Gate(denial.clone()));
            }
            Some(denial) => Err(NotApplied::Gate(denial.clone())),
            None if !is_fresh => Err(NotApplied::Stale),
            None => fault.map_or(Ok(()), |fault| Err(NotApplied::Journal(fault.clone()))),
        };
        if kinds::irreversible::KINDS.contains(&self.wished.kind) {
            return self.propose_or_make(gate, approver).await;
        }
        let approved_by = approver.map(String::from);
        let action = ActiveAction { request, approved_by, until, ..ActiveAction::default() };
        match self.wished.request.hook() {
            Some(name) => self.begin_hook(name, action, gate),
            None => self.begin_in_kafka(action, gate).await,
        }
    }

    fn begin_hook(&mut self, name: &str, action: ActiveAction, gate: Result) -> Result {
        self.proposal = run_hook::propose(&action.request, &self.store.config.remedy);
        gate?;
        hooks::admit(self.store, name).map_err(|refusal| self.refuse(refusal))?;
        self.store.save_action(action);
        Ok(())
    }

    /// A wish that the gate merely holds back is planned all the same, to show what it would do.
    async fn begin_in_kafka(&mut self, action: ActiveAction, gate: Result) -> Result {
        if let Some(cooldown) = self.store.pending_cooldowns.get(&action.request.id) {
            return gate.and(Err(NotApplied::JustEnded(cooldown.why.clone())));
        }
        self.admission.planned += 1;
        if self.admission.planned > MAX_PLANNED {
            return gate.and(Err(NotApplied::TooManyPlans));
        }
        let Plan { goals, ready, measured } = match self.plan(&[]).await {
            Ok(plan) => plan,
            Err(reason) if reason.stage() == Stage::Refused => return Err(reason),
            Err(reason) => return gate.and(Err(reason)),
        };
        let action = ActiveAction { baseline: measured, ..action };
        let result = if gate.is_ok() { self.claim(action, &goals[..ready]).await } else { gate };
        if let (Err(_), Some(kafka)) = (&result, &self.store.config.kafka) {
            let (cluster, tools) = (&self.store.cluster, KafkaTools(kafka));
            self.proposal = proposal::propose(cluster, &tools, self.broker()?, goals).await.ok();
        }
        result
    }

    /// Where it cannot be claimed as now planned, it is renewed as it stands.
    async fn renew(&mut self, mut action: ActiveAction, is_due: bool) -> Result {
        if action.request.hook().is_some() {
            if is_due {
                self.store.save_action(action);
            }
            return Ok(());
        }
        self.require_topic()?;
        let Some(ClaimEntry { claim: before, parked, .. }) = self.own_claim().cloned() else {
            return Ok(());
        };
        let must_claim = is_due || parked;
        let mut plan = self.plan(&before.goals).await;
        if let Ok(Plan { measured, .. }) = plan {
            action.baseline = action.baseline.or(measured);
            plan = self.check_effect(&action, measured).and(plan);
        }
        let changed = match plan {
            Ok(plan) if must_claim || differ(&before.goals, &plan.goals[..plan.ready]) => {
                self.claim(action.clone(), &plan.goals[..plan.ready]).await
            }
            Ok(_) => Ok(()),
            Err(reason) if reason.stage() == Stage::Refused => {
                self.store.end_action(&action.request.id, &reason.to_string());
                return Err(reason);
            }
            Err(reason) => Err(reason),
        };
        if changed.is_err() && must_claim {
            self.claim(action, &before.goals).await?;
        }
        changed
    }

    /// After a stop, a claim is taken up again for no longer than was left of it.
    async fn unpark(&mut self) -> Result {
        let Some(parked) = self.own_claim().filter(|it| it.parked) else { return Ok(()) };
        let length = parked.expires.since(self.store.topic_time());
        self.append_claim(Claim { length, ..parked.claim.clone() }).await
    }

    async fn plan(&self, claimed: &[TargetGoal]) -> Result<Plan> {
        Ok(kinds::plan(&self.context(claimed)?).await?)
    }

    fn context<'a>(&'a self, claimed: &'a [TargetGoal]) -> Result<PlanContext<'a, C>> {
        if self.store.config.kafka.is_none() {
            return Err(NotApplied::NoKafka);
        }
        Ok(PlanContext {
            cluster: &self.store.cluster,
            config: &self.store.config.remedy,
            desired: self.desired,
            wished: self.wished,
            broker: self.broker()?,
            table: self.store.table(),
            now: self.store.topic_time(),
            claimed,
        })
    }

    /// A limit has no effect if the rate stays at twice the limit, and at 80% of what it was.
    fn check_effect(&mut self, action: &ActiveAction, rate: Option<u64>) -> Result {
        let (id, now) = (&action.request.id, self.store.now());
        let limit = self.store.state().value_in_force(action);
        let since = self.admission.ineffective_since.remove(id).unwrap_or(now);
        if let (Some(limit), Some(rate), Some(before)) = (limit, rate, action.baseline)
            && rate / 2 >= limit
            && rate >= before / 5 * 4
        {
            if now.since(since) >= INEFFECTIVE_AFTER {
                return Err(NotApplied::Ineffective { limit, rate });
            }
            self.admission.ineffective_since.insert(id.clone(), since);
        }
        Ok(())
    }

    /// The claim comes first: one without a journalled action is withdrawn before it is acted on.
    async fn claim(&mut self, action: ActiveAction, goals: &[TargetGoal]) -> Result {
        let claim = self.new_claim(&action.request, goals, action.until.since(self.store.now()))?;
        let targets = claim.targets().cloned().collect();
        self.append_claim(claim).await?;
        self.store.save_action(ActiveAction { targets, ..action });
        Ok(())
    }

    fn new_claim(
        &self,
        request: &ActionRequest,
        goals: &[TargetGoal],
        length: Duration,
    ) -> Result<Claim> {
        Ok(Claim {
            request: request.clone(),
            broker: self.broker()?,
            goals: goals.into(),
            length,
            budget: self.store.config.remedy.budget,
            max_shedders: self.store.config.remedy.max_shedders,
        })
    }

    async fn append_claim(&mut self, claim: Claim) -> Result {
        self.require_topic()?;
        let (agent, now) = (self.store.agent(), self.store.topic_time());
        if let Some(refusal) = self.store.table().refusal(&agent, &claim, now) {
            return Err(self.refuse(refusal));
        }
        let is_accepted = self.store.append(LeaseOp::Claim(claim)).await?;
        if is_accepted { Ok(()) } else { Err(NotApplied::LostRace) }
    }

    fn refuse(&mut self, refusal: ClaimRefusal) -> NotApplied {
        self.admission.is_budget_spent |= matches!(refusal, ClaimRefusal::Budget(_));
        refusal.into()
    }

    fn broker(&self) -> Result<i32> {
        self.store.state().cluster.broker.ok_or(NotApplied::NoBrokerId)
    }

    fn own_claim(&self) -> Option<&ClaimEntry> {
        self.store.table().claim_of(&self.store.agent(), &self.wished.request.id)
    }

    fn require_topic(&self) -> Result {
        if self.store.is_synced {
            return Ok(());
        }
        Err(self.store.topic_error.clone().map_or(NotApplied::NoTopic, NotApplied::from))
    }
}

/// A policy's goal for a throttle varies from round to round, so a small change waits for a renewal.
fn differ(before: &[TargetGoal], after: &[TargetGoal]) -> bool {
    before.len() != after.len()
        || before.iter().zip(after).any(|(before, after)| {
            let slack = if before.pace.is_some() { before.value / 10 } else { 0 };
            before.target != after.target || before.value.abs_diff(after.value) > slack
        })
}
