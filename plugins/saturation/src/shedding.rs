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

/// What saturates the handlers, where leaderships bring it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Load {
    #[default]
    Writes,
    Reads,
}

#[derive(Default, Serialize, Deserialize)]
struct Shed {
    count: f64,
    moved: f64,
    changed_at: Duration,
    load: Load,
    /// Bytes a second from other brokers, before any leadership was moved.
    followed: f64,
    /// How much of the load would take all the handlers' time.
    capacity: Option<f64>,
}

pub(crate) fn steer(policy: &Saturation, round: &Round, overload: Option<Load>) {
    let (now, window) = (round.now(), round.window());
    let leaders = round.query(LEADERS).answer().sum().unwrap_or_default();
    let wish = |count: f64, why: &str| round.wish(Wish::shed_leaders(count as u32).because(why));
    let step = |leaders: f64| (leaders * policy.shed_step).ceil();
    let saturated =
        "The request handlers are saturated. Other brokers take on the load of what is moved";
    let lately = busy(round, window / 2).unwrap_or(1.0);
    // A mean over the window stays low for a while after the load has gone.
    let overload = overload.filter(|_| lately > 1.0 - policy.handler_idle);

    let Some(action) = round.in_force(ActionKind::ShedLeaders).pop() else {
        let shed = overload.filter(|_| leaders > 0.0).map(|load| {
            wish(step(leaders), saturated);
            let capacity = (load == Load::Writes).then(|| rate(round, INTAKE) / lately);
            let followed = rate(round, FOLLOWED);
            Shed { count: step(leaders), moved: 0.0, changed_at: now, load, followed, capacity }
        });
        return round.remember(MEMORY, &shed);
    };

    let moved = action.value.unwrap_or_default();
    let adopted = || Shed { count: moved.max(1.0), moved, changed_at: now, ..Shed::default() };
    let mut shed = round.recall::<Option<Shed>>(MEMORY).unwrap_or_else(adopted);
    if moved != shed.moved {
        (shed.moved, shed.changed_at) = (moved, now);
    }
    let settled = now.saturating_sub(shed.changed_at);
    let most = ((leaders + moved) * policy.shed_share).ceil();
    if overload.is_some() && settled >= window / 2 && (shed.count..most).contains(&moved) {
        (shed.count, shed.changed_at) = (most.min(moved + step(leaders + moved)), now);
    }

    let may_end = settled >= window && lately <= 1.0 - policy.handler_idle;
    if !(may_end && (shed.would_fit(policy, round) || settled >= *policy.shed_retry)) {
        let why = if overload.is_some() {
            saturated
        } else {
            "The load that was moved away would not yet fit again"
        };
        wish(shed.count, why);
    }
    round.remember(MEMORY, &Some(shed));
}

impl Shed {
    /// Writes to what was moved still arrive, as replication. Reads of it cannot be seen from here,
    /// so they are taken to rise and fall with the load that stayed.
    fn would_fit(&mut self, policy: &Saturation, round: &Round) -> bool {
        let Some(busy) = busy(round, round.window()) else { return false };
        let load = match self.load {
            Load::Writes => rate(round, INTAKE) + (rate(round, FOLLOWED) - self.followed).max(0.0),
            Load::Reads => busy,
        };
        let fit = 1.0 - policy.handler_idle - policy.shed_margin;
        load <= *self.capacity.get_or_insert(load) * fit && busy <= fit
    }
}

fn busy(round: &Round, over: Duration) -> Option<f64> {
    round.query(HANDLERS).over(over).mean().answer().sum().map(|idle| 1.0 - idle)
}

fn rate(round: &Round, name: &str) -> f64 {
    let query = round.query(name).matching("direction", "in").over(round.window() / 2);
    query.rate().answer().sum().unwrap_or_default()
}
