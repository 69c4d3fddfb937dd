//! The lag of the groups that this broker coordinates, so that a fleet covers each group once.

mod acl_probe;
mod offsets;
mod rejoins;
mod resets;
mod retention;
mod series;
mod share;
mod timeline;
mod tracker;
mod urgency;

use std::time::Duration;

use acl_probe::AclProbe;
use offsets::GroupOffsets;
use rejoins::Rejoins;
use retention::RetentionTimes;
use share::ShareGroups;
use tracker::PositionTracker;
pub(super) use urgency::Urgencies;

use super::{KafkaRound, SourceOutput};
use crate::kafka::Result;

/// The wait for leaders ends this early, since at the deadline the whole reading is given up.
const DEADLINE_MARGIN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct ConsumerGroups {
    acl_probe: AclProbe,
    share_groups: ShareGroups,
    tracker: PositionTracker,
    rejoins: Rejoins,
    retention: RetentionTimes,
}

impl ConsumerGroups {
    /// A leader that has not answered by the deadline costs only the topics that it leads.
    pub(super) async fn read(&mut self, round: &KafkaRound<'_>) -> Result<SourceOutput> {
        let round = &KafkaRound { deadline: round.deadline - DEADLINE_MARGIN, ..*round };
        let offsets =
            GroupOffsets::fetch(round, &mut self.acl_probe, &mut self.share_groups).await?;
        let positions = self.tracker.advance(round.at, &offsets);
        let mut output = SourceOutput::from_iter(series::readings(round, &offsets, &positions));
        self.rejoins.advance(round.at, &offsets);
        output.readings.extend(self.rejoins.readings(round, &offsets));
        if round.wanted.contains(retention::SERIES) {
            self.retention.track_lagging_topics(&positions);
            output.readings.push(self.retention.read(round).await);
        }
        if let Some(error) = &offsets.problem {
            output.warnings.push(format!("cannot read some consumer lag: {error}"));
        }
        Ok(output)
    }
}

#[cfg(test)]
mod tests;
