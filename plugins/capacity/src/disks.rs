//! Reads the node's disks, and decides whether there is enough history to end a finding.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Capacity, firing_alert, value_of};

pub(crate) const USABLE: &str = "kafka.log_dir.usable";
pub(crate) const CAPACITY: &str = "kafka.log_dir.capacity";
pub(crate) const OFFLINE: &str = "kafka.log_dir.offline";
/// These cover the disks of the metadata log and the application log, if they hold no log dir.
pub(crate) const OTHER_USABLE: &str = "kafka.disk.usable";
pub(crate) const OTHER_CAPACITY: &str = "kafka.disk.capacity";

/// After a gap in the history, no finding ends for this many times its length, up to one window.
const WAIT_PER_GAP: u32 = 30;
/// Two rounds that are more than this many intervals apart also count as a gap.
const LATE_INTERVALS: u32 = 6;

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([USABLE, OTHER_USABLE]);
    policy.reads_latest([CAPACITY, OTHER_CAPACITY, OFFLINE]);
}

pub(crate) struct Disk {
    /// The free bytes during the rule's window.
    pub free: Row,
    pub size: f64,
}

impl Disk {
    pub(crate) fn labels(&self) -> &Labels {
        &self.free.labels
    }

    pub(crate) fn path(&self) -> &str {
        self.labels().get("log_dir").unwrap_or(self.free.label("path"))
    }

    /// Names the log on a disk that is not a log dir.
    pub(crate) fn holds(&self) -> &'static str {
        if self.free.label("holds") == "metadata" { "metadata log" } else { "application log" }
    }

    /// Returns the cause and the advice for a disk that is not a log dir.
    pub(crate) fn other_use(&self) -> Option<(&'static str, &'static str)> {
        Some(match self.labels().get("holds")? {
            "metadata" => (
                "metadata",
                "This disk holds the metadata log. The node stops when it cannot write that log. Use du to look for other files, or grow the disk. Never delete the log's segments or snapshots by hand.",
            ),
            _ => (
                "application-log",
                "This disk holds Kafka's application log. Delete old log files, keep fewer of them, or lower the log level. Also use du to look for heap dumps and other files.",
            ),
        })
    }
}

/// Returns the log dirs that were measured. A finding about an unreadable one stays undecided.
pub(crate) fn log_dirs(round: &Round) -> Result<Vec<Disk>, Unknown> {
    let sizes = round.query(CAPACITY).above(0.0).rows()?;
    let dirs = with_sizes(round.query(USABLE).points().rows()?, &sizes);

    // A dir that fails because it is full has no figures any more, but it has not recovered.
    let offline = round.query(OFFLINE).above(0.0).answer();
    let may_have_failed = !offline.is_complete();
    let failed = offline.seen();
    for alert in round.alerts().iter().filter(|alert| alert.labels.get("log_dir").is_some()) {
        if value_of(&failed, &alert.labels).is_some() {
            round.undecided(&alert.labels, "the log dir has failed");
        } else if may_have_failed && !dirs.iter().any(|dir| *dir.labels() == alert.labels) {
            round.undecided(&alert.labels, "the log dir has no figures, and may have failed");
        }
    }
    Ok(dirs)
}

/// A disk that cannot be measured leaves only its own finding undecided.
pub(crate) fn others(round: &Round) -> Vec<Disk> {
    let free = round.query(OTHER_USABLE).points().answer();
    let sizes = round.query(OTHER_CAPACITY).above(0.0).answer();
    let are_some_hidden = !free.is_complete() || !sizes.is_complete();
    let disks = with_sizes(free.seen(), &sizes.seen());
    if are_some_hidden {
        let reason = "the disk of the metadata log or the application log could not be measured";
        // No finding has this label. The entry only shows the gap to the operator.
        round.undecided([("series", OTHER_USABLE)], reason);
        for alert in round.alerts().iter().filter(|alert| alert.labels.get("path").is_some()) {
            if !disks.iter().any(|disk| *disk.labels() == alert.labels) {
                round.undecided(&alert.labels, reason);
            }
        }
    }
    disks
}

fn with_sizes(free: Vec<Row>, sizes: &[Row]) -> Vec<Disk> {
    let with_size = |free: Row| Some(Disk { size: value_of(sizes, &free.labels)?, free });
    free.into_iter().filter_map(with_size).collect()
}

/// Records when one rule last measured each disk, by path.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DiskHistory {
    last_round: Duration,
    disks: BTreeMap<String, LastSeen>,
}

#[derive(Serialize, Deserialize)]
struct LastSeen {
    last: Duration,
    wait_until: Duration,
}

impl DiskHistory {
    /// Call this in every round, even if no disk could be read.
    pub(crate) fn update<'d>(
        round: &Round,
        key: &'static str,
        seen: impl Iterator<Item = &'d Disk>,
    ) -> Self {
        let (now, mut all) = (round.now(), round.recall::<Self>(key));
        for disk in seen {
            let first = LastSeen { last: now, wait_until: Duration::ZERO };
            let last_seen = all.disks.entry(disk.path().into()).or_insert(first);
            let gap = now.saturating_sub(last_seen.last);
            if last_seen.last < all.last_round || gap > round.interval() * LATE_INTERVALS {
                let until = now + (gap * WAIT_PER_GAP).min(round.window());
                last_seen.wait_until = last_seen.wait_until.max(until);
            }
            last_seen.last = now;
        }
        all.last_round = now;
        round.remember(key, &all);
        all
    }

    /// A finding survives a restart of the agent or a blind period, but its history does not.
    pub(crate) fn is_too_early_to_end(&self, round: &Round, disk: &Disk) -> bool {
        let Some(alert) = firing_alert(round, disk.labels()) else { return false };
        let span = disk.free.span;
        let began_before_history = span < round.window() && alert.since + span < round.now();
        let last_seen = self.disks.get(disk.path());
        began_before_history || last_seen.is_some_and(|it| round.now() <= it.wait_until)
    }
}
