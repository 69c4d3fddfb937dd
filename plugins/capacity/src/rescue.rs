//! Throttles producers for the dir that will be full first, and says when its room has come back.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Capacity, culprits,
    descent::{between, lowest},
    filling::Forecast,
    firing_severity,
};

/// Slowing producers does nothing about these.
const OTHER_CAUSES: [&str; 2] = ["reassignment", "other-files"];
const MEMORY: &str = "recovery";

#[derive(Default, Serialize, Deserialize)]
struct Recovery {
    /// The free space at which the room counts as back.
    mark: Option<f64>,
    /// It lasts until there is danger again, since producers that speed up take some room.
    reached: bool,
}

/// Adds to `findings` what the operator must know of the throttle.
pub(crate) fn steer(
    policy: &Capacity,
    round: &Round,
    disks: &[(Row, f64)],
    findings: &mut Vec<(Finding, Option<Forecast>)>,
) {
    let throttle = &policy.throttle;
    let threats = findings.iter().filter_map(|(finding, forecast)| {
        let helps = !OTHER_CAUSES.contains(&finding.cause.as_deref()?);
        let forecast = forecast.filter(|forecast| helps && forecast.left < *throttle.horizon)?;
        Some((finding.labels.clone(), forecast))
    });
    let (dir, threat) = match threats.min_by_key(|(_, forecast)| forecast.left) {
        Some((dir, forecast)) => (Some(dir), Some(forecast)),
        None => (throttle.guarded_disk(round), None),
    };
    let Some((disk, size)) = disks.iter().find(|(disk, _)| Some(&disk.labels) == dir.as_ref())
    else {
        round.remember(MEMORY, &Recovery::default());
        throttle.guard_disk(round, Outlook::Unclear, None);
        return;
    };

    let outlook = outlook(policy, round, disk, *size, threat);
    let steering = throttle.guard_disk(round, outlook, Some(&disk.labels));
    let stated = findings.iter_mut().find(|(finding, _)| finding.labels == disk.labels);
    // A page that the throttle took back would come again with each of its steps.
    let earlier = firing_severity(round, &disk.labels);
    match (steering, stated) {
        (Steering::Wishing, Some((finding, _))) => finding.severity = finding.severity.max(earlier),
        (Steering::InVain(why), Some((finding, _))) => finding.summary += &format!(". {why}"),
        (Steering::Wishing, None) if outlook == Outlook::Unclear => {
            findings.push((throttled(disk).severity(earlier.unwrap_or(Severity::Warning)), None));
        }
        _ => {}
    }
}

fn outlook(
    policy: &Capacity,
    round: &Round,
    disk: &Row,
    size: f64,
    threat: Option<Forecast>,
) -> Outlook {
    let (now, mut recovery) = (round.now(), round.recall::<Recovery>(MEMORY));
    let tooth = (round.window() / 6).max(round.interval() * 2);
    let level = lowest(between(&disk.points, now.saturating_sub(tooth), now)).unwrap_or(disk.value);
    if threat.is_some() && recovery.reached {
        recovery = Recovery::default();
    }
    let mark = *recovery.mark.get_or_insert_with(|| {
        let lost = threat.map_or(0.0, |forecast| forecast.rate * forecast.span.as_secs_f64());
        disk.value + (lost / 2.0).max((size * policy.free_margin).min(disk.value / 2.0))
    });
    recovery.reached |= threat.is_none() && level > mark;
    round.remember(MEMORY, &recovery);
    match threat {
        Some(_) => Outlook::Danger,
        None if recovery.reached => Outlook::Passed,
        None => Outlook::Unclear,
    }
}

fn throttled(disk: &Row) -> Finding {
    let summary = format!(
        "{} has {} free, and has not regained the room that it lost: producers are throttled to keep it from filling",
        disk.label("log_dir"),
        human::bytes(disk.value)
    );
    let advice = format!("A throttle only buys time. {}", culprits::MAKE_ROOM);
    Finding::new(summary).labels(&disk.labels).cause("throttled").advice(advice)
}
