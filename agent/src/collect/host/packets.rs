//! The packets that the interfaces of the node's network namespace passed and dropped.

use std::path::Path;

use super::{kernel::number, totals::Totals};
use crate::{
    collect::{Round, SourceOutput},
    files,
    series::Labels,
};

/// Each has a series, and its columns in `net/dev`. The drops include errors.
const COUNTERS: [(&str, &[usize]); 2] =
    [("system.network.packet.count", &[1, 9]), ("system.network.packet.dropped", &[2, 3, 10, 11])];

#[derive(Default)]
pub(super) struct Packets {
    totals: Totals,
}

impl Packets {
    /// `process` is a folder under `/proc`. Its `net` shows that process's namespace to anyone.
    pub(super) fn read(&mut self, round: &Round, process: &Path) -> SourceOutput {
        let Ok(text) = files::read_text(&process.join("net/dev")) else {
            return SourceOutput::default();
        };
        let mut sums = [0_u64; 2];
        // The sums jump when an interface comes or goes, so the interfaces are part of the origin.
        let mut origin = process.to_string_lossy().into_owned();
        let interfaces = text.lines().filter_map(|line| line.rsplit_once(':'));
        for (name, figures) in interfaces.filter(|(name, _)| name.trim() != "lo") {
            origin += name;
            let figures = Vec::from_iter(figures.split_whitespace().map_while(number));
            for (sum, (_, columns)) in sums.iter_mut().zip(COUNTERS) {
                let own = columns.iter().filter_map(|&column| figures.get(column).copied());
                *sum = own.fold(*sum, u64::saturating_add);
            }
        }
        let readings = COUNTERS.into_iter().zip(sums).map(|((name, _), sum)| {
            round.single(name, self.totals.increase(name, &Labels::default(), &origin, sum))
        });
        readings.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{host::evidence::write_file, round::FakeRound};

    #[test]
    fn loopback_does_not_count_and_a_new_interface_gives_no_spike() {
        let process = tempfile::tempdir().unwrap();
        let (mut packets, mut fake) = (Packets::default(), FakeRound::default());
        let rounds = [(1, &["lo", "eth0"][..]), (2, &["lo", "eth0"]), (3, &["lo", "eth0", "eth1"])];
        let seen = rounds.map(|(n, names)| {
            let mut text = String::from("Inter-|   Receive |  Transmit\n face |bytes packets\n");
            for name in names {
                text += &format!("{name:>6}: 9 {n}00 {n} {n}0 0 0 0 0 9 {n}000 0 {n}0 0 0 0 0\n");
            }
            write_file(process.path(), "net/dev", &text);
            fake.run(|round| packets.read(round, process.path()));
            COUNTERS.map(|(name, _)| fake.value(name, &[]).unwrap())
        });
        assert_eq!(seen, [[0.0, 0.0], [1_100.0, 21.0], [0.0, 0.0]]);
    }
}
