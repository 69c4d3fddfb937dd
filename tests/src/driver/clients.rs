//! Producers and consumers.

use std::{
    fmt::Display,
    sync::{Arc, Weak},
    time::Duration,
};

use super::Driver;
use crate::conversation::{Conversation, Request};

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// They do not compress.
    Random,
    Zeros,
    /// Random `a` to `d`, on which gzip works hardest.
    Letters,
}

/// A bare topic name converts to 100 random records a second, of 1,000 bytes each, dealt to the
/// partitions in turn.
#[must_use]
#[derive(Clone, Debug)]
pub struct Producer(Request);

impl Producer {
    pub fn to(topic: &str) -> Self {
        let producer = Self(Request::new("producer").with("topic", topic));
        producer.rate(100).size(1000).values(Values::Random)
    }

    /// Records a second, in the background.
    pub fn rate(self, records: u32) -> Self {
        Self(self.0.with("rate", records))
    }

    /// In the background, it idles after this many records.
    pub fn at_most(self, records: u32) -> Self {
        Self(self.0.with("most", records))
    }

    pub fn size(self, bytes: usize) -> Self {
        Self(self.0.with("size", bytes))
    }

    pub fn values(self, values: Values) -> Self {
        Self(self.0.with("values", format_args!("{values:?}")))
    }

    pub fn partition(self, partition: u32) -> Self {
        Self(self.0.with("partition", partition))
    }

    pub fn key(self, key: &str) -> Self {
        Self(self.0.with("key", key))
    }

    /// Its records are dated that far into the future.
    pub fn clock_ahead(self, by: Duration) -> Self {
        Self(self.0.with("seconds-ahead", by.as_secs()))
    }

    /// It keeps the times for [`Background::take_p99`].
    pub fn timed(self) -> Self {
        Self(self.0.with("timed", true))
    }

    pub fn client_id(self, id: &str) -> Self {
        self.set("client.id", id)
    }

    /// Any setting of Kafka's producer.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        Self(self.0.with(&format!("config.{key}"), value))
    }
}

impl From<&str> for Producer {
    fn from(topic: &str) -> Self {
        Self::to(topic)
    }
}

/// A member of a classic group, which reads from the start and commits after every poll.
#[must_use]
#[derive(Clone, Debug)]
pub struct Consumer(Request);

impl Consumer {
    pub fn new(group: &str, topic: &str) -> Self {
        Self(Request::new("consumer").with("topic", topic)).set("group.id", group).rate(1_000_000)
    }

    /// Records a second, at most.
    pub fn rate(self, records: u32) -> Self {
        Self(self.0.with("rate", records))
    }

    /// It takes this long over the records of each poll.
    pub fn works_for(self, time: Duration) -> Self {
        Self(self.0.with("work-ms", time.as_millis()))
    }

    /// The group protocol that Kafka 4.0 brought.
    pub fn kip_848(self) -> Self {
        self.set("group.protocol", "consumer")
    }

    /// Any setting of Kafka's consumer.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        Self(self.0.with(&format!("config.{key}"), value))
    }
}

impl Driver {
    /// Sends exactly that many records at full speed, and returns once all are acknowledged.
    pub fn produce(&self, producer: impl Into<Producer>, records: usize) {
        let client = self.client(producer.into().0);
        client.send(records);
        client.stop();
    }

    pub fn start_producer(&self, producer: impl Into<Producer>) -> Background {
        self.client(producer.into().0).running()
    }

    pub fn start_consumer(&self, consumer: Consumer) -> Background {
        self.client(consumer.0).running()
    }

    /// An exactly-once application. It copies each poll to `topic` in one transaction, which also
    /// commits the offsets and stays open for [`Consumer::works_for`]. Run one for each topic.
    pub fn start_copier(&self, consumer: Consumer, topic: &str) -> Background {
        self.client(consumer.0.with("copy-to", topic)).running()
    }

    /// Sends that many records in a transaction, and leaves it open for up to 15 minutes.
    pub fn open_transaction(&self, producer: impl Into<Producer>, records: usize) -> Transaction {
        let producer = producer.into().set("transactional.id", fastrand::u64(..));
        let client = self.client(producer.set("transaction.timeout.ms", 900_000).0);
        client.send(records);
        Transaction(client)
    }

    pub(super) fn client(&self, request: Request) -> Background {
        Background { id: self.jvm.ask(request), jvm: Arc::downgrade(&self.jvm) }
    }
}

/// A running producer or consumer. It ends when dropped.
#[must_use]
pub struct Background {
    id: String,
    jvm: Weak<Conversation>,
}

impl Background {
    /// Acknowledged, or consumed and committed.
    pub fn records(&self) -> u64 {
        self.ask(self.request("records")).parse().expect("a count")
    }

    /// Records that could not be sent, or polls and commits that failed.
    pub fn errors(&self) -> u64 {
        self.ask(self.request("errors")).parse().expect("a count")
    }

    /// Whether a broker has told this producer to wait, within the last 30 to 60 seconds.
    pub fn is_throttled(&self) -> bool {
        self.ask(self.request("throttled")) == "true"
    }

    /// The 99th percentile of the time to an acknowledgement, among those since the last call.
    pub fn take_p99(&self) -> Option<Duration> {
        self.ask(self.request("p99")).parse().ok().map(Duration::from_micros)
    }

    pub fn set_rate(&self, records: u32) {
        self.ask(self.request("rate").with("rate", records));
    }

    /// [`Self::records`] stands still once this returns. A consumer stays in its group.
    pub fn pause(&self) {
        self.ask(self.request("pause"));
    }

    pub fn resume(&self) {
        self.ask(self.request("resume"));
    }

    /// Finishes what is under way, leaves the group, and returns [`Self::records`].
    pub fn stop(self) -> u64 {
        self.ask(self.request("stop"));
        self.records()
    }

    pub(super) fn running(self) -> Self {
        self.ask(self.request("run"));
        self
    }

    fn send(&self, records: usize) {
        self.ask(self.request("send").with("records", records));
    }

    fn request(&self, verb: &str) -> Request {
        Request::new(verb).with("client", &self.id)
    }

    fn ask(&self, request: Request) -> String {
        self.jvm.upgrade().expect("the client's cluster").ask(request)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(jvm) = self.jvm.upgrade() {
            let _ = jvm.try_ask(&self.request("abandon"));
        }
    }
}

#[must_use]
pub struct Transaction(Background);

impl Transaction {
    pub fn commit(self) {
        self.0.ask(self.0.request("commit-transaction"));
    }
}
