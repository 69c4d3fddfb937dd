//! The log dirs as the broker sees them, whatever is closed or hidden to the agent. One request
//! brings their space and every replica's size, for a tenth of what the beans cost the broker.

use std::time::Duration;

use crate::{
    collect::{
        Found, Round,
        host::{Space, space_readings},
    },
    kafka::{Broker, Client, Error, LogDir},
    series::{Coverage, Timestamp},
};

/// If a disk hangs, each request leaves one more of the broker's handlers stuck on it. So the
/// pause after one that got no answer doubles, from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(10 * 60)];

#[derive(Default)]
pub(super) struct LogDirs {
    unanswered: Option<(Timestamp, Duration)>,
}

impl LogDirs {
    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        self.unanswered.is_some_and(|(at, pause)| now.since(at) < pause)
    }

    pub(super) async fn list(
        &mut self,
        client: &Client,
        now: Timestamp,
        with_replicas: bool,
    ) -> Result<Vec<LogDir>, Error> {
        let pause = self.unanswered.map_or(PAUSES[0], |(_, last)| (last * 2).min(PAUSES[1]));
        self.unanswered = Some((now, pause));
        let dirs = match with_replicas {
            true => client.log_dirs().await,
            false => client.log_dirs_of(Broker::Local, &[]).await,
        };
        self.unanswered.take_if(|_| !matches!(dirs, Err(Error::Unreachable { .. })));
        dirs
    }
}

/// Of all dirs or of none. With none, the agent measures them itself.
pub(super) fn space(round: Round, dirs: &[LogDir]) -> Found {
    let space = |dir: &LogDir| {
        let space = Space { usable: dir.usable_bytes?, capacity: dir.total_bytes? };
        Some((dir.path.to_string_lossy().into_owned(), space))
    };
    let spaces: Option<Vec<_>> = dirs.iter().filter(|dir| dir.error.is_none()).map(space).collect();
    let spaces = spaces.filter(|_| !dirs.is_empty());
    spaces.map(|spaces| space_readings(round, Coverage::Complete, &spaces)).unwrap_or_default()
}
