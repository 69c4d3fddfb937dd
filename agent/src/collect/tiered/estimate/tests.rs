//! The estimate against a simulated topic, at Kafka's own scale: 1 GiB segments, a pass every 30 s.

use std::{collections::VecDeque, time::Duration};

use super::pending::{LogSize, PendingSegments, TopicSample};
use crate::{
    collect::tiered::{lag::CopyLag, settings::UploadDue},
    series::Timestamp,
};

const GIB: u64 = 1 << 30;
const HOUR: u64 = 3600;

#[derive(Clone, Copy, Default, PartialEq)]
enum Store {
    #[default]
    Works,
    Fails,
    Hangs,
    /// Kafka does not try.
    Skipped,
}

#[derive(Default)]
struct PartitionState {
    rate: u64,
    store: Store,
    active: u64,
    waiting: VecDeque<u64>,
    /// Uploaded and still local, each with the second at which it goes.
    kept: VecDeque<(u64, u64)>,
    uploading: bool,
    away: bool,
}

struct Topic {
    pending: PendingSegments,
    partitions: Vec<PartitionState>,
    due: UploadDue,
    second: u64,
    /// Other topics keep the copier from ever being idle.
    busy_broker: bool,
    random: fastrand::Rng,
}

impl Topic {
    /// Each partition takes that many MB a second.
    fn new(rates: &[u64]) -> Self {
        let partition =
            |rate| PartitionState { rate: rate * 1_000_000, ..PartitionState::default() };
        Self {
            pending: PendingSegments::default(),
            partitions: rates.iter().map(partition).collect(),
            due: UploadDue::Unknown,
            second: 0,
            busy_broker: false,
            random: fastrand::Rng::with_seed(7),
        }
    }

    fn set(&mut self, store: Store) {
        self.partitions.iter_mut().for_each(|partition| partition.store = store);
    }

    fn truth(&self) -> u64 {
        self.partitions.iter().flat_map(|partition| &partition.waiting).sum()
    }

    fn step(&mut self, readable: bool) -> Option<CopyLag> {
        self.second += 10;
        let (mut copied, mut requests, mut errors) = (false, 0, 0);
        for each in &mut self.partitions {
            each.active += self.random.u64(0..=each.rate * 20);
            if each.active >= GIB {
                each.active -= GIB;
                each.waiting.push_back(GIB);
            }
            let here = !each.away;
            let ended = each.uploading && each.store != Store::Hangs;
            if ended {
                each.uploading = false;
                each.kept.push_back((each.waiting.pop_front().unwrap(), self.second + HOUR));
                copied |= here;
            }
            let pass = ended || self.second.is_multiple_of(30);
            if pass && !each.uploading && !each.waiting.is_empty() && each.store != Store::Skipped {
                each.uploading = each.store != Store::Fails;
                requests += u64::from(here);
                errors += u64::from(here && !each.uploading);
            }
            if self.second.is_multiple_of(300) {
                each.kept.retain(|&(_, until)| until > self.second);
            }
        }
        let led = (0..).zip(&self.partitions).filter(|(_, each)| !each.away);
        let logs = led.map(|(index, each)| {
            let rolled = each.waiting.iter().chain(each.kept.iter().map(|(bytes, _)| bytes));
            let segments = rolled.clone().count() as u64 + 1;
            (index, LogSize { bytes: rolled.sum::<u64>() + each.active, segments })
        });
        self.pending.update(TopicSample {
            at: Timestamp::from_millis(self.second * 1000),
            logs: readable.then(|| logs.collect()),
            copied,
            requests,
            errors,
            copier_idle: !self.busy_broker && !self.partitions.iter().any(|each| each.uploading),
            due: self.due,
            task_interval: Duration::from_secs(30),
        })
    }

    fn run(&mut self, seconds: u64) -> CopyLag {
        (0..seconds / 10).map(|_| self.step(true).unwrap()).last().unwrap()
    }
}

#[test]
fn a_large_active_segment_is_no_lag() {
    let mut topic = Topic::new(&[1]);
    assert!((0..80).all(|_| topic.step(true) == Some(CopyLag::default())));
    assert!(topic.partitions[0].active > GIB / 2);
}

#[test]
fn the_estimate_follows_a_total_outage_to_its_end() {
    for store in [Store::Fails, Store::Hangs] {
        let mut topic = Topic::new(&[2, 5, 9]);
        topic.run(3 * HOUR);
        topic.set(store);
        let (lag, truth) = (topic.run(2 * HOUR), topic.truth());
        assert!(lag.bytes.abs_diff(truth) < truth / 10, "{lag:?} against {truth}");
        assert!(lag.stall.as_secs() > 2 * HOUR - 600 && lag.partitions == 3, "{lag:?}");

        topic.set(Store::Works);
        topic.partitions.iter_mut().for_each(|partition| partition.rate = 0);
        assert_eq!((topic.run(HOUR), topic.truth()), (CopyLag::default(), 0));
    }
}

#[test]
fn one_hung_partition_shows_while_the_others_upload() {
    let mut topic = Topic::new(&[5, 5, 5, 5]);
    topic.partitions[2].store = Store::Hangs;
    let (lag, truth) = (topic.run(HOUR), topic.truth());
    assert!(lag.bytes > truth * 2 / 3 && lag.bytes <= truth + GIB, "{lag:?} against {truth}");
}

#[test]
fn failures_show_a_segment_that_rolled_before_the_agent_started() {
    let mut topic = Topic::new(&[0]);
    topic.partitions[0].waiting.push_back(GIB);
    topic.set(Store::Fails);
    let lag = topic.run(HOUR);
    assert!(lag.bytes >= GIB / 2 && lag.age.as_secs() > HOUR - 60, "{lag:?}");
}

#[test]
fn ten_unsteady_days_leave_no_drift() {
    for busy_broker in [false, true] {
        let mut topic = Topic { busy_broker, ..Topic::new(&[1, 1, 3, 8]) };
        for _ in 0..10 * 24 * 360 {
            if topic.random.usize(..300) == 0 {
                topic.partitions[topic.random.usize(..4)].away ^= true;
            }
            let readable = topic.random.usize(..50) > 0;
            let lag = topic.step(readable).unwrap_or_default();
            assert!(lag.age.as_secs() <= 120, "{lag:?} at {}", topic.second);
        }
    }
}

#[test]
fn a_topic_that_kafka_does_not_try_lags_only_if_it_is_known_to_be_due() {
    let waiting = |due| {
        let mut topic = Topic { due, ..Topic::new(&[5]) };
        topic.set(Store::Skipped);
        topic.run(HOUR).age.as_secs()
    };
    assert!(waiting(UploadDue::Unknown) <= 90 && waiting(UploadDue::AtOnce) > HOUR - 600);
}

#[test]
fn an_upload_that_hung_before_the_agent_started_is_unknown_until_it_is_ruled_out() {
    let mut topic = Topic::new(&[5, 0]);
    topic.set(Store::Hangs);
    topic.run(HOUR);
    topic.partitions[0].rate = 0;
    topic.pending = PendingSegments::default();
    assert!((0..360).all(|_| topic.step(true).is_none()));

    topic.set(Store::Works);
    while topic.truth() > 0 {
        topic.step(true);
    }
    assert_eq!(topic.step(true), Some(CopyLag::default()));
}
