//! The loop that reads, judges and exports.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use tokio::runtime::Handle;

use super::{
    Setup, Shared, Status, control::Receipt, known_node::KnownNode, locked, log, vitals::Vitals,
};
use crate::{
    alert::Round,
    collect::Collector,
    config::{self, Config},
    export::{Destination, Exporter},
    model::Snapshot,
    policy::Lineup,
    remedy::Terms,
};

/// A change brings the next round forward, but never closer than this to the last.
const LEAST_GAP: Duration = Duration::from_millis(500);
const LAST_NOTICE: Duration = Duration::from_secs(3);
const LAST_EXPORT: Duration = Duration::from_secs(3);

pub(super) enum Order {
    Change(Box<Change>),
    Stop,
}

/// Applied as one, between two rounds.
pub(super) struct Change {
    pub setup: Option<Setup>,
    pub lineup: Option<Lineup>,
    /// All that the reloader has to say, in place of what it said before.
    pub warnings: Vec<String>,
    /// For `reload`, which waits until a round has run on the change.
    pub receipt: Option<Receipt>,
}

pub(super) struct Rounds {
    shared: Arc<Shared>,
    runtime: Handle,
    config: Config,
    collector: Collector,
    export: Option<(Destination, Exporter)>,
    known_node: KnownNode,
    vitals: Vitals,
    log: log::Changes,
    reload_warnings: Vec<String>,
    receipt: Option<Receipt>,
    count: u64,
}

impl Rounds {
    pub(super) fn new(
        setup: Setup,
        known_node: KnownNode,
        shared: Arc<Shared>,
        runtime: Handle,
    ) -> Result<Self, config::Error> {
        let Setup { config, catalog, destination, .. } = setup;
        let mut rounds = Self {
            collector: Collector::new(&config, catalog, known_node.get().clone(), runtime.clone()),
            export: None,
            vitals: Vitals::default(),
            log: log::Changes::default(),
            reload_warnings: Vec::new(),
            receipt: None,
            count: 0,
            shared,
            runtime,
            config,
            known_node,
        };
        rounds.export_to(destination)?;
        Ok(rounds)
    }

    pub(super) fn run(mut self, orders: &Receiver<Order>) {
        let mut due = Instant::now();
        let mut earliest = due;
        loop {
            match orders.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Order::Change(change)) => {
                    self.apply(*change);
                    due = due.min(earliest.max(Instant::now()));
                    // Whatever else came during the last round applies before the next, too.
                    continue;
                }
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
            let started = Instant::now();
            self.round();
            if let Some(receipt) = self.receipt.take() {
                self.shared.reloads.settle(receipt);
            }
            self.vitals.last_round = Some(started.elapsed());
            earliest = Instant::now() + LEAST_GAP;
            due += self.config.interval;
            while due <= Instant::now() {
                due += self.config.interval;
                self.vitals.skipped += 1;
            }
        }
        let finish = locked(&self.shared.notifier).finish(LAST_NOTICE);
        finish();
        self.stop_export();
    }

    fn round(&mut self) {
        let mut plan = locked(&self.shared.engine).plan();
        plan.0.extend(self.shared.taps.demands());
        let mut snapshot = self.collector.collect(&plan, self.shared.clock.now());
        self.add_own_state(&mut snapshot);

        let mut engine = locked(&self.shared.engine);
        engine.set_maintenance(locked(&self.shared.notifier).maintenance());
        let report = self.shared.desk.report();
        let paused = report.as_ref().and_then(|report| report.paused.clone());
        if let Some(mut report) = report {
            snapshot.warnings.append(&mut report.warnings);
            engine.set_report(report);
        }
        let mut outcome = engine.round(&snapshot);
        self.shared.desk.hand_in(std::mem::take(&mut outcome.agenda), Terms::of(&self.config));
        locked(&self.shared.notifier).tell(&Round {
            at: snapshot.at,
            interval: self.config.interval,
            node: &snapshot.node,
            alerts: &outcome.alerts,
            transitions: &outcome.transitions,
        });
        if let Some((_, exporter)) = &mut self.export {
            let export = &self.config.export;
            let samples = engine.store().samples_of(|metric| export.wants_metric(metric));
            let samples = samples.filter(|each| export.wants_labels(each.labels));
            exporter.push(&snapshot.node, samples, &outcome.transitions);
            exporter.push_actions(&outcome.action_changes);
        }

        self.count += 1;
        self.shared.taps.offer(self.count, self.config.interval, &snapshot);
        self.log.tell(&snapshot, &outcome);
        // The exporter logs its own troubles.
        snapshot.warnings.extend(self.export.as_ref().and_then(|(_, exporter)| exporter.problem()));
        let status = Status::new(self.count, self.config.interval, snapshot, outcome);
        let last = locked(&self.shared.status).clone();
        let overview = last.overview.next(engine.store());
        *locked(&self.shared.status) = Arc::new(Status { overview, paused, ..status });
        // Only now, so that whoever has seen this round's series also sees its status.
        drop(engine);
    }

    fn add_own_state(&mut self, snapshot: &mut Snapshot) {
        snapshot.readings.extend(self.vitals.readings());
        snapshot.warnings.extend(self.known_node.save(&snapshot.node).err());
        snapshot.warnings.extend(self.reload_warnings.iter().cloned());
        locked(&self.shared.notifier).report_to(snapshot);
        if let Some((_, exporter)) = &self.export {
            snapshot.readings.extend(exporter.readings());
            snapshot.certificates.extend(exporter.certificates());
        }
    }

    fn apply(&mut self, Change { setup, lineup, warnings, receipt }: Change) {
        self.reload_warnings = warnings;
        self.receipt = receipt.or(self.receipt.take());
        if let Some(Setup { config, catalog, destination, receivers }) = setup {
            locked(&self.shared.notifier).reconfigure(receivers);
            self.collector.reconfigure(&config, catalog);
            locked(&self.shared.engine).reconfigure(config.interval, &config.policies());
            locked(&self.shared.config).clone_from(&config);
            self.config = config;
            if let Err(error) = self.export_to(destination) {
                let error = format!("export goes on as it was: {error}");
                self.receipt.iter_mut().for_each(|it| it.reloaded.errors.push(error.clone()));
                self.reload_warnings.push(error);
            }
        }
        if let Some(lineup) = lineup {
            locked(&self.shared.engine).adopt(lineup);
        }
    }

    fn export_to(&mut self, destination: Option<Destination>) -> Result<(), config::Error> {
        if destination.as_ref() == self.export.as_ref().map(|(current, _)| current) {
            return Ok(());
        }
        let start = |to: Destination| {
            Exporter::start(to.clone(), &self.runtime).map(|exporter| (to, exporter))
        };
        let next = destination
            .map(start)
            .transpose()
            .map_err(|invalid| self.config.origin.error(invalid))?;
        self.stop_export();
        self.export = next;
        Ok(())
    }

    fn stop_export(&mut self) {
        if let Some((_, exporter)) = self.export.take() {
            exporter.finish(LAST_EXPORT);
        }
    }
}
