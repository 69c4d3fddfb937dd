//! Reads a unit's new lines with `journalctl`, newest first, so that a flood cannot hide the last.

use std::{
    io::{self, BufRead, BufReader, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use serde::Deserialize;

use super::{LOOK_BACK, LogError, parser::Parser};
use crate::series::WallTime;

pub(super) const MAX_LINES: usize = 3_000;
const MAX_BYTES: u64 = 2 << 20;
/// The first read takes this many lines however old they are, to learn their layout.
const SAMPLE_LINES: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct FollowedUnit {
    pub unit: String,
    pub program: PathBuf,
    /// The cursor and the time of the newest line that was read.
    last: Option<(String, WallTime)>,
    /// It has not ended yet, as on a hung disk. No other is started until it has.
    stuck: Option<Child>,
}

#[derive(Deserialize)]
struct JournalLine {
    #[serde(rename = "__CURSOR")]
    cursor: String,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    micros: String,
    #[serde(rename = "MESSAGE", default)]
    message: serde_json::Value,
}

/// What one run of `journalctl` printed.
#[derive(Default)]
struct Listing {
    /// The newest is first.
    lines: Vec<(WallTime, String)>,
    newest: Option<(String, WallTime)>,
    is_cut: bool,
    complaint: String,
}

impl FollowedUnit {
    pub(super) fn new(unit: String) -> Self {
        Self { unit, program: "journalctl".into(), last: None, stuck: None }
    }

    /// Feeds the parser what is new. Returns whether older lines were skipped.
    pub(super) fn read(&mut self, parser: &mut Parser, now: WallTime) -> Result<bool, LogError> {
        let listing = self.list(now);
        let listing = listing.map_err(|error| LogError::Failed(format!("journalctl: {error}")))?;
        let complaint = listing.complaint.trim();
        if complaint.contains("insufficient permissions") || complaint.contains("not seeing") {
            return Err(LogError::ClosedJournal);
        }
        if listing.newest.is_none() {
            if !complaint.is_empty() && !complaint.starts_with("No journal files were found") {
                return Err(LogError::Failed(format!("journalctl: {complaint}")));
            }
            if self.last.is_none() {
                return Err(LogError::EmptyJournal(self.unit.clone()));
            }
        }
        for (time, text) in listing.lines.iter().rev() {
            text.lines().for_each(|line| parser.line(line, Some(*time)));
        }
        parser.finish();
        self.last = listing.newest.or(self.last.take());
        Ok(listing.is_cut)
    }

    fn list(&mut self, now: WallTime) -> io::Result<Listing> {
        if let Some(child) = &mut self.stuck
            && child.try_wait()?.is_none()
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // Unlike a pipe, a socket has a timeout.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        // With --lines, systemd 239 would begin that far from the end. So `parse` sets the limit.
        let since = self.last.as_ref().map(|(_, time)| (*time).min(now).as_millis() / 1_000);
        let mut child = Command::new(&self.program)
            .arg(format!("--unit={}", self.unit))
            .args(["--reverse", "--all", "--no-pager", "--output=json", "--output-fields=MESSAGE"])
            .args(since.map(|seconds| format!("--since=@{seconds}")))
            .env("LC_ALL", "C")
            .env("SYSTEMD_LOG_TARGET", "console")
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs.try_clone()?))
            .stderr(OwnedFd::from(theirs))
            .spawn()?;
        let listing = self.parse(&ours, now);
        let _ = child.kill();
        self.stuck = None;
        if listing.is_ok() {
            child.wait()?;
        } else {
            self.stuck = Some(child);
        }
        listing
    }

    fn parse(&self, output: impl Read, now: WallTime) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let mut output = BufReader::new(output.take(MAX_BYTES));
        for line in output.by_ref().split(b'\n') {
            let line = line?;
            let Ok(line) = serde_json::from_slice::<JournalLine>(&line) else {
                if !line.starts_with(b"{") && !line.starts_with(b"-- ") {
                    let room = 500_usize.saturating_sub(listing.complaint.len());
                    listing.complaint += &String::from_utf8_lossy(&line[..line.len().min(room)]);
                }
                continue;
            };
            let time = WallTime::from_millis(line.micros.parse::<u64>().unwrap_or(0) / 1_000);
            listing.newest.get_or_insert_with(|| (line.cursor.clone(), time));
            let is_known = self.last.as_ref().is_some_and(|(cursor, _)| *cursor == line.cursor);
            if is_known || (time < now - LOOK_BACK && listing.lines.len() >= SAMPLE_LINES) {
                return Ok(listing);
            }
            if listing.lines.len() == MAX_LINES {
                listing.is_cut = self.last.is_some();
                return Ok(listing);
            }
            listing.lines.push((time, text_of(line.message)));
        }
        listing.is_cut = self.last.is_some() && output.get_ref().limit() == 0;
        Ok(listing)
    }
}

/// A message that is not printable UTF-8 comes as a list of bytes.
fn text_of(message: serde_json::Value) -> String {
    match message {
        serde_json::Value::String(text) => text,
        other => {
            let bytes: Vec<u8> = serde_json::from_value(other).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        }
    }
}
