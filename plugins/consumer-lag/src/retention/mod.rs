//! The `lag-past-retention` rule: the start of the log has passed a commit, or soon will.

mod extension;
mod forecast;

use std::collections::{BTreeMap, HashMap};

use brokerguard_sdk::prelude::*;
use forecast::Forecast;

use crate::{
    ConsumerLag, LAG, MARGIN, MEMBERS,
    candidates::{self, Candidates},
    explained::{Note, Noted},
    format_seconds,
    pair::{Pair, PairKey, Readers, missing, read, required},
    reset::Resets,
    runner::{PairStatus, Runner},
};

pub(crate) const RULE: &str = "lag-past-retention";
const LOSSES: &str = "losses";
const DELETED: &str = "data-deleted";
const NEAR: &str = "deletion-near";

/// Losses are examined first for this many groups: those with the most members.
const MOST_GROUPS: u32 = 2_000;

/// A consumer that has read a whole transaction stops this far behind, before the marker.
const MARKER: f64 = 1.0;

/// The offsets that each pair has lost, and when that was last seen, in seconds.
type Losses = BTreeMap<PairKey, (u64, u64)>;

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    let needs = &[MARGIN, LAG];
    let runner = Runner { policy, round, rule: RULE, severity: Severity::Critical, needs };
    let mut losses: Losses = round.recall(LOSSES);
    let (resets, blocked) = (Resets::recall(round), Note::Blocked.read(round));
    let extended = extension::steer(policy, round);
    let judge = |pair: &Pair| {
        judge_pair(pair, &mut losses, &resets, &blocked, extended.contains(&pair.key))
    };
    let reported = runner.run(|| list(policy, round), judge)?;
    let kept = reported.listed.iter().filter_map(|pair| losses.remove_entry(&pair.key));
    round.remember(LOSSES, &Losses::from_iter(kept));
    Ok(())
}

/// A loss may show only briefly, so those that can page are examined first.
fn list(policy: &ConsumerLag, round: &Round) -> Result<Candidates, Unknown> {
    let all_is_fresh = candidates::all_is_younger_than(round, round.window());
    let mut others = candidates::rows(round.query(MARGIN))?;
    if all_is_fresh {
        others.retain(|row| -row.value > MARKER);
    }
    let losses = others.iter().filter(|row| -row.value > MARKER).count();
    let is_crowded = losses > policy.max_behind as usize;
    let members =
        if is_crowded { round.query(MEMBERS).top(MOST_GROUPS).answer().seen() } else { Vec::new() };
    let is_cut = members.len() == MOST_GROUPS as usize;
    let has_members: HashMap<&str, bool> =
        members.iter().map(|row| (row.label("group"), row.value > 0.0)).collect();
    let can_page = |group: &str| {
        has_members.get(group).copied().unwrap_or(!is_cut) || policy.is_critical(group)
    };
    let is_urgent = |row: &mut Row| -row.value > MARKER && can_page(row.label("group"));
    let urgent = others.extract_if(.., is_urgent).collect();
    Ok(Candidates { urgent, others })
}

fn judge_pair(
    pair: &Pair,
    losses: &mut Losses,
    resets: &Resets,
    blocked: &Noted,
    is_extended: bool,
) -> Result<PairStatus, Unknown> {
    let now = pair.round.now().as_secs();
    let lag = required(pair.query(LAG))?.value;
    if !pair.is_firing() && resets.explain_margin(pair, lag) {
        return Ok(PairStatus::Healthy);
    }
    let margin = margin(pair, lag)?;
    if let Some(margin) = margin
        && is_loss(pair, margin)?
    {
        losses.insert(pair.key, (-margin as u64, now));
    }
    // A consumer jumps ahead when its data is gone. That hides the loss, but does not undo it.
    if let Some(&(lost, at)) = losses.get(&pair.key)
        && now <= at + pair.window.as_secs()
    {
        return Ok(deleted(pair, lost as f64));
    }
    let Some(margin) = margin else { return Ok(PairStatus::Healthy) };
    let forecast = if is_extended {
        forecast::while_extended(pair, lag)
    } else {
        forecast::of(pair, lag, margin)?
    };
    Ok(match forecast {
        Some(forecast) => near(pair, &forecast, blocked.has(pair)),
        None => PairStatus::Healthy,
    })
}

