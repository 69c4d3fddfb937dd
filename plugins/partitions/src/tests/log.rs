//! One partition that rolls and deletes its segments as Kafka does.

use std::collections::VecDeque;

use super::*;
use crate::retention::evidence::{AHEAD, OLDEST, SIZE};

const WEEK: f64 = 7.0 * 86_400.0;

struct Segment {
    first: f64,
    largest: f64,
    written: f64,
    size: f64,
}

/// Times are seconds since the log was created.
pub(super) struct Log {
    topic: String,
    retention: f64,
    is_tiered: bool,
    segments: VecDeque<Segment>,
    now: f64,
    pub bytes_a_second: f64,
    /// The producer's clock is this far ahead.
    pub skew: f64,
    pub is_purging: bool,
    /// The first record of each segment has this timestamp, unlike the rest of its batch.
    pub first_stamp: Option<f64>,
}

impl Log {
    pub(super) fn new(bench: &mut Bench<Partitions>, topic: &str, retention: Duration) -> Self {
        bench.topic_setting(topic, "cleanup.policy", "delete");
        bench.topic_setting(topic, "retention.ms", retention.as_millis());
        bench.topic_setting(topic, "local.retention.ms", -2);
        bench.topic_setting(topic, "segment.bytes", GIB);
        bench.topic_setting(topic, "segment.ms", WEEK * 1e3);
        Self {
            topic: topic.into(),
            retention: retention.as_secs_f64(),
            is_tiered: false,
            segments: VecDeque::new(),
            now: 0.0,
            bytes_a_second: 5.0 * MIB,
            skew: 0.0,
            is_purging: true,
            first_stamp: None,
        }
    }

    /// Its retention becomes the local retention.
    pub(super) fn tiered(self, bench: &mut Bench<Partitions>) -> Self {
        bench.topic_setting(&self.topic, "remote.storage.enable", true);
        bench.topic_setting(&self.topic, "local.retention.ms", self.retention * 1e3);
        bench.topic_setting(&self.topic, "retention.ms", -1);
        Self { is_tiered: true, ..self }
    }

    /// Deletes every closed segment, as a limit on the size would.
    pub(super) fn trim(&mut self) {
        self.segments.drain(..self.segments.len() - 1);
    }

    pub(super) fn advance(&mut self, bench: &mut Bench<Partitions>, step: Duration) {
        self.now += step.as_secs_f64();
        let (now, bytes) = (self.now, self.bytes_a_second * step.as_secs_f64());
        let stamp = now + self.skew;
        match self.segments.back_mut() {
            _ if bytes == 0.0 => {}
            Some(last) if last.size + bytes <= GIB && stamp - last.first <= WEEK => {
                (last.largest, last.written) = (last.largest.max(stamp), now);
                last.size += bytes;
            }
            _ => self.segments.push_back(Segment {
                first: stamp,
                largest: stamp,
                written: now,
                size: bytes,
            }),
        }
        if self.is_purging && now % 300.0 == 0.0 {
            while self.segments.front().is_some_and(|it| now - it.largest > self.retention) {
                self.segments.pop_front();
            }
        }

        let labels = partition(&self.topic, 0);
        let size: f64 = self.segments.iter().map(|segment| segment.size).sum();
        let largest = self.segments.iter().map(|segment| segment.largest).fold(now, f64::max);
        bench.set(TOPIC_SIZE, topic_labels(&self.topic), size).set(SIZE, &labels, size);
        bench.set(AHEAD, &labels, largest - now);
        match self.segments.front() {
            None => bench.remove(OLDEST, labels),
            Some(_) if self.is_tiered && self.segments.len() == 1 => bench.set(OLDEST, labels, 0),
            Some(first) if self.is_tiered => bench.set(OLDEST, labels, now - first.written),
            Some(first) => {
                bench.set(OLDEST, labels, (now - self.first_stamp.unwrap_or(first.first)).max(0.0))
            }
        };
    }

    /// Runs rounds of 10 seconds, and returns the last.
    pub(super) fn run(&mut self, bench: &mut Bench<Partitions>, time: Duration) -> Outcome {
        let rounds = (0..time.as_secs() / 10).map(|_| {
            self.advance(bench, seconds(10));
            bench.step()
        });
        rounds.reduce(|_, last| last).unwrap()
    }
}
