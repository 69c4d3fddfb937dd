//! Names the transactions that hold the last stable offsets of the topics that a policy asks about.
//! The coordinators are asked nothing while the offsets move.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, timeout_at};

use super::{attempt, gap_after, heap, hold::Hold, reading, requested};
use crate::{
    collect::{KafkaRound, SourceOutput, listener::topology::Topology},
    kafka::{
        Acl, Broker, Client, Error, PartitionId, Producers, Result, TransactionAccess, Transactions,
    },
    series::{Gap, Labels, Timestamp},
};

const AGE: &str = "kafka.transaction.age";
const START_OFFSET: &str = "kafka.transaction.start_offset";

/// The most partitions whose offsets one round reads.
const MAX_PARTITIONS: usize = 5000;
/// The most holds that one round reports.
const MAX_HOLDS: usize = 200;
/// The most partitions whose producers one round lists.
const MAX_PRODUCER_LISTS: usize = 3;
/// What is known of a partition is kept for this long after the last request for it.
const MEMORY: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct OpenTransactions {
    partitions: BTreeMap<PartitionId, Watched>,
    /// Why this round may have missed a hold.
    gap: Option<Gap>,
    lacks_acl: bool,
}

struct Watched {
    seen_at: Timestamp,
    leader: i32,
    hold: Option<Hold>,
}

impl OpenTransactions {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        self.partitions.retain(|_, each| round.at.since(each.seen_at) < MEMORY);
        let requests = [round.wanted.requests(AGE), round.wanted.requests(START_OFFSET)].concat();
        if requests.is_empty() {
            return SourceOutput::default();
        }
        let update = self.update(round, topology, &requests);
        let (failure, mut output) = attempt(round, "open transactions", update).await;
        let (gap, lacks_acl) = (failure.or(self.gap), self.lacks_acl);

        let holds = self.holds(round.at);
        if lacks_acl && holds.iter().any(|(_, _, hold)| hold.is_unknown()) {
            let denied = Error::Denied(Acl::DescribeTransactionalId("*".into()));
            output.warnings.push(format!("cannot name an open transaction: {denied}"));
        }
        let (mut ages, mut offsets) = (Vec::new(), Vec::new());
        for (id, _, hold) in holds {
            let (labels, age) = hold.describe(id, round.at);
            ages.push((labels.clone(), age.as_secs_f64()));
            offsets.push((labels, hold.offset as f64));
        }
        let gap = gap.or((ages.len() == MAX_HOLDS).then_some(Gap::Cut));
        output.readings.push(reading(round, AGE, ages, gap));
        output.readings.push(reading(round, START_OFFSET, offsets, gap));
        output
    }

    async fn update(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
        requests: &[Labels],
    ) -> Result<()> {
        self.gap = None;
        let by_leader = self.leaders(round, topology, requests).await?;
        let deadline = halfway_to(round.deadline);
        let answers = by_leader.iter().map(|(&leader, ids)| {
            timeout_at(deadline, round.client.held_offsets(Broker::Id(leader), ids))
        });
        for (&leader, answer) in by_leader.keys().zip(join_all(answers).await) {
            let Ok(Ok(offsets)) = answer else {
                self.gap = self.gap.or(Some(Gap::Unreadable));
                continue;
            };
            for (id, offset) in offsets {
                match offset {
                    Ok(offset) => self.observe(id, leader, offset, round.at),
                    Err(error) => self.gap = Some(gap_after(&error)),
                }
            }
        }

        let mut due = self.holds(round.at);
        due.retain(|(_, _, hold)| hold.is_search_due(round.at));
        if due.is_empty() {
            return Ok(());
        }
        if heap::has_room_for_producers(round) == Some(true) {
            let local = due.iter_mut().filter(|(_, leader, hold)| {
                Some(*leader) == round.node.node_id && !hold.was_producer_asked
            });
            for (id, _, hold) in local.take(MAX_PRODUCER_LISTS) {
                if !find_producer(round.client, id, hold).await {
                    break;
                }
            }
        }
        let producers = due.iter().map(|(_, _, hold)| hold.producer.map(|producer| producer.id));
        let producers = producers.collect::<Option<Vec<_>>>().unwrap_or_default();
        let (found, lacks_acl) = search(round, &producers).await?;
        for (id, _, hold) in due {
            hold.judge(id, &found, round.at);
        }
        self.lacks_acl = lacks_acl;
        Ok(())
    }

    /// Returns the requested partitions by their leaders.
    async fn leaders(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
        requests: &[Labels],
    ) -> Result<BTreeMap<i32, Vec<PartitionId>>> {
        let mut leaders = BTreeMap::new();
        if requests.iter().any(|request| request.get("topic").is_none()) {
            self.gap = topology.gap(round);
            leaders.extend(topology.led.iter().map(|id| (id.clone(), round.node.node_id)));
        }
        let names: BTreeSet<_> = requests.iter().filter_map(|each| each.get("topic")).collect();
        for (name, topic) in round.client.topics(Some(&Vec::from_iter(names))).await? {
            match topic {
                Ok(topic) => leaders.extend(
                    (topic.partitions.into_iter())
                        .map(|(index, each)| (PartitionId::new(name.clone(), index), each.leader)),
                ),
                Err(error) => self.gap = Some(gap_after(&error)),
            }
        }
        let ids = requested(requests, &Vec::from_iter(leaders.keys().cloned()));
        if ids.len() > MAX_PARTITIONS {
            self.gap = self.gap.or(Some(Gap::Cut));
        }
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for id in ids.into_iter().take(MAX_PARTITIONS) {
            match leaders[&id] {
                Some(leader) => by_leader.entry(leader).or_default().push(id),
                None => self.gap = self.gap.or(Some(Gap::Unreadable)),
            }
        }
        Ok(by_leader)
    }

    fn observe(&mut self, id: PartitionId, leader: i32, offset: Option<i64>, now: Timestamp) {
        let earlier = self.partitions.remove(&id);
        if earlier.is_none() && offset.is_some() {
            // One look cannot tell a long transaction from a stream of short ones.
            self.gap = self.gap.or(Some(Gap::Cut));
        }
        let hold = match earlier.and_then(|earlier| earlier.hold) {
            Some(mut hold) if Some(hold.offset) == offset => {
                hold.confirm();
                Some(hold)
            }
            _ => offset.map(|offset| Hold::new(offset, now)),
        };
        self.partitions.insert(id, Watched { seen_at: now, leader, hold });
    }

    /// The offsets that this round has seen again at the same place, with their partitions' leaders.
    /// The oldest is first.
    fn holds(&mut self, now: Timestamp) -> Vec<(&PartitionId, i32, &mut Hold)> {
        let seen = self.partitions.iter_mut().filter(|(_, each)| each.seen_at == now);
        let holds = seen.filter_map(|(id, each)| Some((id, each.leader, each.hold.as_mut()?)));
        let standing = holds.filter(|(_, _, hold)| hold.since < now);
        standing.sorted_by_key(|(_, _, hold)| hold.since).take(MAX_HOLDS).collect()
    }
}

