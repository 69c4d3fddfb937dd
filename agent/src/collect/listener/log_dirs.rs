//! Asks the broker about its log dirs, which the agent itself may not be able to read. One request
//! gives their space and every replica's size, and costs the broker far less than the beans.

use crate::{
    collect::{
        Round, SourceOutput,
        host::{Space, space_readings},
    },
    kafka::{Broker, Client, Error, LogDir},
    series::{Coverage, Labels},
};

#[derive(Default)]
pub(crate) struct LogDirs {
    /// This is why the log dirs could not be listed in this round.
    pub error: Option<Error>,
    was_asked: bool,
    /// The last request was given up, or could not be sent because an earlier one still waits.
    is_waiting: bool,
    pub(super) is_delayed: bool,
}

impl LogDirs {
    /// A new agent does not know which requests an earlier one left waiting in the broker. So it
    /// sends no first request while a disk hangs.
    pub(crate) fn delay_first_request(&mut self, has_hung_disk: impl FnOnce() -> bool) {
        self.is_delayed = !self.was_asked && has_hung_disk();
    }

    /// Whether a disk may hang, for all that the last request has shown.
    pub(super) fn is_unanswered(&self) -> bool {
        self.is_delayed || self.is_waiting
    }

    /// It fails if any dir that is not offline cannot be described.
    pub(super) async fn list(
        &mut self,
        client: &Client,
        with_replicas: bool,
    ) -> Result<Vec<LogDir>, Error> {
        self.was_asked = true;
        // This stays set if the round's deadline ends the wait.
        self.is_waiting = true;
        let dirs = if with_replicas {
            client.log_dirs().await
        } else {
            client.log_dirs_of(Broker::Local, &[]).await
        };
        self.is_waiting = matches!(dirs, Err(Error::Blocked { .. }));
        let dirs = dirs.and_then(|dirs| {
            let mut errors = dirs.iter().filter_map(|dir| dir.error.clone());
            errors.find(|error| !error.is_offline_dir()).map_or(Ok(dirs), Err)
        });
        self.error = dirs.as_ref().err().cloned();
        dirs
    }
}

/// Gives the space of all dirs or of none. With none, the agent measures them itself.
pub(super) fn space(round: &Round, dirs: &[LogDir]) -> SourceOutput {
    let space = |dir: &LogDir| {
        let space = Space { usable: dir.usable_bytes?, capacity: dir.total_bytes? };
        Some((Labels::new([("log_dir", dir.path.to_string_lossy())]), space))
    };
    match dirs.iter().filter(|dir| dir.error.is_none()).map(space).collect::<Option<Vec<_>>>() {
        Some(spaces) if !dirs.is_empty() => {
            space_readings(round, "kafka.log_dir", Coverage::Complete, &spaces)
        }
        _ => SourceOutput::default(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_disk_may_hang_as_soon_as_one_round_has_had_no_answer() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = format!("bootstrap = '{}'", silent.local_addr().unwrap());
        let client = Client::new(&toml::from_str(&config).unwrap());
        let mut dirs = LogDirs::default();
        dirs.delay_first_request(|| true);
        assert!(dirs.is_unanswered());
        dirs.delay_first_request(|| false);
        assert!(!dirs.is_unanswered());
        assert!(dirs.list(&client, true).now_or_never().is_none());
        assert!(dirs.is_unanswered());
    }
}
