//! What `top` waits for. Each source has a thread, so an agent that hangs holds up no key.

use std::{
    io,
    path::PathBuf,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use ratatui::crossterm::event::{self, Event};
use tokio::signal::unix::{SignalKind, signal};

use super::Shown;
use crate::{daemon::control::Unanswered, runtime};

/// An answer is the last round's, so asking costs the broker nothing. The cluster's costs one fetch.
pub(super) const ASK_EVERY: Duration = Duration::from_secs(1);

pub(super) enum Input {
    Answer(Result<Shown, Unanswered>),
    Terminal(Event),
    Stop,
}

pub(super) struct InputThreads {
    sender: SyncSender<Input>,
    receiver: Receiver<Input>,
}

impl InputThreads {
    /// From now on, a signal that would end the process arrives as [`Input::Stop`].
    pub(super) fn catch_signals() -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(16);
        let runtime = runtime::in_background()?;
        let _inside = runtime.enter();
        let kinds =
            [SignalKind::terminate, SignalKind::interrupt, SignalKind::hangup, SignalKind::quit];
        for kind in kinds {
            let (mut caught, sender) = (signal(kind())?, sender.clone());
            runtime.spawn(async move {
                caught.recv().await;
                sender.send(Input::Stop).ok()
            });
        }
        Ok(Self { sender, receiver })
    }

    pub(super) fn listen(self, socket: PathBuf, is_cluster: bool) -> io::Result<Receiver<Input>> {
        self.repeat(|| event::read().map_or(Input::Stop, Input::Terminal))?;
        self.repeat(move || {
            thread::sleep(ASK_EVERY);
            Input::Answer(Shown::ask(&socket, is_cluster))
        })?;
        Ok(self.receiver)
    }

    fn repeat(&self, next: impl Fn() -> Input + Send + 'static) -> io::Result<()> {
        let sender = self.sender.clone();
        thread::Builder::new().spawn(move || while sender.send(next()).is_ok() {}).map(drop)
    }
}
