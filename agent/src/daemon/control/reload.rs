//! A reload that someone waits for. It can take minutes, so the client takes a ticket and
//! polls for the result. It holds no connection meanwhile.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Refusal, Request, Unanswered, ask};
use crate::locked;

const ASK_EVERY: Duration = Duration::from_millis(100);

/// This is `reload --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reloaded {
    /// What was refused. The earlier version of it stays in force.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The policies that are loaded now.
    pub policies: Vec<Arc<str>>,
}

/// Returns when a round has used the new config, or with `None` after `limit`.
pub fn reload(socket: &Path, limit: Duration) -> Result<Option<Reloaded>, Unanswered> {
    let started = Instant::now();
    let ticket = ask(socket, &Request::Reload)?;
    loop {
        let reloaded: Option<Reloaded> = ask(socket, &Request::Reloaded { ticket })?;
        if reloaded.is_some() || started.elapsed() >= limit {
            return Ok(reloaded);
        }
        thread::sleep(ASK_EVERY);
    }
}

/// The result of a reload that began after `ticket` was taken. It answers earlier tickets too.
#[derive(Default)]
pub(in crate::daemon) struct ReloadResult {
    pub ticket: u64,
    pub reloaded: Reloaded,
}

#[derive(Default)]
pub(in crate::daemon) struct ReloadTickets {
    last: AtomicU64,
    last_result: Mutex<ReloadResult>,
}

impl ReloadTickets {
    pub(super) fn take(&self) -> u64 {
        self.last.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub(in crate::daemon) fn last(&self) -> u64 {
        self.last.load(Ordering::SeqCst)
    }

    pub(in crate::daemon) fn complete(&self, result: ReloadResult) {
        *locked(&self.last_result) = result;
    }

    pub(super) fn result(&self, ticket: u64) -> Result<Option<Reloaded>, Refusal> {
        if ticket > self.last() {
            return Err(Refusal::UnknownTicket);
        }
        let result = locked(&self.last_result);
        Ok((result.ticket >= ticket).then(|| result.reloaded.clone()))
    }
}
