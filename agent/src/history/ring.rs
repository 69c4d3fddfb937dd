//! Reads history. The agent may be stopped, or be writing and deleting files meanwhile.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Rounds, SEGMENT_SPAN, event_files,
    folder::{self, FileKind, StoredFile},
    rounds::Segment,
};
use crate::{
    model::Event,
    recording::{Frame, Reader},
    series::{Retention, Store, Timestamp},
};

/// The figures of `status` need no longer a past.
const RECENT: Duration = Duration::from_secs(10 * 60);
/// This is three times the longest interval.
const LONG_AGO: Duration = Duration::from_secs(3 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no history in {}; the agent writes it while it runs, unless history.enabled is false",
        .0.display()
    )]
    Empty(PathBuf),
    #[error("this user may not read {}; run the command with sudo", .0.display())]
    Denied(PathBuf),
    #[error("cannot read {}: {}; check state_dir in the config", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// The files of history, as they were when it was opened.
#[derive(Debug)]
pub struct Ring {
    files: Vec<StoredFile>,
}

#[derive(Debug, Default)]
pub struct Events {
    /// The oldest come first.
    pub events: Vec<Event>,
    /// One sentence for each file that could not be read in full.
    pub damage: Vec<String>,
}

/// One round, as the agent had it.
#[derive(Debug)]
pub struct Moment {
    pub frame: Frame,
    /// The last minutes of every series. A thinned one has the value that was last stored.
    pub store: Store,
    pub damage: Vec<String>,
}

impl Ring {
    pub fn open(state_dir: &Path) -> Result<Self, Error> {
        let folder = folder::folder_in(state_dir);
        match folder::list(&folder) {
            Ok(files) if files.is_empty() => Err(Error::Empty(folder)),
            Ok(files) => Ok(Self { files }),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::NotFound => Error::Empty(folder),
                io::ErrorKind::PermissionDenied => Error::Denied(folder),
                _ => Error::Unreadable(folder, error),
            }),
        }
    }

    /// The time of the oldest round. There may be older events.
    pub fn begins(&self) -> Option<Timestamp> {
        self.of_kind(FileKind::Segment).map(|file| file.start).min()
    }

    /// The time of the round that was written last.
    pub fn ends(&self) -> Option<Timestamp> {
        self.of_kind(FileKind::Segment).next_back().map(end_of)
    }

    /// The first and the last round of each stretch of time that has rounds, oldest first.
    /// Stretches that are at most `slack` apart count as one.
    pub fn covered(&self, slack: Duration) -> Vec<(Timestamp, Timestamp)> {
        let mut stretches = Vec::<(Timestamp, Timestamp)>::new();
        for file in self.segments_by_time() {
            match stretches.last_mut() {
                Some((_, end)) if file.start <= *end + slack => *end = end_of(file).max(*end),
                _ => stretches.push((file.start, end_of(file))),
            }
        }
        stretches
    }

    /// The host that wrote the newest rounds.
    pub fn host(&self) -> Option<String> {
        let mut newest_first = self.of_kind(FileKind::Segment).rev();
        newest_first.find_map(|file| Reader::open(&file.path).ok()?.host().map(String::from))
    }

    /// Both times are included.
    pub fn events(&self, from: Timestamp, to: Timestamp) -> Events {
        let mut events = Vec::new();
        let damage = self.each_event(from, to, |event| events.push(event));
        events.sort_by_key(|event| event.at);
        // A write that failed at its last byte has been repeated.
        events.dedup();
        Events { events, damage }
    }

    /// Of two events at one time, what the broker did comes before what the agent made of it.
    pub(super) fn each_event(
        &self,
        from: Timestamp,
        to: Timestamp,
        mut each: impl FnMut(Event),
    ) -> Vec<String> {
        let files = self.of_kind(FileKind::Details).chain(self.of_kind(FileKind::Events));
        files.filter_map(|file| event_files::read(&file.path, (from, to), &mut each)).collect()
    }

    /// Both times are included. Where a step of the clock made two segments overlap, the one that
    /// begins later takes over.
    pub fn rounds(&self, from: Timestamp, to: Timestamp) -> Rounds {
        let files = self.segments_by_time();
        let mut segments = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let longest = file.start + SEGMENT_SPAN;
            let before = files.get(index + 1).map_or(longest, |next| next.start.min(longest));
            if file.start <= to && before > from {
                segments.push(Segment { path: file.path.clone(), before });
            }
        }
        Rounds::of_segments(segments, from, to)
    }

    /// Returns the last round at or before `time`, if there is one in the three hours before it.
    pub fn at(&self, time: Timestamp) -> Option<Moment> {
        self.last_between(time - RECENT, time).or_else(|| {
            let older = self.last_between(time - LONG_AGO, time)?.frame.snapshot.at;
            self.last_between(older - RECENT, older)
        })
    }

    fn last_between(&self, from: Timestamp, to: Timestamp) -> Option<Moment> {
        let (mut rounds, mut store, mut last) = (self.rounds(from, to), Store::default(), None);
        while let Some(frame) = rounds.next_round() {
            let last_at = last.as_ref().map(|last: &Frame| last.snapshot.at);
            record(&mut store, frame, last_at, |_| RECENT.into());
            last = Some(frame.clone());
        }
        Some(Moment { frame: last?, store, damage: rounds.damage().to_vec() })
    }

    fn segments_by_time(&self) -> Vec<&StoredFile> {
        let mut segments = Vec::from_iter(self.of_kind(FileKind::Segment));
        segments.sort_by_key(|file| file.start);
        segments
    }

    fn of_kind(&self, kind: FileKind) -> impl DoubleEndedIterator<Item = &StoredFile> {
        self.files.iter().filter(move |file| file.kind == kind)
    }
}

/// A copy of the folder may have lost the times of its files.
fn end_of(segment: &StoredFile) -> Timestamp {
    segment.modified.clamp(segment.start, segment.start + SEGMENT_SPAN)
}

/// Adds a frame to the store. `last` is the time of the frame before.
pub(super) fn record(
    store: &mut Store,
    frame: &Frame,
    last: Option<Timestamp>,
    retention: impl Fn(&str) -> Retention,
) {
    let at = frame.snapshot.at;
    if last.is_some_and(|last| frame.follows_pause(last)) {
        store.restart(at);
    }
    for reading in frame.stored_readings() {
        store.record(at, reading, retention(&reading.metric.name));
    }
    store.forget_answers_before(at);
    if frame.thinned.is_empty() {
        store.forget_before(at);
    }
}
