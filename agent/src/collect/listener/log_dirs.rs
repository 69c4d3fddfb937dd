//! The log dirs as the broker sees them, whatever is closed or hidden to the agent. One request
//! brings their space and every replica's size, for far less than the beans cost the broker.

use crate::{
    collect::{
        Found, Pause, Round,
        host::{Space, space_readings},
    },
    kafka::{Broker, Client, Error, LogDir},
    series::{Coverage, Timestamp},
};

#[derive(Default)]
pub(crate) struct LogDirs {
    pub(super) pause: Pause,
    /// Of the last request that ended.
    pub error: Option<Error>,
}

impl LogDirs {
    /// A dir that is not offline, and yet cannot be described, leaves the whole unknown.
    pub(super) async fn list(
        &mut self,
        client: &Client,
        now: Timestamp,
        with_replicas: bool,
    ) -> Result<Vec<LogDir>, Error> {
        let request = async {
            let dirs = match with_replicas {
                true => client.log_dirs().await?,
                false => client.log_dirs_of(Broker::Local, &[]).await?,
            };
            let mut errors = dirs.iter().filter_map(|dir| dir.error.clone());
            errors.find(|error| !error.is_offline_dir()).map_or(Ok(dirs), Err)
        };
        let dirs = self.pause.unless_answered(now, request).await;
        self.error = dirs.as_ref().err().cloned();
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
