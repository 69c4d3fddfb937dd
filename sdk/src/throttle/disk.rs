//! The rate that a disk can bear: what leaves it, and its room spread over the horizon.
//!
//! Neither depends on the throttle, so a disk that has stopped filling under one gets no more.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Limit, Outlook, Steering, Throttle,
    producers::{INTAKE, REPLICATION, inbound, total},
    wishes::{held, leave_undecided},
};
use crate::{Labels, Manifest, Policy, Round, Row, human};

const USABLE: &str = "kafka.log_dir.usable";
const CAPACITY: &str = "kafka.log_dir.capacity";
const MEMORY: &str = "throttle.disk";

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    dir: Option<Labels>,
    /// What left the disk before this says nothing of the present trouble.
    since: Option<Duration>,
    /// Never more than the disk then had: one that is always so full would be throttled for ever.
    reserve: Option<f64>,
}

impl Throttle {
    /// In place of [`Self::describe`], for [`Self::guard_disk`].
    pub fn describe_for_disks<P: Policy>(&self, policy: &mut Manifest<P>) {
        self.describe(policy);
        policy.reads([USABLE]);
        policy.reads_latest([CAPACITY]);
    }

    /// The log dir for whose sake this rule has a throttle in force. After a restart, the fullest.
    pub fn guarded_disk(&self, round: &Round) -> Option<Labels> {
        if held(round).is_empty() {
            return None;
        }
        round.recall_own::<Memory>(MEMORY).dir.or_else(|| {
            let share = |dir: &Row| dir.value / capacity(round, &dir.labels);
            let dirs = round.query(USABLE).answer().seen().into_iter();
            dirs.min_by(|a, b| share(a).total_cmp(&share(b))).map(|dir| dir.labels)
        })
    }

    /// [Steers](Self::steer) so that a log dir lasts the horizon. `dir` has the labels of the one
    /// in danger; once it has been named, the throttle stays with it.
    pub fn guard_disk(&self, round: &Round, outlook: Outlook, dir: Option<&Labels>) -> Steering {
        let Some(dir) = dir.cloned().or_else(|| self.guarded_disk(round)) else {
            round.forget_own(MEMORY);
            return match held(round) {
                held if held.is_empty() => self.steer(round, Outlook::Passed, Limit::AsItIs, ""),
                held => leave_undecided(round, &held, "no log dir could be read"),
            };
        };
        let name = dir.get("log_dir").unwrap_or_default();
        let Some(free) = round.query(USABLE).matching_all(&dir).answer().sum() else {
            return leave_undecided(round, &held(round), &format!("{name} could not be read"));
        };
        let mut memory: Memory = round.recall_own(MEMORY);
        // Another disk's reserve may be more than this one has in all.
        if memory.dir.as_ref() != Some(&dir) {
            memory = Memory::default();
        }
        let bearable = self.bearable(round, &dir, free, outlook, &mut memory);
        let why = format!("{name} has {} free", human::bytes(free));
        let why = match bearable {
            _ if outlook == Outlook::Passed => {
                format!("{why} and is out of danger, so limits rise")
            }
            Some(rate) => format!(
                "{why}, and can take {} if it is to last {}",
                human::rate(rate),
                self.horizon
            ),
            None => format!("{why}, and the agent has not watched it for long enough to let go"),
        };
        round.remember_own(MEMORY, &Memory { dir: Some(dir), ..memory });
        self.steer(round, outlook, bearable.map_or(Limit::AsItIs, Limit::AtMost), &why)
    }

    fn bearable(
        &self,
        round: &Round,
        dir: &Labels,
        free: f64,
        outlook: Outlook,
        memory: &mut Memory,
    ) -> Option<f64> {
        let (now, window, least) = (round.now(), round.window(), round.interval() * 3);
        let flows =
            |over| [INTAKE, REPLICATION].map(|it| total(inbound(round, it).over(over).trend()));
        // A long span evens out the teeth of retention, but a disk that is nearly full cannot wait.
        let written: f64 = flows(least).into_iter().sum::<Option<f64>>()?;
        let quarter = Duration::try_from_secs_f64(free / written / 4.0).unwrap_or(window);
        let wanted = quarter.min(window).max(least);
        let since = *memory.since.get_or_insert(now.saturating_sub(wanted));
        let span = wanted.min(now.saturating_sub(since));

        let space = round.query(USABLE).matching_all(dir).over(span);
        let trend = space.clone().trend().answer().seen().pop()?;
        if outlook != Outlook::Danger && trend.span < span.min(self.settling(round)) {
            return None;
        }
        let low = space.over(self.settling(round)).min().answer().sum()?;
        let reserve = *memory.reserve.get_or_insert(low.min(capacity(round, dir) * self.reserve));
        let allowed = (low - reserve) / self.horizon.as_secs_f64();
        let [Some(intake), Some(followed)] = flows(span) else { return None };
        // A quota slows what other brokers take too, and so what this one follows.
        let own = (intake / (intake + followed)).max(self.min_share);
        Some((intake + (trend.value + allowed) * own).max(0.0))
    }
}

fn capacity(round: &Round, dir: &Labels) -> f64 {
    round.query(CAPACITY).matching_all(dir).answer().sum().unwrap_or_default()
}
