//! Moves leaderships off a broker whose handlers are saturated, until their load would fit again.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Saturation, threads::HANDLERS};

pub(crate) const LEADERS: &str = "kafka.partition.leader.count";
pub(crate) const INTAKE: &str = "kafka.network.io";
pub(crate) const FOLLOWED: &str = "kafka.replication.io";
const MEMORY: &str = "shed";

pub(crate) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([INTAKE, FOLLOWED]);
    policy.reads_latest([LEADERS]);
    policy.may(ActionKind::ShedLeaders);
}

/// The kinds of load that move to another broker together with a leadership.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Load {
    #[default]
    Writes,
    Reads,
}

#[derive(Default, Serialize, Deserialize)]
struct ShedState {
    count: f64,
    moved: f64,
    changed_at: Duration,
    load: Load,
    /// The replication into this broker before any leadership moved, in bytes a second.
    followed: f64,
    /// This much load would use all of the handlers' time.
    capacity: Option<f64>,
}

pub(crate) fn steer(policy: &Saturation, round: &Round, overload: Option<Load>) {
    let (now, window) = (round.now(), round.window());
    let leaders = round.query(LEADERS).answer().sum().unwrap_or_default();
    let wish = |count: f64, why: &str| round.wish(Wish::shed_leaders(count as u32).because(why));
    let step = |leaders: f64| (leaders * policy.shed_step).ceil();
    let saturated = "The request handlers are saturated. Other brokers will take the load of the moved leaderships";
    let recent_busy = busy(round, window / 2).unwrap_or(1.0);
    // A mean over the window stays low for a while after the load has gone.
    let overload = if recent_busy > 1.0 - policy.handler_idle { overload } else { None };

    let Some(action) = round.in_force(ActionKind::ShedLeaders).pop() else {
        let mut shed = None;
        if let Some(load) = overload
            && leaders > 0.0
        {
            let count = step(leaders);
            wish(count, saturated);
            let intake = if load == Load::Writes { rate(round, INTAKE) } else { None };
            let capacity = intake.map(|intake| intake / recent_busy);
            let followed = rate(round, FOLLOWED).unwrap_or_default();
            shed = Some(ShedState { count, moved: 0.0, changed_at: now, load, followed, capacity });
        }
        return round.remember(MEMORY, &shed);
    };

    let moved = action.value.unwrap_or_default();
    let adopted =
        || ShedState { count: moved.max(1.0), moved, changed_at: now, ..ShedState::default() };
    let mut shed = round.recall::<Option<ShedState>>(MEMORY).unwrap_or_else(adopted);
    if moved != shed.moved {
        shed.moved = moved;
        shed.changed_at = now;
    }
    let settled = now.saturating_sub(shed.changed_at);
    let most = ((leaders + moved) * policy.shed_share).ceil();
    let is_step_done = settled >= window / 2 && moved >= shed.count;
    if overload.is_some() && is_step_done && moved < most {
        shed.count = most.min(moved + step(leaders + moved));
        shed.changed_at = now;
    }

    let may_end = settled >= window && recent_busy <= 1.0 - policy.handler_idle;
    let ends = may_end && (shed.would_fit(policy, round) || settled >= *policy.shed_retry);
    if !ends {
        let why = if overload.is_some() {
            saturated
        } else {
            "This broker does not yet have room for the load that was moved away"
        };
        wish(shed.count, why);
    }
    round.remember(MEMORY, &Some(shed));
}

impl ShedState {
    /// Writes to the moved partitions still arrive, as replication. Their reads are not visible
    /// here, so this assumes that they rise and fall with the load that stayed.
    fn would_fit(&mut self, policy: &Saturation, round: &Round) -> bool {
        let Some(busy) = busy(round, round.window()) else { return false };
        let load = match self.load {
            Load::Writes => match (rate(round, INTAKE), rate(round, FOLLOWED)) {
                (Some(intake), Some(followed)) => intake + (followed - self.followed).max(0.0),
                _ => return false,
            },
            Load::Reads => busy,
        };
        let fit = 1.0 - policy.handler_idle - policy.shed_margin;
        load <= *self.capacity.get_or_insert(load) * fit && busy <= fit
    }
}

fn busy(round: &Round, over: Duration) -> Option<f64> {
    round.query(HANDLERS).over(over).mean().answer().sum().map(|idle| 1.0 - idle)
}

/// Returns `None` if the rate cannot be read, which does not mean that the load is gone.
fn rate(round: &Round, name: &str) -> Option<f64> {
    let query = round.query(name).matching("direction", "in").over(round.window() / 2);
    match query.rate().answer() {
        Answer::Absent => Some(0.0),
        answer => answer.sum(),
    }
}
