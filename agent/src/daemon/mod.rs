//! The running agent: its threads, clock, signals and control socket.
//!
//! - The main thread drives all sockets except those of JMX and Kafka.
//! - [`rounds`] has its own thread, so rounds never overlap.
//! - [`reload`] has its own, so compiling a plugin never delays a round.
//! - [`actions`] has its own, so a round and an undo never wait for each other.

mod actions;
mod clock;
mod cluster;
mod config_state;
pub mod control;
mod heap;
pub mod log;
pub mod overview;
mod process_metrics;
mod reload;
mod rounds;
mod setup;
mod sinks;
mod status;
mod stops;
mod systemd;

use std::{
    path::Path,
    pin::pin,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use actions::{ReconcilerHandle, Stop};
use anyhow::{Context, Result, bail};
pub(crate) use clock::Clock;
use cluster::{ClusterHandle, ClusterSink};
use reload::{Reloader, Trigger, Triggers};
use rounds::{Message, Rounds};
pub use setup::{Setup, known_series, own_metrics};
use sinks::{AlertSink, ExportSink, HistorySink, NodeFile, PrometheusSink, Recorders, Sinks};
pub use status::{Broker, Status, UndecidedRule};
use stops::StopRights;
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{oneshot, watch},
    time::timeout,
};

use crate::{
    alert::Notifier,
    collect::Collector,
    config::Config,
    engine::Engine,
    policy::PolicySet,
    remedy::{Journal, LiveCluster, Reconciler, ReconcilerConfig},
    restart::{Load, Loads},
    runtime,
    series::Reading,
};

/// The time that the current round and the sinks have to finish.
const STOP_WITHIN: Duration = Duration::from_secs(15);
/// A plugin runs on the stack of its thread.
const STACK: usize = 4 << 20;
/// With this many reloads waiting for a round to end, the reloader waits too.
const QUEUED_RELOADS: usize = 16;

/// What the other threads can reach.
struct Shared {
    clock: Clock,
    published: watch::Sender<Arc<Published>>,
    alerts: AlertSink,
    cluster: Arc<ClusterHandle>,
    recorders: Recorders,
    reconciler: Arc<ReconcilerHandle>,
    reload_tickets: control::ReloadTickets,
    reload_triggers: Triggers,
    stops: StopRights,
    /// From `node.json`, for a command that comes before the first round has ended.
    node_at_start: Option<i32>,
}

/// The last finished round. Each round replaces it as a whole.
#[derive(Default)]
struct Published {
    status: Status,
    /// The value of every series. A counter has its total.
    series: Vec<Reading>,
    config: Arc<Config>,
}

impl Shared {
    fn last_round(&self) -> Arc<Published> {
        self.published.borrow().clone()
    }

    fn loads(&self) -> Loads {
        let summaries = self.cluster.summaries(self.clock.now());
        summaries.iter().map(|summary| (summary.node_id, Load::of(summary))).collect()
    }
}

/// Runs until SIGTERM or SIGINT, or until SIGUSR2, which says that it will be started again.
pub fn run(config_path: &Path) -> Result<()> {
    // Whatever the agent creates is private until it says otherwise.
    rustix::process::umask(0o077.into());
    heap::keep_small();
    runtime::block_on(serve(config_path))?
}

async fn serve(config_path: &Path) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let reloader = Reloader::new(config_path)?;
    let socket = control::Socket::bind(&reloader.setup().config.socket)?;
    let clock = Clock::start();
    let history = HistorySink::start(&reloader.setup().config, clock);
    let started = watch::Sender::new(None);
    let mut serving = pin!(socket.serve(started.subscribe()));
    let (reloader, policies) = tokio::select! {
        loaded = load_policies(reloader) => loaded?,
        never = &mut serving => match never {},
    };
    let (rounds, apply_actions) = assemble(&reloader, policies, clock, history)?;
    let shared = rounds.shared.clone();
    tracing::info!("brokerguard {} is running", env!("CARGO_PKG_VERSION"));

    let (to_rounds, messages) = mpsc::sync_channel(QUEUED_RELOADS);
    let mut rounds_ended = spawn("rounds", move || rounds.run(&messages))?;
    let mut actions_ended = spawn("actions", apply_actions)?;
    let mut reloader_ended = spawn("reload", {
        let (to_rounds, shared) = (to_rounds.clone(), shared.clone());
        move || reloader.run(&to_rounds, &shared.reload_tickets)
    })?;
    started.send_replace(Some(shared.clone()));
    let mut notifying = pin!(systemd::keep_notifying(&shared));
    let (stop, message) = loop {
        tokio::select! {
            _ = hang_up.recv() => shared.reload_triggers.send(Trigger::ReadConfig),
            _ = terminate.recv() => break (Stop::Undo, "stopping"),
            _ = interrupt.recv() => break (Stop::Undo, "stopping"),
            _ = restart.recv() => break (Stop::Keep, "stopping for a restart"),
            never = &mut serving => match never {},
            never = &mut notifying => match never {},
            _ = &mut rounds_ended => bail!("the thread that runs the rounds has died"),
            _ = &mut reloader_ended => bail!("the thread that reloads plugins has died"),
            _ = &mut actions_ended => bail!("the thread that applies actions has died"),
        }
    };
    tracing::info!("{message}");
    systemd::notify_stopping();
    shared.reconciler.stop(stop);
    tokio::task::spawn_blocking(move || to_rounds.send(Message::Stop).is_ok());
    if timeout(STOP_WITHIN, rounds_ended).await.is_err() {
        tracing::warn!("stopping without waiting for the round under way");
    }
    let _ = timeout(actions::STOP_WITHIN, actions_ended).await;
    Ok(())
}

