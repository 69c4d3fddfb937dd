//! `disk-filling`. The sooner a disk will be full, the less history it takes to say so.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Point, prelude::*};

use crate::{
    Capacity, culprits,
    descent::{self, PARTS, Swing, between, lowest},
    disks, firing_severity,
    moves::{Moves, REMAINING},
    rescue, rule,
};

const TIME_TO_FULL: &str = "kafka.log_dir.time_to_full";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([REMAINING]);
    culprits::describe(policy);
    let help = "How long until a log dir is full. It is absent while the dir is not filling.";
    policy.emits(TIME_TO_FULL).labels(["log_dir"]).unit("s").help(help);
    rule(policy, "disk-filling", judge).summary("A log dir will soon be full").window(hours(1));
}

#[derive(Clone, Copy)]
pub(crate) struct Forecast {
    /// Bytes a second.
    pub rate: f64,
    /// The history that shows it.
    pub span: Duration,
    pub left: Duration,
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    let (disks, moves, now) = (disks(round)?, Moves::read(round), round.now());
    let mut swings: BTreeMap<String, Swing> = round.recall("swings");
    let mut findings = Vec::new();
    for (dir, size) in &disks {
        let (margin, firing) = (size * policy.free_margin, firing_severity(round, &dir.labels));
        let swing = swings.entry(dir.label("log_dir").into()).or_default();
        let recent = between(&dir.points, now.saturating_sub(round.window() / PARTS), now);
        swing.follow(lowest(recent).unwrap_or(dir.value), margin, now, *policy.swing_memory);
        // It has been here before, and if this time is different there will be a window to say so in.
        let is_swing = |forecast: &Forecast| {
            let floor =
                swing.trough().map(|trough| trough - margin).filter(|&floor| dir.value > floor);
            floor.is_some_and(|floor| floor > forecast.rate * round.window().as_secs_f64())
        };

        let remaining = moves.remaining(dir);
        let room = dir.value - remaining.unwrap_or_default();
        let with_moves = forecast(round, &dir.points, dir.value, firing.is_some());
        let unmoved = moves.left_out_of(dir);
        let lasting = forecast(round, &unmoved, room, firing.is_some());
        let lasting = lasting.filter(|forecast| room > 0.0 && !is_swing(forecast));
        if let Some(forecast) = if room > 0.0 { lasting } else { with_moves } {
            round.emit(TIME_TO_FULL, &dir.labels, forecast.left.as_secs_f64());
        }

        let severity = |forecast: &Forecast| severity(policy, forecast, firing);
        let finding = match (remaining, lasting.and_then(|each| Some((each, severity(&each)?)))) {
            (Some(remaining), _) if remaining > dir.value => {
                let severity = with_moves.as_ref().and_then(severity).unwrap_or(Severity::Warning);
                Some(overflowing_move(dir, remaining, with_moves).severity(severity))
            }
            (_, Some((forecast, severity))) => {
                let summary = summary(dir, &forecast);
                Some(
                    culprits::blame(round, &dir.labels, summary, forecast.rate, forecast.span)
                        .severity(severity),
                )
            }
            (None, None) if unmoved != dir.points => {
                let near = with_moves
                    .filter(|forecast| severity(forecast).is_some() && !is_swing(forecast));
                near.map(|forecast| move_of_unknown_size(round, dir, &forecast))
            }
            _ => None,
        };
        findings.extend(finding.map(|finding| (finding.labels(&dir.labels), lasting)));
    }
    rescue::steer(policy, round, &disks, &mut findings);
    for (dir, _) in &disks {
        match findings.iter().position(|(finding, _)| finding.labels == dir.labels) {
            Some(place) => round.report(findings.remove(place).0),
            None if is_too_early_to_end(round, dir) => {
                let reason = "there is too little history yet to say that it has stopped filling";
                round.undecided(&dir.labels, reason);
            }
            None => {}
        }
    }
    round.remember("swings", &swings);
    Ok(())
}

/// A restart of the agent keeps its findings, but not the history that showed them.
fn is_too_early_to_end(round: &Round, dir: &Row) -> bool {
    dir.span < round.window()
        && round.alerts().iter().any(|alert| {
            alert.firing && alert.labels == dir.labels && alert.since + dir.span < round.now()
        })
}

/// The soonest of three views: the window, a third of it, and the last moments.
fn forecast(round: &Round, points: &[Point], room: f64, known: bool) -> Option<Forecast> {
    let (window, now) = (round.window(), round.now());
    let view = |part: Duration, horizon: Duration| {
        let part = part.max(round.interval() * 2);
        let rate = descent::rate(points, part, known)?;
        let left = Duration::try_from_secs_f64(room.max(0.0) / rate).ok()?;
        (left < horizon).then_some(Forecast { rate, span: part * PARTS, left })
    };
    // The last moments may be no more than the edge of a tooth, unless they go below the one before.
    let beyond_last_tooth = |forecast: &Forecast| {
        let start = now.saturating_sub(forecast.span);
        let before = between(points, start.saturating_sub(window / 10), start);
        let tooth = before.windows(2).map(|pair| pair[1].value - pair[0].value).fold(0.0, f64::max);
        let latest = points.last().map_or(room, |point| point.value);
        lowest(before).is_none_or(|low| latest < low - tooth / 2.0)
    };
    let views = [
        view(window / PARTS, Duration::MAX),
        view(window / 12, window),
        view(window / 180, window / 4).filter(beyond_last_tooth),
    ];
    views.into_iter().flatten().min_by_key(|forecast| forecast.left)
}

fn severity(policy: &Capacity, forecast: &Forecast, firing: Option<Severity>) -> Option<Severity> {
    let limits =
        [(Severity::Critical, policy.full_critical), (Severity::Warning, policy.full_warning)];
    let within = |(severity, limit): &(Severity, Period)| {
        forecast.left.as_secs_f64() * policy.leeway(firing >= Some(*severity)) < limit.as_secs_f64()
    };
    limits.into_iter().find(within).map(|(severity, _)| severity)
}

fn summary(dir: &Row, forecast: &Forecast) -> String {
    format!(
        "{} will be full in about {}: it has {} free, and has filled at {} over the last {}",
        dir.label("log_dir"),
        human::duration(seconds(forecast.left.as_secs())),
        human::bytes(dir.value),
        human::rate(forecast.rate),
        human::duration(forecast.span.min(dir.span)),
    )
}

fn overflowing_move(dir: &Row, remaining: f64, forecast: Option<Forecast>) -> Finding {
    let summary = format!(
        "A reassignment has {} still to bring to {}, which has {} free{}",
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

/// Most moves end long before the disk does, so only one that is about to fill it makes a ticket.
fn move_of_unknown_size(round: &Round, dir: &Row, forecast: &Forecast) -> Finding {
    let summary = summary(dir, forecast) + ". A reassignment brings that, and may end first";
    let advice = "Compare the partitions of kafka-reassign-partitions --list with the free space. With [kafka] in its config, the agent does that itself.";
    let severity = if forecast.left < round.window() { Severity::Warning } else { Severity::Info };
    Finding::new(summary).cause("reassignment").advice(advice).severity(severity)
}
