//! The fold: what the records of the lease topic add up to. It depends on nothing but them.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::record::{Aim, Bar, Claim, Deed, Ending, Lease, Pause, Phase};
use crate::{remedy::target::Target, series::Timestamp};

const HOUR: Duration = Duration::from_secs(3600);
const MAX_CLAIMS: usize = 2_000;
/// For leases; and likewise for cooldowns and for what the budgets count, of which the oldest go.
pub(super) const MAX_ENTRIES: usize = 10_000;
/// Of one lease. Only merging takes them past what a writer remembers.
pub(super) const MAX_VALUES: usize = 1_000;
/// One record can copy its reason to many cooldowns.
pub(super) const MAX_WHY_CHARACTERS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Ledger {
    /// The first record's time.
    #[serde(default)]
    began: Option<Timestamp>,
    /// The latest record's time. It never goes back.
    pub now: Timestamp,
    pub pause: Option<Pause>,
    /// When a pause was last ended.
    pub resumed: Timestamp,
    /// The oldest first.
    pub claims: Vec<Claimed>,
    pub open: Vec<Open>,
    cooldowns: Vec<Cooldown>,
    spent: Vec<Spent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Claimed {
    pub agent: String,
    pub claim: Claim,
    pub expires: Timestamp,
    pub parked: bool,
    /// It has passed the budget.
    admitted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Open {
    pub target: Target,
    pub lease: Lease,
    /// The offset of the record that last changed the lease.
    pub revision: i64,
    /// Who is first to undo it once nobody claims it, and since when.
    pub keeper: String,
    pub kept_since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Cooldown {
    on: Barred,
    until: Timestamp,
    why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Barred {
    Target(Target),
    /// So that it does not merely pick other targets.
    Action {
        agent: String,
        id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spent {
    at: Timestamp,
    /// Whose budget: one agent's, or the fleet's.
    agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::remedy) enum Refusal {
    Cooldown { until: Timestamp, why: String },
    Paused(Pause),
    Budget(usize),
    Shedders(BTreeSet<i32>),
    Full,
}

impl Ledger {
    pub(in crate::remedy) fn lease(&self, target: &Target) -> Option<&Open> {
        self.open.iter().find(|open| open.target == *target)
    }

    /// Whether this log can have had the lease to its end.
    pub(in crate::remedy) fn may_have_closed(&self, lease: &Lease) -> bool {
        lease.is_watched() && self.began <= Some(lease.at) && lease.at + lease.watch <= self.now
    }

    /// Live or parked.
    pub(in crate::remedy) fn claim_of(&self, agent: &str, action: &str) -> Option<&Claimed> {
        self.claims.iter().find(|each| each.is(agent, action))
    }

    /// The live claims on a target. The first is its writer's.
    pub(in crate::remedy) fn claims_on<'a>(
        &'a self,
        target: &'a Target,
    ) -> impl Iterator<Item = (&'a Claimed, &'a Aim)> {
        self.live().filter_map(move |each| Some((each, each.claim.aim_at(target)?)))
    }

    pub(in crate::remedy) fn shedders(&self) -> BTreeSet<i32> {
        let sheds = |each: &&Claimed| each.claim.aims.iter().any(|aim| aim.target.is_order());
        self.live().filter(sheds).map(|each| each.claim.broker).collect()
    }

    pub(in crate::remedy) fn is_cooling(&self, target: &Target, now: Timestamp) -> bool {
        self.cooldown(&Barred::Target(target.clone()), now).is_some()
    }

    pub(in crate::remedy) fn why_barred(&self, agent: &str, action: &str) -> Option<&str> {
        let on = Barred::Action { agent: agent.into(), id: action.into() };
        self.cooldown(&on, self.now).map(|cooldown| cooldown.why.as_str())
    }

    /// Whether the passing of time can change anything.
    pub(super) fn is_idle(&self) -> bool {
        self.claims.len() + self.open.len() + self.cooldowns.len() + self.spent.len() == 0
    }

    /// Why the fold would not take this claim at `now`.
    pub(in crate::remedy) fn refusal(
        &self,
        agent: &str,
        claim: &Claim,
        now: Timestamp,
    ) -> Option<Refusal> {
        let before = self.claim_of(agent, &claim.want.id);
        let action = Barred::Action { agent: agent.into(), id: claim.want.id.clone() };
        let targets = claim.aims.iter().map(|aim| Barred::Target(aim.target.clone()));
        if let Some(cooldown) = targets.chain([action]).find_map(|on| self.cooldown(&on, now)) {
            return Some(Refusal::Cooldown { until: cooldown.until, why: cooldown.why.clone() });
        }
        let mut shedders = self.shedders();
        let sheds = claim.aims.iter().any(|aim| aim.target.is_order());
        if sheds && !shedders.remove(&claim.broker) && shedders.len() >= claim.max_shedders {
            return Some(Refusal::Shedders(shedders));
        }
        if before.is_none() && (self.claims.len() >= MAX_CLAIMS || self.open.len() >= MAX_ENTRIES) {
            return Some(Refusal::Full);
        }
        let is_new = |aim: &Aim| {
            before.is_none_or(|before| before.claim.aim_at(&aim.target).is_none())
                && self.claims_on(&aim.target).next().is_none()
        };
        if let Some(pause) = self.pause.as_ref().filter(|_| claim.aims.iter().any(is_new)) {
            return Some(Refusal::Paused(pause.clone()));
        }
        if before.is_some_and(|before| before.admitted) {
            return None;
        }
        let charge = self.charge(agent, claim)?;
        let spent = self.spent.iter().filter(|each| each.agent == charge.agent);
        (spent.filter(|each| now.since(each.at) < HOUR).count() >= claim.budget)
            .then_some(Refusal::Budget(claim.budget))
    }

    /// Returns whether the deed took effect.
    pub(in crate::remedy) fn fold(
        &mut self,
        offset: i64,
        at: Timestamp,
        agent: &str,
        deed: Deed,
    ) -> bool {
        let now = self.now.max(at);
        self.now = now;
        self.began.get_or_insert(now);
        self.claims.retain(|each| now < each.expires);
        self.cooldowns.retain(|each| now < each.until);
        self.spent.retain(|each| now.since(each.at) < HOUR);
        keep_latest(&mut self.spent, MAX_ENTRIES);
        match deed {
            Deed::Tick => {}
            Deed::Update { target, .. } | Deed::Recall { target, .. }
                if self.open.len() >= MAX_ENTRIES && self.lease(&target).is_none() =>
            {
                return false;
            }
            Deed::Claim(claim) => return self.claim(agent, claim),
            Deed::Withdraw { action, ending } => self.withdraw(agent, &action, ending),
            Deed::Update { target, revision, lease, bar } => {
                if !self.may_update(agent, &target, revision, lease.as_ref()) {
                    return false;
                }
                bar.iter().for_each(|bar| self.release(agent, &target, bar));
                let before = self.lease(&target).map(|open| &open.lease);
                let lease = lease.map(|lease| lease.following(before, now));
                self.set(offset, agent, target, lease);
            }
            Deed::Release { targets, bar, forget } => {
                targets.iter().for_each(|target| self.release(agent, target, &bar));
                for open in
                    self.open.iter_mut().filter(|open| forget && targets.contains(&open.target))
                {
                    open.lease = Lease { at: now, ..open.lease.clone().disowned() };
                    open.revision = offset;
                }
            }
            Deed::Recall { target, lease } => {
                let lease = match self.lease(&target) {
                    Some(open) => open.lease.merged(&lease),
                    // Others may have undone it and closed it meanwhile, which is no person's edit.
                    None if lease.phase == Phase::Holding => {
                        Lease { phase: Phase::Writing, ..lease }
                    }
                    None => lease,
                };
                self.set(offset, agent, target, Some(lease));
            }
            Deed::Pause { by } => drop(self.pause.get_or_insert(Pause { by, since: now })),
            Deed::Resume => (self.pause, self.resumed) = (None, now),
            Deed::Checkpoint { offset: expected, .. } => return offset == expected,
        }
        true
    }

    fn live(&self) -> impl Iterator<Item = &Claimed> {
        self.claims.iter().filter(|each| !each.parked)
    }

    fn cooldown(&self, on: &Barred, now: Timestamp) -> Option<&Cooldown> {
        self.cooldowns.iter().find(|each| each.on == *on && now < each.until)
    }

    /// Joining a claim that is there already costs nothing.
    fn charge(&self, agent: &str, claim: &Claim) -> Option<Spent> {
        let mut targets = claim.aims.iter().map(|aim| &aim.target);
        let first = targets.find(|it| !it.is_meter() && self.claims_on(it).next().is_none())?;
        Some(Spent { at: self.now, agent: (!first.is_shared()).then(|| agent.into()) })
    }

    fn claim(&mut self, agent: &str, claim: Claim) -> bool {
        if self.refusal(agent, &claim, self.now).is_some() {
            return false;
        }
        let place = self.claims.iter().position(|each| each.is(agent, &claim.want.id));
        let was_admitted = place.is_some_and(|place| self.claims[place].admitted);
        if !was_admitted {
            self.spent.extend(self.charge(agent, &claim));
        }
        let admitted = was_admitted || claim.aims.iter().any(|aim| !aim.target.is_meter());
        let expires = self.now + claim.length;
        let claimed = Claimed { agent: agent.into(), claim, expires, parked: false, admitted };
        match place {
            Some(place) => self.claims[place] = claimed,
            None => self.claims.push(claimed),
        }
        true
    }

    fn withdraw(&mut self, agent: &str, action: &str, ending: Ending) {
        let Some(place) = self.claims.iter().position(|each| each.is(agent, action)) else {
            return;
        };
        let ended = self.claims.remove(place);
        self.hand_over(&ended.claim, agent);
        match ending {
            Ending::Plain => {}
            Ending::Parked => self.claims.push(Claimed { parked: true, ..ended }),
            Ending::Barred(bar) => {
                self.bar(Barred::Action { agent: agent.into(), id: action.into() }, &bar);
                for Aim { target, .. } in ended.claim.aims {
                    if !target.is_meter() && self.claims_on(&target).next().is_none() {
                        self.bar(Barred::Target(target), &bar);
                    }
                }
            }
        }
    }

    /// An action that loses one of its targets ends as a whole.
    fn release(&mut self, agent: &str, target: &Target, bar: &Bar) {
        let aimed = |each: &mut Claimed| each.claim.aim_at(target).is_some();
        for ended in self.claims.extract_if(.., aimed).collect::<Vec<_>>() {
            self.hand_over(&ended.claim, agent);
            self.bar(Barred::Action { agent: ended.agent, id: ended.claim.want.id }, bar);
        }
        self.bar(Barred::Target(target.clone()), bar);
        self.appoint(agent, |open| open == target);
    }

    fn hand_over(&mut self, claim: &Claim, keeper: &str) {
        self.appoint(keeper, |target| claim.aim_at(target).is_some());
    }

    fn appoint(&mut self, keeper: &str, over: impl Fn(&Target) -> bool) {
        for open in self.open.iter_mut().filter(|open| over(&open.target)) {
            (open.keeper, open.kept_since) = (keeper.into(), self.now);
        }
    }

    fn bar(&mut self, on: Barred, Bar { length, why }: &Bar) {
        self.cooldowns.retain(|each| each.on != on);
        let why = why.chars().take(MAX_WHY_CHARACTERS).collect();
        self.cooldowns.push(Cooldown { on, until: self.now + *length, why });
        keep_latest(&mut self.cooldowns, MAX_ENTRIES);
    }

    /// A claimed target is its writer's alone. Any agent may undo one that is not.
    fn may_update(
        &self,
        agent: &str,
        target: &Target,
        revision: Option<i64>,
        lease: Option<&Lease>,
    ) -> bool {
        let open = self.lease(target);
        let is_over =
            |open: &Open| open.lease.is_watched() && self.now >= open.lease.at + open.lease.watch;
        open.map(|open| open.revision) == revision
            && match (self.claims_on(target).next(), lease) {
                (Some((writer, _)), Some(_)) => writer.agent == agent,
                (None, Some(lease)) => open.is_some() && lease.applied().is_none(),
                (claimed, None) => claimed.is_none() && open.is_some_and(is_over),
            }
    }

    fn set(&mut self, revision: i64, agent: &str, target: Target, mut lease: Option<Lease>) {
        lease.iter_mut().for_each(|lease| keep_latest(&mut lease.ours, MAX_VALUES));
        self.open.retain(|open| open.target != target);
        let (keeper, kept_since) = (agent.into(), self.now);
        self.open.extend(lease.map(|lease| Open { target, lease, revision, keeper, kept_since }));
    }
}

fn keep_latest<T>(entries: &mut Vec<T>, count: usize) {
    entries.drain(..entries.len().saturating_sub(count));
}

impl Claimed {
    fn is(&self, agent: &str, action: &str) -> bool {
        self.agent == agent && self.claim.want.id == action
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cooldown { until, why } => write!(f, "{why}; its cooldown lasts until {until}"),
            Self::Paused(pause) => write!(f, "{pause}; `brokerguard actions resume` ends that"),
            Self::Budget(budget) => {
                write!(f, "remedy.budget, {budget} new actions an hour, is spent")
            }
            Self::Shedders(brokers) => {
                write!(
                    f,
                    "brokers {brokers:?} shed leaders, and remedy.max_shedders allows no more"
                )
            }
            Self::Full => write!(
                f,
                "the cluster's agents hold the limit of {MAX_CLAIMS} claims or {MAX_ENTRIES} leases"
            ),
        }
    }
}
