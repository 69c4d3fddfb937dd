//! The `offsets-reset` rule: a group's commits went back, so it reads records a second time.

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, OFFSET, RESET_AGE, RESET_MARGIN, RESET_REMAINING, RESET_SIZE, RESET_STARTED_OVER,
    candidates,
    explained::{Note, Noted},
    pair::{Pair, Readers, optional, read, required},
    runner::{PairStatus, Runner},
};

pub(crate) const RULE: &str = "offsets-reset";

/// After a rebalance, a late commit can undo one poll. This many times `min_lag` is by default
/// twice Kafka's `max.poll.records`.
const ONE_POLL: f64 = 10.0;
/// A late commit can also undo what was read between two commits, taken as this share of a window.
const BETWEEN_COMMITS: f64 = 0.25;

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    let needs = &[RESET_SIZE];
    let runner = Runner { policy, round, rule: RULE, severity: Severity::Warning, needs };
    let list = || Ok(candidates::rows(round.query(RESET_SIZE).above(policy.min_lag))?.into());
    let listed = runner.run_without_handover(list, judge_pair)?.listed;
    Note::Resets.write(round, listed.iter().map(|pair| pair.key));
    Ok(())
}

fn judge_pair(pair: &Pair) -> Result<PairStatus, Unknown> {
    // Only the agent that saw the earlier commits can tell when the group is back there.
    let Some(size) = read(pair.query(RESET_SIZE))? else { return Ok(PairStatus::Withdrawn) };
    let size = size.value;
    let age = seconds(required(pair.query(RESET_AGE))?.value as u64);
    // The size is compared with the reading just before, so it is judged only while that is known.
    let is_recent = age <= pair.window / 5 + pair.round.interval() * 2;
    if pair.alert.is_none() && !is_recent {
        return Ok(PairStatus::Healthy);
    }
    let has_started_over = required(pair.query(RESET_STARTED_OVER))?.value > size / 2.0;
    if pair.alert.is_none() && is_late_commit(pair, size, has_started_over)? {
        return Ok(PairStatus::Healthy);
    }
    let remaining = required(pair.query(RESET_REMAINING))?.value;
    if remaining <= f64::from(pair.policy.min_lag) && age >= pair.window {
        return Ok(PairStatus::Healthy);
    }
    if age >= pair.window.max(*pair.policy.abandoned_after) {
        return Ok(PairStatus::Withdrawn);
    }

    let summary = format!(
        "{} went back by {}, {} ago. {}",
        pair.subject(),
        human::count(size, "offset"),
        human::duration(age),
        progress(size, remaining),
    );
    let (cause, reason) = if has_started_over {
        (
            "started-over",
            "The group started from the beginning. Its offsets were reset, or it found no valid commit and followed auto.offset.reset.",
        )
    } else {
        ("moved-back", "Somebody reset the offsets, or the application went back by itself.")
    };
    let finding = Finding::new(summary).cause(cause).advice(format!(
        "{reason} If that was planned, do nothing. Otherwise expect duplicates. To skip the rest, stop the consumers and use {} --reset-offsets --to-datetime, with a time before the last record that they had read.",
        pair.tool()
    ));
    Ok(PairStatus::Fault { finding, size })
}

fn is_late_commit(pair: &Pair, size: f64, has_started_over: bool) -> Result<bool, Unknown> {
    let read_before = required(pair.query(OFFSET).increase())?.value + size;
    if size <= read_before * BETWEEN_COMMITS {
        return Ok(true);
    }
    let is_one_poll = size <= f64::from(pair.policy.min_lag) * ONE_POLL;
    Ok(is_one_poll && !has_started_over && pair.readers() != Readers::NoMembers)
}

fn progress(size: f64, remaining: f64) -> String {
    if remaining >= size {
        "It has not committed there since".into()
    } else if remaining > 0.0 {
        format!("It has {} of them left to read again", human::number(remaining))
    } else {
        "It has read them again".into()
    }
}

/// The resets that have a finding, for the rules whose symptoms they explain.
pub(crate) struct Resets(Noted);

impl Resets {
    pub(crate) fn recall(round: &Round) -> Self {
        Self(Note::Resets.read(round))
    }

    pub(crate) fn has(&self, pair: &Pair) -> bool {
        self.0.has(pair)
    }

    /// Whether most of `lag` is what the group had already read.
    pub(crate) fn explain_lag(&self, pair: &Pair, lag: f64) -> bool {
        self.remaining(pair).is_some_and(|remaining| remaining >= lag / 2.0)
    }

    /// A group that began to read again, and then stopped, has a fault of its own.
    pub(crate) fn explain_stall(&self, pair: &Pair, lag: f64) -> bool {
        self.explain_lag(pair, lag) && self.remaining(pair) == optional(pair.query(RESET_SIZE))
    }

    /// Whether retention threatens only what the group had already read. That holds while every
    /// partition keeps more of such records than the group has never read in all.
    pub(crate) fn explain_margin(&self, pair: &Pair, lag: f64) -> bool {
        self.remaining(pair).is_some_and(|remaining| {
            let never_read = (lag - remaining).max(0.0);
            remaining > 0.0 && optional(pair.query(RESET_MARGIN)).is_some_and(|it| it > never_read)
        })
    }

    fn remaining(&self, pair: &Pair) -> Option<f64> {
        if self.has(pair) { optional(pair.query(RESET_REMAINING)) } else { None }
    }
}
