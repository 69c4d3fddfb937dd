//! Limits a broker's producers to an allowed rate.
//!
//! Every heavy producer gets the same limit, called the level. The level falls at once. It rises
//! only after a settling time, so that noise in the allowed rate does not reach the quota.

mod disk;
mod producers;
mod wishes;

use std::time::Duration;

use producers::{CLIENTS, INTAKE, Producer, REPLICATION, Traffic};
use serde::{Deserialize, Serialize};
use wishes::{
    has_tried_metering, keep, keep_metering, leave_undecided, meter, throttle, throttles,
};

use crate::{ActionKind, Invalid, Manifest, Period, Policy, Round, hours, human, minutes, require};

/// This stands for infinity, which JSON cannot hold.
const NO_LIMIT: f64 = 1e18;
const MEMORY: &str = "throttle";

/// A controller of producer quotas. Make it a field named `throttle`, so that the operator can tune
/// it, and call [`Self::steer`] or [`Self::guard_disk`] in every round of one rule.
///
/// ```
/// # use brokerguard_sdk::{prelude::*, testing::{Bench, Producers}};
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Cap {
///     throttle: Throttle,
/// }
///
/// impl Policy for Cap {
///     fn describe(&self, policy: &mut Manifest<Self>) {
///         self.throttle.describe(policy);
///         policy.rule("too-much", |cap, round| {
///             let limit = Limit::AtMost(Size::mib(50).bytes());
///             cap.throttle.steer(round, Outlook::Danger, limit, "The link is small");
///             Ok(())
///         });
///     }
/// }
///
/// let (mut bench, mut producers) = (Bench::new(Cap::default()), Producers::default());
/// bench.enforce().throttleable(Client::id("loader"), Size::kib(64));
/// producers.send(Client::id("loader"), Size::mib(90)).send(Client::id("shop"), Size::mib(10));
/// for _ in 0..60 {
///     producers.step(&mut bench);
///     bench.step();
/// }
/// assert!(producers.rate(&Client::id("loader")) < Size::mib(45).bytes());
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Throttle {
    /// A producer is left alone if it sends less than this share of the heaviest producer's rate.
    pub light_share: f64,
    /// No throttle begins if it can affect less than this share of the traffic.
    pub min_share: f64,
    /// A producer that sends this share of its limit counts as slowed by it.
    pub binding_share: f64,
    /// Rates are means over this time, or a quarter of the rule's window if that is shorter.
    pub rate_span: Period,
    /// A limit rises when the allowed rate has stayed higher this long, or for a third of a window.
    pub settle: Period,
    /// How many windows an unused limit stays, if the producer's old rate would be too high.
    pub linger_windows: u32,
    /// How long [`Self::guard_disk`] makes a disk last.
    pub horizon: Period,
    /// The share of a disk that [`Self::guard_disk`] keeps free.
    pub reserve: f64,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            light_share: 0.1,
            min_share: 0.2,
            binding_share: 0.7,
            rate_span: Period(minutes(1)),
            settle: Period(minutes(10)),
            linger_windows: 3,
            horizon: Period(hours(4)),
            reserve: 0.05,
        }
    }
}

/// How a rule sees the danger that it throttles against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outlook {
    /// The present rates are dangerous. Only this begins a throttle.
    Danger,
    /// The present rates are safe, but that may be only because of the throttle.
    Unclear,
    /// The cause is gone, so the limits rise until they slow nobody.
    Passed,
}

/// The rate that the broker may receive from all its producers, in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// It may receive this much.
    AtMost(f64),
    /// It may receive this much less than now. A negative number allows more.
    LessBy(f64),
    /// There is too little history, as after a restart. The limits in force stay.
    AsItIs,
}

/// What a [`Throttle`] did in one round.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steering {
    /// It wished for nothing.
    Idle,
    /// It wished for limits, or for the metering that comes first.
    Wishing,
    /// No throttle would help. This sentence says why, for the finding.
    InVain(String),
}

#[derive(Default, Serialize, Deserialize)]
struct ThrottleState {
    /// The rate of the heaviest producer before it was throttled.
    heaviest: f64,
    /// The lowest level in the previous and the current settling time, and the current one's start.
    lows: Option<([f64; 2], Duration)>,
    calm_since: Option<Duration>,
}

impl ThrottleState {
    fn settled(&mut self, level: f64, now: Duration, settle: Duration) -> f64 {
        let ([last, this], began) = self.lows.get_or_insert(([level; 2], now));
        if now.saturating_sub(*began) >= settle {
            *last = *this;
            *this = level;
            *began = now;
        }
        *this = this.min(level);
        last.min(*this)
    }
}

impl Throttle {
    /// Declares the series that the throttle reads, and the actions that it wishes for.
    pub fn describe<P: Policy>(&self, policy: &mut Manifest<P>) {
        policy.reads([CLIENTS, INTAKE, REPLICATION]);
        policy.may(ActionKind::ThrottleProducer);
        policy.may(ActionKind::MeterClients);
    }

