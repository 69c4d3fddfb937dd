//! One producer of partition 0 of `orders`, and its coordinator, as Kafka treats them.

use std::collections::{BTreeMap, BTreeSet};

use crate::kafka::{
    Error, KnownProducer, OpenTransaction, Partition, PartitionId, Result, TRANSACTION_STATE,
};

/// The transaction that the tests wish to abort begins here.
const START: i64 = 7;
/// Kafka's error INVALID_PRODUCER_EPOCH.
const FENCED: Error = Error::Failed(47);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// It hangs, and no coordinator knows its producer.
    Forgotten,
    /// It hangs, and its producer has gone on in a later epoch.
    OlderEpoch,
    /// It hangs, and its producer goes on in the same epoch.
    SameEpoch,
    /// It does not hang.
    Live,
}

/// Each takes away the evidence for one of the agent's checks, or the broker's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    HidesIdsSilently,
    OverstatesEpoch,
    HidesCoordinatorMoves,
    FencesNothing,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    /// The coordinator has added the partition to a transaction.
    Added,
    Written,
    /// The producer has committed, and the marker is on its way.
    Ending,
}

#[derive(Default)]
pub(super) struct Transactions {
    rng: fastrand::Rng,
    now: u64,
    next_step: u64,
    /// The longest time between two steps of the producer. At 0, it takes none.
    pub pace: u64,
    pub flaw: Option<Flaw>,
    /// The agent may not describe the transactional id.
    pub is_hidden: bool,
    /// The coordinator raises the epoch with each transaction, as from Kafka 4.0.
    bumps_epoch: bool,
    /// The producer's epoch at its coordinator.
    epoch: Option<i16>,
    stage: Stage,
    /// The partition's record of the producer.
    start: Option<i64>,
    partition_epoch: i16,
    sequence: i32,
    /// The open transaction has records that the producer will be told are committed.
    has_live_records: bool,
    /// Each change of the coordinator, with its time. Broker 2 is the first.
    moves: Vec<(u64, i32)>,
    /// By broker: how late it learns of a move.
    lags: [u64; 4],
    /// A marker lands this long after the agent has given up on it.
    pub marker_delay: Option<u64>,
    pub markers: usize,
    pub aborted_hanging: usize,
    pub aborted_live: usize,
}

impl Transactions {
    pub(super) fn new(origin: Origin, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_live = origin == Origin::Live;
        Self {
            bumps_epoch: origin != Origin::SameEpoch && rng.bool(),
            epoch: (origin != Origin::Forgotten).then_some(i16::from(origin == Origin::OlderEpoch)),
            stage: if is_live { Stage::Written } else { Stage::Idle },
            start: Some(START),
            has_live_records: is_live,
            rng,
            ..Self::default()
        }
    }

    /// The producer stands still until this time.
    pub(super) fn wake_at(&mut self, time: u64, pace: u64) {
        (self.next_step, self.pace) = (time, pace);
    }

    /// The coordinator moves between brokers 2 and 3, and broker 1 may learn of it very late.
    pub(super) fn move_coordinator(&mut self) {
        self.lags = [0, 40_000, 3_000, 3_000].map(|most| self.rng.u64(..=most));
        let mut time = 0;
        for broker in [3, 2].into_iter().cycle().take(self.rng.usize(1..4)) {
            time += self.rng.u64(1_000..10_000);
            self.moves.push((time, broker));
        }
    }

    pub(super) fn at(&mut self, now: u64) -> &mut Self {
        self.now = now;
        while self.pace > 0 && self.next_step <= now {
            self.step();
            self.next_step += self.rng.u64(1..=self.pace);
        }
        self
    }

    fn step(&mut self) {
        let Some(epoch) = &mut self.epoch else { return };
        self.stage = match self.stage {
            Stage::Idle => Stage::Added,
            Stage::Written if self.rng.bool() => {
                *epoch += i16::from(self.bumps_epoch);
                Stage::Ending
            }
            Stage::Added | Stage::Written => {
                self.sequence += 1;
                self.start.get_or_insert(START + i64::from(self.sequence));
                (self.partition_epoch, self.has_live_records) = (*epoch, true);
                Stage::Written
            }
            Stage::Ending => {
                (self.start, self.partition_epoch, self.has_live_records) = (None, *epoch, false);
                Stage::Idle
            }
        };
    }

    pub(super) fn open_at(&self, start: i64) -> Option<OpenTransaction> {
        (self.start == Some(start)).then_some(OpenTransaction {
            producer_id: 42,
            producer_epoch: self.partition_epoch,
            coordinator_epoch: -1,
            last_sequence: self.sequence,
        })
    }

    pub(super) fn write_marker(&mut self, marker: OpenTransaction) -> Result<()> {
        if marker.producer_epoch < self.partition_epoch && self.flaw != Some(Flaw::FencesNothing) {
            return Err(FENCED);
        }
        if self.start.take().is_some() {
            self.aborted_live += usize::from(self.has_live_records);
            self.aborted_hanging += usize::from(!self.has_live_records);
            self.has_live_records = false;
        }
        Ok(())
    }

    pub(super) fn seems_visible(&self) -> bool {
        !self.is_hidden || self.flaw == Some(Flaw::HidesIdsSilently)
    }

    fn coordinator(&self, seen_by: i32, earlier: u64) -> i32 {
        let time = self.now.saturating_sub(self.lags[seen_by as usize] + earlier);
        self.moves.iter().rev().find(|(at, _)| *at <= time).map_or(2, |(_, broker)| *broker)
    }

    pub(super) fn state_topic(&self, seen_by: i32) -> BTreeMap<PartitionId, Partition> {
        let (leader, replicas) = (Some(self.coordinator(seen_by, 0)), vec![2, 3]);
        let partition = Partition { leader, isr: replicas.clone(), replicas, offline: Vec::new() };
        BTreeMap::from([(PartitionId::new(TRANSACTION_STATE, 0), partition)])
    }

    pub(super) fn coordinated_by(&self, broker: i32) -> BTreeSet<i32> {
        let leads = self.coordinator(broker, 0) == broker;
        BTreeSet::from_iter((leads || self.flaw == Some(Flaw::HidesCoordinatorMoves)).then_some(0))
    }

    /// A new coordinator lists nothing for a moment, and reports no error.
    pub(super) fn known_to(&self, broker: i32) -> Option<KnownProducer> {
        let has_loaded = [0, 1_000].iter().all(|&ago| self.coordinator(broker, ago) == broker);
        let epoch = self.epoch.filter(|_| has_loaded && !self.is_hidden)?;
        let partition = (self.stage != Stage::Idle).then(|| PartitionId::new("orders", 0));
        Some(KnownProducer {
            transactional_id: "payments".into(),
            epoch: epoch + i16::from(self.flaw == Some(Flaw::OverstatesEpoch)),
            partitions: Vec::from_iter(partition),
        })
    }
}
