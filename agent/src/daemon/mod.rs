//! The running agent: its threads, clock, signals and control socket.
//!
//! - The main thread drives all sockets but JMX's.
//! - [`rounds`] has a thread that reads, judges and hands over for export, so rounds never overlap.
//! - [`reload`] has one that watches the config and the plugins, so no compile delays a round.
//! - [`actions`] has one that changes the cluster, and puts it back.

mod actions;
mod clock;
pub mod control;
mod heap;
mod known_node;
pub mod log;
pub mod overview;
mod reload;
mod rounds;
mod setup;
mod status;
mod systemd;
mod taps;
mod vitals;

use std::{
    path::Path,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use actions::Stop;
use anyhow::{Context, bail};
use clock::Clock;
use known_node::KnownNode;
use reload::{Nudge, Reloader};
use rounds::{Order, Rounds};
pub use setup::{Setup, known_series, own_metrics};
pub use status::{Broker, Status, Unjudged};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{
    alert::Notifier,
    config::Config,
    engine::Engine,
    locked,
    remedy::{Journal, Live, Steward, Terms},
    runtime,
};

/// For the round under way to end, and the last points to leave.
const STOP_WITHIN: Duration = Duration::from_secs(15);
/// A plugin's stack lies on that of its thread.
const STACK: usize = 4 << 20;

/// What the threads share. Only the rounds' thread writes to the engine and the status.
struct Shared {
    clock: Clock,
    /// The one in force.
    config: Mutex<Config>,
    engine: Mutex<Engine>,
    notifier: Mutex<Notifier>,
    /// Apart from the engine, so that `status` answers while a plugin is slow.
    status: Mutex<Arc<Status>>,
    taps: taps::Taps,
    reloads: control::Reloads,
    nudges: reload::Nudges,
    desk: actions::Desk,
}

/// Runs until SIGTERM or SIGINT, or until SIGUSR2, which says that it will be started again.
pub fn run(config_path: &Path) -> anyhow::Result<()> {
    // Whatever the agent creates is private until it says otherwise.
    rustix::process::umask(0o077.into());
    heap::keep_small();
    runtime::block_on(serve(config_path))?
}

async fn serve(config_path: &Path) -> anyhow::Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let mut reloader = Reloader::new(config_path)?;
    let setup = reloader.setup().clone();
    let socket = control::Socket::bind(&setup.config.socket)?;
    let (state_dir, runtime) = (&setup.config.state_dir, tokio::runtime::Handle::current());
    let known_node = KnownNode::load(state_dir);
    let notifier = Notifier::start(
        state_dir,
        known_node.get().clone(),
        setup.receivers.clone(),
        runtime.clone(),
    )?;
    let mut engine = Engine::new(setup.config.interval, &setup.config.policies());
    let journal = Journal::open(state_dir, true)?;
    let wants = journal.wants();
    let (clock, (desk, desk_inbox)) = (Clock::start(), actions::Desk::new());
    let steward = Steward::new(Live::new(move || clock.now()), Terms::of(&setup.config), journal);
    engine.resume(notifier.alerts(), wants, steward.report());
    let shared = Arc::new(Shared {
        clock,
        config: Mutex::new(setup.config.clone()),
        engine: Mutex::new(engine),
        notifier: Mutex::new(notifier),
        status: Mutex::default(),
        taps: taps::Taps::default(),
        reloads: control::Reloads::default(),
        nudges: reloader.nudges(),
        desk,
    });
    locked(&shared.engine).adopt(reloader.first_lineup()?);
    let rounds = Rounds::new(setup, known_node, shared.clone(), runtime)?;
    tracing::info!("brokerguard {} is running", env!("CARGO_PKG_VERSION"));

    let (orders, inbox) = mpsc::channel();
    let mut rounds_ended = spawn("rounds", move || rounds.run(&inbox))?;
    let (served, own_runtime) = (shared.clone(), runtime::new()?);
    let mut steward_ended = spawn("actions", move || {
        own_runtime.block_on(served.desk.serve(steward, desk_inbox));
        own_runtime.shutdown_background();
    })?;
    let (to_rounds, asked) = (orders.clone(), shared.clone());
    let mut reloader_ended = spawn("reload", move || reloader.run(&to_rounds, &asked.reloads))?;
    let mut serving = std::pin::pin!(socket.serve(shared.clone()));
    let mut telling = std::pin::pin!(systemd::keep_told(&shared));
    let (stop, farewell) = loop {
        tokio::select! {
            _ = hang_up.recv() => shared.nudges.send(Nudge::Reload),
            _ = terminate.recv() => break (Stop::Undo, "stopping"),
            _ = interrupt.recv() => break (Stop::Undo, "stopping"),
            _ = restart.recv() => break (Stop::Keep, "stopping for a restart"),
            never = &mut serving => match never {},
            never = &mut telling => match never {},
            _ = &mut rounds_ended => bail!("the thread that runs the rounds has died"),
            _ = &mut reloader_ended => bail!("the thread that reloads plugins has died"),
            _ = &mut steward_ended => bail!("the thread that applies actions has died"),
        }
    };
    tracing::info!("{farewell}");
    systemd::tell_stopping();
    shared.desk.stop(stop);
    let _ = orders.send(Order::Stop);
    if tokio::time::timeout(STOP_WITHIN, rounds_ended).await.is_err() {
        tracing::warn!("stopping without waiting for the round under way");
    }
    let _ = tokio::time::timeout(actions::STOP_WITHIN, steward_ended).await;
    Ok(())
}

/// The receiver wakes when the thread ends, however it does.
fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> anyhow::Result<oneshot::Receiver<()>> {
    let (alive, ended) = oneshot::channel();
    let thread = thread::Builder::new().name(name.into()).stack_size(STACK).spawn(move || {
        let _alive = alive;
        work();
    });
    thread.map(|_| ended).context("cannot start a thread")
}
