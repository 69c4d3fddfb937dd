//! This broker's part of the cluster. Counting it takes all of the metadata, so that is done seldom.

use std::time::Duration;

use crate::{
    collect::{Found, Round},
    kafka::{Client, Error, Partition},
    series::Timestamp,
};

pub(super) const FAIR_LEADERS: &str = "kafka.capacity.leader.fair";

const REFRESH: Duration = Duration::from_secs(10 * 60);
/// After a change here, or a failure.
const SOONEST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Shares {
    census: Option<Census>,
    /// When it was last tried, and the counts of replicas and of leaders here at that time.
    tried: Option<(Timestamp, [Option<f64>; 2])>,
}

#[derive(Debug, Default)]
pub(super) struct Census {
    brokers: usize,
    leaders: Tally,
    replicas: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    here: usize,
    all: usize,
}

impl Shares {
    pub(crate) async fn read(&mut self, client: &Client, round: Round<'_>) -> Result<Found, Error> {
        let Some(id) = round.node.node_id else { return Ok(Found::default()) };
        if self.is_due(round.at, round.readings.replica_counts()) {
            self.census = None;
            let (cluster, topics) = tokio::try_join!(client.cluster(), client.topics(None))?;
            let partitions = topics.values().flatten().flat_map(|topic| topic.partitions.values());
            self.census = Some(Census::take(id, cluster.brokers.len(), partitions));
        }
        Ok(self.census.as_ref().map(|census| census.readings(round)).unwrap_or_default())
    }

    fn is_due(&mut self, now: Timestamp, counts: [Option<f64>; 2]) -> bool {
        let due = self.tried.is_none_or(|(at, then)| {
            now.since(at) >= if then == counts && self.census.is_some() { REFRESH } else { SOONEST }
        });
        if due {
            self.tried = Some((now, counts));
        }
        due
    }
}

impl Census {
    fn take<'a>(id: i32, brokers: usize, partitions: impl Iterator<Item = &'a Partition>) -> Self {
        let mut census = Self { brokers: brokers.max(1), ..Self::default() };
        for partition in partitions {
            census.leaders.all += 1;
            census.leaders.here += usize::from(partition.leader == Some(id));
            census.replicas.all += partition.replicas.len();
            census.replicas.here += usize::from(partition.replicas.contains(&id));
        }
        census
    }

    fn readings(&self, round: Round) -> Found {
        let figures = |(part, tally): (&str, &Tally)| {
            let (share, all) = (format!("kafka.capacity.{part}.share"), tally.all as f64);
            [
                round.single(&format!("kafka.capacity.{part}.fair"), all / self.brokers as f64),
                match tally.all {
                    0 => round.absent(&share),
                    _ => round.single(&share, tally.here as f64 / all),
                },
            ]
        };
        [("leader", &self.leaders), ("replica", &self.replicas)]
            .into_iter()
            .flat_map(figures)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_cluster_is_counted_seldom_however_much_changes() {
        let censuses_in_an_hour = |leaders: fn(u64) -> f64| {
            let mut shares = Shares { census: Some(Census::default()), tried: None };
            let at = |round| Timestamp::from_millis(round * 10_000);
            (0..360).filter(|&round| shares.is_due(at(round), [None, Some(leaders(round))])).count()
        };
        assert_eq!(censuses_in_an_hour(|_| 7.0), 6);
        assert_eq!(censuses_in_an_hour(|round| round as f64), 60);
    }
}
