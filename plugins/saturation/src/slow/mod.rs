//! The `broker-slow` rule: this broker needs too long for its own work.
//!
//! A finding needs a sign in most rounds, which says that clients are delayed here. Evidence about
//! a part then gives the cause. Evidence alone begins nothing, because a busy disk or a busy host
//! is normal. The wait for followers is never a sign, so a healthy leader is never called slow.

pub(crate) mod causes;
mod folding;
pub(crate) mod peers;
pub(crate) mod signs;
mod usual;
mod wording;

use std::time::Duration;

use brokerguard_sdk::prelude::*;
pub(crate) use causes::Cause;
use causes::{Evidence, Parts};
pub(crate) use folding::report_symptom;
pub(crate) use peers::Peers;
use serde::{Deserialize, Serialize};
use signs::{Samples, Sign, Tally};
use usual::Usual;

use crate::{Saturation, demotion, threads::HANDLERS};

pub(crate) const UPTIME: &str = "jvm.uptime";
pub(crate) const STATE: &str = "kafka.broker.state";
pub(crate) const TIMED_OUT: &str = "kafka.produce.timed_out";
pub(crate) const IS_SLOW: &str = "kafka.broker.slow";
pub(crate) const WORK_TIME: &str = "kafka.broker.work.time";

const RUNNING: f64 = 3.0;
const MEMORY: &str = "slow";
/// A finding lasts until its sign is below this share of the limit that began it.
const RECOVERY: f64 = 2.0 / 3.0;

/// What the rule makes of one round.
pub(crate) struct Assessment {
    pub state: State,
    pub peers: Peers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Slow {
        cause: Cause,
        firing: bool,
    },
    Well,
    /// Its clients have left since it was slow, and its fault shows only under their load.
    Untested,
    /// It cannot be read, is starting, or has just had a slow round.
    Unknown,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    samples: Samples,
    usual: Usual,
    /// What the pending or firing finding rests on.
    episode: Option<Episode>,
    is_untested: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Episode {
    sign: Sign,
    limit: f64,
    evidence: Evidence,
}

pub(crate) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([TIMED_OUT]);
    policy.reads_latest([UPTIME, STATE, peers::SLOW, peers::WORK_TIME]);
    signs::describe(policy);
    causes::describe(policy);
    policy.emits(IS_SLOW).help("1 while broker-slow is pending or firing, and 0 if it is not");
    policy
        .emits(WORK_TIME)
        .unit("s")
        .help("The time of a produce request inside the broker, in the median recent round");
    policy
        .rule("broker-slow", judge)
        .summary("This broker needs too long for its own work")
        .runbook("docs/policies/saturation.md#broker-slow")
        .window(minutes(1))
        .hold(seconds(20));
}

fn judge(policy: &Saturation, round: &Round) -> Judged {
    demotion::steer(round, &assess(policy, round));
    Ok(())
}

fn assess(policy: &Saturation, round: &Round) -> Assessment {
    let peers = Peers::read(round);
    let mut memory: Memory = round.recall(MEMORY);
    let is_open = !round.alerts().is_empty();
    memory.episode.take_if(|_| !is_open);

    let state = match memory.take_sample(policy, round, is_open) {
        Ok(true) => Judge { policy, round, peers: &peers, memory: &mut memory }.state(),
        Ok(false) if is_open => Err(Unknown::new("the broker has not yet run for long enough")),
        Ok(false) => Ok(State::Unknown),
        Err(unknown) => Err(unknown),
    };
    match &state {
        Ok(State::Slow { .. }) => round.emit(IS_SLOW, [], 1),
        Err(_) if is_open => round.emit(IS_SLOW, [], 1),
        Ok(_) if !memory.samples.is_empty() => round.emit(IS_SLOW, [], 0),
        _ => {}
    }
    if let Some(time) = memory.samples.median(Sign::Appends) {
        round.emit(WORK_TIME, [], time);
    }
    round.remember(MEMORY, &memory);

    let state = state.unwrap_or_else(|unknown| {
        round.undecided([], &unknown.to_string());
        State::Unknown
    });
    folding::note(round, state);
    Assessment { state, peers }
}

