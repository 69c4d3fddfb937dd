//! Hands each round to the receivers, and keeps what must outlast a restart. No call here waits
//! for the network or the disk, unless it says so.

use std::{collections::BTreeMap, io, path::Path, sync::Arc, time::Duration};

use tokio::runtime::Handle;

use super::{
    Receivers, Round,
    alertmanager::Silence,
    file::Keeper,
    outlet::{Outlet, Running},
    receivers::Id,
    tally,
};
use crate::{
    model::{Alert, Maintenance, Muting, Node, Snapshot},
    series::Timestamp,
};

pub struct Notifier {
    receivers: Receivers,
    outlets: BTreeMap<Id, Running>,
    pub(super) keeper: Keeper,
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
        let keeper = Keeper::open(state_dir)?;
        let outlets = BTreeMap::new();
        let mut notifier = Self { receivers: Receivers::default(), outlets, keeper, node, runtime };
        notifier.reconfigure(receivers);
        Ok(notifier)
    }

    /// A receiver that stays is not told anything twice.
    pub fn reconfigure(&mut self, receivers: Receivers) {
        self.outlets.retain(|id, _| receivers.by_id.contains_key(id));
        self.keeper.update(|saved| {
            let before = saved.webhooks.len();
            saved.webhooks.retain(|id, _| receivers.by_id.contains_key(id));
            saved.webhooks.len() < before
        });
        for (id, receiver) in &receivers.by_id {
            let start = || Running::start(id, receiver, &self.keeper, &self.runtime);
            let running = self.outlets.entry(id.clone()).or_insert_with(start);
            running.outlet.endpoint.move_to(receiver.address.clone());
        }
        self.receivers = receivers;
    }

    /// Those of the last round; at first, those that an earlier run left.
    pub fn alerts(&self) -> Vec<Alert> {
        self.keeper.read(|saved| saved.alerts.clone())
    }

    /// The latest, whether or not it has ended.
    pub fn maintenance(&self) -> Option<Maintenance> {
        self.keeper.read(|saved| saved.maintenance)
    }

    pub fn tell(&mut self, round: &Round) {
        self.node.clone_from(round.node);
        self.keeper
            .update(|saved| saved.maintenance.as_mut().is_some_and(|it| cut_grace(it, round)));
        self.want_silence(round.at);
        let dealt = self.receivers.deal(round.alerts);
        for (id, running) in &self.outlets {
            running.outlet.observe(dealt.get(id).map_or(&[], Vec::as_slice), round);
        }
        self.keeper.keep_alerts(round.alerts);
    }

    /// Adds the series of [`super::metrics`], what keeps findings from people, and the certificates.
    pub fn report_to(&self, snapshot: &mut Snapshot) {
        let counts: Vec<_> = self.outlets().map(|outlet| outlet.take_counts()).collect();
        snapshot.readings.extend(tally::readings(&counts));
        for outlet in self.outlets() {
            snapshot.warnings.extend(outlet.problems());
            snapshot.certificates.extend(outlet.endpoint.certificates());
        }
        snapshot.warnings.extend(self.keeper.problems());
        snapshot.warnings.extend(self.receivers.routes.warning());
    }

    /// Lets the requests under way end, so that the next run repeats none, and then saves the
    /// state. It waits up to `patience` for each. Call the result outside the runtime's thread.
    pub fn finish(&mut self, patience: Duration) -> impl FnOnce() + use<> {
        let outlets = std::mem::take(&mut self.outlets);
        let (keeper, runtime) = (self.keeper.clone(), self.runtime.clone());
        move || {
            let stop_each = async {
                for running in outlets.into_values() {
                    let outlet = running.outlet.clone();
                    let _idle = outlet.busy.lock().await;
                    drop(running);
                }
            };
            let _ = runtime.block_on(async { tokio::time::timeout(patience, stop_each).await });
            keeper.finish(patience);
        }
    }

    pub(super) fn outlets(&self) -> impl Iterator<Item = &Arc<Outlet>> {
        self.outlets.values().map(|running| &running.outlet)
    }

    /// Until the planned end, an Alertmanager may hold a silence that is to be lifted.
    pub(super) fn want_silence(&self, now: Timestamp) -> bool {
        let current = self.maintenance().filter(|it| now < it.until.max(it.silenced_until));
        let silence = current.and_then(|it| {
            let (cluster, broker) = self.node.cluster_id.clone().zip(it.broker)?;
            Some(Silence { cluster, broker, until: it.silenced_until })
        });
        silence.inspect(|it| self.outlets().for_each(|outlet| outlet.want(it, now))).is_some()
    }
}

/// The grace after an end is for a broker that is back. Returns whether it was cut.
fn cut_grace(maintenance: &mut Maintenance, round: &Round) -> bool {
    let is_away = |alert: &Alert| {
        alert.is_told() && alert.muting == Muting::Fleet && maintenance.is_blamed_by(alert)
    };
    let is_cut = (maintenance.end()..maintenance.silenced_until).contains(&round.at)
        && round.alerts.iter().any(is_away);
    if is_cut {
        maintenance.silenced_until = round.at;
    }
    is_cut
}
