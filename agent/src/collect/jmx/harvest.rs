//! What one round reads of JMX, and in which order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use brokerguard_jmx::{Error, ObjectName};

use super::{
    RUNNING,
    feed::{self, Feeds},
    link::Link,
    pass::{Pass, Yield},
    reader::{Loss, Reader, Troubled},
};
use crate::{
    collect::{
        Readings, Wanted,
        budget::Cuts,
        catalog::{Catalog, Entry, Source},
    },
    model::Node,
    series::{Reading, Scope, Timestamp},
};

pub(in crate::collect) struct Request<'a> {
    pub at: Timestamp,
    pub catalog: &'a Catalog,
    pub wanted: &'a Wanted,
    pub allowance: Duration,
}

pub(in crate::collect) struct Harvest {
    pub readings: Readings,
    pub cuts: Cuts,
    pub losses: Vec<Loss>,
    pub warnings: Vec<String>,
    missing: BTreeSet<ObjectName>,
    reader: Reader,
}

/// What the harvest is taken from.
pub(super) struct Field<'a> {
    pub link: &'a mut Link,
    pub feeds: &'a mut Feeds,
    pub troubled: &'a mut Troubled,
    pub request: &'a Request<'a>,
    pub node: &'a Node,
}

impl<'a> Request<'a> {
    /// Those that every round reads. The others cost nothing, not even a listing, until needed.
    pub(super) fn steady(&self) -> impl Iterator<Item = &'a Arc<Entry>> {
        self.entries().filter(|entry| entry.only_if.is_none() && !entry.fallback)
    }

    fn entries(&self) -> impl Iterator<Item = &'a Arc<Entry>> {
        let entries = self.catalog.entries().filter(|entry| entry.source == Source::Jmx);
        entries.filter(|entry| self.wanted.contains(&entry.metric.name))
    }
}

impl Harvest {
    pub(super) fn new(allowance: Duration) -> Self {
        let (readings, cuts, losses, warnings, missing) = Default::default();
        Self { readings, cuts, losses, warnings, missing, reader: Reader::new(allowance) }
    }

    pub(in crate::collect) fn reads(&self) -> usize {
        self.reader.reads
    }

    /// Health comes first, in case time runs out.
    pub(super) fn gather(&mut self, mut field: Field) -> Result<(), Error> {
        let request = field.request;
        // An operator's attribute may block or be missing, so it shares no call with ours.
        let is_health = |it: &&Arc<Entry>| it.metric.scope == Scope::Broker && it.is_built_in();
        let (health, mut detail): (Vec<_>, Vec<_>) = request.steady().partition(is_health);
        field.link.expect_reads();
        self.read_together(&mut field, &health)?;
        for entry in request.entries().filter(|entry| entry.only_if.is_some()) {
            match closed_gate(entry, &self.readings) {
                Some(reading) => self.readings.extend([reading]),
                None => self.read(&mut field, entry)?,
            }
        }
        detail.sort_by_key(|entry| entry.metric.scope);
        detail.into_iter().try_for_each(|entry| self.read(&mut field, entry))?;

        let state = self.readings.value("kafka.broker.state");
        let stopping = field.node.broker && state != Some(RUNNING);
        self.warnings.extend(lacks(&self.missing).filter(|_| field.link.jvm.settled && !stopping));
        Ok(())
    }

    /// Reads what the Kafka listener has not given.
    pub(super) fn fill_in(&mut self, mut field: Field) -> Result<(), Error> {
        for entry in field.request.entries().filter(|entry| entry.fallback) {
            if self.readings.get(&entry.metric.name).is_none() {
                self.read(&mut field, entry)?;
            }
        }
        self.warnings.extend(field.troubled.warnings());
        Ok(())
    }

    /// In one exchange, and each bean once however many series it feeds.
    fn read_together(&mut self, field: &mut Field, entries: &[&Arc<Entry>]) -> Result<(), Error> {
        let mut feeds = BTreeMap::from_iter(field.feeds.iter_mut());
        let chosen = entries.iter().filter_map(|entry| feeds.remove(&entry.metric.name));
        let mut passes =
            Vec::from_iter(chosen.map(|feed| Pass::new(feed, field.node, field.request.wanted)));
        let asks = Vec::from_iter(passes.iter_mut().flat_map(Pass::asks));
        let answers = self.reader.read_merged(&mut field.link.session, field.troubled, &asks)?;
        let mut answers = answers.into_iter();
        passes.into_iter().for_each(|pass| self.add(pass.settle(&mut answers)));
        Ok(())
    }

    fn read(&mut self, field: &mut Field, entry: &Arc<Entry>) -> Result<(), Error> {
        let (name, at) = (&entry.metric.name, field.request.at);
        if !field.feeds.contains_key(name) {
            feed::watch(field.feeds, entry);
            field.link.follow(field.feeds)?;
        }
        let Some(feed) = field.feeds.get_mut(name) else { return Ok(()) };
        let counts = self.readings.replica_counts();
        if let Some(reading) = feed.kept(at, counts) {
            self.readings.extend([reading]);
            return Ok(());
        }
        let mut pass = Pass::new(feed, field.node, field.request.wanted);
        let asks = Vec::from_iter(pass.asks());
        let answers = self.reader.read(&mut field.link.session, field.troubled, &asks)?;
        let done = pass.settle(&mut answers.into_iter());
        feed.keep(&done.reading, at, counts);
        self.add(done);
        Ok(())
    }

    fn add(&mut self, done: Yield) {
        self.cuts.extend((done.cut > 0).then(|| (done.reading.metric.name.clone(), done.cut)));
        self.readings.extend([done.reading]);
        self.losses.extend(done.losses);
        self.warnings.extend(done.warning);
        self.missing.extend(done.missing);
    }
}

/// The reading of a series whose gate is not open: absent, or unreadable if the gate is.
fn closed_gate(entry: &Entry, readings: &Readings) -> Option<Reading> {
    match readings.all(entry.only_if.as_ref()?) {
        None => Some(Reading::unreadable(&entry.metric)),
        Some(gate) if gate.iter().any(|&(_, value)| value > 0.0) => None,
        Some(_) => Some(Reading::complete(&entry.metric, [])),
    }
}

fn lacks(missing: &BTreeSet<ObjectName>) -> Option<String> {
    let others = match missing.len() {
        1 => String::new(),
        count => format!(" and {} more", count.saturating_sub(1)),
    };
    Some(format!(
        "the node lacks the bean {}{others}, so some series are unreadable; check its metrics.jmx.exclude and metric.reporters",
        missing.first()?.as_str()
    ))
}
