//! What holds for the whole host, in every namespace: pressure stalls and the limit on memory maps.

use std::{io, path::Path};

use procfs_core::parse_pressure_record;

use super::totals::Totals;
use crate::{
    collect::{Round, SourceOutput},
    files,
    series::{Gap, Labels, Reading},
};

const PRESSURE: &str = "system.pressure.time";
const MAP_LIMIT: &str = "system.memory_map.limit";

#[derive(Default)]
pub(super) struct Kernel {
    totals: Totals,
}

impl Kernel {
    pub(super) fn read(&mut self, round: &Round, proc: &Path) -> SourceOutput {
        let limit = match read_optional(&proc.join("sys/vm/max_map_count")) {
            Ok(Some(text)) => number(&text).map(|limit| round.single(MAP_LIMIT, limit as f64)),
            Ok(None) => Some(round.absent(MAP_LIMIT)),
            Err(_) => None,
        };
        limit.into_iter().chain([self.pressure(round, proc)]).collect()
    }

    fn pressure(&mut self, round: &Round, proc: &Path) -> Reading {
        let mut reading = round.absent(PRESSURE);
        for resource in ["cpu", "io", "memory"] {
            let Ok(text) = read_optional(&proc.join("pressure").join(resource)) else {
                reading.mark_partial(Gap::Unreadable);
                continue;
            };
            for line in text.unwrap_or_default().lines() {
                // The library panics on a line that ends after its first word.
                let Some((kind @ ("some" | "full"), _)) = line.split_once(' ') else { continue };
                // Some task always runs on a busy CPU, so the kernel gives a constant 0 here.
                if (resource, kind) == ("cpu", "full") {
                    continue;
                }
                let Ok(record) = parse_pressure_record(line) else {
                    reading.mark_partial(Gap::Unreadable);
                    continue;
                };
                let labels = Labels::new([("resource", resource), ("kind", kind)]);
                let microseconds = self.totals.increase(PRESSURE, &labels, "", record.total);
                reading.values.push((labels, microseconds / 1e6));
            }
        }
        reading
    }
}

/// Returns `None` if the kernel lacks the file, or has its feature switched off.
pub(super) fn read_optional(path: &Path) -> io::Result<Option<String>> {
    match files::read_text(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP)) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

pub(super) fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{host::evidence::write_file, round::FakeRound};

    #[test]
    fn pressure_is_given_in_seconds_for_the_files_that_the_kernel_has() {
        let proc = tempfile::tempdir().unwrap();
        write_file(proc.path(), "sys/vm/max_map_count", "65530\n");
        let (mut kernel, mut fake) = (Kernel::default(), FakeRound::default());
        for total in [9_000_000, 11_500_000] {
            let line = format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={total}\nfull\n");
            write_file(proc.path(), "pressure/io", &line);
            fake.run(|round| kernel.read(round, proc.path()));
        }
        let labels = Labels::new([("resource", "io"), ("kind", "some")]);
        assert_eq!(fake.values(PRESSURE), [(labels, 2.5)]);
        assert_eq!(fake.value(MAP_LIMIT, &[]), Some(65530.0));
    }

    #[test]
    fn a_missing_file_is_absent_and_one_that_cannot_be_read_is_not() {
        let proc = tempfile::tempdir().unwrap();
        let check = |expected: Option<Gap>| {
            FakeRound::default().run(|round| {
                assert_eq!(Kernel::default().pressure(round, proc.path()).gap(), expected);
                SourceOutput::default()
            });
        };
        check(None);
        std::fs::create_dir_all(proc.path().join("pressure/io")).unwrap();
        check(Some(Gap::Unreadable));
    }
}
