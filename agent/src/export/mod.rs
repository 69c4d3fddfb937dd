//! Pushes series and events over OTLP.
//!
//! A round is cut into batches, each batch is encoded as one request, and the requests wait in a
//! bounded queue until a sender has delivered them. So [`Exporter::push`] never waits for the
//! network, and every point ends up counted once: as sent, or as dropped for a reason.

mod batch;
mod counters;
mod destination;
mod encode;
mod event;
mod ledger;
mod outbox;
mod probe;
mod queue;
mod request;
mod resource;
mod sender;
mod transport;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

pub use destination::Destination;
pub use ledger::metrics;
pub use probe::probe;
use tokio::runtime::Handle;

use self::{
    counters::Counters, encode::Encoder, event::Event, outbox::Outbox, request::Signal,
    sender::Sender,
};
use crate::{
    config::toml_file::Invalid,
    model::{ActionChange, Certificate, Node, Transition},
    series::{Reading, Sample},
};

/// Dropping it abandons whatever is still queued.
pub struct Exporter {
    destination: Destination,
    encoder: Encoder,
    counters: Counters,
    outbox: Arc<Outbox>,
    senders: Vec<Sender>,
}

impl Exporter {
    /// Connects to nothing until there is something to send.
    pub fn start(destination: Destination, runtime: &Handle) -> Result<Self, Invalid> {
        let outbox = Arc::new(Outbox::new(destination.queue_size));
        let resource = resource::describe(&Node::default(), &destination.attributes);
        let senders = destination.targets.iter().map(|to| Sender::start(to, &outbox, runtime));
        Ok(Self {
            senders: senders.collect::<Result<_, _>>()?,
            encoder: Encoder::new(resource, destination.temporality)
                .map_err(|error| Invalid::new("otlp", error))?,
            counters: Counters::new(destination.temporality, SystemTime::now()),
            outbox,
            destination,
        })
    }

    /// Queues one round, stamped with the present time. `samples` come sorted by name.
    pub fn push<'a>(
        &mut self,
        node: &Node,
        samples: impl Iterator<Item = Sample<'a>>,
        transitions: &[Transition],
    ) {
        let now = SystemTime::now();
        self.senders.iter_mut().for_each(Sender::reload_credentials);
        let resource = resource::describe(node, &self.destination.attributes);
        if resource != *self.encoder.resource() {
            self.encoder.set_resource(resource);
            self.counters.start_anew();
        }

        self.push_events(transitions.iter().map(Event::from));
        if self.sends(Signal::Metrics) {
            self.counters.round(now, |counters| {
                batch::points(samples.map(|sample| counters.point(sample)), |batch| {
                    self.outbox.add(Signal::Metrics, batch.len(), self.encoder.points(batch, now));
                });
            });
            self.encoder.end_round();
        }
    }

    /// Queues the changes of the round that was pushed last.
    pub fn push_actions(&mut self, changes: &[ActionChange]) {
        self.push_events(changes.iter().map(Event::from));
    }

    fn push_events(&mut self, events: impl Iterator<Item = Event>) {
        if self.sends(Signal::Events) {
            let events: Vec<_> = events.collect();
            let now = SystemTime::now();
            for events in batch::events(&events) {
                self.outbox.add(Signal::Events, events.len(), self.encoder.events(events, now));
            }
        }
    }

    /// The series of [`metrics`]. Counters give their increase since the last call.
    pub fn readings(&self) -> Vec<Reading> {
        self.outbox.readings()
    }

    /// What keeps data from the collector, and how to mend it.
    pub fn problem(&self) -> Option<String> {
        self.outbox.problem(Instant::now())
    }

    pub fn certificates(&self) -> Vec<Certificate> {
        let mut all: Vec<_> = self.senders.iter().flat_map(Sender::certificates).cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all.dedup();
        all
    }

    /// Blocks until the queue is empty, or for `grace`. Call it outside the runtime's thread.
    pub fn finish(&self, grace: Duration) {
        self.senders.iter().for_each(Sender::hurry);
        let left = self.outbox.wait_until_empty(grace);
        if left > 0 {
            tracing::warn!("OTLP export stops with {left} points and events not delivered");
        }
    }

    fn sends(&self, signal: Signal) -> bool {
        self.destination.targets.iter().any(|target| target.signal == signal)
    }
}

#[cfg(test)]
mod tests;
