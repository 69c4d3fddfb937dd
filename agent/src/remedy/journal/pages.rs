//! The journal's format: two pages of equal size, written in turn.
//!
//! A page is lines of `CRC32 JSON`, all of one generation. The first holds the whole state and
//! each later one a change. When a page is full, the next generation starts on the other, so a
//! write that is torn costs only itself. A bad line with a good one after it cannot be a torn
//! write: that is damage.

use std::io::{self, BufRead};

use serde::{Deserialize, Serialize};

use super::{HistoryEvent, JournalEntry, JournalState};

const FORMAT: u32 = 1;

pub(crate) trait Disk: Send {
    fn read(&self) -> io::Result<Vec<u8>>;
    /// Returns once the bytes are durable.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()>;
}

/// Each message completes a sentence that begins with the file's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("is damaged: it has no intact beginning")]
    NoBeginning,
    #[error("is damaged: a record fails its checksum, and later ones do not")]
    BadChecksum,
    #[error("is damaged: a page is in the other's place")]
    PagesSwapped,
    #[error("has records that are not of format {FORMAT}; run the release that wrote it")]
    OtherFormat,
}

pub(super) struct Pages {
    disk: Box<dyn Disk>,
    page_size: usize,
    /// It is on page `generation % 2`.
    generation: u64,
    used: usize,
}

#[derive(Serialize, Deserialize)]
struct Line<E> {
    format: u32,
    generation: u64,
    entry: E,
}

/// The lines that start a page and are of one generation, and what lies beyond them.
#[derive(Default)]
struct Page {
    generation: Option<u64>,
    entries: Vec<JournalEntry>,
    used: usize,
    latest_stray: Option<u64>,
}

impl Pages {
    pub(super) fn open(disk: Box<dyn Disk>) -> Result<(Self, Vec<JournalEntry>), Damage> {
        let bytes = disk.read().map_err(|error| Damage::Unreadable(error.to_string()))?;
        let [older, newer] = pages(&bytes)?;
        let generation = newer.generation.ok_or(Damage::NoBeginning)?;
        if newer.latest_stray.max(older.latest_stray) >= Some(generation) {
            return Err(Damage::BadChecksum);
        }
        Ok((Self { disk, page_size: bytes.len() / 2, generation, used: newer.used }, newer.entries))
    }

    /// `state` is what all entries so far add up to.
    pub(super) fn append(&mut self, entry: &JournalEntry, state: &JournalState) -> io::Result<()> {
        let bytes = line(self.generation, entry);
        if self.used + bytes.len() <= self.page_size {
            return self.write(self.generation, self.used, &bytes);
        }
        let next = self.generation + 1;
        if next == u64::MAX {
            return Err(io::Error::other("it has had its last generation"));
        }
        self.write(next, 0, &line(next, &JournalEntry::All(state.clone().into())))?;
        self.write(next, self.used, &line(next, entry))
    }

    pub(super) fn events(&self) -> io::Result<Vec<HistoryEvent>> {
        let pages = pages(&self.disk.read()?).map_err(io::Error::other)?;
        let events =
            pages.into_iter().flat_map(|page| page.entries).filter_map(|entry| match entry {
                JournalEntry::Event(event) => Some(event),
                _ => None,
            });
        Ok(events.collect())
    }

    fn write(&mut self, generation: u64, offset: usize, bytes: &[u8]) -> io::Result<()> {
        // After a failure the page counts as full, so that the next append writes everything again.
        self.used = self.page_size;
        if offset + bytes.len() > self.page_size {
            return Err(io::Error::other("what is in force does not fit into it"));
        }
        self.disk.write((generation % 2) as usize * self.page_size + offset, bytes)?;
        self.generation = generation;
        self.used = offset + bytes.len();
        Ok(())
    }
}

pub(super) fn line(generation: u64, entry: &JournalEntry) -> Vec<u8> {
    let json =
        serde_json::to_string(&Line { format: FORMAT, generation, entry }).unwrap_or_default();
    format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes()
}

/// The older first.
fn pages(bytes: &[u8]) -> Result<[Page; 2], Damage> {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let mut pages = [page(first)?, page(second)?];
    // The next line would go to the other page, and be lost.
    if pages.iter().zip(0..).any(|(page, side)| page.generation.is_some_and(|it| it % 2 != side)) {
        return Err(Damage::PagesSwapped);
    }
    pages.sort_by_key(|page| page.generation);
    Ok(pages)
}

fn page(bytes: &[u8]) -> Result<Page, Damage> {
    let mut page = Page::default();
    let mut offset = 0;
    while offset < bytes.len() {
        let is_next = offset == page.used;
        let mut rest = &bytes[offset..];
        // This finds the end of a line many bytes at a time, and cannot fail on a slice.
        let length = rest.skip_until(b'\n').unwrap_or(rest.len());
        let text = &bytes[offset..][..length];
        offset += length;
        let Some(Line { generation, entry, .. }) = checked(text).map(parse).transpose()? else {
            continue;
        };
        let continues =
            page.generation.map_or(matches!(entry, JournalEntry::All(_)), |it| it == generation);
        if is_next && continues {
            page.generation = Some(generation);
            page.used = offset;
            page.entries.push(entry);
        } else {
            page.latest_stray = page.latest_stray.max(Some(generation));
        }
    }
    Ok(page)
}

fn checked(line: &[u8]) -> Option<&[u8]> {
    let (sum, json) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    (!json.is_empty() && sum == format!("{:08x} ", crc32fast::hash(json)).as_bytes())
        .then_some(json)
}

fn parse(json: &[u8]) -> Result<Line<JournalEntry>, Damage> {
    match serde_json::from_slice::<Line<JournalEntry>>(json) {
        Ok(line) if line.format == FORMAT && line.generation < u64::MAX => Ok(line),
        _ => Err(Damage::OtherFormat),
    }
}
