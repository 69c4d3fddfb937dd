//! This broker's share of the cluster. Counting it needs all metadata, so it is done rarely.

use std::time::Duration;

use crate::{
    collect::{KafkaRound, Round, SourceOutput},
    kafka::Result,
    series::{Reading, Timestamp},
};

pub(super) const FAIR_LEADERS: &str = "kafka.capacity.leader.fair";

const REFRESH: Duration = Duration::from_secs(10 * 60);
/// The cluster is counted again this soon after a change here, or after a failure.
const MIN_REFRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct ClusterShare {
    readings: Option<Vec<Reading>>,
    /// This is the time of the last attempt, with the counts of replicas and leaders at that time.
    tried: Option<(Timestamp, [Option<f64>; 2])>,
}

impl ClusterShare {
    pub(crate) async fn read(&mut self, round: &KafkaRound<'_>) -> Result<SourceOutput> {
        let Some(id) = round.node.node_id else { return Ok(SourceOutput::default()) };
        if self.is_due(round.at, round.readings.replica_counts()) {
            self.readings = None;
            let (cluster, topics) =
                tokio::try_join!(round.client.cluster(), round.client.topics(None))?;
            let all = topics.values().flatten().flat_map(|topic| topic.partitions.values());
            let brokers = cluster.brokers.len();
            let leaders = all.clone().map(|partition| partition.leader == Some(id));
            let replicas = all.flat_map(|partition| &partition.replicas).map(|&at| at == id);
            let leaders = share(round, "leader", brokers, leaders.collect());
            let replicas = share(round, "replica", brokers, replicas.collect());
            self.readings = Some([leaders, replicas].concat());
        }
        Ok(self.readings.iter().flatten().cloned().collect())
    }

    fn is_due(&mut self, now: Timestamp, counts: [Option<f64>; 2]) -> bool {
        let due = self.tried.is_none_or(|(at, then)| {
            let is_current = then == counts && self.readings.is_some();
            now.since(at) >= if is_current { REFRESH } else { MIN_REFRESH }
        });
        if due {
            self.tried = Some((now, counts));
        }
        due
    }
}

/// `all` says for each leader, or each replica, of the cluster whether it is on this broker.
fn share(round: &Round, part: &str, brokers: usize, all: Vec<bool>) -> [Reading; 2] {
    let here = all.iter().filter(|&&is_here| is_here).count();
    let name = |figure| format!("kafka.capacity.{part}.{figure}");
    let share = match all.len() {
        0 => round.absent(&name("share")),
        total => round.single(&name("share"), here as f64 / total as f64),
    };
    [round.single(&name("fair"), all.len() as f64 / brokers.max(1) as f64), share]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_cluster_is_counted_seldom_however_much_changes() {
        let counts_in_an_hour = |leaders: fn(u64) -> f64| {
            let mut shares = ClusterShare { readings: Some(Vec::new()), tried: None };
            let at = |round| Timestamp::from_millis(round * 10_000);
            (0..360).filter(|&round| shares.is_due(at(round), [None, Some(leaders(round))])).count()
        };
        assert_eq!(counts_in_an_hour(|_| 7.0), 6);
        assert_eq!(counts_in_an_hour(|round| round as f64), 60);
    }
}
