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

use smart_default::SmartDefault;

use crate::{
    collect::{Round, SourceOutput},
    series::{Coverage, Labels, Reading, Timestamp},
};

const DIRECTIONS: [(&str, &str); 2] = [("receive", "rx_bytes"), ("transmit", "tx_bytes")];
/// The kernel gives speeds in megabits.
const MEGABIT: f64 = 125_000.0;

#[derive(SmartDefault)]
pub(in crate::collect) struct NetworkCards {
    #[default("/sys/class/net".into())]
    folder: PathBuf,
    /// This has the last value of each counter.
    last: BTreeMap<Labels, (Timestamp, u64)>,
}

impl NetworkCards {
    pub(in crate::collect) fn read(&mut self, round: &Round) -> SourceOutput {
        let cards = match self.cards() {
            Ok(cards) => cards,
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            Err(error) => {
                return SourceOutput::warning(format!(
                    "cannot list the network cards: {error}; let the agent read /sys/class/net"
                ));
            }
        };
        let mut before = std::mem::take(&mut self.last);
        let [mut bytes, mut speeds, mut uses] = ["io", "bandwidth.limit", "bandwidth.utilization"]
            .map(|name| round.absent(&format!("system.network.{name}")));
        for (card, &speed) in &cards {
            let folder = self.folder.join(card);
            let device = ("device", card.as_str());
            if let Some(speed) = speed {
                speeds.values.push((Labels::new([device]), speed));
            }
            for (direction, file) in DIRECTIONS {
                let labels = Labels::new([device, ("direction", direction)]);
                let total = number(&folder.join("statistics").join(file));
                if let Some(total) = total {
                    self.last.insert(labels.clone(), (round.at, total));
                }
                // The increase across a reset is unknown.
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
        SourceOutput::from_iter([bytes, speeds, uses])
    }

    fn cards(&self) -> io::Result<BTreeMap<String, Option<f64>>> {
        // A virtual function that speeds up a virtual card is counted by that card.
        let is_card =
            |path: &Path| path.join("device").exists() && !path.join("master/device").exists();
        let cards = fs::read_dir(&self.folder)?.flatten().filter(|each| is_card(&each.path()));
        let name = |card: &fs::DirEntry| card.file_name().into_string().ok();
        Ok(cards.filter_map(|card| Some((name(&card)?, speed(&card.path())))).collect())
    }
}

/// Returns each network card of this host, with its bytes per second if its driver reports them.
pub fn link_speeds() -> io::Result<BTreeMap<String, Option<f64>>> {
    NetworkCards::default().cards()
}

fn add(reading: &mut Reading, labels: &Labels, value: Option<f64>) {
    match value {
        Some(value) => reading.values.push((labels.clone(), value)),
        None => reading.coverage = Coverage::Partial,
    }
}

/// A driver that does not know the speed fails, or gives 0, or gives -1 in one of three widths.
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
    use crate::collect::round::FakeRound;

    fn interface(network: &NetworkCards, name: &str, card: bool, speed: &str, sent: u64) {
        let folder = network.folder.join(name);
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
        let mut network = NetworkCards { folder: folder.path().into(), ..NetworkCards::default() };
        for name in ["lo", "bond0", "bond0.7", "br0", "veth1"] {
            interface(&network, name, false, "10000", 0);
        }
        for (name, speed) in [("eno1", "1000"), ("eth0", "-1"), ("vf0", "40000")] {
            interface(&network, name, true, speed, 0);
        }
        symlink("../bond0", folder.path().join("eno1/master")).unwrap();
        symlink("../eth0", folder.path().join("vf0/master")).unwrap();

        let mut fake = FakeRound::default();
        fake.run(|round| network.read(round));
        let devices = fake.values("system.network.io").iter().filter_map(|(l, _)| l.get("device"));
        assert_eq!(
            Vec::from_iter(std::collections::BTreeSet::from_iter(devices)),
            ["eno1", "eth0"]
        );
        let speeds = fake.values("system.network.bandwidth.limit");
        assert_eq!(speeds, [(Labels::new([("device", "eno1")]), 125e6)]);
    }

    #[test]
    fn a_counter_that_resets_gives_no_spike() {
        let folder = tempfile::tempdir().unwrap();
        let mut network = NetworkCards { folder: folder.path().into(), ..NetworkCards::default() };
        let mut fake = FakeRound::default();
        let seen = [9_000_000_000, 9_625_000_000, 70, 125_000_070].map(|sent| {
            interface(&network, "eno1", true, "1000", sent);
            fake.run(|round| network.read(round));
            let sent = |name| fake.value(name, &[("direction", "transmit")]);
            (sent("system.network.io").unwrap(), sent("system.network.bandwidth.utilization"))
        });
        assert_eq!(seen, [(0.0, None), (625e6, Some(0.5)), (0.0, None), (125e6, Some(0.1))]);
    }
}
