//! What one rule tells the others about its findings, so that one incident is one alert.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::pair::{Pair, PairKey, key_of};

/// Each variant is a set of findings, which its rule notes in every round.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// The groups for which `rebalance-storm` fires.
    Storms,
    /// The pairs for which `offsets-reset` is pending or firing.
    Resets,
    /// The pairs for which `consumer-stalled` fires.
    Stalls,
    /// The pairs that `consumer-stalled` has found waiting at a transaction.
    Blocked,
}

impl Note {
    fn key(self) -> &'static str {
        match self {
            Self::Storms => "storms",
            Self::Resets => "resets",
            Self::Stalls => "stalled-and-told",
            Self::Blocked => "blocked",
        }
    }

    pub(crate) fn write(self, round: &Round, keys: impl IntoIterator<Item = PairKey>) {
        round.remember(self.key(), &(round.now(), Vec::from_iter(keys)));
    }

    /// The note is from this round or the last. A rule that is switched off explains nothing.
    pub(crate) fn read(self, round: &Round) -> Noted {
        let (at, keys): (Duration, BTreeSet<PairKey>) = round.recall(self.key());
        let is_fresh = round.now().saturating_sub(at) <= round.interval() * 2;
        Noted(if is_fresh { keys } else { BTreeSet::new() })
    }
}

pub(crate) struct Noted(BTreeSet<PairKey>);

impl Noted {
    pub(crate) fn has_pair(&self, labels: &Labels) -> bool {
        !self.0.is_empty() && self.0.contains(&key_of(labels))
    }

    pub(crate) fn has(&self, pair: &Pair) -> bool {
        self.0.contains(&pair.key)
    }

    pub(crate) fn has_group_of(&self, pair: &Pair) -> bool {
        !self.0.is_empty() && self.0.contains(&key_of(&pair.labels.only(["group"])))
    }
}
