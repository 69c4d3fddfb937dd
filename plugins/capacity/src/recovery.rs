//! Decides whether the cause of a throttle is gone.
//!
//! It is gone if the disk gets its space back. A level disk proves nothing: retention may be
//! deleting all that it can, or only the little that the throttle lets in. So a trial raises the
//! limits in steps, for as long as the free space after each retention pass stays level.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Capacity,
    disks::Disk,
    forecast::Forecast,
    links::CLIENTS,
    trend::{recent_high, recent_low},
};

/// Each failed trial doubles the wait for the next, this many times at most.
const MOST_DOUBLINGS: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Recovery {
    path: String,
    /// The disk has recovered when it has this much free space.
    recovered_at_free: Option<f64>,
    /// This stays set until the next danger, because faster producers use some space again.
    has_recovered: bool,
    other_files_since: Option<Duration>,
    /// A peak of free space, and its time. No later peak has been much lower.
    level: Option<(f64, Duration)>,
    trial: Option<Trial>,
    failed_trials: u32,
}

/// Rates are in bytes a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Trial {
    /// The broker may receive this rate.
    rate: f64,
    /// The size and the time of the last increase.
    step: f64,
    stepped: Duration,
}

impl Recovery {
    pub(crate) const KEY: &str = "recovery";

    pub(crate) fn are_limits_rising(&self, disk: &Disk) -> bool {
        self.path == disk.path() && (self.has_recovered || self.trial.is_some())
    }

    pub(crate) fn trial_rate(&self) -> Option<f64> {
        self.trial.map(|trial| trial.rate)
    }

    pub(crate) fn outlook(
        &mut self,
        policy: &Capacity,
        round: &Round,
        disk: &Disk,
        threat: Option<Forecast>,
        is_filled_by_other_files: bool,
    ) -> Outlook {
        if self.path != disk.path() || (threat.is_some() && self.has_recovered) {
            *self = Self { path: disk.path().into(), ..Self::default() };
        }
        let (now, free) = (round.now(), disk.free.value);
        let recovered_at_free = *self.recovered_at_free.get_or_insert_with(|| {
            let lost = threat.map_or(0.0, |forecast| forecast.rate * forecast.span.as_secs_f64());
            free + (lost / 2.0).max((disk.size * policy.free_margin).min(free / 2.0))
        });
        if is_filled_by_other_files {
            let since = *self.other_files_since.get_or_insert(now);
            self.has_recovered |= now.saturating_sub(since) >= trial_period(round);
        } else {
            self.other_files_since = None;
        }
        if threat.is_some() {
            self.lose_level();
            return Outlook::Danger;
        }
        self.has_recovered |=
            recent_low(&disk.free, now, retention_period(round)) > recovered_at_free;
        if self.has_recovered {
            self.trial = None;
            return Outlook::Passed;
        }
        self.try_higher_limits(policy, round, disk);
        Outlook::Unclear
    }

    fn lose_level(&mut self) {
        self.level = None;
        if self.trial.take().is_some() {
            self.failed_trials = (self.failed_trials + 1).min(MOST_DOUBLINGS);
        }
    }

    fn try_higher_limits(&mut self, policy: &Capacity, round: &Round, disk: &Disk) {
        let now = round.now();
        let peak = recent_high(&disk.free, now, retention_period(round));
        let (level, since) = *self.level.get_or_insert((peak, now));
        // Retention frees whole segments, so even level peaks differ a little.
        let tolerance = (disk.size * policy.free_margin / 4.0).min(level / 10.0);
        if level - peak > tolerance {
            return self.lose_level();
        }
        // This rate would use a quarter of the free space in the given time.
        let affordable = |time: Duration| peak / 4.0 / time.as_secs_f64();

        if let Some(trial) = &mut self.trial {
            if now.saturating_sub(trial.stepped) >= trial_period(round) {
                trial.step = (trial.step * 2.0)
                    .min(affordable(retention_period(round)))
                    .max(trial.rate / 4.0);
                trial.rate += trial.step;
                trial.stepped = now;
            }
            return;
        }
        let waited = now.saturating_sub(since);
        if waited < trial_period(round) * 2_u32.pow(self.failed_trials) {
            return;
        }
        let intake =
            round.query(CLIENTS).matching("direction", "in").over(trial_period(round)).rate();
        let Some(intake) = intake.answer().sum() else { return };
        // If the disk keeps much of what it receives, it is level only because of the throttle.
        if level - peak < intake * waited.as_secs_f64() / 4.0 {
            let step = affordable(round.window()).max(intake / 4.0);
            self.trial = Some(Trial { rate: intake + step, step, stepped: now });
        }
        self.level = Some((peak, now));
    }
}

/// This is long enough to include one retention pass.
fn retention_period(round: &Round) -> Duration {
    (round.window() / 6).max(round.interval() * 2)
}

/// This is long enough for a limit to rise, and for a retention pass to show the effect.
fn trial_period(round: &Round) -> Duration {
    retention_period(round) * 3
}
