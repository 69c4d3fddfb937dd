//! Reads the figures that separate the causes. Rates cover the second half of the window.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

use crate::{
    FAILED, IO, LAG, REQUESTS, TieredStorage,
    pools::{COPIER_IDLE as IDLE, COPIER_THREADS as THREADS},
    resolving,
    topics::{ByTopic, duration, rise},
};

pub(super) const AGE: &str = "kafka.tiered.copy.lag.age";
pub(super) const PARTITION_AGE: &str = "kafka.tiered.partition.copy.lag.age";
const STALL: &str = "kafka.tiered.copy.stall";
const BACKLOG: &str = "kafka.tiered.copy.backlog";
const WAITING: &str = "kafka.tiered.copy.waiting";
const TRANSACTION: &str = "kafka.tiered.copy.transaction.age";
const REPORTED: &str = "kafka.tiered.copy.lag.reported";
const ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";
const QUOTA: &str = "kafka.tiered.copy.quota";
const QUOTA_USE: &str = "kafka.tiered.copy.byte_rate";
const THROTTLED: &str = "kafka.tiered.copy.throttle_time";
const TASK_INTERVAL: &str = "kafka.tiered.task.interval";
const INGEST: &str = "kafka.topic.io";
pub(super) const USABLE: &str = "kafka.log_dir.usable";

pub(super) fn describe(settings: &TieredStorage, policy: &mut Manifest<TieredStorage>) {
    policy.reads([AGE, IDLE, QUOTA_USE, INGEST, USABLE]);
    policy.reads_over(*settings.spike_baseline, [INGEST]);
    policy.reads_latest([PARTITION_AGE, STALL, BACKLOG, WAITING, TRANSACTION, REPORTED]);
    policy.reads_latest([ESTIMATED, THREADS, QUOTA, THROTTLED, TASK_INTERVAL]);
}

/// If one of these is missing, a fault could look like a normal wait or a draining backlog.
pub(super) fn require_to_resolve(round: &Round) {
    for name in [LAG, STALL, ESTIMATED, IDLE] {
        resolving::depends_on(round, round.query(name));
    }
    for name in [IO, REQUESTS] {
        resolving::depends_on(round, round.query(name).matching("operation", "copy"));
    }
    resolving::depends_on(round, round.query(INGEST).matching("direction", "in"));
}

/// These times depend on the window, and on how often Kafka tries to upload.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub window: Duration,
    /// A shorter wait is normal on a healthy broker.
    pub normal_wait: Duration,
    pub longest_wait: Duration,
    /// A large segment may take several task intervals, so this is never under half the window.
    pub hung_after: Duration,
    pub min_history: Duration,
}

