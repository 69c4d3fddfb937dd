//! What the records of the lease topic add up to. It depends on nothing but them.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::record::{Claim, Cooldown, Lease, LeaseOp, Pause, Phase, TargetGoal, Withdrawal};
use crate::{remedy::target::Target, series::WallTime};

pub(crate) const BUDGET_PERIOD: Duration = Duration::from_secs(3600);
const MAX_CLAIMS: usize = 2_000;
/// It limits leases, cooldowns and budget charges. Of the last two, the oldest are dropped.
pub(super) const MAX_ENTRIES: usize = 10_000;
/// It limits the written values of one lease. Only merging takes them past what a writer remembers.
pub(super) const MAX_VALUES: usize = 1_000;
/// One record can copy its reason to many cooldowns.
pub(super) const MAX_WHY_CHARACTERS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeaseTable {
    /// The first record's time.
    #[serde(default)]
    began: Option<WallTime>,
    /// The latest record's time. It never goes back.
    pub now: WallTime,
    pub pause: Option<Pause>,
    /// When a pause was last ended.
    pub resumed: WallTime,
    /// The oldest first.
    pub claims: Vec<ClaimEntry>,
    #[serde(rename = "open")]
    pub leases: Vec<LeaseEntry>,
    cooldowns: Vec<CooldownEntry>,
    #[serde(rename = "spent")]
    charges: Vec<BudgetCharge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClaimEntry {
    pub agent: String,
    pub claim: Claim,
    pub expires: WallTime,
    pub parked: bool,
    /// It has passed the budget.
    #[serde(rename = "admitted")]
    is_admitted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeaseEntry {
    pub target: Target,
    pub lease: Lease,
    /// The offset of the record that last changed the lease.
    pub revision: i64,
    /// Who is first to undo it once nobody claims it, and since when.
    #[serde(rename = "keeper")]
    pub undo_agent: String,
    #[serde(rename = "kept_since")]
    pub assigned_at: WallTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct CooldownEntry {
    on: CooldownScope,
    until: WallTime,
    why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum CooldownScope {
    Target(Target),
    /// The action itself waits too, or it would merely pick other targets.
    Action {
        agent: String,
        id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BudgetCharge {
    at: WallTime,
    /// Whose budget: one agent's, or the fleet's.
    agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ClaimRefusal {
    #[error("{why}; its cooldown lasts until {until}")]
    Cooldown { until: WallTime, why: String },
    #[error("{0}; `brokerguard actions resume` ends that")]
    Paused(Pause),
    #[error("remedy.budget, {0} new actions an hour, is spent")]
    Budget(usize),
    #[error("brokers {0:?} shed leaders, and remedy.max_shedders allows no more")]
    Shedders(BTreeSet<i32>),
    #[error("the cluster's agents hold the limit of {MAX_CLAIMS} claims or {MAX_ENTRIES} leases")]
    Full,
}

impl LeaseTable {
    pub(crate) fn lease(&self, target: &Target) -> Option<&Lease> {
        self.entry(target).map(|entry| &entry.lease)
    }

    pub(crate) fn entry(&self, target: &Target) -> Option<&LeaseEntry> {
        self.leases.iter().find(|entry| entry.target == *target)
    }

    /// The targets that are claimed or have a lease. One may occur more than once.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        let claimed = self.claims.iter().flat_map(|each| each.claim.targets());
        self.leases.iter().map(|entry| &entry.target).chain(claimed)
    }

    /// Those in a cooldown are included.
    pub(super) fn all_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets().chain(self.cooldowns.iter().filter_map(|each| match &each.on {
            CooldownScope::Target(target) => Some(target),
            CooldownScope::Action { .. } => None,
        }))
    }

    pub(super) fn has_begun_by(&self, time: WallTime) -> bool {
        self.began <= Some(time)
    }

    /// The claim may be live or parked.
    pub(crate) fn claim_of(&self, agent: &str, action: &str) -> Option<&ClaimEntry> {
        self.claims.iter().find(|each| each.is(agent, action))
    }

    /// The live claims on a target. The first is its writer's.
    pub(crate) fn claims_on<'a>(
        &'a self,
        target: &'a Target,
    ) -> impl Iterator<Item = (&'a ClaimEntry, &'a TargetGoal)> {
        self.live().filter_map(move |each| Some((each, each.claim.goal_for(target)?)))
    }

    pub(crate) fn is_claimed(&self, target: &Target) -> bool {
        self.claims_on(target).next().is_some()
    }

    pub(crate) fn shedders(&self) -> BTreeSet<i32> {
        self.live().filter(|each| sheds(&each.claim)).map(|each| each.claim.broker).collect()
    }

    pub(crate) fn is_in_cooldown(&self, target: &Target, now: WallTime) -> bool {
        self.find_cooldown(&CooldownScope::Target(target.clone()), now).is_some()
    }

    pub(crate) fn cooldown_reason(&self, agent: &str, action: &str) -> Option<&str> {
        let on = CooldownScope::action(agent, action);
        self.find_cooldown(&on, self.now).map(|cooldown| cooldown.why.as_str())
    }

    /// Whether the passing of time can change anything.
    pub(super) fn is_idle(&self) -> bool {
        self.claims.len() + self.leases.len() + self.cooldowns.len() + self.charges.len() == 0
    }

    /// Why the table would not accept this claim at `now`.
    pub(crate) fn refusal(
        &self,
        agent: &str,
        claim: &Claim,
        now: WallTime,
    ) -> Option<ClaimRefusal> {
        let before = self.claim_of(agent, &claim.request.id);
        let action = CooldownScope::action(agent, &claim.request.id);
        let targets = claim.goals.iter().map(|goal| CooldownScope::Target(goal.target.clone()));
        let cooldown = targets.chain([action]).find_map(|on| self.find_cooldown(&on, now));
        if let Some(CooldownEntry { until, why, .. }) = cooldown.cloned() {
            return Some(ClaimRefusal::Cooldown { until, why });
        }
        let mut shedders = self.shedders();
        if sheds(claim) && !shedders.remove(&claim.broker) && shedders.len() >= claim.max_shedders {
            return Some(ClaimRefusal::Shedders(shedders));
        }
        let is_full = self.claims.len() >= MAX_CLAIMS || self.leases.len() >= MAX_ENTRIES;
        if before.is_none() && is_full {
            return Some(ClaimRefusal::Full);
        }
        let is_new = |goal: &TargetGoal| {
            before.is_none_or(|before| before.claim.goal_for(&goal.target).is_none())
                && !self.is_claimed(&goal.target)
        };
        if let Some(pause) = &self.pause
            && claim.goals.iter().any(is_new)
        {
            return Some(ClaimRefusal::Paused(pause.clone()));
        }
        if before.is_some_and(|before| before.is_admitted) {
            return None;
        }
        let charge = self.charge(agent, claim)?;
        let charges = self.charges.iter().filter(|each| each.agent == charge.agent);
        (charges.filter(|each| now.since(each.at) < BUDGET_PERIOD).count() >= claim.budget)
            .then_some(ClaimRefusal::Budget(claim.budget))
    }

    /// Returns whether the operation took effect.
    pub(crate) fn apply(&mut self, offset: i64, at: WallTime, agent: &str, op: LeaseOp) -> bool {
        let now = self.now.max(at);
        self.now = now;
        self.began.get_or_insert(now);
        self.claims.retain(|each| now < each.expires);
        self.cooldowns.retain(|each| now < each.until);
        self.charges.retain(|each| now.since(each.at) < BUDGET_PERIOD);
        keep_latest(&mut self.charges, MAX_ENTRIES);
        match op {
            LeaseOp::Tick => {}
            LeaseOp::Update { target, .. } | LeaseOp::Recover { target, .. }
                if self.leases.len() >= MAX_ENTRIES && self.entry(&target).is_none() =>
            {
                return false;
            }
            LeaseOp::Claim(claim) => return self.claim(agent, claim),
            LeaseOp::Withdraw { action, withdrawal } => self.withdraw(agent, &action, withdrawal),
            LeaseOp::Update { target, revision, lease, cooldown } => {
                let is_current = self.entry(&target).map(|entry| entry.revision) == revision;
                if !is_current || !self.may_update(agent, &target, lease.as_ref()) {
                    return false;
                }
                if let Some(cooldown) = &cooldown {
                    self.release(agent, &target, cooldown);
                }
                let before = self.lease(&target);
                let lease = lease.map(|lease| lease.following(before, now));
                self.set(offset, agent, target, lease);
            }
            LeaseOp::Release { targets, cooldown, forget } => {
                for target in &targets {
                    self.release(agent, target, &cooldown);
                }
                let is_forgotten = |target: &Target| forget && targets.contains(target);
                for entry in self.leases.iter_mut().filter(|entry| is_forgotten(&entry.target)) {
                    entry.lease = Lease { at: now, ..entry.lease.clone().abandoned() };
                    entry.revision = offset;
                }
            }
            LeaseOp::Recover { target, lease } => {
                let lease = match self.entry(&target) {
                    Some(entry) => entry.lease.merged(&lease),
                    // Others may have undone it and closed it meanwhile, which is no person's edit.
                    None if lease.phase == Phase::Holding => {
                        Lease { phase: Phase::Writing, ..lease }
                    }
                    None => lease,
                };
                self.set(offset, agent, target, Some(lease));
            }
            LeaseOp::Pause { by } => {
                self.pause.get_or_insert(Pause { by, since: now });
            }
            LeaseOp::Resume => {
                self.pause = None;
                self.resumed = now;
            }
            LeaseOp::Checkpoint { offset: expected, .. } => return offset == expected,
        }
        true
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &ClaimEntry> {
        self.claims.iter().filter(|each| !each.parked)
    }

    fn find_cooldown(&self, on: &CooldownScope, now: WallTime) -> Option<&CooldownEntry> {
        self.cooldowns.iter().find(|each| each.on == *on && now < each.until)
    }

    /// Joining a claim that is there already costs nothing.
    fn charge(&self, agent: &str, claim: &Claim) -> Option<BudgetCharge> {
        let first = claim.targets().find(|it| !it.is_meter() && !self.is_claimed(it))?;
        Some(BudgetCharge { at: self.now, agent: (!first.is_shared()).then(|| agent.into()) })
    }

    fn claim(&mut self, agent: &str, claim: Claim) -> bool {
        if self.refusal(agent, &claim, self.now).is_some() {
            return false;
        }
        let place = self.claims.iter().position(|each| each.is(agent, &claim.request.id));
        let was_admitted = place.is_some_and(|place| self.claims[place].is_admitted);
        if !was_admitted {
            self.charges.extend(self.charge(agent, &claim));
        }
        let is_admitted = was_admitted || claim.targets().any(|target| !target.is_meter());
        let expires = self.now + claim.length;
        let claimed =
            ClaimEntry { agent: agent.into(), claim, expires, parked: false, is_admitted };
        match place {
            Some(place) => self.claims[place] = claimed,
            None => self.claims.push(claimed),
        }
        true
    }

    fn withdraw(&mut self, agent: &str, action: &str, withdrawal: Withdrawal) {
        let place = self.claims.iter().position(|each| each.is(agent, action));
        let Some(place) = place else { return };
        let ended = self.claims.remove(place);
        self.assign_undo(agent, |target| ended.claim.goal_for(target).is_some());
        match withdrawal {
            Withdrawal::Plain => {}
            Withdrawal::Parked => self.claims.push(ClaimEntry { parked: true, ..ended }),
            Withdrawal::WithCooldown(cooldown) => {
                self.start_cooldown(CooldownScope::action(agent, action), &cooldown);
                for TargetGoal { target, .. } in ended.claim.goals {
                    if !target.is_meter() && !self.is_claimed(&target) {
                        self.start_cooldown(CooldownScope::Target(target), &cooldown);
                    }
                }
            }
        }
    }

    /// An action that loses one of its targets ends as a whole.
    fn release(&mut self, agent: &str, target: &Target, cooldown: &Cooldown) {
        let claims_it = |each: &mut ClaimEntry| each.claim.goal_for(target).is_some();
        for ended in self.claims.extract_if(.., claims_it).collect::<Vec<_>>() {
            self.assign_undo(agent, |each| ended.claim.goal_for(each).is_some());
            let action = CooldownScope::action(&ended.agent, &ended.claim.request.id);
            self.start_cooldown(action, cooldown);
        }
        self.start_cooldown(CooldownScope::Target(target.clone()), cooldown);
        self.assign_undo(agent, |each| each == target);
    }

    fn assign_undo(&mut self, undo_agent: &str, over: impl Fn(&Target) -> bool) {
        for entry in self.leases.iter_mut().filter(|entry| over(&entry.target)) {
            entry.undo_agent = undo_agent.into();
            entry.assigned_at = self.now;
        }
    }

    fn start_cooldown(&mut self, on: CooldownScope, Cooldown { length, why }: &Cooldown) {
        self.cooldowns.retain(|each| each.on != on);
        let why = why.chars().take(MAX_WHY_CHARACTERS).collect();
        self.cooldowns.push(CooldownEntry { on, until: self.now + *length, why });
        keep_latest(&mut self.cooldowns, MAX_ENTRIES);
    }

    /// A claimed target is its writer's alone. Any agent may undo one that is not.
    fn may_update(&self, agent: &str, target: &Target, lease: Option<&Lease>) -> bool {
        let before = self.lease(target);
        let is_over = |lease: &Lease| lease.is_watched() && lease.is_watch_over(self.now);
        match (self.claims_on(target).next(), lease) {
            (Some((writer, _)), Some(_)) => writer.agent == agent,
            (None, Some(lease)) => before.is_some() && lease.applied().is_none(),
            (claimed, None) => claimed.is_none() && before.is_some_and(is_over),
        }
    }

    fn set(&mut self, revision: i64, agent: &str, target: Target, lease: Option<Lease>) {
        self.leases.retain(|entry| entry.target != target);
        if let Some(mut lease) = lease {
            keep_latest(&mut lease.written_values, MAX_VALUES);
            let undo_agent = agent.into();
            let entry = LeaseEntry { target, lease, revision, undo_agent, assigned_at: self.now };
            self.leases.push(entry);
        }
    }
}

fn sheds(claim: &Claim) -> bool {
    claim.targets().any(|target| target.as_order().is_some())
}

fn keep_latest<T>(entries: &mut Vec<T>, count: usize) {
    entries.drain(..entries.len().saturating_sub(count));
}

impl CooldownScope {
    fn action(agent: &str, id: &str) -> Self {
        Self::Action { agent: agent.into(), id: id.into() }
    }
}

impl ClaimEntry {
    fn is(&self, agent: &str, action: &str) -> bool {
        self.agent == agent && self.claim.request.id == action
    }
}
