//! The host's network cards.
//!
//! Only an interface with a device behind it counts. Bonds, VLANs, bridges and veths carry bytes
//! that a card counts too, and one member of a bond can be full while the bond is not.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use crate::{
    collect::{Found, Round},
    series::{Coverage, Labels, Reading, Timestamp},
};

const DIRECTIONS: [(&str, &str); 2] = [("receive", "rx_bytes"), ("transmit", "tx_bytes")];
/// The kernel gives speeds in megabits.
const MEGABIT: f64 = 125_000.0;

pub(super) struct Links {
    folder: PathBuf,
    /// Each counter as it was last read.
    last: BTreeMap<Labels, (Timestamp, u64)>,
}

impl Default for Links {
    fn default() -> Self {
        Self { folder: "/sys/class/net".into(), last: BTreeMap::new() }
    }
}

impl Links {
    pub(super) fn read(&mut self, round: Round) -> Found {
        let cards = match self.cards() {
            Ok(cards) => cards,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                return Found::warning(format!(
                    "cannot list the network cards: {error}; let the agent read /sys/class/net"
                ));
            }
        };
        let mut before = std::mem::take(&mut self.last);
        let [mut bytes, mut speeds, mut uses] = ["io", "bandwidth.limit", "bandwidth.utilization"]
            .map(|name| round.absent(&format!("system.network.{name}")));
        for card in &cards {
            let (folder, device) = (self.folder.join(card), ("device", card.as_str()));
            let speed = speed(&folder);
            speeds.values.extend(speed.map(|speed| (Labels::new([device]), speed)));
            for (direction, file) in DIRECTIONS {
                let labels = Labels::new([device, ("direction", direction)]);
                let total = number(&folder.join("statistics").join(file));
                self.last.extend(total.map(|total| (labels.clone(), (round.at, total))));
                // Nobody knows how much passed around a reset.
                let step = total.zip(before.remove(&labels)).and_then(|(total, (at, last))| {
                    Some((total.checked_sub(last)? as f64, round.at.since(at).as_secs_f64()))
                });
                add(&mut bytes, &labels, total.map(|_| step.map_or(0.0, |(passed, _)| passed)));
                if let Some(speed) = speed {
                    let step = step.filter(|&(_, seconds)| seconds > 0.0);
                    let used = step.map(|(passed, seconds)| (passed / seconds / speed).min(1.0));
                    add(&mut uses, &labels, used);
                }
            }
        }
        Found::from_iter([bytes, speeds, uses])
    }

    fn cards(&self) -> io::Result<Vec<String>> {
        // A virtual function that speeds up a virtual card is counted by that card.
        let is_card =
            |path: &Path| path.join("device").exists() && !path.join("master/device").exists();
        let interfaces = fs::read_dir(&self.folder)?.flatten().filter(|each| is_card(&each.path()));
        Ok(interfaces.filter_map(|each| each.file_name().into_string().ok()).collect())
    }
}

fn add(reading: &mut Reading, labels: &Labels, value: Option<f64>) {
    match value {
        Some(value) => reading.values.push((labels.clone(), value)),
        None => reading.coverage = Coverage::Partial,
    }
}

/// Drivers that do not know it fail, or say 0, or -1 in any of three widths.
fn speed(card: &Path) -> Option<f64> {
    let known = |megabits: &u64| ![0, u16::MAX.into(), u32::MAX.into()].contains(megabits);
    number(&card.join("speed")).filter(known).map(|megabits| megabits as f64 * MEGABIT)
}

fn number(path: &Path) -> Option<u64> {
    crate::files::read_text(path).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::collect::round::Rehearsal;

    fn interface(links: &Links, name: &str, card: bool, speed: &str, sent: u64) {
        let folder = links.folder.join(name);
        fs::create_dir_all(folder.join("statistics")).unwrap();
        if card {
            fs::create_dir_all(folder.join("device")).unwrap();
        }
        fs::write(folder.join("speed"), format!("{speed}\n")).unwrap();
        fs::write(folder.join("statistics/rx_bytes"), "5\n").unwrap();
        fs::write(folder.join("statistics/tx_bytes"), format!("{sent}\n")).unwrap();
    }

    #[test]
    fn each_byte_is_counted_once_at_its_card() {
        let folder = tempfile::tempdir().unwrap();
        let mut links = Links { folder: folder.path().into(), ..Links::default() };
        for name in ["lo", "bond0", "bond0.7", "br0", "veth1"] {
            interface(&links, name, false, "10000", 0);
        }
        for (name, speed) in [("eno1", "1000"), ("eth0", "-1"), ("vf0", "40000")] {
            interface(&links, name, true, speed, 0);
        }
        symlink("../bond0", folder.path().join("eno1/master")).unwrap();
        symlink("../eth0", folder.path().join("vf0/master")).unwrap();

        let mut stage = Rehearsal::default();
        stage.play(|round| links.read(round));
        let devices = stage.values("system.network.io").iter().filter_map(|(l, _)| l.get("device"));
        assert_eq!(
            Vec::from_iter(std::collections::BTreeSet::from_iter(devices)),
            ["eno1", "eth0"]
        );
        let speeds = stage.values("system.network.bandwidth.limit");
        assert_eq!(speeds, [(Labels::new([("device", "eno1")]), 125e6)]);
    }

    #[test]
    fn a_counter_that_resets_gives_no_spike() {
        let folder = tempfile::tempdir().unwrap();
        let mut links = Links { folder: folder.path().into(), ..Links::default() };
        let mut stage = Rehearsal::default();
        let seen = [9_000_000_000, 9_625_000_000, 70, 125_000_070].map(|sent| {
            interface(&links, "eno1", true, "1000", sent);
            stage.play(|round| links.read(round));
            let sent = |name| stage.value(name, &[("direction", "transmit")]);
            (sent("system.network.io").unwrap(), sent("system.network.bandwidth.utilization"))
        });
        assert_eq!(seen, [(0.0, None), (625e6, Some(0.5)), (0.0, None), (125e6, Some(0.1))]);
    }
}
