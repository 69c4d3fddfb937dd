//! The `disk-low` rule.

use brokerguard_sdk::prelude::*;

use crate::{
    Capacity, causes,
    disks::{self, Disk, DiskHistory},
    firing_severity, rule,
    trend::lowest,
};

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    rule(policy, "disk-low", judge).summary("A disk has little space left").never_muted();
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    let (dirs, others) = (disks::log_dirs(round), disks::others(round));
    let all = dirs.iter().flatten().chain(&others);
    let history = DiskHistory::update(round, "disk-low sightings", all.clone());
    for disk in all {
        match finding(policy, round, disk) {
            Some(finding) => round.report(finding),
            None if history.is_too_early_to_end(round, disk) => {
                let reason = "there is too little history yet to say that the free space stays above the limit";
                round.undecided(disk.labels(), reason);
            }
            None => {}
        }
    }
    dirs.map(drop)
}

fn finding(policy: &Capacity, round: &Round, disk: &Disk) -> Option<Finding> {
    let Disk { free: dir, size } = disk;
    let (free, firing) = (dir.value / size, firing_severity(round, &dir.labels));
    // Retention frees space every few minutes. That is no recovery if the space fills again.
    let low = lowest(&dir.points).unwrap_or(dir.value) / size;
    let under = |(severity, limit): &(Severity, f64)| {
        free < *limit || (firing >= Some(*severity) && low < limit + policy.free_margin)
    };
    let limits =
        [(Severity::Critical, policy.free_critical), (Severity::Warning, policy.free_warning)];
    let (severity, limit) = limits.into_iter().find(under)?;

    let mut summary = format!(
        "{} has {} free, {} of {}",
        disk.path(),
        human::bytes(dir.value),
        human::percent(free),
        human::bytes(*size)
    );
    if free >= limit {
        summary += &format!(
            ", and was down to {} in the last {}",
            human::percent(low),
            human::duration(dir.span)
        );
    }
    let finding = match disk.other_use() {
        Some((cause, advice)) => Finding::new(summary).cause(cause).advice(advice),
        None => causes::diagnose_low(round, &dir.labels, summary),
    };
    Some(finding.labels(&dir.labels).severity(severity))
}
