//! `export-queue`: what a stopped agent had not delivered.
//!
//! The first line is JSON, with the format and the number of points and events that wait. Each
//! request follows as a line of JSON and then its body.
//!
//! While a backlog waits, the running agent keeps the first line alone up to date. So after a
//! crash, a full disk or any damage, the next run can count what is missing.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::Instant,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    queue::Queued,
    request::{Body, Category, Counts, Request},
};
use crate::{files, series::WallTime};

const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
struct FileHeader {
    format: u32,
    waiting: Counts,
}

#[derive(Serialize, Deserialize)]
struct RequestHeader {
    #[serde(rename = "cargo")]
    category: Category,
    items: usize,
    queued: WallTime,
    gzip: bool,
    length: usize,
    crc32: u32,
}

#[derive(Default)]
pub(super) struct Restored {
    pub requests: Vec<Queued>,
    /// What had been waiting, and is not among the requests.
    pub missing: Counts,
}

pub(super) struct QueueFile {
    pub path: PathBuf,
    /// The counts that were last handed to the writer.
    noted: Option<Counts>,
    /// A round must not wait for a disk that stalls.
    writer: Option<JoinHandle<()>>,
}

impl QueueFile {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("export-queue"), noted: None, writer: None }
    }

    pub(super) fn load(&self) -> io::Result<Restored> {
        let contents = match files::read(&self.path, SIZE_LIMIT) {
            Err(error) if is_absent(&error) => return Ok(Restored::default()),
            read => read?,
        };
        let mut rest = &contents[..];
        let header: FileHeader =
            take_line(&mut rest).ok_or_else(|| io::Error::other("it is damaged"))?;
        let mut restored = Restored { requests: Vec::new(), missing: header.waiting };
        while header.format == FORMAT
            && let Some(queued) = take_request(&mut rest)
        {
            let missing = restored.missing.of(queued.request.category.signal());
            let Some(left) = missing.checked_sub(queued.request.items) else { break };
            *missing = left;
            restored.requests.push(queued);
        }
        Ok(restored)
    }

    /// Records how much a crash would lose now. It does not wait for the disk.
    pub(super) fn note(&mut self, waiting: Counts) {
        let is_writing = self.writer.as_ref().is_some_and(|writer| !writer.is_finished());
        if is_writing || self.noted == Some(waiting) {
            return;
        }
        let path = self.path.clone();
        let started = thread::Builder::new().name("export-queue".into()).spawn(move || {
            if let Err(error) = write(&path, waiting, &[]) {
                tracing::warn!("cannot write {}: {error}; check state_dir", path.display());
            }
        });
        if let Ok(writer) = started {
            self.writer = Some(writer);
            self.noted = Some(waiting);
        }
    }

    /// Blocks until the requests are on disk.
    pub(super) fn save(&mut self, waiting: Counts, requests: &[Queued]) -> io::Result<()> {
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
        write(&self.path, waiting, requests)
    }
}

fn write(path: &Path, waiting: Counts, requests: &[Queued]) -> io::Result<()> {
    if waiting == Counts::default() {
        return match fs::remove_file(path) {
            Err(error) if is_absent(&error) => Ok(()),
            removed => removed,
        };
    }
    let mut contents = serde_json::to_vec(&FileHeader { format: FORMAT, waiting })?;
    contents.push(b'\n');
    for Queued { request, since } in requests {
        let (Body::Plain(body) | Body::Gzip(body)) = &request.body;
        let header = RequestHeader {
            category: request.category,
            items: request.items,
            queued: WallTime::now() - since.elapsed(),
            gzip: matches!(request.body, Body::Gzip(_)),
            length: body.len(),
            crc32: crc32fast::hash(body),
        };
        serde_json::to_writer(&mut contents, &header)?;
        contents.push(b'\n');
        contents.extend_from_slice(body);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::replace(path, &contents, 0o600)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn take_line<T: DeserializeOwned>(rest: &mut &[u8]) -> Option<T> {
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    serde_json::from_slice(rest.split_off(..=end)?).ok()
}

/// Returns nothing at the end of the file, or where it is damaged.
fn take_request(rest: &mut &[u8]) -> Option<Queued> {
    let header: RequestHeader = take_line(rest)?;
    let body = Bytes::copy_from_slice(rest.split_off(..header.length)?);
    if crc32fast::hash(&body) != header.crc32 {
        return None;
    }
    let body = if header.gzip { Body::Gzip(body) } else { Body::Plain(body) };
    let now = Instant::now();
    let request = Request { category: header.category, items: header.items, body };
    let since = now.checked_sub(WallTime::now().since(header.queued)).unwrap_or(now);
    Some(Queued { request, since })
}
