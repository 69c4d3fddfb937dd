//! A simulated broker at Kafka's own scale: 1 GiB segments, 10 copier threads, a pass every 30 s.

use std::{collections::VecDeque, time::Duration};

use brokerguard_sdk::{
    ActionKind,
    testing::{Bench, Outcome},
};

use crate::TieredStorage;

pub(super) const MB: f64 = 1e6;
pub(super) const GIB: f64 = (1 << 30) as f64;
const ROUND: u64 = 10;
const THREADS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Store {
    /// At this many MB a second, for each thread.
    Takes(f64),
    Fails,
    /// With errors that Kafka does not count.
    FailsQuietly,
    Hangs,
    /// Kafka does not try.
    Skipped,
}

pub(super) const HEALTHY: Store = Store::Takes(100.0);

pub(super) struct Topic {
    name: String,
    /// MB a second, for each partition.
    pub ingest: f64,
    pub partitions: Vec<Partition>,
    pub transaction_since: Option<u64>,
}

pub(super) struct Partition {
    pub store: Store,
    active: f64,
    /// When each rolled, and its size.
    waiting: VecDeque<(u64, f64)>,
    /// The bytes sent, while it has a thread.
    sent: Option<f64>,
    progress_at: u64,
}

impl Topic {
    pub(super) fn set(&mut self, store: Store) {
        for partition in &mut self.partitions {
            partition.store = store;
        }
    }

    pub(super) fn not_uploaded(&self) -> f64 {
        let bytes =
            |each: &Partition| each.active + each.waiting.iter().map(|it| it.1).sum::<f64>();
        self.partitions.iter().map(bytes).sum()
    }

    /// As when tiering is switched on for an old topic.
    pub(super) fn inherit(&mut self, segments: usize) {
        for each in &mut self.partitions {
            each.waiting.extend(vec![(0, GIB); segments]);
        }
    }
}

pub(super) struct Broker {
    pub bench: Bench<TieredStorage>,
    pub topics: Vec<Topic>,
    /// MB a second.
    pub quota: Option<f64>,
    pub jmx_alone: bool,
    pub second: u64,
}

impl Broker {
    pub(super) fn new() -> Self {
        let second = 10 * 86_400;
        Self { bench: super::bench(), topics: Vec::new(), quota: None, jmx_alone: false, second }
    }

    /// With the topic `orders`, after an hour of health.
    pub(super) fn with(partitions: usize, ingest: f64) -> Self {
        let mut broker = Self::new();
        broker.add("orders", partitions, ingest);
        broker.stays_quiet(Duration::from_secs(3600));
        broker
    }

    pub(super) fn add(&mut self, name: &str, partitions: usize, ingest: f64) -> &mut Topic {
        let partition = |index| Partition {
            store: HEALTHY,
            active: GIB * index as f64 / partitions as f64,
            waiting: VecDeque::new(),
            sent: None,
            progress_at: self.second,
        };
        let partitions = (0..partitions).map(partition).collect();
        self.topics.push_mut(Topic {
            name: name.into(),
            ingest,
            partitions,
            transaction_since: None,
        })
    }

    pub(super) fn orders(&mut self) -> &mut Topic {
        &mut self.topics[0]
    }

    pub(super) fn run(&mut self, time: Duration) -> Outcome {
        (0..time.as_secs() / ROUND).map(|_| self.step()).last().unwrap()
    }

    #[track_caller]
    pub(super) fn stays_quiet(&mut self, time: Duration) {
        for _ in 0..time.as_secs() / ROUND {
            let outcome = self.step();
            assert!(outcome.is_quiet(), "{outcome:#?}");
        }
    }

    pub(super) fn threads(&self) -> usize {
        let grown = self.bench.in_force(ActionKind::ResizePool, [("pool", "copier")]);
        grown.map_or(THREADS, |threads| (threads as usize).min(THREADS * 2))
    }

    fn busy(&self) -> usize {
        self.topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .filter(|it| it.sent.is_some())
            .count()
    }

