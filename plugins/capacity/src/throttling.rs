//! Throttles producers for the log dir that will be full first.

use brokerguard_sdk::prelude::*;

use crate::{
    Capacity, causes, disks::Disk, filling::DiskFinding, firing_severity, recovery::Recovery,
};

/// Slowing the producers does not help with these causes.
const OTHER_CAUSES: [&str; 2] = ["reassignment", causes::OTHER_FILES];

/// Wishes for the throttle, and adds what the operator must know about it to `findings`.
pub(crate) fn steer(
    policy: &Capacity,
    round: &Round,
    dirs: &[Disk],
    mut recovery: Recovery,
    findings: &mut Vec<DiskFinding>,
) {
    let throttle = &policy.throttle;
    let threats = findings.iter().filter_map(|(finding, forecast)| {
        let helps = !OTHER_CAUSES.contains(&finding.cause.as_deref()?);
        let forecast = (*forecast)?;
        (helps && forecast.left < *throttle.horizon).then(|| (finding.labels.clone(), forecast))
    });
    let (dir, threat) = match threats.min_by_key(|(_, forecast)| forecast.left) {
        Some((dir, forecast)) => (Some(dir), Some(forecast)),
        None => (throttle.guarded_disk(round), None),
    };
    let Some(disk) = dirs.iter().find(|disk| Some(disk.labels()) == dir.as_ref()) else {
        if dir.is_none() {
            round.remember(Recovery::KEY, &Recovery::default());
        }
        throttle.guard_disk(round, Outlook::Unclear, None);
        return;
    };

    let stated = findings.iter_mut().find(|(finding, _)| finding.labels == *disk.labels());
    let cause = stated.as_ref().and_then(|(finding, _)| finding.cause.as_deref());
    let is_filled_by_other_files =
        cause == Some(causes::OTHER_FILES) && causes::are_all_seen(round, disk.labels());
    let outlook = recovery.outlook(policy, round, disk, threat, is_filled_by_other_files);
    round.remember(Recovery::KEY, &recovery);
    let steering = match recovery.trial_rate() {
        Some(rate) => {
            let why = format!(
                "The free space of {} is steady, so the agent tries a higher rate of {}",
                disk.path(),
                human::rate(rate)
            );
            throttle.steer(round, outlook, Limit::AtMost(rate), &why)
        }
        None => throttle.guard_disk(round, outlook, Some(disk.labels())),
    };

    // While the producers' rates are unreadable, a throttle stays in force without a wish.
    let is_throttling =
        steering == Steering::Wishing || !round.in_force(ActionKind::ThrottleProducer).is_empty();
    // If the throttle lowered the severity, each of its steps could page again.
    let earlier = firing_severity(round, disk.labels());
    match (steering, stated) {
        (Steering::InVain(why), Some((finding, _))) => finding.summary += &format!(". {why}"),
        (_, Some((finding, _))) if is_throttling => {
            finding.severity = finding.severity.max(earlier)
        }
        (_, None) if is_throttling && outlook == Outlook::Unclear => {
            findings.push((
                throttled(round, disk).severity(earlier.unwrap_or(Severity::Warning)),
                None,
            ));
        }
        _ => {}
    }
}

fn throttled(round: &Round, disk: &Disk) -> Finding {
    let summary = format!(
        "{} has {} free, and has not got back the space that it lost. Producers are throttled to keep it from filling",
        disk.path(),
        human::bytes(disk.free.value)
    );
    let advice =
        format!("A throttle only buys time. {}", causes::how_to_make_room(round, disk.labels()));
    Finding::new(summary).labels(disk.labels()).cause("throttled").advice(advice)
}