/// Returns `None` if no partition has more than a marker unread.
fn margin(pair: &Pair, lag: f64) -> Result<Option<f64>, Unknown> {
    if lag <= MARKER {
        return Ok(None);
    }
    match read(pair.query(MARGIN))? {
        None if pair.age().is_some_and(|age| age > 0.0) => Err(missing()),
        margin => Ok(margin.map(|row| row.value)),
    }
}

/// Commits are read before the log's start. A purge between the two looks like a loss for a round.
fn is_loss(pair: &Pair, margin: f64) -> Result<bool, Unknown> {
    if -margin <= MARKER {
        return Ok(false);
    }
    if pair.alert.is_some_and(|alert| alert.cause.as_deref() == Some(DELETED)) {
        return Ok(true);
    }
    let interval = pair.round.interval();
    let best = required(pair.query(MARGIN).max().over(interval * 3 / 2))?;
    Ok(best.value < 0.0 && best.span >= interval / 2)
}

fn deleted(pair: &Pair, lost: f64) -> PairStatus {
    let subject = pair.subject();
    let offsets = human::count(lost, "offset");
    let readers = pair.readers();
    let is_few = is_few(pair, lost);
    let summary = if readers == Readers::NotSubscribed {
        format!("{subject} had {offsets} deleted unread, but no member subscribes to the topic")
    } else if is_few {
        format!(
            "{subject} may have lost data: {offsets} were deleted unread. Such a small number may be only transaction markers or aborted records"
        )
    } else {
        format!("{subject} has lost data: at least {offsets} were deleted unread")
    };
    let finding = Finding::new(summary).cause(DELETED).advice(format!(
        "The consumers continue where auto.offset.reset says. Only the data's source can replace the lost records. To stop the loss, {}.",
        how_to_keep(pair)
    ));
    PairStatus::Fault { finding: with_severity(pair, finding, readers, is_few), size: lost }
}

fn near(pair: &Pair, forecast: &Forecast, is_blocked: bool) -> PairStatus {
    let when = match forecast.seconds_left {
        None => "soon".to_owned(),
        Some(..1.0) => "at its next pass".to_owned(),
        Some(left) => format!("in about {}", format_seconds(left)),
    };
    let summary =
        format!("{} is so far behind that retention may delete unread data {when}", pair.subject());
    let then = if is_blocked {
        "end the transaction at which the group waits. The finding of consumer-stalled names it"
    } else {
        "get the consumers running, or add more"
    };
    let finding = Finding::new(summary)
        .cause(NEAR)
        .advice(format!("If the disks have room, {}. Then {then}.", how_to_keep(pair)));
    let finding = with_severity(pair, finding, pair.readers(), is_few(pair, forecast.unread));
    PairStatus::Fault { finding, size: forecast.unread }
}

fn how_to_keep(pair: &Pair) -> String {
    format!(
        "raise retention.ms, and retention.bytes if it is set, with kafka-configs --alter --entity-type topics --entity-name {}",
        pair.topic()
    )
}

/// The agent reads no records, so a few offsets may be only markers or aborted records. But a loss
/// that begins small must not lower the severity of the page that predicted it.
fn is_few(pair: &Pair, offsets: f64) -> bool {
    offsets <= f64::from(pair.policy.min_lag)
        && !pair.policy.is_critical(pair.group())
        && pair.alert.is_none_or(|alert| alert.severity != Severity::Critical)
}

fn with_severity(pair: &Pair, finding: Finding, readers: Readers, is_few: bool) -> Finding {
    if readers == Readers::NotSubscribed {
        return finding.severity(Severity::Warning).advice(format!("If the group no longer needs this topic, nothing is lost. Remove its old commits with {} --delete-offsets. Otherwise start the consumer that reads this topic.", pair.tool()));
    }
    if is_few || !pair.is_in_use(readers) { finding.severity(Severity::Warning) } else { finding }
}
