//! What a partition's folder shows of its segments. It takes names, sizes and times, and opens no file.

use std::{
    fs, io,
    path::Path,
    time::{Duration, SystemTime},
};

use crate::series::Timestamp;

/// A file system's clock is coarse, so a folder that changed this lately may change again unseen.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Folder {
    /// The base offsets of the oldest segment and of the active one.
    pub first: i64,
    pub active: i64,
    /// Only read while `rolled` has something.
    pub active_bytes: u64,
    /// Those that are not uploaded, oldest first.
    pub rolled: Vec<Segment>,
    /// The listing holds from this offset on, while the folder has this time.
    pub holds: Option<(i64, SystemTime)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// The next segment's base offset.
    pub end: i64,
    pub bytes: u64,
    pub written: Timestamp,
    pub rolled: Timestamp,
}

impl Folder {
    /// A folder that has not changed costs one `stat`. Uploaded segments never cost any.
    pub(super) fn list(path: &Path, from: i64, earlier: Option<Self>) -> io::Result<Self> {
        let changed = fs::metadata(path)?.modified()?;
        let holds = |(start, time)| start <= from && time == changed;
        let mut folder = match earlier.filter(|earlier| earlier.holds.is_some_and(holds)) {
            Some(earlier) => earlier,
            None => Self::read(path, from)?,
        };
        let settled = changed.elapsed().is_ok_and(|ago| ago > CLOCK_GRAIN);
        folder.holds = settled.then_some((from, changed));
        folder.rolled.retain(|segment| segment.end > from);
        if !folder.rolled.is_empty() {
            folder.active_bytes = file(path, folder.active, "log")?.map_or(0, |(bytes, _)| bytes);
        }
        Ok(folder)
    }

    fn read(path: &Path, from: i64) -> io::Result<Self> {
        let mut bases = Vec::new();
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            let base = name.to_str().and_then(|name| name.strip_suffix(".log"));
            bases.extend(base.and_then(|base| base.parse::<i64>().ok()));
        }
        bases.sort_unstable();
        let (&first, &active) = bases.first().zip(bases.last()).ok_or(io::ErrorKind::NotFound)?;
        let mut rolled = Vec::new();
        for (&base, &end) in bases.iter().zip(&bases[1..]).filter(|&(_, &end)| end > from) {
            let Some((bytes, written)) = file(path, base, "log")? else { continue };
            // Kafka trims a segment's indexes when it rolls, which may be long after the last write.
            let trimmed = file(path, base, "timeindex")?.map_or(written, |(_, time)| time);
            rolled.push(Segment { end, bytes, written, rolled: trimmed.max(written) });
        }
        Ok(Self { first, active, rolled, ..Self::default() })
    }
}

/// Its size and time, or `None` if Kafka has deleted it meanwhile.
fn file(folder: &Path, base: i64, ending: &str) -> io::Result<Option<(u64, Timestamp)>> {
    match fs::metadata(folder.join(format!("{base:020}.{ending}"))) {
        Ok(file) => Ok(Some((file.len(), file.modified()?.into()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    const DAY: u64 = 86_400_000;

    fn touch(path: &Path, millis: u64) {
        File::open(path).unwrap().set_modified(Timestamp::from_millis(millis).into()).unwrap();
    }

    fn write(folder: &Path, base: i64, ending: &str, bytes: usize, millis: u64) {
        let path = folder.join(format!("{base:020}.{ending}"));
        fs::write(&path, vec![0; bytes]).unwrap();
        touch(&path, millis);
    }

    fn sizes(folder: &Folder) -> Vec<u64> {
        folder.rolled.iter().map(|segment| segment.bytes).collect()
    }

    #[test]
    fn only_rolled_segments_past_the_upload_count_and_each_from_its_roll() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path();
        for (base, ending, bytes) in
            [(0, "log.deleted", 1), (10, "log", 2), (20, "log", 3), (25, "log.swap", 4)]
        {
            write(path, base, ending, bytes, DAY);
        }
        write(path, 20, "timeindex", 12, 2 * DAY);
        write(path, 30, "log", 500, 2 * DAY);

        let folder = Folder::list(path, 20, None).unwrap();
        assert_eq!((folder.first, folder.active, sizes(&folder)), (10, 30, vec![3]));
        assert_eq!(folder.rolled[0].rolled.as_millis(), 2 * DAY);
        assert_eq!(sizes(&Folder::list(path, 19, Some(folder.clone())).unwrap()), [2, 3]);
        assert_eq!(sizes(&Folder::list(path, 30, Some(folder)).unwrap()), [0; 0]);
    }

    #[test]
    fn a_folder_is_listed_again_only_once_it_changes() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path();
        let add = |base, folder_time| {
            write(path, base, "log", 7, DAY);
            touch(path, folder_time);
        };
        add(0, DAY);
        let first = Folder::list(path, 0, None).unwrap();
        add(10, DAY);
        let second = Folder::list(path, 0, Some(first)).unwrap();
        assert!(second.rolled.is_empty());
        add(20, 2 * DAY);
        assert_eq!(sizes(&Folder::list(path, 0, Some(second)).unwrap()), [7, 7]);
    }
}
