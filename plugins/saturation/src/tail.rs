//! The `latency-tail` rule: appends stall again and again, although most are quick.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

use crate::{
    Saturation, latency, millis, slow,
    stalls::{self, Interval},
    threads::{self, GC, HANDLERS},
};

pub(crate) const DISK_OPERATIONS: &str = "kafka.log_dir.disk.operations";
pub(crate) const DISK_TIME: &str = "kafka.log_dir.disk.operation_time";

/// A mean write that takes this many seconds is slow on any kind of disk.
const SLOW_WRITE: f64 = 0.05;

pub(crate) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([stalls::COUNT, stalls::MEAN, stalls::DEVIATION, DISK_OPERATIONS, DISK_TIME]);
}

pub(crate) fn judge(policy: &Saturation, round: &Round) -> Judged {
    // What `request-latency` has reported must not be reported again, even after it resolves.
    let reported_until = latency::produce_last_fired(round);
    if reported_until == round.now() {
        withdraw(round);
        return Ok(());
    }
    let mut intervals = stalls::intervals(round)?;
    intervals.retain(|interval| interval.from >= reported_until);
    let stalls = separate_stalls(policy, &intervals);
    let requests: f64 = intervals.iter().map(|interval| interval.requests).sum();
    let covered: Duration = intervals.iter().map(|interval| interval.to - interval.from).sum();

    let firing = round.is_firing([]);
    let has_traffic = requests >= policy.min_request_rate * covered.as_secs_f64();
    if firing {
        // A stall that has grown into a slow period has not ended.
        let floor = policy.tail_floor.as_secs_f64();
        let stalls = Vec::from_iter(intervals.iter().filter(|it| it.has_stall(floor)));
        if stalls.is_empty() {
            return judge_without_stalls(policy, round, requests, covered);
        }
        slow::report_symptom(round, finding(round, &stalls, &intervals, covered));
    } else if has_traffic && recur(policy, round, &stalls) {
        slow::report_symptom(round, finding(round, &stalls, &intervals, covered));
    }
    Ok(())
}

/// Rounds in a row that all have a slow mean count once. They are a matter for `request-latency`.
fn separate_stalls<'a>(policy: &Saturation, intervals: &'a [Interval]) -> Vec<&'a Interval> {
    let mut stalls = Vec::new();
    let mut was_slow = false;
    for interval in intervals {
        let is_slow = interval.mean() > policy.latency_floor.as_secs_f64();
        if interval.has_stall(policy.tail_floor.as_secs_f64()) && !(is_slow && was_slow) {
            stalls.push(interval);
        }
        was_slow = is_slow;
    }
    stalls
}

/// The first requests after a start are slow too, but they come close together.
fn recur(policy: &Saturation, round: &Round, stalls: &[&Interval]) -> bool {
    let [first, .., last] = stalls else { return false };
    stalls.len() >= policy.tail_stalls as usize && last.to - first.to >= round.window() / 3
}

/// Only a window of quick requests shows that the stalls are over.
fn judge_without_stalls(
    policy: &Saturation,
    round: &Round,
    requests: f64,
    covered: Duration,
) -> Judged {
    if covered + round.interval() * 2 < round.window().mul_f64(0.75) {
        return Err(Unknown::new("the times of produce requests do not cover the window yet"));
    }
    if requests == 0.0 {
        let idle = round.query(HANDLERS).value()?;
        if idle.is_none_or(|idle| idle < policy.handler_idle) {
            return Err(Unknown::new("no produce request has completed recently"));
        }
        withdraw(round);
    }
    Ok(())
}

fn withdraw(round: &Round) {
    if !round.alerts().is_empty() {
        round.withdraw([]);
    }
}

fn finding(round: &Round, stalls: &[&Interval], all: &[Interval], covered: Duration) -> Finding {
    let slowest = stalls.iter().map(|stall| stall.slowest()).fold(0.0, f64::max);
    let requests: f64 = all.iter().map(|interval| interval.requests).sum();
    let time: f64 = all.iter().map(|interval| interval.mean() * interval.requests).sum();
    let mut summary = format!(
        "Appends stalled {} in the last {}. The slowest took at least {}, and the mean is {}",
        human::count(stalls.len() as f64, "time"),
        human::duration(covered),
        millis(slowest),
        millis(time / requests.max(1.0))
    );
    if let Some(paused) = gc_pauses(round, stalls) {
        summary +=
            &format!(". Garbage collection paused the JVM for {} in those rounds", millis(paused));
        return Finding::new(summary).cause("gc-pauses").advice(threads::GC_ADVICE);
    }
    let disk = slowest_disk(round, stalls);
    if let Some((log_dir, write)) = &disk {
        summary +=
            &format!(". In those rounds, a write to the disk of {log_dir} took {}", millis(*write));
    }
    if disk.is_some_and(|(_, write)| write >= SLOW_WRITE) {
        return Finding::new(summary).cause("disk").advice(
            "Check that disk for errors, for a limit on its operations or throughput, and for \
            another process that writes to it.",
        );
    }
    Finding::new(summary).cause("unknown").advice(
        "A file system can stall while its disk is quick. Look for snapshots or backups that freeze \
        it, and for long journal commits, as on ext4. Also check whether the broker's CPU is throttled.",
    )
}

/// Returns the time of the pauses, if they were long enough to explain most stalls.
fn gc_pauses(round: &Round, stalls: &[&Interval]) -> Option<f64> {
    let mut collectors = round.query(GC).points().answer().seen();
    collectors.retain(threads::is_pause);
    let paused =
        |stall: &Interval| collectors.iter().filter_map(|it| stall.increase_of(it)).sum::<f64>();
    let explained = stalls.iter().filter(|stall| paused(stall) >= stall.slowest() * 0.8).count();
    (explained * 2 > stalls.len()).then(|| stalls.iter().map(|stall| paused(stall)).sum())
}

/// Returns the log dir whose writes took longest during the stalls, and their mean time.
fn slowest_disk(round: &Round, stalls: &[&Interval]) -> Option<(String, f64)> {
    let writes = |name| round.query(name).matching("direction", "write").points().answer().seen();
    let during = |row: &Row| stalls.iter().filter_map(|it| it.increase_of(row)).sum::<f64>();
    let (operations, times) = (writes(DISK_OPERATIONS), writes(DISK_TIME));
    let disks = times.iter().filter_map(|time| {
        let count = during(operations.iter().find(|row| row.labels == time.labels)?);
        (count > 0.0).then(|| (time.label("log_dir").to_owned(), during(time) / count))
    });
    disks.max_by(|a, b| a.1.total_cmp(&b.1))
}