/// Returns whether the broker listed the producers. A hold can be judged without them, so this is
/// tried only once for each, and a refusal is no error.
async fn find_producer(client: &Client, id: &PartitionId, hold: &mut Hold) -> bool {
    hold.was_producer_asked = true;
    let Ok(Producers::Listed(all)) = client.producers(&id.topic, &[id.index]).await else {
        return false;
    };
    hold.producer = all.into_iter().find(|each| each.transaction_start == Some(hold.offset));
    true
}

/// Asks every coordinator. The flag is set if the agent lacks the ACL to see all transactional ids.
async fn search(round: &KafkaRound<'_>, producers: &[i64]) -> Result<(Transactions, bool)> {
    let client = round.client;
    let coordinators = client.transaction_coordinators().await?;
    let access = client.transaction_access().await?;

    let is_complete = access == TransactionAccess::Whole && !coordinators.contains(&None);
    let mut found = Transactions { open: Vec::new(), is_complete };
    let deadline = halfway_to(round.deadline);
    let ask = |&id: &i32| timeout_at(deadline, client.transactions(id, producers));
    for answer in join_all(coordinators.iter().flatten().map(ask)).await {
        match answer {
            Ok(Ok(answer)) => {
                found.is_complete &= answer.is_complete;
                found.open.extend(answer.open);
            }
            _ => found.is_complete = false,
        }
    }
    Ok((found, access == TransactionAccess::LacksAcl))
}

/// One broker that does not answer must leave time to use the answers of the others.
fn halfway_to(deadline: Instant) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns for each look whether it shows a hold, and whether it may have missed one.
    fn play<const N: usize>(offsets: [Option<i64>; N]) -> [(usize, bool); N] {
        let (mut source, mut now) = (OpenTransactions::default(), Timestamp::default());
        offsets.map(|offset| {
            now = now + Duration::from_secs(10);
            source.observe(PartitionId::new("orders", 0), 1, offset, now);
            (source.holds(now).len(), source.gap.take().is_some())
        })
    }

    #[test]
    fn the_first_look_at_an_open_transaction_is_unknown_rather_than_absent() {
        assert_eq!(play([Some(7), Some(7), None]), [(0, true), (1, false), (0, false)]);
        assert_eq!(play([None, None]), [(0, false), (0, false)]);
    }

    #[test]
    fn an_offset_that_moves_is_no_hold() {
        assert_eq!(play([Some(7), Some(8), Some(9)]), [(0, true), (0, false), (0, false)]);
    }
}
