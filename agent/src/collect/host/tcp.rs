//! The TCP counters of the node's network namespace.

use std::path::Path;

use super::totals::Totals;
use crate::{
    collect::{Round, SourceOutput},
    files,
    series::Labels,
};

/// Each has a series, and the kernel's name for its counter.
type Counters = &'static [(&'static str, &'static str)];

const FILES: [(&str, &str, Counters); 2] = [
    (
        "net/snmp",
        "Tcp:",
        &[
            ("system.tcp.segments.sent", "OutSegs"),
            ("system.tcp.segments.retransmitted", "RetransSegs"),
        ],
    ),
    ("net/netstat", "TcpExt:", &[("system.tcp.listen.overflows", "ListenOverflows")]),
];

#[derive(Default)]
pub(super) struct Tcp {
    totals: Totals,
}

impl Tcp {
    /// `process` is a folder under `/proc`. Its `net` shows that process's namespace to anyone.
    pub(super) fn read(&mut self, round: &Round, process: &Path) -> SourceOutput {
        let (labels, origin) = (Labels::default(), process.to_string_lossy());
        let mut output = SourceOutput::default();
        for (file, table, counters) in FILES {
            let Ok(text) = files::read_text(&process.join(file)) else { continue };
            for &(name, column) in counters {
                output.readings.push(match counter(&text, table, column) {
                    Some(total) => {
                        round.single(name, self.totals.increase(name, &labels, &origin, total))
                    }
                    None => round.absent(name),
                });
            }
        }
        output
    }
}

/// A table is a line of names and a line of values. The library's parser of `snmp` fails if a
/// kernel leaves out any column.
fn counter(text: &str, table: &str, column: &str) -> Option<u64> {
    let mut lines = text.lines().filter_map(|line| line.strip_prefix(table));
    let mut cells = lines.next()?.split_whitespace().zip(lines.next()?.split_whitespace());
    cells.find(|&(name, _)| name == column)?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{host::evidence::write_file, round::FakeRound};

    #[test]
    fn each_counter_is_found_by_its_name() {
        let process = tempfile::tempdir().unwrap();
        let (mut tcp, mut fake) = (Tcp::default(), FakeRound::default());
        for (sent, again, overflows) in [(1000, 5, 40), (1600, 8, 47)] {
            let snmp = format!(
                "Ip: OutSegs\nIp: 1\nTcp: MaxConn OutSegs RetransSegs\nTcp: -1 {sent} {again}\n"
            );
            let netstat = format!("TcpExt: ListenDrops ListenOverflows\nTcpExt: 0 {overflows}\n");
            write_file(process.path(), "net/snmp", &snmp);
            write_file(process.path(), "net/netstat", &netstat);
            fake.run(|round| tcp.read(round, process.path()));
        }
        let seen = ["segments.sent", "segments.retransmitted", "listen.overflows"]
            .map(|name| fake.value(&format!("system.tcp.{name}"), &[]));
        assert_eq!(seen, [Some(600.0), Some(3.0), Some(7.0)]);
    }
}
