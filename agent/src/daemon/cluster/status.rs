//! Answers `status --cluster`. However many ask, and however often, Kafka is asked seldom.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

use super::{host_name, task};
use crate::{
    cluster::{ClusterStatus, Evidence, Figures, Known, Own, OwnRound, Survey},
    config::{self, Config},
    daemon::{Clock, Shared, Status},
    kafka::Client,
    locked,
    model::{ClusterView, Health, Peer, PeerState},
    series::{Store, Timestamp},
};

/// The answer does not wait longer for news, if it has anything else to show.
const ANSWER_WITHIN: Duration = Duration::from_millis(1500);
/// This lets one broker time out and another answer, within the time of the control socket.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(25);
const READ_AGAIN_AFTER: Duration = Duration::from_millis(500);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// A survey of many partitions is costly, so it is kept for longer.
const ASK_LATER_PER_PARTITION: Duration = Duration::from_micros(500);
/// A survey that should have been replaced this long ago is not shown.
const OVERDUE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Surveys {
    /// Whoever holds the lock is asking Kafka.
    client: Arc<tokio::sync::Mutex<Option<(config::Kafka, Client)>>>,
    /// It knows the other brokers, for a first survey while this host's is down.
    pub collector: Mutex<Option<Client>>,
    latest: watch::Sender<Option<Arc<Taken>>>,
}

struct Taken {
    result: Result<Survey, String>,
    with_partitions: bool,
    ask_again_at: Timestamp,
}

pub(in crate::daemon) async fn status(shared: &Shared) -> ClusterStatus {
    let (clock, task) = (shared.clock, shared.cluster.task());
    let round = shared.last_round();
    let own_id = round.status.broker.node.node_id;
    if let Some(task) = &task
        && task.known().read_at().is_none_or(|at| clock.now().since(at) > READ_AGAIN_AFTER)
    {
        let _ = timeout(ANSWER_WITHIN / 3, task.read_now()).await;
    }
    let known = task.as_ref().map(|task| task.known());
    let view = known.as_ref().map(|known| known.view(own_id, clock.now()));
    let (has_view, is_well) = match &view {
        Some(ClusterView::Known(peers)) => {
            let is_well = |peer: &Peer| peer.current().is_some_and(|it| it.health == Health::Ok);
            (true, round.status.health == Health::Ok && peers.iter().all(is_well))
        }
        _ => (false, false),
    };
    let taken = shared.cluster.surveys.get(&round.config, !is_well, has_view, clock).await;

    let now = clock.now();
    let mut own = own_node(round.status.clone().seen_at(now), shared, now);
    if let (Some(Peer { state: PeerState::Current(own), .. }), Some(latest)) =
        (&mut own, task.and_then(|it| it.own()))
    {
        Arc::make_mut(own).figures.clone_from(&latest.summary.figures);
    }
    let stop_leases = locked(&shared.cluster.stop_leases).clone();
    let mut status = ClusterStatus::new(&Evidence {
        at: now,
        own,
        view: view.as_ref(),
        survey: taken.as_ref().and_then(|it| it.result.as_ref().ok()),
        last_listed: known.as_ref().map(|it| it.listed().clone()).unwrap_or_default(),
        stop_leases: &stop_leases,
    });
    status.cluster_name.clone_from(&round.config.cluster_name);
    status.cluster_id = status.cluster_id.or_else(|| round.status.broker.node.cluster_id.clone());
    let failure = match taken.as_deref() {
        Some(taken) => taken.result.as_ref().err().map(String::as_str),
        None if round.config.kafka.is_none() => Some("the config has no [kafka]"),
        None => Some("it has not answered yet"),
    };
    status.warnings.extend(failure.map(|why| format!("cannot ask Kafka for its nodes: {why}")));
    if let Some(known) = &known {
        add_troubles(&mut status, known);
    }
    status
}

fn add_troubles(status: &mut ClusterStatus, known: &Known) {
    if let Some(error) = &known.write_error {
        status.warnings.push(format!("this agent's summary cannot be written: {error}"));
    }
    if let Some(count) = known.ignored(status.at) {
        status.notes.push(format!(
            "records in the topic that were no summary of this cluster: {count}. Only agents should write to it"
        ));
    }
}

fn own_node(status: Status, shared: &Shared, now: Timestamp) -> Option<Peer> {
    let round = OwnRound {
        at: now,
        host: &host_name(),
        node: &status.broker.node,
        health: status.health,
        alerts: &status.findings,
        policies: &status.policies,
        maintenance: shared.alerts.maintenance(),
        claims: &[],
        store: &Store::default(),
    };
    let summary = Arc::new(Own::of(&round, &mut Figures::default())?.summary);
    let (node_id, age) = (summary.node_id, status.at.map(|at| now.since(at)));
    let is_stuck = status.stuck_since(now).is_some();
    let state = if is_stuck { PeerState::Silent(summary) } else { PeerState::Current(summary) };
    Some(Peer { node_id, age, state })
}

impl Surveys {
    fn recent(&self, now: Timestamp) -> Option<Arc<Taken>> {
        self.latest.borrow().clone().filter(|taken| now < taken.ask_again_at + OVERDUE)
    }

    async fn get(
        self: &Arc<Self>,
        config: &Config,
        with_partitions: bool,
        has_view: bool,
        clock: Clock,
    ) -> Option<Arc<Taken>> {
        let kafka = config.kafka.clone()?;
        let mut changes = self.latest.subscribe();
        let recent = self.recent(clock.now());
        if let Some(taken) = &recent
            && clock.now() < taken.ask_again_at
            && (taken.with_partitions || !with_partitions)
        {
            return recent;
        }
        if let Ok(mut slot) = self.client.clone().try_lock_owned() {
            let (surveys, state_dir) = (self.clone(), config.state_dir.clone());
            // It outlives a command that gives up, so that the next one finds the answer.
            tokio::spawn(async move {
                let client = match slot.take() {
                    Some((earlier, client)) if earlier == kafka => client,
                    _ => task::client(&kafka, &state_dir).await,
                };
                let peers = locked(&surveys.collector).as_ref().map(Client::peers);
                client.remember_peers(&peers.unwrap_or_default());
                let result =
                    Survey::take(&client, with_partitions).await.map_err(|it| it.to_string());
                let partitions = result.as_ref().map_or(0, |survey| survey.partitions) as u32;
                let ask_again_at =
                    clock.now() + ASK_AGAIN_AFTER + ASK_LATER_PER_PARTITION * partitions;
                surveys.latest.send_replace(Some(Arc::new(Taken {
                    result,
                    with_partitions,
                    ask_again_at,
                })));
                *slot = Some((kafka, client));
            });
        }
        let patience =
            if has_view || recent.is_some() { ANSWER_WITHIN * 2 / 3 } else { FIRST_ANSWER_WITHIN };
        let _ = timeout(patience, changes.changed()).await;
        self.recent(clock.now())
    }
}
