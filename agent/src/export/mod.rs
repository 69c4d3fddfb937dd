//! Pushes series and events over OTLP.
//!
//! A round is cut into batches, each batch is encoded as one request, and the requests wait in a
//! bounded queue until a sender has delivered them. So [`Exporter::push`] never waits for the
//! network, and every point ends up counted once: as sent, or as dropped for a reason.
//!
//! The queue outlasts a change of the destination, and a stop puts it on disk for the next run.

mod batch;
mod counters;
mod destination;
mod encode;
mod ended;
mod event;
mod outbox;
mod probe;
mod queue;
mod queue_file;
mod request;
mod resource;
mod sender;
mod stats;
mod transport;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

pub use destination::Destination;
use itertools::Itertools;
use opentelemetry::logs::LoggerProvider;
use opentelemetry_proto::tonic::metrics::v1::DataPointFlags;
use opentelemetry_sdk::{
    Resource,
    logs::{SdkLogger, SdkLoggerProvider},
};
pub use probe::probe;
pub use stats::metrics;
use tokio::runtime::Handle;

use self::{
    counters::Counters,
    destination::Target,
    encode::MetricEncoder,
    ended::{LastPoint, SeriesTracker},
    event::Event,
    outbox::Outbox,
    queue_file::{QueueFile, Restored},
    request::{Counts, SCOPE, Signal},
    sender::Sender,
    stats::{DropReason, ExportProblem, REMINDER_INTERVAL},
    transport::{CollectorClient, Transport},
};
use crate::{
    config::{Temporality, toml_file::Invalid},
    model::{ActionChange, AgentFault, AgentRule, Certificate, Node, Severity, Transition},
    series::{Kind, Labels, Reading, Sample},
};

const LOST_AT_RESTART: &str = "queued OTLP data was lost, because the agent's last run crashed or \
                               could not store its queue; see its log, and check state_dir";

/// Dropping it abandons whatever is still queued. [`Exporter::stop`] keeps that.
pub struct Exporter {
    destination: Destination,
    resource: Resource,
    metric_encoder: MetricEncoder,
    logger: SdkLogger,
    series: SeriesTracker,
    counters: Counters,
    outbox: Arc<Outbox>,
    senders: Vec<Sender>,
    file: Option<QueueFile>,
    runtime: Handle,
}

impl Exporter {
    /// Connects to nothing until there is something to send.
    pub fn start(destination: Destination, runtime: &Handle) -> Result<Self, Invalid> {
        let outbox = Arc::new(Outbox::new(destination.queue_size));
        let senders = load_clients(&destination.targets, runtime)?.into_iter();
        Ok(Self {
            senders: senders.map(|each| Sender::start(each, &outbox, runtime)).collect(),
            resource: resource::describe(&Node::default(), &destination.attributes),
            metric_encoder: MetricEncoder::new(destination.temporality),
            logger: SdkLoggerProvider::builder().build().logger(SCOPE),
            series: SeriesTracker::default(),
            counters: Counters::new(destination.temporality, precise_now()),
            outbox,
            destination,
            file: None,
            runtime: runtime.clone(),
        })
    }

    /// Queues what an earlier run left in `state_dir`, where this one's queue will go at its stop.
    /// Call it before the first push.
    pub fn resume(&mut self, state_dir: &Path) {
        let file = self.file.insert(QueueFile::new(state_dir));
        let mut restored = file.load().unwrap_or_else(|error| {
            let why = format!("the queued OTLP data in {} is lost: {error}", file.path.display());
            self.outbox.lose(Signal::Metrics, DropReason::Restart, 0, &why);
            Restored::default()
        });
        for queued in restored.requests {
            self.outbox.enqueue(queued);
        }
        for signal in Signal::ALL {
            let missing = *restored.missing.of(signal);
            if missing > 0 {
                self.outbox.lose(signal, DropReason::Restart, missing, LOST_AT_RESTART);
            }
        }
        self.drop_unsent_signals();
    }

    /// What is queued goes to the new destination. After an error, nothing has changed.
    pub fn reconfigure(&mut self, destination: Destination) -> Result<(), Invalid> {
        if destination.targets != self.destination.targets {
            let clients = load_clients(&destination.targets, &self.runtime)?;
            self.senders.clear();
            let start = |client| Sender::start(client, &self.outbox, &self.runtime);
            self.senders = clients.into_iter().map(start).collect();
        }
        if destination.temporality != self.destination.temporality {
            self.metric_encoder = MetricEncoder::new(destination.temporality);
            self.series = SeriesTracker::default();
            self.counters = Counters::new(destination.temporality, precise_now());
        }
        self.destination = destination;
        self.drop_unsent_signals();
        self.outbox.set_limit(self.destination.queue_size);
        Ok(())
    }

