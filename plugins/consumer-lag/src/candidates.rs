//! Chooses which pairs without a finding a rule examines in this round.
//!
//! A rule lists its candidates, and examines the next `max_behind` of them in each round. Listing
//! thousands of pairs uses much of the fuel, so rules with long lists take turns.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Query, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{ConsumerLag, LAG_TIME};

const LONG_LIST: usize = 2_000;
/// A rule that has made no list for this many rounds is switched off, so it gets no turn.
const STALE_ROUNDS: u32 = 10;
const MEMORY: &str = "listings";

/// Each list gets its own batch, so the other pairs cannot delay the urgent ones.
#[derive(Default)]
pub(crate) struct Candidates {
    pub urgent: Vec<Row>,
    pub others: Vec<Row>,
}

impl From<Vec<Row>> for Candidates {
    fn from(others: Vec<Row>) -> Self {
        Self { urgent: Vec::new(), others }
    }
}

pub(crate) struct Batch {
    pub pairs: Vec<Labels>,
    /// The length of the rule's most recent list.
    pub listed: usize,
    /// Whether every candidate is in `pairs` or already has a finding.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Listing {
    at_millis: u64,
    rows: usize,
    /// Where in each list the next batch begins.
    next: u64,
}

impl Listing {
    fn is_long(&self) -> bool {
        self.rows > LONG_LIST
    }
}

pub(crate) fn next_batch(
    policy: &ConsumerLag,
    round: &Round,
    rule: &str,
    list: impl FnOnce() -> Result<Candidates, Unknown>,
    is_open: impl Fn(&Labels) -> bool,
) -> Result<Batch, Unknown> {
    let mut listings: BTreeMap<String, Listing> = round.recall(MEMORY);
    let last = listings.remove(rule).unwrap_or_default();
    if !has_turn(round, &last, &listings) {
        return Ok(Batch { pairs: Vec::new(), listed: last.rows, is_whole: false });
    }

    let Candidates { urgent, others } = list()?;
    let listed = urgent.len() + others.len();
    let mut batch = Batch { pairs: Vec::new(), listed, is_whole: true };
    for mut rows in [urgent, others] {
        let start = last.next % rows.len().max(1) as u64;
        rows.rotate_left(start as usize);
        let mut new = rows.into_iter().map(|row| row.labels).filter(|labels| !is_open(labels));
        batch.pairs.extend(new.by_ref().take(policy.max_behind as usize));
        batch.is_whole &= new.next().is_none();
    }

    let at_millis = round.now().as_millis() as u64;
    let next = last.next + u64::from(policy.max_behind);
    listings.insert(rule.to_owned(), Listing { at_millis, rows: listed, next });
    round.remember(MEMORY, &listings);
    Ok(batch)
}

/// A round makes one long list. It makes a second only if that one was short last time.
fn has_turn(round: &Round, own: &Listing, others: &BTreeMap<String, Listing>) -> bool {
    let now = round.now().as_millis() as u64;
    let stale = now.saturating_sub((round.interval() * STALE_ROUNDS).as_millis() as u64);
    let long = Vec::from_iter(others.values().filter(|it| it.is_long() && it.at_millis > stale));
    let made_now = long.iter().filter(|other| other.at_millis == now).count();
    if own.is_long() {
        made_now == 0 && long.iter().all(|other| other.at_millis >= own.at_millis)
    } else {
        made_now < 2
    }
}

/// Unlike [`Query::rows`], this does not run the query again when the answer is partial.
pub(crate) fn rows(query: Query) -> Result<Vec<Row>, Unknown> {
    match query.clone().answer() {
        Answer::Unreadable => query.rows(),
        answer => Ok(answer.seen()),
    }
}

/// Whether all unread data is known to be younger than `age`. If so, no row needs to be copied.
pub(crate) fn all_is_younger_than(round: &Round, age: Duration) -> bool {
    let older = round.query(LAG_TIME).above(age.as_secs_f64().next_down()).top(1);
    matches!(older.answer(), Answer::Values { rows, partial: false, .. } if rows.is_empty())
}
