//! What the metadata quorum proves about each voter, and about this node's own metadata.

use std::time::Duration;

use crate::{
    kafka::{Quorum, QuorumMember},
    series::WallTime,
};

/// This is Kafka's default `controller.quorum.fetch.timeout.ms`. Members fetch twice a second.
pub(super) const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(2);

/// All times are on the leader's clock.
#[derive(Clone, Debug)]
pub(super) struct QuorumFacts {
    pub latest: Quorum,
    /// The check began at this time. An earlier fetch proves nothing now.
    pub asked_at: Option<WallTime>,
    /// This was the end of the committed metadata when the check began.
    pub high_watermark: i64,
    /// This is the last record that this node has applied, if JMX shows it.
    pub applied_offset: Option<i64>,
}

impl QuorumFacts {
    pub(super) fn new(first: Quorum) -> Self {
        let asked_at = answered_at(&first);
        Self { asked_at, high_watermark: first.high_watermark, applied_offset: None, latest: first }
    }

    pub(super) fn voter(&self, id: i32) -> Option<&QuorumMember> {
        self.latest.voters.iter().find(|voter| voter.id == id)
    }

    /// Returns whether the voter has fetched since the check began, and keeps up.
    pub(super) fn is_proven(&self, voter: &QuorumMember) -> bool {
        let has_fetched = voter.last_fetch.zip(self.asked_at).is_some_and(|(at, asked)| at > asked);
        voter.id == self.latest.leader || (has_fetched && self.keeps_up(voter))
    }

    /// A voter with a new disk fetches as an observer under the same id, and has no vote.
    pub(super) fn has_lost_its_vote(&self, id: i32) -> bool {
        self.voter(id).is_some_and(|voter| !self.keeps_up(voter)) && self.observer_keeps_up(id)
    }

    /// Returns whether the node fetches the metadata log in the role that the quorum has for it.
    pub(super) fn is_fetching(&self, id: i32) -> bool {
        match self.voter(id) {
            Some(voter) => self.keeps_up(voter),
            None => self.observer_keeps_up(id),
        }
    }

    /// Counts the records that were committed when the check began and are not applied here.
    pub(super) fn unapplied(&self) -> Option<i64> {
        let applied = self.applied_offset?;
        Some(self.high_watermark.saturating_sub(applied.saturating_add(1)).max(0))
    }

    fn observer_keeps_up(&self, id: i32) -> bool {
        self.latest.observers.iter().any(|observer| observer.id == id && self.keeps_up(observer))
    }

    fn keeps_up(&self, member: &QuorumMember) -> bool {
        let times = answered_at(&self.latest).zip(member.last_caught_up);
        times.is_some_and(|(now, at)| now.since(at) <= CAUGHT_UP_WITHIN)
    }
}

/// The leader's own entry has the time of the answer.
fn answered_at(quorum: &Quorum) -> Option<WallTime> {
    quorum.voters.iter().find(|voter| voter.id == quorum.leader)?.last_caught_up
}