/// However short the operator's window, it must hold enough rounds to tell most from few.
fn window(round: &Round) -> Duration {
    round.window().max(round.interval() * 4)
}

impl Memory {
    /// Returns whether this node is a broker that has warmed up.
    fn take_sample(
        &mut self,
        policy: &Saturation,
        round: &Round,
        is_open: bool,
    ) -> Result<bool, Unknown> {
        let node = round.node();
        if !node.broker || node.id.is_none() {
            return Ok(false);
        }
        // A round in which JMX timed out has no uptime, but its wait counts.
        self.samples.add(policy, round, is_open);
        let (uptime, state) = (round.query(UPTIME).value()?, round.query(STATE).value()?);
        if state != Some(RUNNING) || uptime.is_none_or(|it| it < policy.warm_up.as_secs_f64()) {
            self.samples = Samples::default();
            return Ok(false);
        }
        Ok(true)
    }
}

struct Judge<'a> {
    policy: &'a Saturation,
    round: &'a Round<'a>,
    peers: &'a Peers,
    memory: &'a mut Memory,
}

impl Judge<'_> {
    fn state(&mut self) -> Result<State, Unknown> {
        let firing = self.round.is_firing([]);
        let has_slow_round =
            Sign::ALL.iter().any(|&sign| self.tally(sign, self.limit(sign)).is_recent);
        if has_slow_round || firing {
            self.round.request(causes::THREADS_WAITING, []);
        }
        // Such rounds must not count later either, when the catch-up has ended.
        if has_slow_round && !firing && self.parts(window(self.round)).show_catch_up() {
            self.memory.samples.forget_requests();
        }
        if has_slow_round && let Some((episode, tally)) = self.find_episode(firing) {
            return Ok(self.report(episode, Some(&tally)));
        }
        if firing {
            return self.follow();
        }

        let Memory { samples, usual, is_untested, .. } = &mut *self.memory;
        usual.learn(self.policy, self.round, samples);
        *is_untested &= !Sign::REQUESTS.iter().any(|&sign| samples.cover(self.round, sign));
        Ok(if has_slow_round || !samples.are_complete(self.round) {
            State::Unknown
        } else if *is_untested {
            State::Untested
        } else {
            State::Well
        })
    }

    fn usual(&self, sign: Sign) -> Option<f64> {
        let peers = self.peers.work_time.filter(|_| sign == Sign::Appends);
        self.memory.usual.of(sign).into_iter().chain(peers).reduce(f64::min)
    }

    fn limit(&self, sign: Sign) -> f64 {
        sign.limit(self.policy, self.usual(sign))
    }

    fn tally(&self, sign: Sign, limit: f64) -> Tally {
        self.memory.samples.tally(self.round, sign, limit)
    }

    fn parts(&self, over: Duration) -> Parts<'_> {
        Parts { policy: self.policy, round: self.round, over }
    }

    /// Returns the first sign that is strong enough for a finding, and has no harmless reason.
    fn find_episode(&self, firing: bool) -> Option<(Episode, Tally)> {
        Sign::ALL.into_iter().find_map(|sign| {
            let limit = self.limit(sign);
            let tally = self.tally(sign, limit);
            let parts = self.parts(tally.age);
            if !tally.begins(self.round, sign)
                || (!firing && !sign.needs_clients() && parts.are_idle())
            {
                return None;
            }
            let is_unusual = self.usual(sign).is_some()
                || tally.typical >= self.policy.latency_limit.as_secs_f64();
            let evidence = parts.explain(sign, tally.typical)?;
            let is_shared = self.peers.are_as_slow(self.policy, tally.typical);
            match evidence.cause {
                Cause::Unknown if !is_unusual || is_shared => None,
                // Some clients are always far away.
                Cause::Network if !is_unusual => None,
                _ => Some((Episode { sign, limit, evidence }, tally)),
            }
        })
    }

    /// Decides whether a finding that fires is over.
    fn follow(&mut self) -> Result<State, Unknown> {
        let round = self.round;
        let mut episode = self.memory.episode.clone().unwrap_or_else(|| self.adopted());
        let tally = self.tally(episode.sign, episode.limit * RECOVERY);
        if tally.lasts() {
            return Ok(self.report(episode, Some(&tally)));
        }
        signs::check_readable(round)?;
        if self.memory.samples.cover(round, episode.sign) {
            return Ok(State::Well);
        }
        if !episode.sign.needs_clients() || !self.memory.samples.are_complete(round) {
            return Err(Unknown::new("too few rounds show how quick the broker is"));
        }

        // Its clients have left, as they do when its leaderships move. The part must tell.
        let (cause, parts) = (episode.evidence.cause, self.parts(window(round)));
        if let Some(evidence) = parts.without_clients(cause) {
            episode.evidence = evidence;
            return Ok(self.report(episode, None));
        }
        if let Some(name) = episode.evidence.unreadable_series(round) {
            return Err(Unknown::new(format!("{name} cannot be read")));
        }
        if round.query(HANDLERS).value()?.is_none_or(|idle| idle < self.policy.handler_idle) {
            return Err(Unknown::new("no request has completed recently"));
        }
        if parts.are_tested_by_replication(cause) {
            return Ok(State::Well);
        }
        for alert in round.alerts() {
            round.withdraw(alert.labels);
        }
        self.memory.is_untested = true;
        Ok(State::Untested)
    }

    /// The agent has restarted, and knows only the cause of its finding.
    fn adopted(&self) -> Episode {
        let name = self.round.alerts().pop().and_then(|alert| alert.cause);
        let cause = Cause::ALL.into_iter().find(|cause| name.as_deref() == Some(cause.name()));
        let cause = cause.unwrap_or(Cause::Unknown);
        let likely = match cause {
            Cause::GcPauses => Sign::Paused,
            Cause::ProcessStalled => Sign::Stalled,
            Cause::ColdReads => Sign::Blocked,
            Cause::Network => Sign::Sends,
            Cause::Disk | Cause::Cpu | Cause::Unknown => Sign::Appends,
        };
        let lasts = |&sign: &Sign| self.tally(sign, self.limit(sign)).lasts();
        let sign = [likely].into_iter().chain(Sign::ALL).find(lasts).unwrap_or(likely);
        let text = "The cause was found before the agent restarted";
        Episode { sign, limit: self.limit(sign), evidence: Evidence::new(cause, text, &[]) }
    }

    fn report(&mut self, mut episode: Episode, tally: Option<&Tally>) -> State {
        let round = self.round;
        let firing = round.is_firing([]);
        // Evidence that fades for a moment must not turn a known cause into an unknown one.
        if let Some(earlier) = self.memory.episode.take()
            && firing
            && episode.evidence.cause == Cause::Unknown
        {
            episode.evidence = earlier.evidence;
        }
        let usual = self.memory.usual.of(episode.sign);
        let mut finding = wording::finding(round, &episode, tally, usual, self.peers);

        let timed_out = round.query(TIMED_OUT).increase().answer().sum().unwrap_or_default();
        if timed_out > 0.0 {
            let count = human::count(timed_out, "write");
            finding.summary += &format!(". {count} timed out");
        }
        let delay = tally.filter(|_| episode.sign != Sign::Paused).map_or(0.0, |it| it.typical);
        // A page must not come and go with each timeout.
        let has_paged = firing && round.alerts().iter().any(|it| it.severity == Severity::Critical);
        if has_paged || timed_out > 0.0 || delay >= self.policy.slow_critical.as_secs_f64() {
            finding = finding.severity(Severity::Critical);
        }
        round.report(finding);

        let cause = episode.evidence.cause;
        self.memory.episode = Some(episode);
        State::Slow { cause, firing }
    }
}
