//! The loop of rounds: collect, evaluate, hand to each sink, publish.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use super::{
    Published, Setup, Shared, Status,
    control::ReloadResult,
    process_metrics::ProcessMetrics,
    sinks::{Round, Sinks, history::agent_event},
};
use crate::{
    collect::Collector,
    config::Config,
    engine::{ActionResults, Engine, Outcome, RoundInput},
    model::{EventKind, SelfReport},
    policy::PolicySet,
};

/// A reload makes the next round start early, but at least this long after the last.
const SHORTEST_GAP: Duration = Duration::from_millis(500);

pub(super) enum Message {
    Reload(Box<Reload>),
    Stop,
}

/// It is applied as a whole, between two rounds.
pub(super) struct Reload {
    pub setup: Option<Setup>,
    pub policies: Option<PolicySet>,
    /// What is wrong with the config and the plugins. It replaces the last such report.
    pub report: SelfReport,
    /// For a `reload` command that waits until a round has used the new config.
    pub result: Option<ReloadResult>,
}

/// The rounds' thread owns all of this, so no lock spans a round.
pub(super) struct Rounds {
    pub shared: Arc<Shared>,
    config: Arc<Config>,
    collector: Collector,
    engine: Engine,
    sinks: Sinks,
    process: ProcessMetrics,
    reload_report: SelfReport,
    reload_result: Option<ReloadResult>,
}

impl Rounds {
    pub(super) fn new(
        shared: Arc<Shared>,
        collector: Collector,
        engine: Engine,
        sinks: Sinks,
    ) -> Self {
        Self {
            config: shared.last_round().config.clone(),
            shared,
            collector,
            engine,
            sinks,
            process: ProcessMetrics::default(),
            reload_report: SelfReport::default(),
            reload_result: None,
        }
    }

    pub(super) fn run(mut self, messages: &Receiver<Message>) {
        let mut number = 0;
        let mut due = Instant::now();
        let mut earliest = due;
        loop {
            match messages.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Message::Reload(reload)) => {
                    self.apply(*reload);
                    due = due.min(earliest.max(Instant::now()));
                }
                Err(RecvTimeoutError::Timeout) => {
                    let started = Instant::now();
                    number += 1;
                    self.round(number);
                    self.process.last_round = Some(started.elapsed());
                    earliest = Instant::now() + SHORTEST_GAP;
                    due = self.next_due(due);
                    due = self.collector.next_look().map_or(due, |it| due.min(it.max(earliest)));
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.sinks.history.end(&self.engine);
        for sink in self.sinks.all() {
            sink.stop();
        }
    }

    fn round(&mut self, number: u64) {
        self.sinks.cluster.begin_round(self.collector.client());
        let mut plan = self.engine.plan();
        plan.0.extend(self.sinks.recorders.demands());
        let mut snapshot = self.collector.collect(&plan, self.shared.clock.now());
        snapshot.stop_leases = self.sinks.stops.leases(snapshot.at);
        if number == 1 {
            snapshot.events.insert(0, agent_event(EventKind::AgentStart, snapshot.at));
        }
        let peer_events = self.sinks.cluster.complete(&mut snapshot);
        self.sinks.history.restore(&mut self.engine, &snapshot);

        let report = self.sinks.actions.report();
        let input = RoundInput {
            snapshot: &snapshot,
            self_report: self.self_report(),
            maintenance: self.sinks.alerts.maintenance(),
            actions: report.map_or(ActionResults::NotYet, ActionResults::Reported),
        };
        let outcome = self.engine.evaluate(&input);
        self.sinks.history.note_round(&self.engine, &snapshot);

        let round = Round {
            number,
            config: &self.config,
            snapshot: &snapshot,
            self_report: &input.self_report,
            maintenance: input.maintenance,
            outcome: &outcome,
            peer_events: &peer_events,
            store: self.engine.store(),
        };
        for sink in self.sinks.all() {
            sink.accept(&round);
        }
        self.publish(number, &input, outcome);
    }

    fn self_report(&mut self) -> SelfReport {
        let mut report = self.reload_report.clone();
        report.readings.extend(self.process.readings());
        for sink in self.sinks.all() {
            report.add(sink.self_report());
        }
        report
    }

    fn publish(&mut self, number: u64, input: &RoundInput, outcome: Outcome) {
        let store = self.engine.store();
        let mut status = Status::new(number, self.config.interval, input, outcome);
        status.overview = self.shared.last_round().status.overview.next(store);
        status.warnings.extend(self.sinks.export.warning());
        status.notes.extend(self.sinks.alerts.with_notifier(|notifier| notifier.no_route_note()));
        let published = Published { status, series: store.latest(), config: self.config.clone() };
        self.shared.published.send_replace(Arc::new(published));
        if let Some(result) = self.reload_result.take() {
            self.shared.reload_tickets.complete(result);
        }
    }

    /// A round that would already be over is skipped, so that rounds never pile up.
    fn next_due(&mut self, last_due: Instant) -> Instant {
        let mut due = last_due + self.config.interval;
        while due <= Instant::now() {
            due += self.config.interval;
            self.process.skipped_rounds += 1;
        }
        due
    }

    fn apply(&mut self, Reload { setup, policies, report, result }: Reload) {
        self.reload_report = report;
        self.reload_result = result.or(self.reload_result.take());
        if let Some(setup) = setup {
            for sink in self.sinks.all() {
                let Err(error) = sink.reconfigure(&setup) else { continue };
                let message = format!("the earlier settings stay in use: {error}");
                if let Some(result) = &mut self.reload_result {
                    result.reloaded.errors.push(message.clone());
                }
                self.reload_report.warnings.push(message);
            }
            self.collector.reconfigure(&setup.config, setup.catalog);
            self.engine.reconfigure(setup.config.interval, &setup.config.policies());
            self.config = Arc::new(setup.config);
        }
        if let Some(policies) = policies {
            self.engine.adopt(policies);
        }
    }
}
