//! Lists the folders of one log dir on a thread, since a call to a stalled disk may never return.
//! A log dir has at most one such thread.

use std::{collections::BTreeMap, io, path::Path, thread, time::Instant};

use tokio::{
    sync::oneshot::{self, Receiver, error::TryRecvError},
    time::timeout_at,
};

use super::folder::FolderListing;
use crate::{files::listing::Reader, kafka::PartitionId};

pub(super) type FolderListings = BTreeMap<PartitionId, FolderListing>;
type ListResult = io::Result<FolderListings>;

/// Partitions, each with its first offset that is not uploaded.
type Job = Vec<(PartitionId, i64)>;

#[derive(Default)]
pub(super) struct LogDirLister {
    /// The last listings save most of the work of the next.
    folders: FolderListings,
    running: Option<Receiver<ListResult>>,
    /// The running thread was started in an earlier round.
    overdue: bool,
}

impl LogDirLister {
    /// `socket` is the config's `log_dirs_socket`.
    pub(super) fn begin(&mut self, dir: &Path, socket: Option<&Path>, job: Job) {
        let dir = dir.to_owned();
        let socket = socket.map(Path::to_owned);
        self.run(move |earlier| list(&mut Reader::open(socket.as_deref())?, &dir, job, earlier));
    }

    fn run(&mut self, work: impl FnOnce(FolderListings) -> ListResult + Send + 'static) {
        let late = self.running.as_mut().map(Receiver::try_recv);
        self.overdue = matches!(late, Some(Err(TryRecvError::Empty)));
        if self.overdue {
            return;
        }
        let earlier = late.and_then(|late| late.ok()?.ok());
        let earlier = earlier.unwrap_or_else(|| std::mem::take(&mut self.folders));
        let (done, running) = oneshot::channel();
        let thread = thread::Builder::new().name("log-dir".into());
        self.running = thread.spawn(move || done.send(work(earlier))).ok().map(|_| running);
    }

    /// Returns this round's listing, if it is done in time.
    pub(super) async fn finish(&mut self, deadline: Instant) -> io::Result<&FolderListings> {
        let running = if self.overdue { None } else { self.running.as_mut() };
        let listed = timeout_at(deadline.into(), running.ok_or(io::ErrorKind::TimedOut)?).await;
        let listed = listed.map_err(|_| io::ErrorKind::TimedOut)?;
        self.running = None;
        self.folders = listed.map_err(io::Error::other)??;
        Ok(&self.folders)
    }
}

fn list(reader: &mut Reader, dir: &Path, job: Job, mut earlier: FolderListings) -> ListResult {
    // Where the agent sees other mounts than the broker, the path may be there and empty.
    reader.stat(&dir.join("meta.properties"))?;
    let mut folders = FolderListings::new();
    for (id, from) in job {
        match FolderListing::list(reader, &dir.join(id.to_string()), from, earlier.remove(&id)) {
            Ok(folder) => {
                folders.insert(id, folder);
            }
            // It was deleted or moved a moment ago.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::mpsc, time::Duration};

    use super::*;

    #[tokio::test]
    async fn a_stalled_disk_blocks_only_one_thread() {
        let (mut disk, (release, stalled)) = (LogDirLister::default(), mpsc::channel::<()>());
        disk.run(move |folders| stalled.recv().map(|()| folders).map_err(io::Error::other));
        assert!(disk.finish(Instant::now()).await.is_err());

        let (started, starts) = mpsc::channel();
        let mut round = async || {
            let started = started.clone();
            disk.run(move |folders| started.send(()).map(|()| folders).map_err(io::Error::other));
            disk.finish(Instant::now() + Duration::from_secs(600)).await.is_ok()
        };
        for _ in 0..100 {
            assert!(!round().await);
        }
        release.send(()).unwrap();
        while !round().await {
            thread::yield_now();
        }
        assert_eq!(starts.try_iter().count(), 1);
    }

    #[test]
    fn a_missing_partition_is_left_out_but_a_missing_log_dir_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let listed = || {
            list(
                &mut Reader::Direct,
                dir.path(),
                vec![(PartitionId::new("gone", 0), 0)],
                FolderListings::new(),
            )
        };
        assert_eq!(listed().unwrap_err().kind(), io::ErrorKind::NotFound);
        fs::write(dir.path().join("meta.properties"), "").unwrap();
        assert!(listed().unwrap().is_empty());
    }
}
