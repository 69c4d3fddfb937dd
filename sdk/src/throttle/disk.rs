//! Allowed write rate = deletion rate + (free space − reserve) / horizon.
//!
//! No term depends on the throttle, so stopping the growth does not by itself raise the limit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Limit, Outlook, Steering, Throttle,
    producers::{INTAKE, REPLICATION, inbound, total},
    wishes::{leave_undecided, throttles},
};
use crate::{Labels, Manifest, Policy, Round, Row, human};

const USABLE: &str = "kafka.log_dir.usable";
const CAPACITY: &str = "kafka.log_dir.capacity";
const MEMORY: &str = "throttle.disk";

#[derive(Default, Serialize, Deserialize)]
struct GuardedDisk {
    dir: Option<Labels>,
    /// Deletions before this time say nothing about the present fault.
    since: Option<Duration>,
    /// This is at most what was free at the start, or a very full disk would be throttled for ever.
    reserve: Option<f64>,
}

impl Throttle {
    /// Call this instead of [`Self::describe`] if you use [`Self::guard_disk`].
    pub fn describe_for_disks<P: Policy>(&self, policy: &mut Manifest<P>) {
        self.describe(policy);
        policy.reads([USABLE]);
        policy.reads_latest([CAPACITY]);
    }

    /// Returns the log dir that this rule's throttle protects. After a restart, it is the fullest.
    pub fn guarded_disk(&self, round: &Round) -> Option<Labels> {
        if throttles(round).is_empty() {
            return None;
        }
        round.recall_own::<GuardedDisk>(MEMORY).dir.or_else(|| {
            let share = |dir: &Row| dir.value / capacity(round, &dir.labels);
            let dirs = round.query(USABLE).answer().seen().into_iter();
            dirs.min_by(|a, b| share(a).total_cmp(&share(b))).map(|dir| dir.labels)
        })
    }

    /// Calls [`Self::steer`] so that a log dir lasts for the horizon. `dir` has the labels of the
    /// dir in danger. After you have named a dir, the throttle keeps protecting it.
    pub fn guard_disk(&self, round: &Round, outlook: Outlook, dir: Option<&Labels>) -> Steering {
        let Some(dir) = dir.cloned().or_else(|| self.guarded_disk(round)) else {
            round.forget_own(MEMORY);
            let throttles = throttles(round);
            if throttles.is_empty() {
                return self.steer(round, Outlook::Passed, Limit::AsItIs, "");
            }
            return leave_undecided(round, &throttles, "no log dir could be read");
        };
        let name = dir.get("log_dir").unwrap_or_default();
        let Some(free) = round.query(USABLE).matching_all(&dir).answer().sum() else {
            return leave_undecided(round, &throttles(round), &format!("{name} could not be read"));
        };
        let mut memory: GuardedDisk = round.recall_own(MEMORY);
        // Another disk's reserve may be larger than this whole disk.
        if memory.dir.as_ref() != Some(&dir) {
            memory = GuardedDisk::default();
        }
        let allowed_rate = self.allowed_rate(round, &dir, free, outlook, &mut memory);
        let why = format!("{name} has {} free", human::bytes(free));
        let why = match allowed_rate {
            _ if outlook == Outlook::Passed => {
                format!("{why} and is out of danger, so the limits rise")
            }
            Some(rate) => {
                format!("{why}. To last {}, it may receive {}", self.horizon, human::rate(rate))
            }
            None => format!("{why}. The limits stay until the agent has more history"),
        };
        round.remember_own(MEMORY, &GuardedDisk { dir: Some(dir), ..memory });
        self.steer(round, outlook, allowed_rate.map_or(Limit::AsItIs, Limit::AtMost), &why)
    }

    fn allowed_rate(
        &self,
        round: &Round,
        dir: &Labels,
        free: f64,
        outlook: Outlook,
        memory: &mut GuardedDisk,
    ) -> Option<f64> {
        let (now, window, least) = (round.now(), round.window(), round.interval() * 3);
        let flows =
            |over| [INTAKE, REPLICATION].map(|it| total(inbound(round, it).over(over).trend()));
        // A long span averages out retention passes, but a nearly full disk cannot wait for one.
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
        let spendable = (low - reserve) / self.horizon.as_secs_f64();
        let [Some(intake), Some(followed)] = flows(span) else { return None };
        // A quota also slows the client on other brokers, so replication to this one falls too.
        let own = (intake / (intake + followed)).max(self.min_share);
        Some((intake + (trend.value + spendable) * own).max(0.0))
    }
}

fn capacity(round: &Round, dir: &Labels) -> f64 {
    round.query(CAPACITY).matching_all(dir).answer().sum().unwrap_or_default()
}
