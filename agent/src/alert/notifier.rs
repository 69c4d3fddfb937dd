//! Hands each round to the receivers, and keeps what must outlast a restart. No call here waits
//! for the network or the disk, unless it says so.

use std::{cmp::Reverse, collections::BTreeMap, io, path::Path, sync::Arc, time::Duration};

use itertools::Itertools;
use tokio::runtime::Handle;

use super::{
    AlertRound, Receivers,
    alertmanager::Silence,
    reporter::Reporter,
    routing::{ReceiverId, RoutedRound},
    stats,
    store::AlertStore,
    worker::{ReceiverWorker, WorkerTask},
};
use crate::{
    model::{AgentFault, Alert, Maintenance, Muting, Node, NoticeClaim, SelfReport},
    series::Timestamp,
};

/// How long a receiver whose route was removed is tried, to resolve its incidents.
const RETIREMENT: Duration = Duration::from_secs(10 * 60);

pub struct Notifier {
    receivers: Receivers,
    workers: BTreeMap<ReceiverId, WorkerTask>,
    /// Receivers that no route names any more, each with the first round since then.
    retired: BTreeMap<ReceiverId, (WorkerTask, Option<Timestamp>)>,
    pub(super) store: AlertStore,
    pub(super) node: Node,
    runtime: Handle,
}

impl Notifier {
    /// Reads the state that an earlier run left.
    pub fn start(
        state_dir: &Path,
        node: Node,
        receivers: Receivers,
        runtime: Handle,
    ) -> io::Result<Self> {
        let store = AlertStore::open(state_dir)?;
        let (workers, retired) = (BTreeMap::new(), BTreeMap::new());
        let mut notifier =
            Self { receivers: Receivers::default(), workers, retired, store, node, runtime };
        notifier.reconfigure(receivers);
        Ok(notifier)
    }

    /// A receiver that stays is not sent anything twice.
    pub fn reconfigure(&mut self, receivers: Receivers) {
        let is_kept = |id: &ReceiverId| receivers.by_id.contains_key(id);
        let is_back = self.retired.extract_if(.., |id, _| is_kept(id));
        self.workers.extend(is_back.map(|(id, (task, _))| (id, task)));
        for (id, task) in self.workers.extract_if(.., |id, _| !is_kept(id)) {
            if task.worker.has_open_incidents() {
                self.retired.insert(id, (task, None));
            }
        }
        self.forget_receivers(|id| is_kept(id) || self.retired.contains_key(id));
        for (id, receiver) in &receivers.by_id {
            let start = || ReceiverWorker::new(id, receiver, &self.store).start(&self.runtime);
            let task = self.workers.entry(id.clone()).or_insert_with(start);
            task.worker.endpoint.move_to(receiver.address.clone());
        }
        self.receivers = receivers;
        if let Some(note) = self.no_route_note() {
            tracing::info!("{note}");
        }
    }

    /// It is no warning, since the findings may be meant to leave only as series.
    pub fn no_route_note(&self) -> Option<String> {
        let has_no_route = self.receivers.routes.all().is_empty();
        has_no_route.then(|| "nobody is notified of findings; add a [[route]]".into())
    }

    /// The alerts of the last round. Before the first round, those that an earlier run left.
    pub fn alerts(&self) -> Vec<Alert> {
        self.store.read(|saved| saved.alerts.clone())
    }

    /// The latest maintenance, whether or not it has ended.
    pub fn maintenance(&self) -> Option<Maintenance> {
        self.store.read(|saved| saved.maintenance)
    }

    pub fn notify(&mut self, round: &AlertRound) {
        self.node.clone_from(round.node);
        self.store.update(|saved| match &mut saved.maintenance {
            Some(maintenance) => cut_grace(maintenance, round),
            None => false,
        });
        self.request_silence(round.at);
        let routed = self.receivers.route_alerts(round.alerts);
        let reporter = &Reporter::of(round.node, &self.receivers.site);
        for (id, task) in &self.workers {
            let firing = routed.get(id).map(Vec::as_slice).unwrap_or_default();
            task.worker.observe(&RoutedRound { firing, round, reporter });
        }
        if !self.retired.is_empty() {
            self.resolve_retired(round, reporter);
        }
        self.store.save_alerts(round.alerts);
    }

