//! The signs that clients are delayed in this broker, with one sample for each round.
//!
//! The policy keeps the samples itself. The agent drops the history of a request's times in any
//! round that completes no such request, which is common on a slow broker.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::{causes::DISK_READ, window};
use crate::{
    PHASES, REQUESTS, Saturation, stalls,
    threads::{self, GC},
};

pub(crate) const ANSWER_TIME: &str = "jvm.answer.time";
pub(crate) const GC_COUNT: &str = "jvm.gc.count";
pub(crate) const RESPONSE_QUEUE: [&str; 3] = [
    "kafka.produce.response_queue.count",
    "kafka.produce.response_queue.mean",
    "kafka.produce.response_queue.stddev",
];

/// These phases depend on no other broker, no client and no quota.
const OWN_PHASES: [&str; 3] = ["request_queue", "local", "response_queue"];
/// Slow requests are few. They still count if one is waiting for this share of the time.
const WAITING: f64 = 0.25;
/// One pause, however long, spoils two rounds at most.
const FEWEST_SLOW: usize = 3;
const MOST_SAMPLES: usize = 120;

pub(super) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([GC_COUNT]);
    policy.reads(RESPONSE_QUEUE);
    policy.reads_latest([ANSWER_TIME]);
}

/// Each is in seconds, except the first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Sign {
    /// The share of the round that long GC pauses took.
    Paused,
    /// The time for the JVM to answer a call that needs no work.
    Stalled,
    /// The mean time of a produce request in the broker's own phases.
    Appends,
    /// The same for a consumer's fetch. Followers do not count, because they catch up in bulk.
    Reads,
    /// The wait of answers to producers for a network thread, each weighted by its own wait.
    Blocked,
    /// The mean time to send the answer to a consumer's fetch.
    Sends,
}

impl Sign {
    /// An earlier one can be the reason for a later one.
    pub(super) const ALL: [Self; 6] =
        [Self::Paused, Self::Stalled, Self::Appends, Self::Reads, Self::Blocked, Self::Sends];
    /// These differ between workloads, so each has a usual value.
    pub(super) const REQUESTS: [Self; 3] = [Self::Appends, Self::Reads, Self::Sends];

    pub(super) fn needs_clients(self) -> bool {
        !matches!(self, Self::Paused | Self::Stalled)
    }

    /// A round is slow from this value on.
    pub(super) fn limit(self, policy: &Saturation, usual: Option<f64>) -> f64 {
        match self {
            Self::Paused => policy.gc_share,
            Self::Stalled => policy.stall_floor.as_secs_f64(),
            _ => (usual.unwrap_or_default() * policy.latency_factor)
                .max(policy.latency_floor.as_secs_f64())
                .min(policy.latency_limit.as_secs_f64()),
        }
    }
}

/// The samples of the window, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Samples(Vec<Sample>);

/// The time, and each sign's value if the round showed it. All are in thousandths.
#[derive(Serialize, Deserialize)]
struct Sample(u64, [Option<u32>; 6]);

impl Sample {
    fn at(&self) -> Duration {
        Duration::from_millis(self.0)
    }

    fn value(&self, sign: Sign) -> Option<f64> {
        self.1[sign as usize].map(|value| f64::from(value) / 1e3)
    }
}

/// How one sign compares with its limit.
pub(super) struct Tally {
    /// The number of rounds that showed the sign's value.
    pub known: usize,
    pub slow: usize,
    /// The median of the slow rounds.
    pub typical: f64,
    /// The time since the first slow round began.
    pub age: Duration,
    /// This round or the one before was slow.
    pub is_recent: bool,
    spread: Duration,
}

impl Tally {
    pub(super) fn begins(&self, round: &Round, sign: Sign) -> bool {
        // A call meets a stall only by chance, but a mean covers its whole round.
        let is_frequent = match sign {
            Sign::Stalled => self.slow * 5 >= self.known * 2,
            _ => self.slow * 2 > self.known,
        };
        let is_lasting = self.slow >= FEWEST_SLOW && self.spread >= window(round) / 4;
        is_frequent && is_lasting && self.is_recent
    }

    pub(super) fn lasts(&self) -> bool {
        self.slow > 0 && self.slow * 4 >= self.known
    }
}

impl Samples {
    pub(super) fn add(&mut self, policy: &Saturation, round: &Round, is_open: bool) {
        let (now, half) = (round.now(), round.interval() / 2);
        let since_last = self.0.last().map(|last| now.saturating_sub(last.at()));
        let is_on_time = since_last.is_none_or(|gap| is_on_time(policy, round.interval(), gap));
        let answer_time = round.query(ANSWER_TIME).answer().sum().filter(|_| is_on_time);
        let [appends, reads, sends] = request_times(policy, round, is_open);
        let blocked = appends.and_then(|_| blocked(round));
        let values = [paused(policy, round), answer_time, appends, reads, blocked, sends];

        self.0.retain(|it| it.at() < now && it.at() + window(round) > now + half);
        self.0.drain(..self.0.len().saturating_sub(MOST_SAMPLES - 1));
        let values = values.map(|value| value.map(|value| (value * 1e3).round() as u32));
        self.0.push(Sample(now.as_millis() as u64, values));
    }

