//! Finds the part that makes the broker slow. A healthy broker pays for none of these queries.

use std::time::Duration;

use brokerguard_sdk::{Query, prelude::*};
use serde::{Deserialize, Serialize};

use super::{UPTIME, signs::Sign};
use crate::{
    PHASES, REQUESTS, Saturation, millis,
    shedding::{FOLLOWED as REPLICATION, INTAKE as TRAFFIC, LEADERS},
    tail::{DISK_OPERATIONS, DISK_TIME},
    threads::{self, GC},
};

pub(crate) const DISK_BUSY: &str = "kafka.log_dir.disk.io_time";
pub(crate) const DISK_READ: &str = "kafka.disk.read";
pub(crate) const FLUSHES: &str = "kafka.log.flush.count";
pub(crate) const FLUSH_TIME: &str = "kafka.log.flush.duration.avg";
pub(crate) const PRESSURE: &str = "system.pressure.time";
pub(crate) const PERIODS: &str = "kafka.cgroup.cpu.periods";
pub(crate) const THROTTLED: &str = "kafka.cgroup.cpu.throttled_periods";
pub(crate) const HOST_CPU: &str = "system.cpu.time";
pub(crate) const JVM_CPU: &str = "jvm.cpu.time";
pub(crate) const THREADS_WAITING: &str = "kafka.request_thread.cpu.waiting";
pub(crate) const SENT: &str = "system.tcp.segments.sent";
pub(crate) const RESENT: &str = "system.tcp.segments.retransmitted";
pub(crate) const PACKETS: &str = "system.network.packet.count";
pub(crate) const DROPPED: &str = "system.network.packet.dropped";
pub(crate) const MAX_LAG: &str = "kafka.max.lag";
pub(crate) const REPLICAS: &str = "kafka.partition.count";
pub(crate) const UNDER_REPLICATED: &str = "kafka.partition.under_replicated";

// The runbook gives each of these figures.
const BUSY_DISK: f64 = 0.5;
const SLOW_OPERATION: f64 = 0.02;
const SLOW_FLUSH: f64 = 0.05;
const COLD_BYTES: f64 = 100.0 * 1024.0;
const THROTTLED_SHARE: f64 = 0.5;
const STOLEN_SHARE: f64 = 0.2;
const STARVED_THREADS: f64 = 3.0;
const RESENT_SHARE: f64 = 0.02;
const DROPPED_SHARE: f64 = 0.01;
const FAR_BEHIND: f64 = 1_000.0;
/// Waiting for this share of the time is enough to explain a delay.
const MUCH_WAITING: f64 = 0.25;

pub(super) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([DISK_BUSY, DISK_READ, FLUSHES, FLUSH_TIME, PRESSURE]);
    policy.reads([PERIODS, THROTTLED, HOST_CPU, JVM_CPU, THREADS_WAITING]);
    policy.reads([SENT, RESENT, PACKETS, DROPPED, MAX_LAG]);
    policy.reads_latest([REPLICAS, UNDER_REPLICATED]);
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Disk,
    GcPauses,
    ProcessStalled,
    Cpu,
    Network,
    ColdReads,
    Unknown,
}

impl Cause {
    pub(super) const ALL: [Self; 7] = [
        Self::Disk,
        Self::GcPauses,
        Self::ProcessStalled,
        Self::Cpu,
        Self::Network,
        Self::ColdReads,
        Self::Unknown,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Disk => "disk",
            Self::GcPauses => "gc-pauses",
            Self::ProcessStalled => "process-stalled",
            Self::Cpu => "cpu",
            Self::Network => "network",
            Self::ColdReads => "cold-reads",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Evidence {
    pub cause: Cause,
    /// It is empty if the sign is all the evidence.
    pub text: String,
    /// The series that it was read from.
    series: Vec<String>,
}

impl Evidence {
    pub(super) fn new(cause: Cause, text: impl Into<String>, series: &[&str]) -> Self {
        Self { cause, text: text.into(), series: series.iter().map(|&it| it.into()).collect() }
    }

    pub(super) fn unreadable_series(&self, round: &Round) -> Option<&String> {
        self.series.iter().find(|name| round.gap(name).is_some())
    }
}

/// The parts of the broker and of its host, over the time in which it was slow.
pub(super) struct Parts<'a> {
    pub policy: &'a Saturation,
    pub round: &'a Round<'a>,
    pub over: Duration,
}

impl Parts<'_> {
    /// After a restart, both ends of the catch-up are slow for a while, and that ends by itself.
    pub(super) fn show_catch_up(&self) -> bool {
        self.is_catching_up() || self.serves_catch_up()
    }

