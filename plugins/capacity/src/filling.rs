//! The `disk-filling` rule.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Capacity, causes,
    disks::{self, Disk, DiskHistory},
    firing_alert, firing_severity,
    forecast::{Forecast, forecast, forecast_while_limits_rise},
    reassignments::{REMAINING, Reassignments},
    recovery::Recovery,
    rule, throttling,
    trend::{self, PARTS, Swing},
};

const TIME_TO_FULL: &str = "kafka.log_dir.time_to_full";
const OTHER_TIME_TO_FULL: &str = "kafka.disk.time_to_full";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([REMAINING]);
    causes::describe(policy);
    let help = "How long until a log dir is full. It is absent while the dir is not filling.";
    policy.emits(TIME_TO_FULL).labels(["log_dir"]).unit("s").help(help);
    let help = "How long until a disk that holds no log dir is full. It is absent while the disk is not filling.";
    policy.emits(OTHER_TIME_TO_FULL).labels(["holds", "path"]).unit("s").help(help);
    rule(policy, "disk-filling", judge)
        .summary("A disk will soon be full")
        .window(hours(1))
        .never_muted();
}

#[derive(Default, Serialize, Deserialize)]
struct DiskState {
    swing: Swing,
    /// Whether a reassignment was still copying to this disk, when that was last readable.
    has_move: bool,
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    let (dirs, others) = (disks::log_dirs(round), disks::others(round));
    let all = dirs.iter().flatten().chain(&others);
    let history = DiskHistory::update(round, "disk-filling sightings", all.clone());
    let mut memories: BTreeMap<String, DiskState> = round.recall("disks");
    let moves = Reassignments::read(round);
    let recovery: Recovery = round.recall(Recovery::KEY);

    let mut findings = Vec::new();
    for disk in all.clone() {
        let memory = memories.entry(disk.path().into()).or_default();
        let level = trend::recent_low(&disk.free, round.now(), round.window() / PARTS);
        let margin = disk.size * policy.free_margin;
        memory.swing.follow(level, margin, round.now(), *policy.swing_memory);
        let found = match disk.other_use() {
            Some(usage) => other_disk(policy, round, disk, &memory.swing, usage),
            None => {
                let are_limits_rising = recovery.are_limits_rising(disk);
                let found = log_dir(policy, round, disk, &memory.swing, &moves, are_limits_rising);
                unless_a_move_is_hidden(round, disk, &moves, memory, found)
            }
        };
        if let Some((finding, forecast)) = found {
            findings.push((finding.labels(disk.labels()), forecast));
        }
    }
    if let Ok(dirs) = &dirs {
        throttling::steer(policy, round, dirs, recovery, &mut findings);
    }
    for disk in all {
        match findings.iter().position(|(finding, _)| finding.labels == *disk.labels()) {
            Some(place) => round.report(findings.remove(place).0),
            None if history.is_too_early_to_end(round, disk) => {
                let reason =
                    "there is too little history yet to say that the disk has stopped filling";
                round.undecided(disk.labels(), reason);
            }
            None => {}
        }
    }
    round.remember("disks", &memories);
    dirs.map(drop)
}

/// A throttle may act on the forecast.
pub(crate) type DiskFinding = (Finding, Option<Forecast>);

fn log_dir(
    policy: &Capacity,
    round: &Round,
    disk: &Disk,
    swing: &Swing,
    moves: &Reassignments,
    are_limits_rising: bool,
) -> Option<DiskFinding> {
    let (dir, firing) = (&disk.free, firing_severity(round, disk.labels()));
    let is_swing = |forecast: &Forecast| is_swing(policy, round, disk, swing, forecast);
    let remaining = moves.remaining(dir);
    let room = dir.value - remaining.unwrap_or_default();
    let with_moves = forecast(round, &dir.points, dir.value, firing.is_some());
    let unmoved = moves.left_out_of(dir);
    let lasting = if are_limits_rising {
        forecast_while_limits_rise(round, &unmoved, room)
    } else {
        forecast(round, &unmoved, room, firing.is_some())
    };
    let lasting = lasting.filter(|forecast| room > 0.0 && !is_swing(forecast));
    if let Some(forecast) = if room > 0.0 { lasting } else { with_moves } {
        round.emit(TIME_TO_FULL, &dir.labels, forecast.left.as_secs_f64());
    }

    let severity = |forecast: &Forecast| severity(policy, forecast, firing);
    let finding = match (remaining, lasting.and_then(|each| Some((each, severity(&each)?)))) {
        (Some(remaining), _) if remaining > dir.value => {
            let severity = with_moves.as_ref().and_then(severity).unwrap_or(Severity::Warning);
            overflowing_move(dir, remaining, with_moves).severity(severity)
        }
        (_, Some((forecast, severity))) => {
            let summary = summary(disk, &forecast);
            let (finding, is_from_producers) =
                causes::diagnose(round, &dir.labels, summary, forecast.rate, forecast.span);
            return Some((finding.severity(severity), lasting.filter(|_| is_from_producers)));
        }
        (None, None) if unmoved != dir.points => {
            let near = with_moves.filter(|it| severity(it).is_some() && !is_swing(it))?;
            move_of_unknown_size(round, disk, &near)
        }
        _ => return None,
    };
    Some((finding, lasting))
}