    fn step(&mut self) -> Outcome {
        self.second += ROUND;
        let (now, mut busy, threads) = (self.second, self.busy(), self.threads());
        let share = self.quota.map_or(f64::MAX, |quota| quota / busy.max(1) as f64);
        for topic in &mut self.topics {
            let (mut copied, mut requests, mut errors) = (0.0, 0, 0);
            for each in &mut topic.partitions {
                each.active += topic.ingest * MB * ROUND as f64;
                if each.active >= GIB || now.is_multiple_of(86_400) {
                    each.waiting.push_back((now, std::mem::take(&mut each.active)));
                }
                if let (Some(sent), Store::Takes(speed)) = (&mut each.sent, each.store) {
                    *sent += speed.min(share) * MB * ROUND as f64;
                    if let Some((_, bytes)) = each.waiting.pop_front_if(|(_, bytes)| bytes <= sent)
                    {
                        copied += bytes;
                        each.progress_at = now;
                        each.sent = (!each.waiting.is_empty()).then_some(0.0);
                        requests += u32::from(each.sent.is_some());
                        busy -= usize::from(each.sent.is_none());
                    }
                }
                let tries = each.store != Store::Skipped && topic.transaction_since.is_none();
                if each.waiting.is_empty() {
                    each.progress_at = now;
                } else if tries && each.sent.is_none() && busy < threads && now.is_multiple_of(30) {
                    requests += 1;
                    match each.store {
                        Store::Fails => errors += 1,
                        Store::FailsQuietly => {}
                        _ => (each.sent, busy) = (Some(0.0), busy + 1),
                    }
                }
            }
            let (name, bench) = (topic.name.as_str(), &mut self.bench);
            let copy = [("topic", name), ("operation", "copy")];
            bench.add(crate::IO, copy, copied).add(crate::REQUESTS, copy, requests);
            bench.add(crate::FAILED, copy, errors);
            let ingest = topic.ingest * MB * (ROUND as usize * topic.partitions.len()) as f64;
            bench.add("kafka.topic.io", [("topic", name), ("direction", "in")], ingest);
            topic.publish_lag(bench, now, self.jmx_alone);
        }
        self.publish_pool();
        self.bench.step()
    }

    fn publish_pool(&mut self) {
        let (busy, quota) = (self.busy(), self.quota.map(|quota| quota * MB));
        let (threads, bench) = (self.threads() as f64, &mut self.bench);
        bench.set("kafka.tiered.copier.idle", [], 1.0 - busy as f64 / threads);
        bench.set("kafka.tiered.copy.lag.estimated", [], self.jmx_alone);
        if let Some(quota) = quota {
            bench.set("kafka.tiered.copy.throttle_time", [], 11);
            let hung = self.topics[0].partitions[0].store == Store::Hangs;
            bench.set("kafka.tiered.copy.byte_rate", [], if hung { 0.0 } else { quota });
        }
        if !self.jmx_alone {
            bench.set("kafka.tiered.copier.threads", [], threads);
            bench.set("kafka.tiered.task.interval", [], 30);
            quota.map(|quota| bench.set("kafka.tiered.copy.quota", [], quota));
        }
    }
}

impl Topic {
    fn publish_lag(&self, bench: &mut Bench<TieredStorage>, now: u64, jmx_alone: bool) {
        let topic = [("topic", self.name.as_str())];
        let segments = || self.partitions.iter().flat_map(|each| &each.waiting);
        let stalls = self.partitions.iter().map(|each| now - each.progress_at);
        // An estimate sees only the topic's uploads.
        let waiting = self.partitions.iter().filter(|each| !each.waiting.is_empty());
        let uploads = waiting.clone().count() < self.partitions.len() && jmx_alone;
        let stall = if uploads { 0 } else { stalls.max().unwrap() };
        for (name, value) in [
            ("lag", segments().map(|each| each.1).sum()),
            ("lag.age", segments().map(|each| now - each.0).max().unwrap_or(0) as f64),
            ("backlog", segments().filter(|each| each.0 == 0).map(|each| each.1).sum()),
            ("stall", stall as f64),
            ("waiting", waiting.count() as f64),
            ("transaction.age", self.transaction_since.map_or(0, |since| now - since) as f64),
        ] {
            bench.set(&format!("kafka.tiered.copy.{name}"), topic, value);
        }
        let visible = if jmx_alone { &[][..] } else { &self.partitions };
        for (index, each) in visible.iter().enumerate() {
            let age = each.waiting.front().map_or(0, |(rolled, _)| now - rolled) as f64;
            let labels = [topic[0], ("partition", &index.to_string())];
            bench.set("kafka.tiered.partition.copy.lag.age", labels, age);
        }
    }
}
