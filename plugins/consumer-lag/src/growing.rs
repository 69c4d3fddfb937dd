//! The `lag-growing` rule. It fires when the floor of the lag, its lowest value, keeps rising.
//!
//! Dips, spikes, restarts and batches all drain again, so they do not move the floor.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, LAG, OFFSET,
    candidates::{self, Candidates},
    explained::{Note, Noted},
    format_seconds,
    pair::{Pair, optional, required},
    reset::Resets,
    runner::{PairStatus, Runner},
    slow_growth::SlowGrowth,
    storm, transaction,
};

pub(crate) const RULE: &str = "lag-growing";
pub(crate) const FLAG: &str = "kafka.topic.lag.growing";
/// The flag is 0 for at most this many topics, those with the most lag.
const MOST_QUIET_TOPICS: u32 = 2_000;

struct Growing {
    slow: SlowGrowth,
    firing_as_stalled: Noted,
    blocked: Noted,
    storms: Noted,
    resets: Resets,
    /// The topics on which lag grows, whichever rule reports it.
    topics: BTreeSet<String>,
}

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    let all_is_young = candidates::all_is_younger_than(round, *policy.min_delay);
    let mut growing = Growing {
        slow: if all_is_young { SlowGrowth::default() } else { SlowGrowth::recall(round) },
        firing_as_stalled: Note::Stalls.read(round),
        blocked: Note::Blocked.read(round),
        storms: Note::Storms.read(round),
        resets: Resets::recall(round),
        topics: BTreeSet::new(),
    };
    let runner = Runner { policy, round, rule: RULE, severity: Severity::Warning, needs: &[LAG] };
    let list = || if all_is_young { Ok(Candidates::default()) } else { list(policy, round) };
    let reported = runner.run(list, |pair| growing.judge(pair))?;
    growing.slow.remember(round);

    for topic in &growing.topics {
        round.emit(FLAG, [("topic", topic.as_str())], true);
    }
    if reported.is_whole {
        for topic in round.query(LAG).sum_by(["topic"]).top(MOST_QUIET_TOPICS).answer().seen() {
            if !growing.topics.contains(topic.label("topic")) {
                round.emit(FLAG, &topic.labels, false);
            }
        }
    }
    Ok(())
}

/// The largest lags are examined in every round, so that their floors have no gaps.
fn list(policy: &ConsumerLag, round: &Round) -> Result<Candidates, Unknown> {
    let rows = candidates::rows(round.query(LAG).above(policy.min_lag))?;
    let most = policy.max_behind as usize;
    if rows.len() <= most {
        return Ok(rows.into());
    }
    let mut lags = Vec::from_iter(rows.iter().map(|row| row.value));
    let (_, &mut threshold, _) = lags.select_nth_unstable_by(most, |a, b| b.total_cmp(a));
    let (urgent, others) = rows.into_iter().partition(|row| row.value > threshold);
    Ok(Candidates { urgent, others })
}

impl Growing {
    fn judge(&mut self, pair: &Pair) -> Result<PairStatus, Unknown> {
        let Pair { policy, round, window, .. } = *pair;
        let lag = required(pair.query(LAG))?;
        let age = pair.age();
        let is_young = age.is_some_and(|age| age < policy.min_delay.as_secs_f64());
        if is_young || lag.value <= f64::from(policy.min_lag) {
            self.slow.forget(pair);
            return Ok(PairStatus::Healthy);
        }
        if lag.span + round.interval() < window {
            return Err(too_little_history());
        }

        // Subtract half a round, so that no point belongs to two thirds of the window.
        let floor = |thirds: u32| {
            let span = (window * thirds / 3).saturating_sub(round.interval() / 2);
            required(pair.query(LAG).min().over(span)).map(|row| row.value)
        };
        let floors = [floor(3)?, floor(2)?, floor(1)?];
        let rises_now = rises(pair, floors)?;
        let grown_from = self.slow.grown_from(pair, floors[0]);
        let rises_slowly = grown_from.is_some() && !is_draining(pair, lag.value, floors[2]);
        if !rises_now && !rises_slowly {
            if pair.is_firing() && has_risen_unseen(pair)? {
                return Err(too_little_history());
            }
            return Ok(PairStatus::Healthy);
        }
        if pair.is_abandoned(age) {
            return Ok(PairStatus::Withdrawn);
        }
        self.topics.insert(pair.topic().to_owned());
        if !pair.is_firing() && self.is_explained(pair, lag.value) {
            // Otherwise this growth would be reported as slow growth once its cause has ended.
            self.slow.forget(pair);
            return Ok(PairStatus::Healthy);
        }
        if self.is_left_to_stalled(pair, lag.value) {
            return Ok(PairStatus::Healthy);
        }
        let summary = summary(pair, lag.value, age, if rises_now { None } else { grown_from });
        let finding = self.finding(pair, summary, lag.value);
        Ok(PairStatus::Fault { finding, size: lag.value })
    }

