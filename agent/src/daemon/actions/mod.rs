//! The reconciler's thread. A slow write delays no round, and a slow round delays no undo.

mod progress;

use std::{
    convert::Infallible,
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use progress::{HEARTBEAT_EVERY, Progress};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use super::sinks::{Round, Sink};
use crate::{
    config::Config,
    locked,
    model::SelfReport,
    remedy::{
        ActionsCommand, ActionsOverview, Cluster, DesiredState, Reconciler, ReconcilerConfig,
        ReconcilerReport,
    },
    runtime,
};

/// The time for the current pass and the last undo together.
pub(super) const STOP_WITHIN: Duration = Duration::from_secs(20);
/// The part of that time that the current pass may use.
const LAST_PASS: Duration = Duration::from_secs(5);
const PAUSE_WHEN_BUSY: Duration = Duration::from_secs(1);
/// Leases expire even if no round comes.
const PAUSE_WHEN_IDLE: Duration = Duration::from_secs(15);

/// What a stop does with the actions in force.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Undo,
    /// The next run adopts them, as after a crash. Upgrades rely on this.
    Keep,
}

type Command = (ActionsCommand, oneshot::Sender<ActionsOverview>);
type Commands = mpsc::Receiver<Command>;

/// How the other threads reach the reconciler.
pub(super) struct ReconcilerHandle {
    desired: watch::Sender<Option<(Arc<DesiredState>, Arc<Config>)>>,
    commands: mpsc::Sender<Command>,
    stop: watch::Sender<Option<Stop>>,
    report: Mutex<Option<ReconcilerReport>>,
    progress: Mutex<Progress>,
}

/// Returns the handle, and the work of the thread.
pub(super) fn prepare<C: Cluster + Send>(
    reconciler: Reconciler<C>,
) -> io::Result<(Arc<ReconcilerHandle>, impl FnOnce() + Send + use<C>)> {
    let (commands, queue) = mpsc::channel(4);
    let handle = Arc::new(ReconcilerHandle {
        desired: watch::Sender::new(None),
        commands,
        stop: watch::Sender::new(None),
        report: Mutex::default(),
        progress: Mutex::default(),
    });
    let runtime = runtime::new()?;
    Ok((handle.clone(), move || {
        runtime.block_on(handle.serve(reconciler, queue));
        runtime.shutdown_background();
    }))
}

/// The reconciler uses only the latest round's desired state.
impl Sink for Arc<ReconcilerHandle> {
    fn accept(&mut self, round: &Round) {
        locked(&self.progress).may_act = round.outcome.desired.may_act();
        self.desired.send_replace(Some((round.outcome.desired.clone(), round.config.clone())));
    }

    fn self_report(&mut self) -> SelfReport {
        let stuck = locked(&self.progress).fault(Instant::now());
        let ReconcilerReport { faults, warnings, .. } = self.report().unwrap_or_default();
        let faults = stuck.into_iter().chain(faults).collect();
        SelfReport { faults, warnings, ..SelfReport::default() }
    }
}

impl ReconcilerHandle {
    /// The result of the last pass, if one has ended.
    pub(super) fn report(&self) -> Option<ReconcilerReport> {
        locked(&self.report).clone()
    }

    /// Returns `None` if the agent is stopping.
    pub(super) async fn execute(&self, command: ActionsCommand) -> Option<ActionsOverview> {
        let (answer, answered) = oneshot::channel();
        self.commands.send((command, answer)).await.ok()?;
        answered.await.ok()
    }

    pub(super) fn stop(&self, stop: Stop) {
        self.stop.send_replace(Some(stop));
    }

    async fn serve(&self, mut reconciler: Reconciler<impl Cluster>, commands: Commands) {
        self.note_progress(&reconciler.report());
        let mut stopped = None;
        let cut_short = async {
            let _ = self.stop.subscribe().wait_for(Option::is_some).await;
            stopped = Some(Instant::now());
            sleep(LAST_PASS).await;
        };
        // A pass may end at any step, as it does in a crash.
        tokio::select! {
            biased;
            () = cut_short => {}
            never = self.send_heartbeats() => match never {},
            () = self.run_passes(&mut reconciler, commands) => {}
        }
        if *self.stop.borrow() == Some(Stop::Keep) {
            return;
        }
        let left = STOP_WITHIN.saturating_sub(stopped.map(|at| at.elapsed()).unwrap_or_default());
        if !timeout(left, reconciler.stop()).await.unwrap_or(false) {
            tracing::error!(
                "stopping with actions not undone; start the agent again, or run `brokerguard actions release --all`"
            );
        }
    }

    async fn send_heartbeats(&self) -> Infallible {
        loop {
            locked(&self.progress).heartbeat = Some(Instant::now());
            sleep(HEARTBEAT_EVERY).await;
        }
    }

    fn note_progress(&self, report: &ReconcilerReport) {
        let mut progress = locked(&self.progress);
        progress.finished = Some(Instant::now());
        progress.has_actions = report.has_actions();
    }

    fn publish(&self, report: ReconcilerReport) {
        self.note_progress(&report);
        *locked(&self.report) = Some(report);
    }

    async fn run_passes(&self, reconciler: &mut Reconciler<impl Cluster>, mut commands: Commands) {
        let mut stop = self.stop.subscribe();
        let mut desired = self.desired.subscribe();
        // The first round can end before this thread starts.
        if desired.borrow().is_some() {
            desired.mark_changed();
        }
        loop {
            let pause = if reconciler.is_busy() { PAUSE_WHEN_BUSY } else { PAUSE_WHEN_IDLE };
            tokio::select! {
                biased;
                _ = stop.wait_for(Option::is_some) => return,
                Some((command, answer)) = commands.recv() => {
                    // A command is not carried out after its sender has given up.
                    if !answer.is_closed() {
                        let _ = answer.send(reconciler.execute(command).await);
                        self.publish(reconciler.report());
                    }
                    if !desired.has_changed().unwrap_or(false) {
                        continue;
                    }
                }
                _ = desired.changed() => desired.mark_changed(),
                () = sleep(pause) => {}
            }
            let mut new_state = None;
            if desired.has_changed().unwrap_or(false)
                && let Some((state, config)) = desired.borrow_and_update().clone()
            {
                reconciler.reconfigure(ReconcilerConfig::of(&config));
                new_state = Some(DesiredState::clone(&state));
            }
            self.publish(reconciler.pass(new_state).await);
        }
    }
}
