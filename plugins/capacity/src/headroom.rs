//! `disk-low`.

use brokerguard_sdk::prelude::*;

use crate::{Capacity, culprits, descent::lowest, disks, firing_severity, rule};

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    rule(policy, "disk-low", judge).summary("A log dir has little space left");
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    for (dir, size) in disks(round)? {
        let (free, firing) = (dir.value / size, firing_severity(round, &dir.labels));
        // Retention frees space every few minutes, which is no recovery while it is taken again.
        let low = lowest(&dir.points).unwrap_or(dir.value) / size;
        let under = |(severity, limit): &(Severity, f64)| {
            free < *limit || (firing >= Some(*severity) && low < limit + policy.free_margin)
        };
        let limits =
            [(Severity::Critical, policy.free_critical), (Severity::Warning, policy.free_warning)];
        let Some((severity, limit)) = limits.into_iter().find(under) else { continue };

        let mut summary = format!(
            "{} has {} free, {} of {}",
            dir.label("log_dir"),
            human::bytes(dir.value),
            human::percent(free),
            human::bytes(size)
        );
        if free >= limit {
            summary += &format!(
                ", and was down to {} in the last {}",
                human::percent(low),
                human::duration(dir.span)
            );
        }
        summary += &culprits::largest(round, &dir.labels);
        let advice = format!("Kafka takes a full log dir offline. {}", culprits::MAKE_ROOM);
        round.report(Finding::new(summary).labels(&dir.labels).severity(severity).advice(advice));
    }
    Ok(())
}