    fn is_explained(&self, pair: &Pair, lag: f64) -> bool {
        self.blocked.has(pair)
            || self.storms.has_group_of(pair)
            || self.resets.explain_lag(pair, lag)
    }

    /// A finding that fired before its cause was known stays, and names that cause.
    fn finding(&self, pair: &Pair, summary: String, lag: f64) -> Finding {
        if self.blocked.has(pair) && pair.is_mostly_stalled(lag, Duration::ZERO) {
            return Finding::new(summary + ". The group waits at an open transaction")
                .cause(transaction::OPEN)
                .advice("More consumers do not help. The finding of consumer-stalled for this group names the producer.");
        }
        if self.storms.has_group_of(pair) {
            let finding = Finding::new(summary + ". The group keeps rebalancing");
            return finding.cause(storm::CAUSE).advice(storm::ADVICE);
        }
        finding(pair, summary)
    }

    /// A long pause may be a stall, so no finding begins during one. A pending finding ends only
    /// for a stall that fires. That way, one of the two rules covers every commit period.
    fn is_left_to_stalled(&self, pair: &Pair, lag: f64) -> bool {
        if pair.is_firing() {
            return false;
        }
        self.firing_as_stalled.has(pair)
            || (pair.alert.is_none() && pair.is_mostly_stalled(lag, pair.window / 3))
    }
}

fn too_little_history() -> Unknown {
    Unknown::new("there is too little history yet to say that it has recovered")
}

/// The three floors are those of the whole window, its last two thirds and its last third.
fn rises(pair: &Pair, [first, second, third]: [f64; 3]) -> Result<bool, Unknown> {
    let rise = third - first;
    if pair.is_firing() {
        // A rise in the last third alone is what a long pause between two commits looks like.
        return Ok(third > second && second - first >= rise / 16.0);
    }
    let is_even = (second - first).min(third - second) >= rise / 4.0;
    if !is_even || rise < pair.policy.least_growth(third) {
        return Ok(false);
    }
    // If the lag varies far more than it rises, three floors can rise by chance.
    let swing = required(pair.query(LAG).max().over(pair.window / 3))?.value - third;
    Ok(rise >= swing / 2.0)
}

/// The floors of whole windows show a recovery late, so draining also ends a firing finding.
fn is_draining(pair: &Pair, lag: f64, last_floor: f64) -> bool {
    pair.is_firing()
        && lag <= last_floor
        && optional(pair.query(LAG).increase().over(pair.window / 3)).is_some_and(|by| by < 0.0)
}

/// Rounds in which the lag could not be read make a rising floor look level.
fn has_risen_unseen(pair: &Pair) -> Result<bool, Unknown> {
    let longest = (pair.window / 6).max(pair.round.interval() * 2);
    let mut previous = pair.round.now().saturating_sub(pair.window);
    for point in required(pair.query(LAG).points())?.points {
        if point.at.saturating_sub(previous) > longest {
            return Ok(required(pair.query(LAG).increase())?.value > 0.0);
        }
        previous = point.at;
    }
    Ok(false)
}

/// `grown_from` is set if the growth is too slow to show in one window.
fn summary(pair: &Pair, lag: f64, age: Option<f64>, grown_from: Option<f64>) -> String {
    let mut summary = format!("{} is {} behind", pair.subject(), human::count(lag, "offset"));
    if let Some(age) = age {
        summary += &format!(", about {}", format_seconds(age));
    }
    summary += ", and the lag is growing";
    if let Some(low) = grown_from {
        summary += &format!(". It has risen step by step from {}", human::number(low));
    } else if let Some(reading) = optional(pair.query(OFFSET).rate())
        && let Some(growth) = optional(pair.query(LAG).rate())
    {
        summary += &format!(
            ". Over the last {} it read {} offsets a second, while producers wrote {}",
            human::duration(pair.window),
            human::number(reading),
            human::number(reading + growth),
        );
    }
    summary
}

fn finding(pair: &Pair, summary: String) -> Finding {
    let finding = Finding::new(summary);
    if pair.is_share() {
        return finding.cause("too-slow").advice(
            "Look for a slow dependency of the consumers, or for a rise in the topic's traffic. A share group can use more consumers than the topic has partitions.",
        );
    }
    match (optional(pair.members().min()), optional(pair.members().max())) {
        (Some(fewest), Some(most)) if fewest < most => {
            finding.cause("members-changing").advice(format!(
                "The group had between {fewest} and {most} members in that time, and each change pauses its reading. Look for consumers that crash, or that take longer than max.poll.interval.ms between two polls."
            ))
        }
        _ => finding.cause("too-slow").advice(
            "Look for a slow dependency of the consumers, or for a rise in the topic's traffic. More consumers help, up to one for each partition.",
        ),
    }
}
