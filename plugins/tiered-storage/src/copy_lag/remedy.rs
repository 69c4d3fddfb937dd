//! Wishes for more copier threads, or for a throttle, while uploads are behind.

use brokerguard_sdk::{Point, prelude::*};

use super::{
    LagStatus,
    cause::Cause::*,
    evidence::{AGE, Topic, USABLE, soonest_full},
};
use crate::{
    TieredStorage,
    pools::{self, Demand},
};

/// Sums up what all the topics need.
#[derive(Default)]
pub(super) struct Remedy {
    is_behind: bool,
    demand: Demand,
    /// The faulty topics fall behind by this many bytes a second.
    shortfall: f64,
}

impl Remedy {
    pub(super) fn note(&mut self, topic: &Topic, status: &LagStatus) {
        let demand = match status {
            LagStatus::Healthy => return,
            LagStatus::Fault(BackendErrors, _) => Demand::OtherCause,
            LagStatus::Fault(PoolSaturated, _) => Demand::WaitsForThreads,
            LagStatus::Fault(UploadHung | CopyQuota | OpenTransaction, _) => Demand::Normal,
            _ => Demand::Behind,
        };
        self.is_behind = true;
        self.demand = self.demand.max(demand);
        if let LagStatus::Fault(..) = status {
            self.shortfall += (topic.ingest - topic.copied).max(topic.lag_change).max(0.0);
        }
    }

    /// If a throttle is needed but would not help, this returns the reason.
    pub(super) fn wish(self, policy: &TieredStorage, round: &Round) -> Option<String> {
        pools::steer(policy, round, Pool::Copier, self.demand);

        let dir = self.dir_in_danger(policy, round);
        let all_seen = || round.query(AGE).sum_by([]).answer().is_complete();
        let outlook = match dir {
            Some(_) => Outlook::Danger,
            None if !self.is_behind && all_seen() => Outlook::Passed,
            None => Outlook::Unclear,
        };
        match policy.throttle.guard_disk(round, outlook, dir.as_ref()) {
            Steering::InVain(why) => Some(why),
            _ => None,
        }
    }

    fn dir_in_danger(&self, policy: &TieredStorage, round: &Round) -> Option<Labels> {
        if self.shortfall == 0.0 {
            return None;
        }
        let (dir, left) = soonest_full(round, round.window())?;
        let fill = -dir.value;
        // Retention passes can tilt the trend, but they do not take free space to new lows.
        let space = round.query(USABLE).matching_all(&dir.labels).points().answer().seen().pop()?;
        let half = round.window() / 2;
        let middle = space.points.partition_point(|point| point.at <= round.now() - half);
        let (earlier, later) = space.points.split_at(middle);
        let fall = lowest(earlier) - lowest(later);
        let is_real = fall > fill * half.as_secs_f64() / 4.0;
        let is_ours = self.shortfall >= fill * policy.lag_share;
        (left < *policy.throttle.horizon && is_real && is_ours).then_some(dir.labels)
    }
}

fn lowest(points: &[Point]) -> f64 {
    points.iter().map(|point| point.value).reduce(f64::min).unwrap_or_default()
}
