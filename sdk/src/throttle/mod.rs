//! Holding a broker's producers to the rate that it can bear.
//!
//! Every heavy producer gets the same limit, the level. The level falls at once and rises only to
//! what has held for a while, so that noise in what the broker can bear does not reach the quota.

mod disk;
mod producers;
mod wishes;

use std::time::Duration;

use producers::{CLIENTS, INTAKE, Producer, REPLICATION, Traffic};
use serde::{Deserialize, Serialize};
use wishes::{held, keep, keep_metering, leave_undecided, meter, throttle};

use crate::{ActionKind, Invalid, Manifest, Period, Policy, Round, hours, human, minutes, require};

/// Infinity does not survive JSON.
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
    /// A producer that sends under this share of what the heaviest does is left alone.
    pub light_share: f64,
    /// A throttle is in vain if it reaches under this share of what the broker writes.
    pub min_share: f64,
    /// A limit binds a producer that sends this share of it.
    pub binding_share: f64,
    /// Rates are means over this time, or a quarter of the rule's window if that is shorter.
    pub rate_span: Period,
    /// A limit rises only to what could be borne for this long, or a third of the rule's window.
    pub settle: Period,
    /// How many windows an idle limit stays while the broker could not bear the producer's old rate.
    pub linger_windows: u32,
    /// How long [`Self::guard_disk`] makes a disk last.
    pub horizon: Period,
    /// The share of a disk that it keeps free.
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
    /// It is there at the present rates. Only this begins a throttle.
    Danger,
    /// It is not there at the present rates, which may be thanks to the throttle.
    Unclear,
    /// Its cause has gone, so the limits rise until they bind no more.
    Passed,
}

/// What the broker can bear from all of its producers, in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// This much.
    AtMost(f64),
    /// This much less than it takes now. Below 0, it has room for more.
    LessBy(f64),
    /// There is too little history to say, as after a restart. What is in force stays.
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
struct Memory {
    /// The rate of the heaviest producer before it was throttled.
    heaviest: f64,
    /// The lowest level of the last settling time and of this one, and when this one began.
    lows: Option<([f64; 2], Duration)>,
    calm_since: Option<Duration>,
}

impl Memory {
    fn settled(&mut self, level: f64, now: Duration, settle: Duration) -> f64 {
        let ([last, this], began) = self.lows.get_or_insert(([level; 2], now));
        if now.saturating_sub(*began) >= settle {
            (*last, *this, *began) = (*this, level, now);
        }
        *this = this.min(level);
        last.min(*this)
    }
}

impl Throttle {
    /// Declares what it reads and wishes for.
    pub fn describe<P: Policy>(&self, policy: &mut Manifest<P>) {
        policy.reads([CLIENTS, INTAKE, REPLICATION]);
        policy.may(ActionKind::ThrottleProducer);
        policy.may(ActionKind::MeterClients);
    }

    /// For [`Policy::check`].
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
    /// The wishes end once there has been no danger, and no limit has bound, for the rule's window.
    pub fn steer(&self, round: &Round, outlook: Outlook, limit: Limit, why: &str) -> Steering {
        let held = held(round);
        if held.is_empty() && outlook != Outlook::Danger {
            round.forget_own(MEMORY);
            return Steering::Idle;
        }
        let Some(traffic) = Traffic::read(self, round, &held) else {
            return match outlook {
                Outlook::Danger => keep(round, &held, why),
                _ => leave_undecided(round, &held, "the rates of producers could not be read"),
            };
        };
        let bearable = match (outlook, limit) {
            (Outlook::Passed, _) => NO_LIMIT,
            (_, Limit::AtMost(rate)) => rate,
            (_, Limit::LessBy(cut)) => traffic.intake - cut,
            (_, Limit::AsItIs) => return keep(round, &held, why),
        };
        let mut memory = round.recall_own(MEMORY);
        let steering = self.share(round, &mut memory, traffic, outlook, bearable, why);
        round.remember_own(MEMORY, &memory);
        steering
    }

    fn share(
        &self,
        round: &Round,
        memory: &mut Memory,
        mut traffic: Traffic,
        outlook: Outlook,
        bearable: f64,
        why: &str,
    ) -> Steering {
        if !traffic.is_throttled() {
            if let Some(vain) = traffic.mostly_follows(self) {
                return Steering::InVain(vain);
            }
            match traffic.metered {
                None if traffic.intake > 0.0 => return meter(round, why),
                // A new meter reads low at first.
                metered if metered < Some(round.interval() * 2) => return keep(round, &[], why),
                _ => {}
            }
        }
        memory.heaviest = memory.heaviest.max(traffic.heaviest());
        if let Some(vain) = traffic.pick_heavy(self, memory.heaviest, bearable) {
            keep_metering(round, why);
            return Steering::InVain(vain);
        }

        let (now, window) = (round.now(), round.window());
        let level = memory.settled(traffic.level(bearable), now, self.settling(round));
        let binds = |limit: fn(&Producer, f64) -> f64| {
            let mut held = traffic.producers.iter().filter(|each| each.in_force.is_some());
            held.any(|each| each.rate >= limit(each, level) * self.binding_share)
        };
        let calm = outlook != Outlook::Danger && !binds(|each, level| each.share_of(level));
        memory.calm_since = calm.then(|| memory.calm_since.unwrap_or(now));
        // A producer that rests may come back, and a limit in force may be another agent's.
        let sure = level >= memory.heaviest && !binds(|each, _| each.in_force.unwrap_or_default());
        let wait = if sure { window } else { window * self.linger_windows };
        if memory.calm_since.is_some_and(|since| now.saturating_sub(since) >= wait) {
            return Steering::Idle;
        }

        for each in &traffic.producers {
            let rate = match each.in_force {
                Some(in_force) if level >= NO_LIMIT => in_force.max(each.rate * 2.0),
                Some(_) => each.share_of(level),
                None if each.usual > each.share_of(level) && outlook != Outlook::Passed => {
                    each.share_of(level)
                }
                None => continue,
            };
            let (name, own, all) =
                (each.name(), human::rate(each.rate), human::rate(traffic.intake));
            let why = format!("{why}. {name} sends {own}, and this broker takes {all} in all");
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
