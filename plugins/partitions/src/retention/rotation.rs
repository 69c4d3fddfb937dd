//! Chooses the few topics to ask about: those that grow the most, and all others in turn.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::{evidence::Evidence, grace, limits::Limits};
use crate::{MOST_REQUESTS, Partitions, TOPIC_SIZE};

/// At the default window, that is one turn a minute.
const TURNS_PER_WINDOW: u32 = 30;
/// The agent reads a limited number of partitions in a round, so an answer can take this many.
const LONGEST_TURN: u32 = 12;
const GROWING: u32 = 2;
const DUE: usize = 3;
const IN_ORDER: usize = 5;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rotation {
    /// These topics of the present turn have no answer yet.
    pub asked: Vec<String>,
    began: Duration,
    /// The next turn continues after this topic, in the order of names.
    last: String,
    /// No topic has been answered since this time, although some were asked about.
    unanswered_since: Option<Duration>,
}

impl Rotation {
    pub(super) fn is_resting(&self, round: &Round) -> bool {
        self.asked.is_empty() && round.now() < self.began + round.window() / TURNS_PER_WINDOW
    }

    pub(super) fn answered(&mut self, topic: &str) {
        self.asked.retain(|asked| asked != topic);
        self.unanswered_since = None;
    }

    /// One failed turn is normal while leaders move. A window of them means that the rule is blind.
    pub(super) fn sight(&self, round: &Round) -> Judged {
        match self.unanswered_since {
            Some(since) if round.now() >= since + grace(round, round.window()) => {
                Err(Unknown::new("the timestamps of the topics could not be read"))
            }
            _ => Ok(()),
        }
    }

    /// Begins a turn if it is time. The topics in `open` are read in every round, and need none.
    pub(super) fn advance(
        &mut self,
        policy: &Partitions,
        round: &Round,
        open: &[String],
        evidence: &Evidence,
    ) {
        if round.now() >= self.began + round.interval() * LONGEST_TURN {
            self.asked.clear();
        }
        if !self.asked.is_empty() || self.is_resting(round) {
            return;
        }
        self.began = round.now();
        let room = MOST_REQUESTS.saturating_sub(open.len());
        let is_judged = |topic: &&str| {
            !open.iter().any(|it| it == topic)
                && matches!(Limits::of(policy, round, topic), Ok(Some(_)))
        };

        let growing = round.query(TOPIC_SIZE).increase().above(0).top(GROWING * 4).answer().seen();
        let growing = growing.iter().map(|row| row.label("topic")).filter(is_judged);
        let all = round.query(TOPIC_SIZE).above(0).answer().seen();
        let (before, after) =
            all.split_at(all.partition_point(|it| it.label("topic") <= &*self.last));
        // Without [kafka] no topic is judged, and a turn must not look up the settings of all.
        let next = Vec::from_iter(after.iter().chain(before).take(IN_ORDER * 4));
        let mut in_order = Vec::new();
        for row in next {
            let topic = row.label("topic");
            self.last = topic.into();
            in_order.extend(Some(topic).filter(is_judged));
            if in_order.len() == IN_ORDER {
                break;
            }
        }

        let chosen = growing.take(GROWING as usize).chain(evidence.due(round).take(DUE));
        for topic in chosen.chain(in_order) {
            if self.asked.len() < room && !self.asked.iter().any(|it| it == topic) {
                self.asked.push(topic.into());
            }
        }
        if self.asked.is_empty() {
            self.unanswered_since = None;
        } else {
            self.unanswered_since.get_or_insert(round.now());
        }
    }
}