    /// Queues one round, stamped with the present time. `samples` come sorted by name.
    pub fn push<'a>(
        &mut self,
        node: &Node,
        samples: impl Iterator<Item = Sample<'a>>,
        transitions: &[Transition],
    ) {
        let now = precise_now();
        let has_backlog = self.outbox.waiting() != Counts::default();
        for sender in &self.senders {
            sender.reload_credentials(&self.outbox, &self.runtime);
        }
        let resource = resource::describe(node, &self.destination.attributes);
        if resource != self.resource {
            // No point has been recorded in this round, so every series of the old resource ends.
            self.push_end_markers(now);
            self.resource = resource;
            self.counters.reset();
        }

        self.push_events(transitions.iter().map(Event::from));
        if self.sends(Signal::Metrics) {
            self.push_points(samples, now);
            self.push_end_markers(now);
        }
        if let Some(file) = &mut self.file {
            file.note(if has_backlog { self.outbox.waiting() } else { Counts::default() });
        }
    }

    fn push_points<'a>(&mut self, samples: impl Iterator<Item = Sample<'a>>, now: SystemTime) {
        self.counters.round(now, |counters| {
            batch::points(samples.map(|sample| counters.point(sample)), |batch| {
                let valid = batch::valid_points(batch);
                for point in &valid {
                    self.series.record(point);
                }
                let no_flags = DataPointFlags::DoNotUse;
                let request = self.metric_encoder.encode(&valid, &self.resource, now, no_flags);
                self.outbox.add(Signal::Metrics, batch.len(), request);
            });
        });
    }

    /// Repeats the last point of each ended series, with the flag "no recorded value". It keeps its
    /// number, so that a backend which ignores the flag sees no false zero. A delta needs no end.
    fn push_end_markers(&mut self, now: SystemTime) {
        let mut ended = self.series.end_round();
        if self.destination.temporality == Temporality::Delta {
            ended.retain(|last| last.point().metric.kind != Kind::Counter);
        }
        if self.sends(Signal::Metrics) {
            batch::points(ended.iter().map(LastPoint::point), |batch| {
                let flags = DataPointFlags::NoRecordedValueMask;
                let request = self.metric_encoder.encode(batch, &self.resource, now, flags);
                self.outbox.add(Signal::Metrics, batch.len(), request);
            });
        }
    }

    /// Queues the changes of the round that was pushed last.
    pub fn push_actions(&mut self, changes: &[ActionChange]) {
        self.push_events(changes.iter().map(Event::from));
    }

    fn push_events(&mut self, events: impl Iterator<Item = Event>) {
        if self.sends(Signal::Events) {
            let mut events: Vec<_> = events.collect();
            events.sort_by_key(|event| std::cmp::Reverse(event.severity));
            let now = precise_now();
            for events in batch::events(&events) {
                let request = event::encode(events, &self.logger, &self.resource, now);
                self.outbox.add(Signal::Events, events.len(), request);
            }
        }
    }

    /// The series of [`metrics`]. Counters give their increase since the last call.
    pub fn readings(&self) -> Vec<Reading> {
        self.outbox.readings()
    }

    /// What keeps data from the collector, and how to fix it.
    pub fn problem(&self) -> Option<String> {
        self.outbox.problem(Instant::now(), REMINDER_INTERVAL).map(|problem| problem.message)
    }

    /// A loss counts for two rounds, so that only losses which go on outlast the rule's hold.
    pub fn fault(&self, interval: Duration) -> Option<AgentFault> {
        let ExportProblem { cause, message } = self.outbox.problem(Instant::now(), interval * 2)?;
        Some(AgentFault {
            rule: AgentRule::ExportFailing,
            labels: Labels::default(),
            severity: Severity::Warning,
            cause: Some(cause.into()),
            summary: message,
            advice: "Dashboards and fleet rules get this node's data late, or not at all. The \
                     agent keeps trying. It still checks the node and sends its own alerts."
                .into(),
        })
    }

    pub fn certificates(&self) -> Vec<Certificate> {
        let all = self.senders.iter().flat_map(Sender::certificates);
        all.sorted_by(|a, b| a.name.cmp(&b.name)).dedup().collect()
    }

    /// Blocks until the queue is empty, or for `grace`. Call it outside the runtime's thread.
    pub fn finish(&self, grace: Duration) {
        for sender in &self.senders {
            sender.retry_now.notify_one();
        }
        self.outbox.wait_until_empty(grace);
    }

    /// Delivers what it can within `grace`, and stores the rest for the next run.
    pub fn stop(mut self, grace: Duration) {
        self.finish(grace);
        self.senders.clear();
        let Some(file) = &mut self.file else { return };
        let requests = self.outbox.contents();
        // The next run counts the losses that no round of this one has shown.
        let mut waiting = self.outbox.unreported_drops();
        let mut left = 0;
        for queued in &requests {
            *waiting.of(queued.request.category.signal()) += queued.request.items;
            left += queued.request.items;
        }
        if let Err(error) = file.save(waiting, &requests) {
            let cause = format!("{} cannot be written: {error}", file.path.display());
            tracing::warn!("{left} points and events are lost, because {cause}");
        } else if left > 0 {
            tracing::info!("{left} points and events are stored for the next run to export");
        }
    }

    fn drop_unsent_signals(&self) {
        for signal in Signal::ALL {
            if !self.sends(signal) {
                self.outbox.switch_off(signal);
            }
        }
    }

    fn sends(&self, signal: Signal) -> bool {
        self.destination.targets.iter().any(|target| target.signal == signal)
    }
}

fn load_clients(targets: &[Target], runtime: &Handle) -> Result<Vec<CollectorClient>, Invalid> {
    let _context = runtime.enter();
    targets.iter().map(|target| Transport::load(target, None)).collect()
}

/// `WallTime` has only milliseconds, and a point must end after its start even within one.
#[allow(clippy::disallowed_methods)]
fn precise_now() -> SystemTime {
    SystemTime::now()
}

#[cfg(test)]
mod tests;