/// Opens what an earlier run stored. Returns the work of the rounds' and the actions' threads.
fn assemble(
    reloader: &Reloader,
    policies: PolicySet,
    clock: Clock,
    history: HistorySink,
) -> Result<(Rounds, impl FnOnce() + Send + use<>)> {
    let setup = reloader.setup();
    let config = Arc::new(setup.config.clone());
    let node_file = NodeFile::load(&config.state_dir);
    let node = node_file.node().clone();
    let receivers = setup.receivers.clone();
    let notifier = Notifier::start(&config.state_dir, node.clone(), receivers, Handle::current())?;
    let journal = Journal::open(&config.state_dir, true)?.with_hook_copy(&config.socket);
    let requests = journal.active_requests();
    let cluster = LiveCluster::new(move || clock.now());
    let reconciler = Reconciler::new(cluster, ReconcilerConfig::of(&config), journal);
    let mut engine = Engine::new(config.interval, &config.policies());
    engine.resume(notifier.alerts(), requests, reconciler.report());
    engine.resume_maintenance(notifier.maintenance(), clock.now());
    engine.adopt(policies);
    history.read_series(&engine);

    let (reconciler, apply_actions) = actions::prepare(reconciler)?;
    let published = Published { config: config.clone(), ..Published::default() };
    let alerts = AlertSink::new(notifier);
    let shared = Arc::new(Shared {
        clock,
        published: watch::Sender::new(Arc::new(published)),
        alerts: alerts.clone(),
        cluster: Arc::default(),
        recorders: Recorders::default(),
        reconciler,
        reload_tickets: control::ReloadTickets::default(),
        reload_triggers: reloader.triggers(),
        stops: StopRights::new(clock, alerts, Handle::current()),
        node_at_start: node.node_id,
    });
    let sinks = Sinks {
        actions: shared.reconciler.clone(),
        alerts: shared.alerts.clone(),
        cluster: ClusterSink::new(setup, &shared, Handle::current()),
        export: ExportSink::new(setup, Handle::current())?,
        history,
        node_file,
        prometheus: PrometheusSink::new(&config, &Handle::current()),
        recorders: shared.recorders.clone(),
        stops: shared.stops.clone(),
        log: Default::default(),
    };
    let mut collector = Collector::new(&config, setup.catalog.clone(), node, Handle::current());
    collector.watch_process(&config.state_dir);
    collector.read_for_scrapes();
    Ok((Rounds::new(shared, collector, engine, sinks), apply_actions))
}

/// Compiling takes seconds, so it has a thread of its own while this one answers `status`.
async fn load_policies(mut reloader: Reloader) -> Result<(Reloader, PolicySet)> {
    tracing::info!("brokerguard {} is starting: {}", env!("CARGO_PKG_VERSION"), status::LOADING);
    let (done, loaded) = oneshot::channel();
    let _ended = spawn("load", move || {
        let policies = reloader.first_policy_set();
        let _ = done.send(policies.map(|policies| (reloader, policies)));
    })?;
    Ok(loaded.await.context("the thread that loads the policies has died")??)
}

/// The receiver wakes when the thread ends, however it does.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<oneshot::Receiver<()>> {
    let (alive, ended) = oneshot::channel();
    let thread = thread::Builder::new().name(name.into()).stack_size(STACK).spawn(move || {
        let _alive = alive;
        work();
    });
    thread.map(|_| ended).context("cannot start a thread")
}