    pub(super) fn forget_requests(&mut self) {
        for sample in &mut self.0 {
            for sign in Sign::ALL.into_iter().filter(|sign| sign.needs_clients()) {
                sample.1[sign as usize] = None;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they reach back over most of the window.
    pub(super) fn are_complete(&self, round: &Round) -> bool {
        let reach = self.0.first().map(|first| round.now() - first.at() + round.interval());
        self.0.len() == MOST_SAMPLES || reach.is_some_and(|reach| reach >= window(round) * 3 / 4)
    }

    /// Whether at least half of a window's rounds showed this sign's value.
    pub(super) fn cover(&self, round: &Round, sign: Sign) -> bool {
        self.are_complete(round) && self.values(sign).count() * 2 >= self.0.len()
    }

    pub(super) fn median(&self, sign: Sign) -> Option<f64> {
        median(self.values(sign).map(|(_, value)| value).collect())
    }

    pub(super) fn tally(&self, round: &Round, sign: Sign, limit: f64) -> Tally {
        let slow = Vec::from_iter(self.values(sign).filter(|&(_, value)| value >= limit));
        let first = slow.first().map_or(round.now(), |&(at, _)| at);
        // A wait that is longer than the interval makes the next sample late.
        let is_recent = |&(at, value): &(Duration, f64)| {
            (round.now() - at).as_secs_f64() <= round.interval().as_secs_f64() * 1.5 + value
        };
        Tally {
            known: self.values(sign).count(),
            slow: slow.len(),
            typical: median(slow.iter().map(|&(_, value)| value).collect()).unwrap_or_default(),
            age: round.now() - first + round.interval() / 2,
            is_recent: slow.last().is_some_and(is_recent),
            spread: slow.last().map_or(Duration::ZERO, |&(at, _)| at - first),
        }
    }

    fn values(&self, sign: Sign) -> impl Iterator<Item = (Duration, f64)> {
        self.0.iter().filter_map(move |sample| Some((sample.at(), sample.value(sign)?)))
    }
}

/// No finding may end while a sign is hidden.
pub(super) fn check_readable(round: &Round) -> Judged {
    let names = [ANSWER_TIME, GC, GC_COUNT, PHASES, REQUESTS, DISK_READ];
    for name in names.into_iter().chain(RESPONSE_QUEUE) {
        if let Some(gap) = round.gap(name) {
            return Err(Unknown::new(format!("{name} {gap}")));
        }
    }
    Ok(())
}

pub(super) fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied()
}

/// Rounds begin a whole number of intervals apart. If this one did not, the agent may be stalling
/// itself, and its own measure of time proves nothing.
pub(crate) fn is_on_time(policy: &Saturation, interval: Duration, since_last: Duration) -> bool {
    let rounds = since_last.div_duration_f64(interval);
    let error = (rounds - rounds.round()).abs() * interval.as_secs_f64();
    error <= policy.stall_floor.as_secs_f64() / 2.0
}

/// Returns each series' rate since the round before, if all of them were read.
fn last_rates(round: &Round, name: &str) -> Option<Vec<Row>> {
    let answer = round.query(name).over(round.interval() / 2).rate().answer();
    answer.is_complete().then(|| answer.seen())
}

/// Many short pauses cost throughput, but delay no request by much.
fn paused(policy: &Saturation, round: &Round) -> Option<f64> {
    let pauses = |name| -> Option<f64> {
        let rates = last_rates(round, name)?.into_iter().filter(threads::is_pause);
        Some(rates.map(|row| row.value).sum())
    };
    let share = pauses(GC)?;
    if share < policy.gc_share / 2.0 {
        return Some(share);
    }
    let is_long = share >= pauses(GC_COUNT)? * policy.latency_floor.as_secs_f64();
    Some(if is_long { share.min(1.0) } else { 0.0 })
}

/// Returns the values of [`Sign::REQUESTS`]. A few requests say nothing about a broker.
fn request_times(policy: &Saturation, round: &Round, is_open: bool) -> [Option<f64>; 3] {
    let phases = round.query(PHASES).answer();
    let Some(rates) = last_rates(round, REQUESTS).filter(|_| phases.is_complete()) else {
        return [None; 3];
    };
    let phases = phases.seen();
    let time = |kind: &str, names: &[&str]| {
        let is_of_kind = |row: &&Row| row.label("type") == kind;
        let rows = phases.iter().filter(is_of_kind).filter(|it| names.contains(&it.label("phase")));
        let time = rows.map(|row| row.value).reduce(|sum, time| sum + time)?;
        let rate = rates.iter().find(is_of_kind)?.value;
        let is_still_slow = is_open && time >= policy.latency_floor.as_secs_f64();
        (rate >= policy.min_request_rate || rate * time >= WAITING || is_still_slow).then_some(time)
    };
    [
        time("Produce", &OWN_PHASES),
        time("FetchConsumer", &OWN_PHASES),
        time("FetchConsumer", &["send"]),
    ]
}

/// A network thread that reads from disk holds up its other connections. The other threads answer
/// far more requests meanwhile, so a plain mean hides it.
fn blocked(round: &Round) -> Option<f64> {
    let reads = round.query(DISK_READ).increase().answer();
    if !reads.is_complete() {
        return None;
    }
    if reads.sum().is_none_or(|bytes| bytes == 0.0) {
        return Some(0.0);
    }
    let last = stalls::intervals_of(round, RESPONSE_QUEUE).ok()?.pop()?;
    let waiting = last.mean() * last.requests / (last.to - last.from).as_secs_f64();
    (last.to == round.now()).then(|| if waiting >= WAITING { last.slowest() } else { 0.0 })
}