    /// What the other agents must know of this one's messages, as of the last round.
    pub fn claims(&self) -> Vec<NoticeClaim> {
        let mut all = Vec::from_iter(self.workers().flat_map(|worker| worker.claims()));
        all.sort_by_key(|it| {
            (Reverse((it.is_about_a_broker, it.claim.severity)), it.claim.clone())
        });
        all.into_iter().map(|it| it.claim).dedup().take(NoticeClaim::LIMIT).collect()
    }

    fn resolve_retired(&mut self, round: &AlertRound, reporter: &Reporter) {
        let round = &AlertRound { alerts: &[], transitions: &[], cluster: None, ..*round };
        self.retired.retain(|_, (task, since)| {
            task.worker.observe(&RoutedRound { firing: &[], round, reporter });
            let is_overdue = round.at.since(*since.get_or_insert(round.at)) >= RETIREMENT;
            task.worker.has_open_incidents() && !is_overdue
        });
        self.forget_receivers(|id| self.workers.contains_key(id) || self.retired.contains_key(id));
    }

    fn forget_receivers(&self, is_kept: impl Fn(&ReceiverId) -> bool) {
        self.store.update(|saved| {
            if saved.incidents.iter().any(|(id, it)| !is_kept(id) && !it.is_empty()) {
                tracing::warn!(
                    "a route to PagerDuty was removed while it had open incidents; resolve them there"
                );
            }
            saved.keep_receivers(is_kept)
        });
    }

    /// Counters give their increase since the last call.
    pub fn self_report(&self) -> SelfReport {
        let counts: Vec<_> = self.workers().map(|worker| worker.take_counts()).collect();
        let readings = stats::readings(&counts);
        let mut report = SelfReport { readings, faults: self.faults(), ..SelfReport::default() };
        for worker in self.workers() {
            report.warnings.extend(worker.failure().into_iter().chain(worker.endpoint.problem()));
            report.certificates.extend(worker.endpoint.certificates());
        }
        report.warnings.extend(self.store.problems());
        if let Some(warning) = self.receivers.routes.warning() {
            report.warnings.push(warning);
        }
        report
    }

    /// The most severe first, since of two receivers with the same labels only the first counts.
    fn faults(&self) -> Vec<AgentFault> {
        let works =
            |id: &ReceiverId| self.workers.get(id).is_some_and(|it| it.worker.failure().is_none());
        let has_working_replica = |id| self.receivers.replicas_of(id).into_iter().any(works);
        let failing = self.workers.iter().filter(|(id, _)| !works(id));
        let faults = failing.filter_map(|(id, task)| task.worker.fault(has_working_replica(id)));
        faults.sorted_by_key(|fault| Reverse(fault.severity)).collect()
    }

    /// Lets the requests under way end, so that the next run repeats none, and then saves the
    /// state. It waits up to `timeout` for each. Call the result outside the runtime's thread.
    pub fn finish(&mut self, timeout: Duration) -> impl FnOnce() + use<> {
        let workers = std::mem::take(&mut self.workers);
        let store = self.store.clone();
        let runtime = self.runtime.clone();
        move || {
            let stop_each = async {
                for task in workers.into_values() {
                    let worker = task.worker.clone();
                    let _idle = worker.busy.lock().await;
                    drop(task);
                }
            };
            let _ = runtime.block_on(async { tokio::time::timeout(timeout, stop_each).await });
            store.finish(timeout);
        }
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = &Arc<ReceiverWorker>> {
        self.workers.values().map(|task| &task.worker)
    }

    /// Returns whether there is a silence to place or to lift.
    pub(super) fn request_silence(&self, now: Timestamp) -> bool {
        let Some(maintenance) = self.maintenance() else { return false };
        let Some(broker) = maintenance.broker else { return false };
        let Some(cluster) = self.node.cluster_id.clone() else { return false };
        // Until the planned end, an Alertmanager may hold a silence that must be lifted.
        if now >= maintenance.until.max(maintenance.silenced_until) {
            return false;
        }
        let silence = Silence { cluster, broker, until: maintenance.silenced_until };
        for worker in self.workers() {
            worker.want(&silence, now);
        }
        true
    }
}

/// The grace after an end is for a broker that is back. Returns whether it was cut.
fn cut_grace(maintenance: &mut Maintenance, round: &AlertRound) -> bool {
    let is_away = |alert: &Alert| {
        alert.should_notify() && alert.muting == Muting::Fleet && maintenance.is_blamed_by(alert)
    };
    let is_cut = (maintenance.end()..maintenance.silenced_until).contains(&round.at)
        && round.alerts.iter().any(is_away);
    if is_cut {
        maintenance.silenced_until = round.at;
    }
    is_cut
}
