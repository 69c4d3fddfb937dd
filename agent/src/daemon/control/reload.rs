//! A reload that someone waits for. It can take minutes, so the client takes a ticket and asks
//! after it, and holds no connection meanwhile.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Request, Unanswered, ask};
use crate::locked;

const ASK_EVERY: Duration = Duration::from_millis(100);

/// This is `reload --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reloaded {
    /// What was not taken. In its place, what was there before stays in force.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Those now loaded.
    pub policies: Vec<Arc<str>>,
}

/// Returns once a round has run on whatever was taken, or with `None` after `patience`.
pub fn reload(socket: &Path, patience: Duration) -> Result<Option<Reloaded>, Unanswered> {
    let (started, ticket) = (Instant::now(), ask(socket, &Request::Reload)?);
    loop {
        let reloaded: Option<Reloaded> = ask(socket, &Request::Reloaded { ticket })?;
        if reloaded.is_some() || started.elapsed() >= patience {
            return Ok(reloaded);
        }
        thread::sleep(ASK_EVERY);
    }
}

/// The result of a reload that began after `ticket` was taken. It serves all earlier tickets too.
#[derive(Default)]
pub(in crate::daemon) struct Receipt {
    pub ticket: u64,
    pub reloaded: Reloaded,
}

#[derive(Default)]
pub(in crate::daemon) struct Reloads {
    last_ticket: Mutex<u64>,
    last_receipt: Mutex<Receipt>,
}

impl Reloads {
    pub(in crate::daemon) fn take_ticket(&self) -> u64 {
        let mut last = locked(&self.last_ticket);
        *last += 1;
        *last
    }

    pub(in crate::daemon) fn last_ticket(&self) -> u64 {
        *locked(&self.last_ticket)
    }

    pub(in crate::daemon) fn settle(&self, receipt: Receipt) {
        *locked(&self.last_receipt) = receipt;
    }

    pub(super) fn result(&self, ticket: u64) -> Result<Option<Reloaded>, &'static str> {
        if ticket > self.last_ticket() {
            return Err("it was restarted during the reload; see `brokerguard status`");
        }
        let receipt = locked(&self.last_receipt);
        Ok((receipt.ticket >= ticket).then(|| receipt.reloaded.clone()))
    }
}
