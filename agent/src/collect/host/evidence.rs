//! Finds the node's process, and runs the sources that ask the kernel about it.
//!
//! What the kernel lacks is absent. What belongs to a process that the agent cannot see is
//! unreadable, and the agent's own figures never take its place. Neither gives a warning.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::runtime::Handle;

use super::{
    cgroup::Cgroup, disk_load::DiskLoad, kernel::Kernel, listeners::Listeners,
    log_dir_space::SEARCH_INTERVAL, mounts, packets::Packets, scheduler::Scheduler, tcp::Tcp,
};
use crate::{
    collect::{Round, SourceOutput},
    kafka::Client,
    series::Timestamp,
};

#[derive(Default)]
pub(in crate::collect) struct HostEvidence {
    process: NodeProcess,
    kernel: Kernel,
    disks: DiskLoad,
    cgroup: Cgroup,
    scheduler: Scheduler,
    tcp: Tcp,
    packets: Packets,
    pub listeners: Listeners,
}

impl HostEvidence {
    pub(in crate::collect) fn read(
        &mut self,
        round: &Round,
        client: Option<&Client>,
        interval: Duration,
        runtime: &Handle,
    ) -> SourceOutput {
        let proc = Path::new("/proc");
        let process = self.process.find(round, proc);
        let mut output = self.kernel.read(round, proc).merge(self.disks.read(round));
        output = output.merge(self.listeners.read(round, process, client, interval, runtime));
        output = output.merge(self.scheduler.read(round, proc, process));
        if let Some(process) = process {
            output = output.merge(self.cgroup.read(round, process));
        }
        let own = self.listeners.are_in_own_namespace().then(|| proc.join("self"));
        if let Some(in_namespace) = process.or(own.as_deref()) {
            output = output.merge(self.tcp.read(round, in_namespace));
            output = output.merge(self.packets.read(round, in_namespace));
        }
        output
    }

    /// The node's folder under `/proc`, as the last round found it.
    pub(in crate::collect) fn process_folder(&self) -> Option<&Path> {
        self.process.found.as_ref().map(|(_, folder)| folder.as_path())
    }
}

/// Returns the node's process id in its own namespace, if JMX gave it in this round.
pub(in crate::collect) fn process_id(round: &Round) -> Option<u32> {
    round.readings.value("jvm.process.id").map(|pid| pid as u32)
}

/// A node that has started holds its locks and has opened its listeners.
pub(in crate::collect) fn has_started(round: &Round) -> bool {
    round.is_broker_running() || round.is_controller_only()
}

#[derive(Default)]
struct NodeProcess {
    /// This is its id in its own namespace, and its folder under `/proc`.
    found: Option<(u32, PathBuf)>,
    /// This is when a search failed, for which id, and whether the node had started.
    missed: Option<(Timestamp, u32, bool)>,
}

impl NodeProcess {
    /// The process stays known while JMX is silent, because the evidence matters most then.
    fn find(&mut self, round: &Round, proc: &Path) -> Option<&Path> {
        let pid = process_id(round);
        self.found.take_if(|(known, folder)| {
            pid.is_some_and(|pid| pid != *known) || !mounts::is_jvm(folder, *known)
        });
        if let (None, Some(pid)) = (&self.found, pid) {
            let started = has_started(round);
            let is_recent = self.missed.is_some_and(|(at, then_pid, then_started)| {
                (then_pid, then_started) == (pid, started) && round.at.since(at) < SEARCH_INTERVAL
            });
            if !is_recent {
                self.found = mounts::process_folder(proc, pid).map(|folder| (pid, folder));
                self.missed = self.found.is_none().then_some((round.at, pid, started));
            }
        }
        self.found.as_ref().map(|(_, folder)| folder.as_path())
    }
}

#[cfg(test)]
pub(super) fn write_file(folder: &Path, name: &str, text: &str) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::round::FakeRound;

    #[test]
    fn the_process_stays_known_without_jmx_until_it_ends() {
        let proc = tempfile::tempdir().unwrap();
        write_file(proc.path(), "locks", "1: POSIX  ADVISORY  WRITE 900 08:01:12 0 EOF\n");
        write_file(proc.path(), "900/status", "Name:\tjava\nNSpid:\t900\t7\n");
        let mut process = NodeProcess::default();
        let mut find = |fake: &mut FakeRound| {
            let mut found = None;
            fake.run(|round| {
                found = process.find(round, proc.path()).map(Path::to_owned);
                SourceOutput::default()
            });
            found
        };
        let mut fake = FakeRound::default();
        fake.given("jvm.process.id", [([], 7.0)]);
        assert_eq!(find(&mut fake), Some(proc.path().join("900")));
        fake.readings.take("jvm.process.id");
        assert_eq!(find(&mut fake), Some(proc.path().join("900")));
        write_file(proc.path(), "900/status", "Name:\tbash\nNSpid:\t900\n");
        assert_eq!(find(&mut fake), None);
    }
}
