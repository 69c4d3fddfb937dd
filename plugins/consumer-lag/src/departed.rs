//! A pair whose series disappear has not recovered. Its finding stays a while, then is withdrawn.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;

use crate::{
    LAG, MEMBERS,
    pair::{Pair, PairKey, optional, read},
    runner::PairStatus,
};

pub(crate) struct DepartedPairs {
    /// When each pair was first missing, in seconds, as known in the last round and in this one.
    before: BTreeMap<PairKey, u64>,
    after: BTreeMap<PairKey, u64>,
    /// Some lag is unreadable, but the list of groups still shows which groups have left.
    are_groups_known: bool,
}

impl DepartedPairs {
    pub(crate) fn recall(round: &Round, rule: &'static str) -> Self {
        let are_groups_known =
            round.gap(LAG).is_some() && optional(round.query(MEMBERS).top(1)).is_some();
        Self { before: round.recall(rule), after: BTreeMap::new(), are_groups_known }
    }

    pub(crate) fn remember(&self, round: &Round, rule: &'static str) {
        round.remember(rule, &self.after);
    }

    /// Returns `None` unless the pair has a finding and is certainly gone.
    pub(crate) fn judge(&mut self, pair: &Pair) -> Option<PairStatus> {
        let alert = pair.alert?;
        let has_left = match read(pair.query(LAG)) {
            Ok(None) => optional(pair.members()).is_none(),
            Err(_) if self.are_groups_known && read(pair.members()) == Ok(None) => true,
            _ => return None,
        };

        let now = pair.round.now();
        let since = self.before.get(&pair.key).copied().unwrap_or(now.as_secs());
        // The agent on the new coordinator needs this long to find the fault again.
        let windows = if has_left { pair.policy.handover_windows } else { 1 };
        if !alert.firing || now >= seconds(since) + pair.window * windows {
            return Some(PairStatus::Withdrawn);
        }
        self.after.insert(pair.key, since);

        let subject = pair.subject();
        let finding = if has_left {
            Finding::new(format!("{subject} was still behind when it left this coordinator"))
                .cause("coordinator-moved")
                .advice("The group was deleted, or it has moved to another broker, whose agent now watches it. Check its lag with kafka-consumer-groups --describe, or kafka-share-groups for a share group.")
        } else {
            Finding::new(format!("{subject} had not recovered when its commits disappeared"))
                .cause("commits-gone")
                .advice(format!("The commits expired or were deleted, the topic was deleted, or an ACL hides the topic from the agent. Check the group with {} --describe.", pair.tool()))
        };
        Some(PairStatus::Fault { finding: finding.severity(alert.severity), size: 0.0 })
    }
}
