//! Finds out whether a stalled group waits at an open transaction.
//!
//! A `read_committed` consumer reads up to the start of a partition's oldest open transaction. So
//! the evidence is a commit that stands still at that offset.

use std::collections::{BTreeMap, BTreeSet};

use brokerguard_sdk::prelude::*;

use crate::{
    format_seconds,
    pair::{Pair, PairKey},
};

const AGE: &str = "kafka.transaction.age";
const START: &str = "kafka.transaction.start_offset";
const COMMIT: &str = "kafka.consumer_group.stall.partition.offset";
const UNREAD: &str = "kafka.consumer_group.stall.partition.lag";
const STALLED: &str = "kafka.consumer_group.stall.partition.time";
/// These are all read on request.
pub(crate) const SERIES: [&str; 5] = [AGE, START, COMMIT, UNREAD, STALLED];

pub(crate) const OPEN: &str = "open-transaction";
const HANGING: &str = "hanging-transaction";
const MEMORY: &str = "transactions";

/// Many clients commit the offset after their last record, which is before any markers that follow.
const MARKERS: f64 = 10.0;
/// With more topics than this, they take turns.
const MOST_TOPICS: usize = 10;
/// Each row of a partition costs fuel. With more than this in a round, the pairs take turns.
const MOST_ROWS: usize = 5_000;
/// The agent needs up to this many rounds to tell an open transaction from a hanging one.
pub(crate) const ROUNDS_TO_ANSWER: u32 = 6;
/// A stall that has another cause is checked again in one of this many turns.
const RECHECK_TURNS: u64 = 10;

pub(crate) enum Waiting {
    Yes(Finding),
    No,
    Unknown,
}

/// The order in which topics are requested.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    FirstNotification,
    KnownTransaction,
    Recheck,
}

pub(crate) struct Transactions {
    /// What the last round requested, by topic.
    answers: BTreeMap<String, Answer>,
    /// When each pair was last seen waiting, in seconds, as known in the last round and in this one.
    before: BTreeMap<PairKey, u64>,
    after: BTreeMap<PairKey, u64>,
    wanted: Vec<(Need, u64, String)>,
    turn: u64,
    rows_read: usize,
    /// Pairs with findings come in the order of their keys. This round begins at this one.
    first: PairKey,
    /// The first pair for which this round had no rows left.
    left_out: Option<PairKey>,
}

impl Transactions {
    pub(crate) fn recall(round: &Round) -> Self {
        let (topics, before, first): (Vec<String>, _, _) = round.recall(MEMORY);
        let answers = topics.into_iter().map(|topic| {
            let answer = round.query(START).matching("topic", &topic).answer();
            (topic, answer)
        });
        let turn_millis = (round.interval() * ROUNDS_TO_ANSWER).as_millis().max(1);
        let turn = (round.now().as_millis() / turn_millis) as u64;
        Self {
            answers: answers.collect(),
            before,
            after: BTreeMap::new(),
            wanted: vec![],
            turn,
            rows_read: 0,
            first,
            left_out: None,
        }
    }

    /// Requests the next round's evidence, and returns the pairs that wait at a transaction.
    pub(crate) fn finish(mut self, round: &Round) -> Vec<PairKey> {
        self.wanted.sort_unstable_by_key(|&(need, order, _)| (need, order));
        let mut topics = BTreeSet::new();
        for (.., topic) in &self.wanted {
            if topics.len() == MOST_TOPICS {
                break;
            }
            if topics.insert(topic) {
                for name in SERIES {
                    round.request(name, [("topic", topic.as_str())]);
                }
            }
        }
        round.remember(MEMORY, &(topics, &self.after, self.left_out.unwrap_or(0)));
        self.after.into_keys().collect()
    }

    pub(crate) fn request(&mut self, pair: &Pair) {
        let need = if !pair.is_firing() {
            Need::FirstNotification
        } else if was_waiting(pair) {
            Need::KnownTransaction
        } else if pair.key.wrapping_add(self.turn).is_multiple_of(RECHECK_TURNS) {
            Need::Recheck
        } else {
            return;
        };
        // An odd multiplier gives the pairs another order in each turn.
        let order = pair.key.wrapping_mul(self.turn << 1 | 1);
        self.wanted.push((need, order, pair.topic().to_owned()));
    }

    /// `stall` is the first sentence of the finding's summary.
    pub(crate) fn judge(&mut self, pair: &Pair, stall: &str) -> Waiting {
        let now = pair.round.now().as_secs();
        let waiting = self.look(pair, stall);
        if matches!(waiting, Waiting::Yes(_)) {
            self.after.insert(pair.key, now);
        } else if was_waiting(pair) {
            let last_seen = self.before.get(&pair.key).copied().unwrap_or(now);
            // When the transaction ends, the consumers need a moment to commit again.
            let has_just_ended = seconds(now.saturating_sub(last_seen)) < pair.window / 2;
            if has_just_ended || matches!(waiting, Waiting::Unknown) {
                self.after.insert(pair.key, last_seen);
                return Waiting::Unknown;
            }
        }
        waiting
    }

    /// Whether the agent tried to read the transactions of the pair's topic, and could not.
    pub(crate) fn are_unreadable(&self, pair: &Pair) -> bool {
        self.answers.get(pair.topic()) == Some(&Answer::Unreadable)
    }

