//! Three to seven brokers in three racks, with their partitions and their quorum.

use std::{collections::BTreeSet, ops::RangeInclusive};

use crate::{
    kafka::{Partition, PartitionId, Quorum, QuorumMember},
    restart::{
        Answer, BrokerFacts, Facts, Gate, Replica, decide, quorum::QuorumFacts, right::Rights,
        stop::Question,
    },
    series::WallTime,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum BrokerState {
    #[default]
    InSync,
    /// It answers nothing, but the ISR lists it until its session ends.
    Down { listed_until: u64 },
    /// It answers and votes, and is in no ISR.
    CatchingUp,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Broker {
    pub state: BrokerState,
    /// Since when it has not been in sync.
    pub away_since: Option<u64>,
    /// When it last went down.
    pub voted_until: u64,
    /// It went down under a right that had passed the check.
    pub is_planned: bool,
}

pub(super) struct Cluster {
    brokers: Vec<Broker>,
    /// The first so many nodes vote. None does under ZooKeeper.
    voters: i32,
    /// The replicas and the min ISR of each.
    partitions: Vec<(Vec<i32>, usize)>,
}

impl Cluster {
    pub(super) fn random(rng: &mut fastrand::Rng) -> Self {
        let count = rng.i32(3..=7);
        let voters = [0, 1, 2, 3, 3, 5][rng.usize(..6)].min(count);
        let partition = |_| {
            let (factor, min_isr) =
                [(1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (3, 2), (4, 2)][rng.usize(..8)];
            let mut replicas = Vec::from_iter(1..=count);
            // Neighbours are in different racks.
            replicas.rotate_left(rng.usize(..count as usize));
            if rng.u8(..4) == 0 {
                rng.shuffle(&mut replicas);
            }
            replicas.truncate(factor);
            (replicas, min_isr)
        };
        let partitions = (0..count - 2).map(partition).collect();
        Self { brokers: vec![Broker::default(); count as usize], voters, partitions }
    }

    pub(super) fn ids(&self) -> RangeInclusive<i32> {
        1..=self.brokers.len() as i32
    }

    pub(super) fn broker(&self, id: i32) -> &Broker {
        &self.brokers[id as usize - 1]
    }

    pub(super) fn stop(&mut self, id: i32, now: u64, is_planned: bool, session: u64) {
        let broker = &mut self.brokers[id as usize - 1];
        let listed_until = match broker.state {
            BrokerState::InSync => now + session,
            BrokerState::CatchingUp => now,
            BrokerState::Down { .. } => return,
        };
        broker.state = BrokerState::Down { listed_until };
        broker.away_since.get_or_insert(now);
        (broker.voted_until, broker.is_planned) = (now, is_planned);
    }

    /// Most brokers that are away come one step nearer to being in sync.
    pub(super) fn recover(&mut self, rng: &mut fastrand::Rng) {
        for broker in self.brokers.iter_mut().filter(|_| rng.u8(..4) > 0) {
            match broker.state {
                BrokerState::Down { .. } => broker.state = BrokerState::CatchingUp,
                BrokerState::CatchingUp | BrokerState::InSync => *broker = Broker::default(),
            }
        }
    }

    pub(super) fn heal(&mut self) {
        self.brokers.fill(Broker::default());
    }

    pub(super) fn forget_permits(&mut self) {
        self.brokers.iter_mut().for_each(|broker| broker.is_planned = false);
    }

    /// What would break if `leaving` went too. With `may_never_spare`, what needs every one of its
    /// members may lose those of `leaving`, but no other.
    pub(super) fn harm(
        &self,
        leaving: &BTreeSet<i32>,
        gone: &BTreeSet<i32>,
        without_vote: &BTreeSet<i32>,
        may_never_spare: bool,
    ) -> Option<String> {
        let is_harmed = |members: &[i32], needed: usize, gone: &BTreeSet<i32>| {
            let staying = members.iter().filter(|id| !leaving.contains(id));
            let left = staying.clone().filter(|id| !gone.contains(id)).count();
            let staying = staying.count();
            staying < members.len() && left < needed && (left < staying || !may_never_spare)
        };
        let voters = Vec::from_iter(1..=self.voters);
        if is_harmed(&voters, voters.len() / 2 + 1, without_vote) {
            return Some(format!("the quorum {voters:?} has no majority"));
        }
        let harmed =
            self.partitions.iter().find(|(replicas, min_isr)| is_harmed(replicas, *min_isr, gone));
        harmed.map(|(replicas, min_isr)| format!("{replicas:?} is under its min ISR of {min_isr}"))
    }

    /// The real check, on what the cluster shows at this moment.
    pub(super) fn answer(
        &self,
        gate: &Gate,
        leaving: BTreeSet<i32>,
        rights: &Rights,
        now: u64,
    ) -> Answer {
        let answers = |id: &i32| !matches!(self.broker(*id).state, BrokerState::Down { .. });
        let is_listed = |id: &i32| match self.broker(*id).state {
            BrokerState::InSync => true,
            BrokerState::Down { listed_until } => now < listed_until,
            BrokerState::CatchingUp => false,
        };
        let mut broker = BrokerFacts { registered: true, ..BrokerFacts::default() };
        for (index, (replicas, min_isr)) in (0..).zip(&self.partitions) {
            if replicas.iter().any(|id| leaving.contains(id)) {
                let isr = Vec::from_iter(replicas.iter().copied().filter(is_listed));
                broker.peers.extend(isr.iter().copied().filter(answers).map(|id| (id, Some(1))));
                let (leader, replicas) = (isr.first().copied(), replicas.clone());
                let partition = Partition { leader, replicas, isr, offline: Vec::new() };
                let (id, min_isr) = (PartitionId::new("orders", index), *min_isr);
                broker.replicas.push(Replica {
                    id,
                    partition,
                    min_isr,
                    topic_sets_min_isr: true,
                    is_new: false,
                });
            }
        }

        let mut quorum = None;
        if self.voters > 0 {
            let Some(leader) = (1..=self.voters).find(answers) else {
                return Answer::unknown("no controller answers");
            };
            let voters = (1..=self.voters).map(|id| {
                let fetched = if answers(&id) { now + 500 } else { self.broker(id).voted_until };
                let at = Some(WallTime::from_millis(fetched));
                QuorumMember { id, end_offset: None, last_fetch: at, last_caught_up: at }
            });
            let latest = Quorum {
                leader,
                high_watermark: 0,
                voters: voters.collect(),
                observers: Vec::new(),
            };
            let asked_at = Some(WallTime::from_millis(now));
            quorum =
                Some(QuorumFacts { latest, asked_at, high_watermark: 0, applied_offset: None });
        }
        let id = leaving.first().copied().unwrap_or(-1);
        let facts = Facts { id, leaving, is_from_others: true, quorum, broker: Some(broker) };
        let is_for_a_right = matches!(gate, Gate::SafeToStop { .. });
        decide::answer(&facts, &Question { gate, rights, loads: None, is_for_a_right })
    }
}
