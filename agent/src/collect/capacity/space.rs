//! The space of each log dir as the broker sees it, whatever is closed or hidden to the agent.

use std::time::Duration;

use crate::{
    collect::{
        Found, Round,
        host::{Space, USABLE, space_readings},
    },
    kafka::{Broker, Client, Error, LogDir},
    series::{Coverage, Timestamp},
};

/// If a disk hangs, each request leaves one more of the broker's handlers stuck on it. So the
/// pause after one that got no answer doubles, from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(10 * 60)];

#[derive(Default)]
pub(crate) struct SpaceQuery {
    unanswered: Option<(Timestamp, Duration)>,
}

impl SpaceQuery {
    /// Shows all dirs or none. With none, the agent measures them itself.
    pub(crate) async fn read(&mut self, client: &Client, round: Round<'_>) -> Result<Found, Error> {
        let paused = self.unanswered.is_some_and(|(at, pause)| round.at.since(at) < pause);
        if paused || !round.wanted.contains(USABLE) {
            return Ok(Found::default());
        }
        let pause = self.unanswered.map_or(PAUSES[0], |(_, last)| (last * 2).min(PAUSES[1]));
        self.unanswered = Some((round.at, pause));
        let dirs = client.log_dirs_of(Broker::Local, &[]).await?;
        self.unanswered = None;
        let space = |dir: &LogDir| {
            let space = Space { usable: dir.usable_bytes?, capacity: dir.total_bytes? };
            Some((dir.path.to_string_lossy().into_owned(), space))
        };
        let spaces: Option<Vec<_>> =
            dirs.iter().filter(|dir| dir.error.is_none()).map(space).collect();
        let spaces = spaces.filter(|_| !dirs.is_empty());
        Ok(spaces
            .map(|spaces| space_readings(round, Coverage::Complete, &spaces))
            .unwrap_or_default())
    }
}