    fn look(&mut self, pair: &Pair, stall: &str) -> Waiting {
        let Some(answer) = self.answers.get(pair.topic()) else { return Waiting::Unknown };
        let starts = match answer {
            Answer::Values { rows, .. } => rows,
            Answer::Absent => return Waiting::No,
            Answer::Unreadable => return Waiting::Unknown,
        };
        if pair.key < self.first {
            return Waiting::Unknown;
        }
        if self.rows_read >= MOST_ROWS {
            if pair.alert.is_some() {
                self.left_out.get_or_insert(pair.key);
            }
            return Waiting::Unknown;
        }
        let mut is_complete = answer.is_complete();
        let [commits, unread, stalled] = [COMMIT, UNREAD, STALLED].map(|name| {
            let answer = pair.query(name).answer();
            is_complete &= answer.is_complete();
            let rows = answer.seen().into_iter();
            BTreeMap::from_iter(rows.map(|row| (row.label("partition").to_owned(), row.value)))
        });

        self.rows_read += starts.len() + commits.len() + unread.len() + stalled.len();

        // A partition that only pauses between two commits is not a part of the stall.
        let least = (pair.window / 2).as_secs_f64();
        let stuck = |partition: &str| {
            let is_stuck = stalled.get(partition).is_some_and(|&time| time >= least);
            unread.get(partition).copied().filter(|_| is_stuck).unwrap_or(0.0)
        };
        let blocking = Vec::from_iter(starts.iter().filter(|start| {
            let partition = start.label("partition");
            let is_there = |commit: &f64| (0.0..=MARKERS).contains(&(start.value - commit));
            stuck(partition) > 0.0 && commits.get(partition).is_some_and(is_there)
        }));
        let blocked: f64 = blocking.iter().map(|start| stuck(start.label("partition"))).sum();
        let others = stalled.keys().map(|partition| stuck(partition)).sum::<f64>() - blocked;
        let worst = blocking.iter().max_by_key(|start| {
            (start.label("state") == "hanging", stuck(start.label("partition")) as u64)
        });
        match worst {
            Some(start) if blocked >= others => {
                Waiting::Yes(finding(pair, stall, start, blocking.len() - 1, others))
            }
            _ if is_complete => Waiting::No,
            _ => Waiting::Unknown,
        }
    }
}

/// Whether the pair's alert has a transaction as its cause.
pub(crate) fn was_waiting(pair: &Pair) -> bool {
    pair.alert.is_some_and(|alert| matches!(alert.cause.as_deref(), Some(OPEN | HANGING)))
}

/// For a pair that waited at a transaction which this round does not show.
pub(crate) fn last_seen(pair: &Pair, stall: &str) -> Finding {
    let cause = pair.alert.and_then(|alert| alert.cause.as_deref()).unwrap_or(OPEN);
    Finding::new(format!("{stall}. It was last seen waiting at an open transaction"))
        .cause(cause)
        .advice(format!(
            "Do not restart the consumers. Find the producer with kafka-transactions describe-producers --topic {} --partition PARTITION.",
            pair.topic()
        ))
}

fn finding(pair: &Pair, stall: &str, start: &Row, more: usize, others: f64) -> Finding {
    let (topic, partition, offset) = (pair.topic(), start.label("partition"), start.value);
    let (id, state) = (start.label("transactional_id"), start.label("state"));
    let producer = match (id, start.label("producer_id")) {
        ("", "") => "an unknown producer".to_owned(),
        ("", number) => format!("producer id {number}"),
        _ => format!("transactional id {id}"),
    };
    let mut summary = format!(
        "{stall}. It waits at offset {offset} of partition {partition}, behind a transaction of {producer}"
    );
    if let Some(age) = pair.round.query(AGE).matching_all(&start.labels).answer().sum() {
        let at_least = if state == "ongoing" { "" } else { "at least " };
        summary += &format!(" that has been open for {at_least}{}", format_seconds(age));
    }
    if more > 0 {
        summary += &format!(". Transactions block {}", human::count(more as f64, "more partition"));
    }
    if others > f64::from(pair.policy.min_lag) {
        summary += &format!(
            ". {} offsets are on partitions that no known transaction blocks",
            human::number(others)
        );
    }

    let not_the_consumers = "The consumers are not at fault, and restarting them does not help.";
    let place = format!("--topic {topic} --partition {partition}");
    if state == "hanging" {
        return Finding::new(summary + ". The transaction hangs: no coordinator knows it, so it will never end by itself")
            .cause(HANGING)
            .advice(format!(
                "{not_the_consumers} This is for the team that runs Kafka. Confirm it with kafka-transactions find-hanging {place}. Then run kafka-transactions abort {place} --start-offset {offset}, which discards the transaction's records there."
            ));
    }
    let next = if state == "ongoing" {
        format!(
            "This is for the owner of the producer with {producer}, which must commit or abort. Kafka aborts the transaction after that producer's transaction.timeout.ms. Do not abort it by hand."
        )
    } else {
        format!(
            "Find the producer with kafka-transactions describe-producers {place}. It must commit or abort. Also check with kafka-transactions find-hanging {place} whether the transaction hangs."
        )
    };
    Finding::new(summary).cause(OPEN).advice(format!("{not_the_consumers} {next}"))
}
