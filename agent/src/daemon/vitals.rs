//! What the daemon costs, and whether it keeps time.

use std::{
    fs,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustix::param::{clock_ticks_per_second, page_size};

use crate::series::{Kind, Metric, Reading};

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    [
        (
            "brokerguard.round.duration",
            Kind::Gauge,
            "s",
            "How long the round before this one took.",
        ),
        (
            "brokerguard.round.skipped",
            Kind::Counter,
            "{round}",
            "Rounds left out because the one before was still running.",
        ),
        ("brokerguard.cpu.time", Kind::Counter, "s", "CPU time used by the agent."),
        ("brokerguard.memory.usage", Kind::Level, "By", "The agent's resident memory."),
    ]
    .map(|(name, kind, unit, help)| Metric::own(name, kind, unit, help))
});

pub(super) fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub(super) struct Vitals {
    pub last_round: Option<Duration>,
    /// Since the last reading.
    pub skipped: u32,
    cpu_seconds: f64,
}

impl Vitals {
    pub(super) fn readings(&mut self) -> [Reading; 4] {
        let [round, skipped, cpu, memory] = &*METRICS;
        let known = |metric, value: Option<f64>| {
            value
                .map_or_else(|| Reading::unreadable(metric), |value| Reading::single(metric, value))
        };
        let usage = usage();
        let increase = usage.map(|(used, _)| used - std::mem::replace(&mut self.cpu_seconds, used));
        [
            known(round, self.last_round.map(|took| took.as_secs_f64())),
            Reading::single(skipped, std::mem::take(&mut self.skipped).into()),
            known(cpu, increase),
            known(memory, usage.map(|(_, resident)| resident)),
        ]
    }
}

/// CPU seconds and resident bytes. Fields are numbered as in proc_pid_stat(5).
fn usage() -> Option<(f64, f64)> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let after_name: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |number: usize| after_name.get(number - 3)?.parse::<f64>().ok();
    let ticks = field(14)? + field(15)?;
    Some((ticks / clock_ticks_per_second() as f64, field(24)? * page_size() as f64))
}