/// Producers do not fill this disk, so it returns no forecast for a throttle.
fn other_disk(
    policy: &Capacity,
    round: &Round,
    disk: &Disk,
    swing: &Swing,
    (cause, advice): (&str, &str),
) -> Option<DiskFinding> {
    let firing = firing_severity(round, disk.labels());
    let forecast = forecast(round, &disk.free.points, disk.free.value, firing.is_some())?;
    if is_swing(policy, round, disk, swing, &forecast) {
        return None;
    }
    round.emit(OTHER_TIME_TO_FULL, disk.labels(), forecast.left.as_secs_f64());
    let summary = format!("{}. It holds Kafka's {}", summary(disk, &forecast), disk.holds());
    let finding = Finding::new(summary).cause(cause).advice(advice);
    Some((finding.severity(severity(policy, &forecast, firing)?), None))
}

/// While a reassignment is unreadable, a finding that it may cause keeps its severity.
fn unless_a_move_is_hidden(
    round: &Round,
    disk: &Disk,
    moves: &Reassignments,
    memory: &mut DiskState,
    found: Option<DiskFinding>,
) -> Option<DiskFinding> {
    let remaining = moves.remaining(&disk.free);
    if remaining.is_some() || !moves.is_remaining_hidden {
        memory.has_move = remaining.is_some_and(|bytes| bytes > 0.0);
    }
    let Some(alert) = firing_alert(round, disk.labels()) else { return found };
    let depends_on_traffic =
        alert.cause.as_deref() == Some("reassignment") && moves.is_copied_hidden;
    let is_hidden = remaining.is_none() && (memory.has_move || depends_on_traffic);
    let severity = found.as_ref().and_then(|(finding, _)| finding.severity);
    if is_hidden && severity < Some(alert.severity) {
        round.undecided(disk.labels(), "the progress of a reassignment could not be read");
        return None;
    }
    found
}

/// The disk has recovered from this level before. If it does not now, a window is left to act.
fn is_swing(
    policy: &Capacity,
    round: &Round,
    disk: &Disk,
    swing: &Swing,
    forecast: &Forecast,
) -> bool {
    let Some((recovered_low, _)) = swing.recovered_low else { return false };
    let floor = recovered_low - disk.size * policy.free_margin;
    disk.free.value > floor && floor > forecast.rate * round.window().as_secs_f64()
}

fn severity(policy: &Capacity, forecast: &Forecast, firing: Option<Severity>) -> Option<Severity> {
    let limits =
        [(Severity::Critical, policy.full_critical), (Severity::Warning, policy.full_warning)];
    let within = |(severity, limit): &(Severity, Period)| {
        forecast.left.as_secs_f64() * policy.limit_factor(firing >= Some(*severity))
            < limit.as_secs_f64()
    };
    limits.into_iter().find(within).map(|(severity, _)| severity)
}

fn summary(disk: &Disk, forecast: &Forecast) -> String {
    let dir = &disk.free;
    format!(
        "{} will be full in about {}. It has {} free, and has filled at {} over the last {}",
        disk.path(),
        human::duration(seconds(forecast.left.as_secs())),
        human::bytes(dir.value),
        human::rate(forecast.rate),
        human::duration(forecast.span.min(dir.span)),
    )
}

fn overflowing_move(dir: &Row, remaining: f64, forecast: Option<Forecast>) -> Finding {
    let summary = format!(
        "A reassignment must still copy {} to {}, which has {} free{}",
        human::bytes(remaining),
        dir.label("log_dir"),
        human::bytes(dir.value),
        forecast
            .map(|each| format!(" and will be full in about {}", human::duration(each.left)))
            .unwrap_or_default(),
    );
    let advice = "Cancel it with kafka-reassign-partitions --cancel, and plan it again with fewer partitions for this disk.";
    Finding::new(summary).cause("reassignment").advice(advice)
}

/// Most reassignments end long before the disk is full, so this warns only if it is nearly full.
fn move_of_unknown_size(round: &Round, disk: &Disk, forecast: &Forecast) -> Finding {
    let summary = summary(disk, forecast)
        + ". A reassignment causes this growth, and may finish before the disk is full";
    let advice = "List the moving partitions with kafka-reassign-partitions --list, and compare their size with the free space. With [kafka] in its config, the agent does that for you.";
    let severity = if forecast.left < round.window() { Severity::Warning } else { Severity::Info };
    Finding::new(summary).cause("reassignment").advice(advice).severity(severity)
}