    /// Whether no record comes or goes, so that a pause delays nobody.
    pub(super) fn are_idle(&self) -> bool {
        self.rate(TRAFFIC, []) + self.rate(REPLICATION, []) == 0.0
    }

    /// Returns `None` if the delay is not this broker's fault, or is a matter for another rule.
    pub(super) fn explain(&self, sign: Sign, delay: f64) -> Option<Evidence> {
        let host = || self.gc().or_else(|| self.throttled()).or_else(|| self.stolen());
        match sign {
            Sign::Paused => Some(Evidence::new(Cause::GcPauses, "", &[])),
            Sign::Stalled => host().or_else(|| self.starved()).or_else(|| Some(self.stalled())),
            Sign::Appends | Sign::Reads => {
                let kind = if sign == Sign::Appends { "Produce" } else { "FetchConsumer" };
                let storage = || self.cold_reads().or_else(|| self.disk()).or_else(|| self.syncs());
                host().or_else(storage).or_else(|| self.other_wait(kind, delay))
            }
            Sign::Blocked => self.cold_reads(),
            Sign::Sends => self.drops().or_else(|| self.retransmits()),
        }
    }

    /// Returns the evidence that the part is still slow, if it can show that without clients.
    pub(super) fn without_clients(&self, cause: Cause) -> Option<Evidence> {
        match cause {
            Cause::Disk => self.disk().or_else(|| self.syncs()).or_else(|| self.io_pressure()),
            Cause::GcPauses => self.gc(),
            Cause::Cpu => self.throttled().or_else(|| self.stolen()).or_else(|| self.starved()),
            Cause::Network => self.drops(),
            Cause::ProcessStalled | Cause::ColdReads | Cause::Unknown => None,
        }
    }

    /// Whether the broker's work as a follower would show the fault, if it were still there.
    pub(super) fn are_tested_by_replication(&self, cause: Cause) -> bool {
        matches!(cause, Cause::Disk | Cause::GcPauses | Cause::Cpu)
            && self.rate(REPLICATION, [("direction", "in")]) > 0.0
    }