impl Timing {
    pub(super) fn new(policy: &TieredStorage, round: &Round, window: Duration) -> Self {
        let passes = policy.hung_after_passes;
        // An operator who sets a short window knows the task interval better than our guess.
        let assumed = policy.assumed_task_interval.min(Period(window / passes));
        let task = round.query(TASK_INTERVAL).answer().sum().map_or(*assumed, duration);
        let normal_wait = task.max(round.interval()).saturating_mul(passes);
        let hung_after = normal_wait.max(window / 2);
        Self {
            window,
            normal_wait,
            longest_wait: window.max(normal_wait),
            hung_after,
            min_history: hung_after.saturating_add(round.interval() * 2).min(window),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quota {
    RuledOut,
    Reached(f64),
    /// Kafka has throttled at some time, and the limit cannot be read.
    Possible,
}

#[derive(Clone, Copy)]
pub(super) struct Broker {
    pub timing: Timing,
    pub estimated: bool,
    pub release: Option<(u16, u16)>,
    pub threads: Option<f64>,
    /// The mean idle share of the copier pool.
    pub idle: Option<f64>,
    /// At some instant, no copier thread was busy.
    pub was_idle: bool,
    pub quota: Quota,
    /// The number of waiting partitions, over all topics.
    pub waiting: f64,
    /// The upload rate over all topics, in bytes a second.
    pub copied: f64,
    pub time_to_full: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Topic {
    pub lag: f64,
    pub age: Duration,
    pub stall: Duration,
    pub backlog: f64,
    pub waiting: f64,
    pub transaction: Duration,
    /// The lag according to Kafka's own gauge.
    pub reported: Option<f64>,
    /// How much of the window the agent has seen. It is zero if the topic's leaders have left.
    pub watched: Duration,
    /// The lag grew in both bytes and age. More traffic alone adds bytes, but not age.
    pub grown: bool,
    pub uploaded_in_window: bool,
    pub requests: f64,
    pub errors: f64,
    /// These four are in bytes a second.
    pub lag_change: f64,
    pub copied: f64,
    pub ingest: f64,
    /// The rate before the window began.
    pub usual_ingest: Option<f64>,
}

impl Topic {
    pub(super) fn time_to_drain(&self) -> Option<Duration> {
        let draining = self.lag_change < 0.0 && self.copied > self.ingest;
        draining.then(|| duration(self.lag / -self.lag_change))
    }

    /// Returns one entry for each of `names`, in the same order.
    pub(super) fn gather(
        policy: &TieredStorage,
        round: &Round,
        timing: Timing,
        ages: &ByTopic,
        names: &[&str],
    ) -> Result<Vec<Self>, Unknown> {
        let (window, recent) = (timing.window, timing.window / 2);
        let query = |name| round.query(name).over(window);
        let [stall, backlog, waiting, transaction] =
            [STALL, BACKLOG, WAITING, TRANSACTION].map(|name| ByTopic::seen(query(name).above(0)));
        let (lag, reported) = (ByTopic::seen(query(LAG)), ByTopic::seen(query(REPORTED)));
        let least = ByTopic::seen(query(LAG).min().whole_window().above(0));
        let growth = [LAG, AGE].map(|name| {
            [query(name).over(window / 3).min(), query(name).mean()]
                .map(|it| ByTopic::seen(it.above(0)))
        });
        let change = ByTopic::seen(query(LAG).over(recent).rate());
        let errors = ByTopic::of(rise(round, FAILED, "copy", recent).rows()?);
        let [requests, copied, uploaded] = [(REQUESTS, recent), (IO, recent), (IO, window)]
            .map(|(name, over)| ByTopic::seen(rise(round, name, "copy", over)));
        let [ingest, in_window, in_baseline] =
            [recent, window, *policy.spike_baseline].map(|over| {
                ByTopic::seen(
                    query(INGEST).matching("direction", "in").over(over).increase().above(0),
                )
            });

        let topic = |&name: &&str| {
            let watched =
                lag.row(name).map_or(Duration::ZERO, |row| row.span.max(round.interval()));
            let seconds = recent.min(watched).max(round.interval()).as_secs_f64();
            let earlier = in_baseline.row(name).map(|row| row.span.saturating_sub(window));
            let earlier_bytes = in_baseline.get(name) - in_window.get(name);
            Topic {
                lag: lag.get(name),
                age: ages.time(name),
                stall: stall.time(name),
                backlog: backlog.get(name),
                waiting: waiting.get(name),
                transaction: transaction.time(name),
                reported: reported.row(name).map(|row| row.value),
                watched,
                grown: least.get(name) > 0.0
                    && ages.time(name) >= timing.normal_wait
                    && growth
                        .iter()
                        .all(|[recent_low, mean]| recent_low.get(name) > mean.get(name)),
                uploaded_in_window: uploaded.get(name) > 0.0,
                requests: requests.get(name),
                errors: errors.get(name),
                lag_change: change.get(name),
                copied: copied.get(name) / seconds,
                ingest: ingest.get(name) / seconds,
                usual_ingest: earlier
                    .filter(|&span| span >= recent && earlier_bytes > 0.0)
                    .map(|span| earlier_bytes / span.as_secs_f64()),
            }
        };
        Ok(names.iter().map(topic).collect())
    }
}

impl Broker {
    pub(super) fn gather(policy: &TieredStorage, round: &Round, timing: Timing) -> Self {
        let recent = |name| round.query(name).over(timing.window / 2);
        let latest = |name| round.query(name).sum_by([]).answer().sum();
        let (threads, used) = (latest(THREADS), recent(QUOTA_USE).mean().answer().sum());
        let quota = match latest(QUOTA) {
            Some(limit) if used >= Some(limit * policy.quota_share) => Quota::Reached(limit),
            // The pool's size and the quota come from the same settings.
            None if threads.is_none() && latest(THROTTLED) > Some(0.0) => Quota::Possible,
            _ => Quota::RuledOut,
        };
        let copied = rise(round, IO, "copy", timing.window / 2).sum_by([]).answer().sum();
        Self {
            timing,
            estimated: latest(ESTIMATED) == Some(1.0),
            release: round.node().release,
            threads,
            idle: recent(IDLE).mean().answer().sum(),
            was_idle: recent(IDLE).max().answer().sum() >= Some(1.0),
            quota,
            waiting: latest(WAITING).unwrap_or(0.0),
            copied: copied.unwrap_or(0.0) / (timing.window / 2).as_secs_f64(),
            time_to_full: soonest_full(round, timing.window).map(|(_, left)| left),
        }
    }
}

/// Returns the trend of the log dir that will fill first, and its time left. The trend covers the
/// whole window, because a shorter one would show only the cycles of retention.
pub(super) fn soonest_full(round: &Round, window: Duration) -> Option<(Row, Duration)> {
    let trends = round.query(USABLE).over(window).trend().whole_window().answer().seen();
    let left = trends.into_iter().filter(|dir| dir.value < 0.0).filter_map(|dir| {
        let usable = round.query(USABLE).matching_all(&dir.labels).answer().sum()?;
        let left = duration(usable / -dir.value);
        Some((dir, left))
    });
    left.min_by_key(|&(_, left)| left)
}