    /// Checks the throttle's settings. Call it from [`Policy::check`].
    pub fn check(&self) -> Result<(), Invalid> {
        for (key, share) in [
            ("throttle.light_share", self.light_share),
            ("throttle.min_share", self.min_share),
            ("throttle.binding_share", self.binding_share),
            ("throttle.reserve", self.reserve),
        ] {
            require(share > 0.0 && share < 1.0, key, "must be above 0 and under 1, such as 0.2")?;
        }
        let lingers = (1..=1000).contains(&self.linger_windows);
        require(lingers, "throttle.linger_windows", "must be from 1 to 1000")?;
        require(!self.horizon.is_zero(), "throttle.horizon", "must be above 0")
    }

    /// Shares `limit` among the heaviest throttleable producers. `why` begins each wish's reason.
    ///
    /// The wishes end when there has been no danger, and no producer near its limit, for a window.
    pub fn steer(&self, round: &Round, outlook: Outlook, limit: Limit, why: &str) -> Steering {
        let throttles = throttles(round);
        if throttles.is_empty() && outlook != Outlook::Danger {
            round.forget_own(MEMORY);
            return Steering::Idle;
        }
        let Some(traffic) = Traffic::read(self, round, &throttles) else {
            return match outlook {
                Outlook::Danger => keep(round, &throttles, why),
                _ => leave_undecided(round, &throttles, "the rates of producers could not be read"),
            };
        };
        let allowed_rate = match (outlook, limit) {
            (Outlook::Passed, _) => NO_LIMIT,
            (_, Limit::AtMost(rate)) => rate,
            (_, Limit::LessBy(cut)) => traffic.intake - cut,
            (_, Limit::AsItIs) => return keep(round, &throttles, why),
        };
        let mut memory = round.recall_own(MEMORY);
        let steering = self.share(round, &mut memory, traffic, outlook, allowed_rate, why);
        round.remember_own(MEMORY, &memory);
        steering
    }

    fn share(
        &self,
        round: &Round,
        memory: &mut ThrottleState,
        mut traffic: Traffic,
        outlook: Outlook,
        allowed_rate: f64,
        why: &str,
    ) -> Steering {
        if !traffic.is_throttled() {
            if let Some(reason) = traffic.mostly_follows(self) {
                return Steering::InVain(reason);
            }
            match traffic.metered {
                None if traffic.intake > 0.0 => return meter(round, why),
                // A new meter reads low at first.
                metered if metered < Some(round.interval() * 2) => return keep(round, &[], why),
                _ => {}
            }
        }
        let hides_client_ids = traffic.hides_client_ids();
        if hides_client_ids && !traffic.is_throttled() && !has_tried_metering(round) {
            return meter(round, why);
        }
        memory.heaviest = memory.heaviest.max(traffic.heaviest());
        if let Some(reason) = traffic.pick_heavy(self, memory.heaviest, allowed_rate) {
            // Repeat even a refused wish, or the next round would think that it was never tried.
            if hides_client_ids {
                meter(round, why);
            } else {
                keep_metering(round, why);
            }
            return Steering::InVain(reason);
        }

        let (now, window) = (round.now(), round.window());
        let level = memory.settled(traffic.level(allowed_rate), now, self.settling(round));
        let binds = |limit: fn(&Producer, f64) -> f64| {
            let mut throttles = traffic.producers.iter().filter(|each| each.in_force.is_some());
            throttles.any(|each| each.rate >= limit(each, level) * self.binding_share)
        };
        let is_safe = outlook != Outlook::Danger && !binds(|each, level| each.limit_at(level));
        memory.calm_since = is_safe.then(|| memory.calm_since.unwrap_or(now));
        // A paused producer may come back, and a limit in force may be another agent's.
        let old_rate_fits =
            level >= memory.heaviest && !binds(|each, _| each.in_force.unwrap_or_default());
        let wait = if old_rate_fits { window } else { window * self.linger_windows };
        if memory.calm_since.is_some_and(|since| now.saturating_sub(since) >= wait) {
            return Steering::Idle;
        }

        for each in &traffic.producers {
            let rate = match each.in_force {
                Some(in_force) if level >= NO_LIMIT => in_force.max(each.rate * 2.0),
                Some(_) => each.limit_at(level),
                None if each.usual > each.limit_at(level) && outlook != Outlook::Passed => {
                    each.limit_at(level)
                }
                None => continue,
            };
            let (name, own, all) =
                (each.name(), human::rate(each.rate), human::rate(traffic.intake));
            let why = format!("{why}. {name} sends {own}, and this broker receives {all} in total");
            throttle(round, each.client.clone(), rate, &why);
        }
        keep_metering(round, why);
        Steering::Wishing
    }

    fn settling(&self, round: &Round) -> Duration {
        (*self.settle).min(round.window() / 3)
    }
}

#[cfg(test)]
mod tests;