    fn query(&self, name: &str, labels: impl Into<Labels>) -> Query<'_> {
        self.round.query(name).matching_all(&labels.into()).over(self.over)
    }

    /// What cannot be read is no evidence, so it counts as 0.
    fn rate(&self, name: &str, labels: impl Into<Labels>) -> f64 {
        self.query(name, labels).rate().answer().sum().unwrap_or_default()
    }

    fn phase(&self, kind: &str, phase: &str) -> f64 {
        let times = self.query(PHASES, [("type", kind), ("phase", phase)]);
        times.mean().answer().sum().unwrap_or_default()
    }

    fn pressure(&self, resource: &str) -> f64 {
        self.rate(PRESSURE, [("resource", resource), ("kind", "some")])
    }

    fn threads_waiting(&self) -> Option<f64> {
        self.query(THREADS_WAITING, []).mean().answer().sum()
    }

    /// Whether it has restarted in the last hour, and its replicas are far behind but gaining.
    fn is_catching_up(&self) -> bool {
        let latest = |name| self.round.query(name).answer().sum();
        let change = self.round.query(MAX_LAG).over(self.round.interval() * 3 / 2).increase();
        latest(UPTIME).is_some_and(|uptime| uptime < hours(1).as_secs_f64())
            && latest(MAX_LAG).is_some_and(|lag| lag >= FAR_BEHIND)
            && change.answer().sum().is_some_and(|change| change < 0.0)
    }

    /// Whether a follower is out of sync, and the followers take far more than is normal.
    fn serves_catch_up(&self) -> bool {
        let latest = |name| self.round.query(name).answer().sum().unwrap_or_default();
        // Each follower takes what the producers bring. Uneven leaderships can hide some of them.
        let followers = (share(latest(REPLICAS), latest(LEADERS)) - 1.0).max(2.0);
        let normal = self.rate(TRAFFIC, [("direction", "in")]) * followers;
        latest(UNDER_REPLICATED) > 0.0
            && self.rate(REPLICATION, [("direction", "out")]) > normal * 1.5
    }

    fn gc(&self) -> Option<Evidence> {
        let collectors = self.query(GC, []).rate().answer().seen();
        let share: f64 = collectors.into_iter().filter(threads::is_pause).map(|it| it.value).sum();
        (share >= self.policy.gc_share).then(|| {
            let share = human::percent(share.min(1.0));
            let text = format!("Garbage collection paused it for {share} of the time");
            Evidence::new(Cause::GcPauses, text, &[GC])
        })
    }

    fn stalled(&self) -> Evidence {
        let mut text = String::from("Neither garbage collection nor a lack of CPU explains that");
        let memory = self.pressure("memory");
        if memory >= MUCH_WAITING {
            text += &format!(". Tasks waited for memory {} of the time", human::percent(memory));
        }
        Evidence::new(Cause::ProcessStalled, text, &[])
    }

    fn throttled(&self) -> Option<Evidence> {
        let share = share(self.rate(THROTTLED, []), self.rate(PERIODS, []));
        (share >= THROTTLED_SHARE).then(|| {
            let text = format!("It used up its CPU quota in {} of periods", human::percent(share));
            Evidence::new(Cause::Cpu, text, &[THROTTLED, PERIODS])
        })
    }

    fn stolen(&self) -> Option<Evidence> {
        let stolen = self.rate(HOST_CPU, [("mode", "steal")]);
        let share = share(stolen, stolen + self.rate(HOST_CPU, [("mode", "busy")]));
        // An idle machine wants so little time that any share of it may be stolen.
        (share >= STOLEN_SHARE && stolen >= MUCH_WAITING).then(|| {
            let share = human::percent(share);
            let text = format!("The hypervisor took {share} of the CPU time that this host wanted");
            Evidence::new(Cause::Cpu, text, &[HOST_CPU])
        })
    }

    fn starved(&self) -> Option<Evidence> {
        let threads = self.threads_waiting().filter(|&threads| threads >= STARVED_THREADS)?;
        let threads = human::number(threads);
        let text = format!("On average, {threads} of its request threads waited for a CPU");
        Some(Evidence::new(Cause::Cpu, text, &[THREADS_WAITING]))
    }

    fn cold_reads(&self) -> Option<Evidence> {
        let bytes = self.rate(DISK_READ, []);
        let [reading, writing] =
            ["read", "write"].map(|it| self.rate(DISK_TIME, [("direction", it)]));
        if bytes < COLD_BYTES || (writing >= MUCH_WAITING && writing > reading) {
            return None;
        }
        // A limit on the cgroup holds reads back before the disk counts them.
        let wait = if reading >= MUCH_WAITING {
            let reads = self.rate(DISK_OPERATIONS, [("direction", "read")]);
            format!("a read from its disks takes {}", millis(share(reading, reads)))
        } else {
            let pressure = Some(self.pressure("io")).filter(|&it| it >= MUCH_WAITING)?;
            format!("tasks waited for I/O {} of the time", human::percent(pressure))
        };
        let bytes = human::rate(bytes);
        let text = format!("It reads {bytes} that is not in the page cache, and {wait}");
        Some(Evidence::new(Cause::ColdReads, text, &[]))
    }

    fn disk(&self) -> Option<Evidence> {
        let busy = self.query(DISK_BUSY, []).rate().above(BUSY_DISK).answer().seen();
        let disks = busy.iter().map(|disk| {
            let operations = self.rate(DISK_OPERATIONS, &disk.labels);
            // A disk that is busy and finishes nothing is the slowest of all.
            let time = if operations > 0.0 {
                self.rate(DISK_TIME, &disk.labels) / operations
            } else {
                f64::INFINITY
            };
            (disk, time)
        });
        let (disk, time) = disks.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_read = |name| self.round.gap(name).is_none();
        if time < SLOW_OPERATION || (time.is_infinite() && !is_read(DISK_OPERATIONS)) {
            return None;
        }
        let text = format!(
            "The disk of {} was busy {} of the time, and {}",
            disk.label("log_dir"),
            human::percent(disk.value.min(1.0)),
            if time.is_finite() {
                format!("an operation took {}", millis(time))
            } else {
                "finished nothing".into()
            }
        );
        Some(Evidence::new(Cause::Disk, text, &[DISK_BUSY, DISK_OPERATIONS, DISK_TIME]))
    }

    /// The sync of a whole segment is always slow, but it is rare and delays no request.
    fn syncs(&self) -> Option<Evidence> {
        let time = self.query(FLUSH_TIME, []).mean().answer().sum()?;
        let rate = self.rate(FLUSHES, []);
        (time >= SLOW_FLUSH && rate >= 1.0).then(|| {
            let (rate, time) = (human::number(rate), millis(time));
            let text = format!("It syncs to disk {rate} times a second, and a sync takes {time}");
            Evidence::new(Cause::Disk, text, &[FLUSHES, FLUSH_TIME])
        })
    }

    /// Pressure covers the whole host, so it counts only if the kernel shows no log dir's disk.
    fn io_pressure(&self) -> Option<Evidence> {
        let pressure = self.pressure("io");
        let has_no_disk = self.round.query(DISK_BUSY).answer().seen().is_empty();
        (has_no_disk && pressure >= BUSY_DISK).then(|| {
            let share = human::percent(pressure);
            let text = format!("Tasks on its host waited for I/O {share} of the time");
            Evidence::new(Cause::Disk, text, &[PRESSURE])
        })
    }

    /// No part is at fault so far. A broker that only works hard, or shares a busy host, is not slow.
    fn other_wait(&self, kind: &str, delay: f64) -> Option<Evidence> {
        let (rate, local) = (self.rate(REQUESTS, [("type", kind)]), self.phase(kind, "local"));
        let lacks_cpu = match self.threads_waiting() {
            Some(threads) => threads >= MUCH_WAITING * (rate * delay).min(1.0),
            None => self.pressure("cpu") >= MUCH_WAITING,
        };
        if lacks_cpu {
            return self.starved().filter(|_| delay >= self.policy.latency_limit.as_secs_f64());
        }
        let only_queues = local < self.policy.latency_floor.as_secs_f64() / 2.0;
        if only_queues || self.rate(JVM_CPU, []) >= rate * local / 2.0 {
            return None;
        }
        let text = format!(
            "Of that, {} is in a handler, which is not computing. No part shows a fault",
            millis(local.min(delay))
        );
        self.io_pressure().or_else(|| Some(Evidence::new(Cause::Unknown, text, &[])))
    }

    fn drops(&self) -> Option<Evidence> {
        let dropped = self.rate(DROPPED, []);
        let share = share(dropped, dropped + self.rate(PACKETS, []));
        (share >= DROPPED_SHARE && dropped >= 10.0).then(|| {
            let text = format!("Its interfaces dropped {} of packets", human::percent(share));
            Evidence::new(Cause::Network, text, &[DROPPED, PACKETS])
        })
    }

    /// Both ends of a bad link send again. It is this end if consumers and followers both suffer.
    fn retransmits(&self) -> Option<Evidence> {
        let resent = self.rate(RESENT, []);
        let share = share(resent, resent + self.rate(SENT, []));
        let floor = self.policy.latency_floor.as_secs_f64();
        // A follower whose fetch did not end in this round has no time, and is not quick.
        let sends = self.query(PHASES, [("type", "FetchFollower"), ("phase", "send")]).mean();
        let has_quick_followers = sends.answer().sum().is_some_and(|time| time < floor)
            && self.rate(REPLICATION, [("direction", "out")]) > 0.0
            && self.phase("Produce", "remote") < floor;
        (share >= RESENT_SHARE && !has_quick_followers).then(|| {
            let text = format!("{} of TCP segments had to be sent again", human::percent(share));
            Evidence::new(Cause::Network, text, &[])
        })
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
