//! What is wished for while uploads are behind: more copier threads, or fewer bytes in.

use std::time::Duration;

use brokerguard_sdk::{Point, prelude::*};

use super::{
    Judgement,
    cause::Cause::*,
    evidence::{AGE, Topic, USABLE, soonest_full},
};
use crate::{
    TieredStorage,
    pools::{self, Work},
};

/// Over all topics.
pub(super) struct Remedy {
    is_well: bool,
    work: Work,
    /// Bytes a second, of the topics that are at fault.
    shortfall: f64,
}

impl Remedy {
    pub(super) fn new() -> Self {
        Self { is_well: true, work: Work::Done, shortfall: 0.0 }
    }

    pub(super) fn note(&mut self, topic: &Topic, judgement: &Judgement) {
        let work = match judgement {
            Judgement::Well => return,
            Judgement::Fault(BackendErrors, _) => Work::NotForThreads,
            Judgement::Fault(PoolSaturated, _) => Work::WaitsForThreads,
            Judgement::Fault(UploadHung | CopyQuota | OpenTransaction, _) => Work::Done,
            _ => Work::Behind,
        };
        (self.is_well, self.work) = (false, self.work.max(work));
        if let Judgement::Fault(..) = judgement {
            self.shortfall += (topic.ingest - topic.copied).max(topic.lag_change).max(0.0);
        }
    }

    /// Returns why no throttle would help, if one is needed.
    pub(super) fn wish(self, policy: &TieredStorage, round: &Round) -> Option<String> {
        pools::steer(policy, round, Pool::Copier, self.work);

        let dir = self.endangered(policy, round);
        let all_seen = || {
            !matches!(round.query(AGE).sum_by([]).answer(), Answer::Values { partial: true, .. })
        };
        let outlook = match dir {
            Some(_) => Outlook::Danger,
            None if self.is_well && all_seen() => Outlook::Passed,
            None => Outlook::Unclear,
        };
        match policy.throttle.guard_disk(round, outlook, dir.as_ref()) {
            Steering::InVain(why) => Some(why),
            _ => None,
        }
    }

    fn endangered(&self, policy: &TieredStorage, round: &Round) -> Option<Labels> {
        if self.shortfall == 0.0 {
            return None;
        }
        let (dir, left) = soonest_full(round, round.window())?;
        let fill = -dir.value;
        // The teeth of retention tilt a trend, but they do not take free space to new lows.
        let space = round.query(USABLE).matching_all(&dir.labels).points().answer().seen().pop()?;
        let half = round.window() / 2;
        let fall = low(&space.points, round.now() - half, true)
            - low(&space.points, round.now() - half, false);
        let is_real = fall > fill * half.as_secs_f64() / 4.0;
        let is_ours = self.shortfall >= fill * policy.lag_share;
        (left < *policy.throttle.horizon && is_real && is_ours).then_some(dir.labels)
    }
}

fn low(points: &[Point], time: Duration, before: bool) -> f64 {
    let side = points.iter().filter(|point| (point.at <= time) == before);
    side.map(|point| point.value).reduce(f64::min).unwrap_or_default()
}
