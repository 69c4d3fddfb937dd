//! What the daemon costs, and whether its rounds are on time.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use procfs_core::{FromRead, process::Stat};
use rustix::param::{clock_ticks_per_second, page_size};

use crate::series::{Kind, Metric, Reading};

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    let help = "How long the round before this one took.";
    let round = Metric::own("brokerguard.round.duration", Kind::Gauge, "s", help);
    let help = "Rounds left out because the one before was still running.";
    let skipped = Metric::own("brokerguard.round.skipped", Kind::Counter, "{round}", help);
    let help = "CPU time used by the agent.";
    let cpu = Metric::own("brokerguard.cpu.time", Kind::Counter, "s", help);
    let help = "The agent's resident memory.";
    let memory = Metric::own("brokerguard.memory.usage", Kind::Level, "By", help);
    [round, skipped, cpu, memory]
});

pub(super) fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub(super) struct ProcessMetrics {
    pub last_round: Option<Duration>,
    /// Counted since the last call of `readings`.
    pub skipped_rounds: u32,
    cpu_seconds: f64,
}

impl ProcessMetrics {
    pub(super) fn readings(&mut self) -> Vec<Reading> {
        let [round, skipped, cpu, memory] = &*METRICS;
        let took = self.last_round.map(|took| Reading::single(round, took.as_secs_f64()));
        let mut readings = vec![
            took.unwrap_or(Reading::unreadable(round)),
            Reading::single(skipped, std::mem::take(&mut self.skipped_rounds).into()),
        ];
        if let Ok(stat) = Stat::from_file("/proc/self/stat") {
            let cpu_seconds = (stat.utime + stat.stime) as f64 / clock_ticks_per_second() as f64;
            readings.push(Reading::single(cpu, cpu_seconds - self.cpu_seconds));
            readings.push(Reading::single(memory, stat.rss as f64 * page_size() as f64));
            self.cpu_seconds = cpu_seconds;
        } else {
            readings.extend([cpu, memory].map(Reading::unreadable));
        }
        readings
    }
}
