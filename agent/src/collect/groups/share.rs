//! Asks for the lag of share groups, which Kafka computes itself.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::offsets::LagError;
use crate::{
    collect::KafkaRound,
    kafka::{Commits, Error, Group, PartitionId},
    series::Timestamp,
};

/// A broker that cannot tell the lag is asked again after this long, since it may be upgraded.
const RETRY_UNSUPPORTED: Duration = Duration::from_secs(10 * 60);
/// Lag that Kafka stops telling is unknown for this long, which outlasts a change of leader.
const UNTOLD_LIMIT: Duration = Duration::from_secs(2 * 60);

#[derive(Default)]
pub(super) struct ShareGroups {
    unsupported: Option<Timestamp>,
    told: HashMap<Arc<str>, Told>,
}

/// The partitions on which Kafka has told a group's lag.
#[derive(Default)]
struct Told {
    partitions: HashSet<PartitionId>,
    /// Since then, the answers have lacked the lag on some of them.
    lacking_since: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct ShareLag {
    pub(super) starts: Commits,
    pub(super) lags: Lags,
}

pub(super) type Lags = BTreeMap<PartitionId, i64>;
pub(super) type Answers = BTreeMap<Arc<str>, Result<ShareLag, LagError>>;

impl ShareGroups {
    /// Returns an answer for every group, or for none if this broker's Kafka does not tell the lag.
    pub(super) async fn read(&mut self, round: &KafkaRound<'_>, groups: &[Group]) -> Answers {
        let names = Vec::from_iter(groups.iter().map(|group| &*group.name));
        let listed = HashSet::<&str>::from_iter(names.iter().copied());
        self.told.retain(|group, _| listed.contains(&**group));
        if self.unsupported.is_some_and(|then| round.at.since(then) < RETRY_UNSUPPORTED) {
            return Answers::new();
        }

        let all_fail = |error: LagError| -> Answers {
            groups.iter().map(|group| (group.name.clone(), Err(error.clone()))).collect()
        };
        // The broker waits for other brokers, and half of the time must remain for the logs' ends.
        let now = Instant::now();
        let deadline = now + round.deadline.saturating_duration_since(now) / 2;
        let answers = match timeout_at(deadline, round.client.share_offsets(&names)).await {
            Ok(Ok(answers)) => answers,
            Ok(Err(Error::Unsupported { .. })) => {
                self.unsupported = Some(round.at);
                return Answers::new();
            }
            Ok(Err(error)) => return all_fail(error.into()),
            Err(_) => return all_fail(LagError::ShareTimedOut),
        };
        let checked = answers.into_iter().map(|(group, answer)| {
            let lag = answer.map_err(LagError::from).and_then(|offsets| {
                let offsets = offsets.into_iter();
                let offsets = offsets.map(|(id, it)| (id, it.map(|it| (it.start, it.lag))));
                self.check(round.at, &group, offsets)
            });
            (group, lag)
        });
        checked.collect()
    }

    /// Takes each partition's start offset and lag. Kafka gives neither for a partition that the
    /// group has not read, nor for one whose state it could not get. So a partition that had them
    /// is unknown for a while, and then counts as not read, as it would after the agent's restart.
    pub(super) fn check(
        &mut self,
        at: Timestamp,
        group: &Arc<str>,
        offsets: impl IntoIterator<Item = (PartitionId, Option<(i64, i64)>)>,
    ) -> Result<ShareLag, LagError> {
        let told = self.told.entry(group.clone()).or_default();
        let mut share = ShareLag::default();
        for (id, offset) in offsets {
            match offset {
                Some((start, lag)) => {
                    share.starts.insert(id.clone(), start);
                    share.lags.insert(id, lag);
                }
                None if told.partitions.contains(&id) => {
                    let since = *told.lacking_since.get_or_insert(at);
                    if at.since(since) < UNTOLD_LIMIT {
                        return Err(LagError::ShareLagUntold(id));
                    }
                }
                None => {}
            }
        }
        *told = Told { partitions: share.lags.keys().cloned().collect(), lacking_since: None };
        Ok(share)
    }
}
