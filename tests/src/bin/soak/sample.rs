//! What an agent and its broker hold, as the kernel tells it.

use std::{
    fs::{self, File},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::{append, rig::Host};

const EVERY: Duration = Duration::from_secs(5);
pub(crate) const HEADING: &str = "node,second,rounds,broker_up,resident_kib,anonymous_kib,\
    descriptors,threads,broker_pid,broker_threads,broker_rmi_threads";
/// A thread for each connection, and one for each session. The kernel keeps 15 bytes of a name.
const RMI_THREADS: [&str; 2] = ["RMI TCP Connect", "JMX server conn"];

/// What could not be read is 0. That is a dead broker, or an agent whose rounds have stopped too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub second: u64,
    pub rounds: u64,
    /// As the agent sees it.
    pub broker_up: bool,
    pub resident_kib: u64,
    pub anonymous_kib: u64,
    pub descriptors: u64,
    pub threads: u64,
    pub broker_pid: u32,
    pub broker_threads: u64,
    pub broker_rmi_threads: u64,
}

pub(crate) fn follow(
    host: Host,
    started: Instant,
    rows: &File,
    is_over: &AtomicBool,
) -> Vec<Sample> {
    let mut samples = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        let sample = Sample::take(host, started);
        append(rows, format_args!("{},{}", host.node.id, sample.row()));
        samples.push(sample);
        thread::sleep(EVERY);
    }
    samples
}

impl Sample {
    fn take(host: Host, started: Instant) -> Self {
        let status = host.status().unwrap_or_default();
        let (agent, broker) = (host.agent.process().pid(), host.node.process().pid());
        let entries = |pid, folder| {
            fs::read_dir(format!("/proc/{pid}/{folder}")).into_iter().flatten().flatten()
        };
        let names =
            entries(broker, "task").flat_map(|task| fs::read_to_string(task.path().join("comm")));
        let is_rmi = |name: &String| RMI_THREADS.contains(&name.trim_end());
        let usage = fs::read_to_string(format!("/proc/{agent}/status")).unwrap_or_default();
        let field = |key| {
            let line = usage.lines().find_map(|line| line.strip_prefix(key));
            line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0)
        };
        Self {
            second: started.elapsed().as_secs(),
            rounds: status.rounds,
            broker_up: status.broker.up,
            resident_kib: field("VmRSS:"),
            anonymous_kib: field("RssAnon:"),
            descriptors: entries(agent, "fd").count() as u64,
            threads: field("Threads:"),
            broker_pid: broker,
            broker_threads: entries(broker, "task").count() as u64,
            broker_rmi_threads: names.filter(is_rmi).count() as u64,
        }
    }

    fn row(&self) -> String {
        let columns = [
            self.second,
            self.rounds,
            self.broker_up.into(),
            self.resident_kib,
            self.anonymous_kib,
            self.descriptors,
            self.threads,
            self.broker_pid.into(),
            self.broker_threads,
            self.broker_rmi_threads,
        ];
        columns.map(|column| column.to_string()).join(",")
    }
}
