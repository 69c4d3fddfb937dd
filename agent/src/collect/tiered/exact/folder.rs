//! Lists a partition's segments. It reads names, sizes and times, and opens no file.

use std::{
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use crate::{
    files::listing::{Reader, Stat},
    series::WallTime,
};

/// A file system's clock is coarse, so a folder that changed this recently may change unseen.
const CLOCK_RESOLUTION: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct FolderListing {
    /// These are the base offsets of the oldest segment and of the active one.
    pub first: i64,
    pub active: i64,
    /// This is when the oldest segment was last written, unless that is the active one.
    pub first_written: Option<WallTime>,
    /// It is read only while `rolled` is not empty.
    pub active_bytes: u64,
    /// These are not uploaded. The oldest is first.
    pub rolled: Vec<Segment>,
    /// The listing is valid from this offset on, while the folder has this modification time.
    pub valid_for: Option<(i64, SystemTime)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// This is the next segment's base offset.
    pub end: i64,
    pub bytes: u64,
    pub written: WallTime,
    pub rolled: WallTime,
}

impl FolderListing {
    /// A folder that has not changed costs one `stat`. Of the uploaded segments, only the oldest
    /// ever costs one.
    pub(super) fn list(
        reader: &mut Reader,
        path: &Path,
        from: i64,
        earlier: Option<Self>,
    ) -> io::Result<Self> {
        let changed = reader.stat(path)?.modified;
        let valid_for = |(start, time)| start <= from && time == changed;
        let mut folder = match earlier.filter(|earlier| earlier.valid_for.is_some_and(valid_for)) {
            Some(earlier) => earlier,
            None => Self::read(reader, path, from)?,
        };
        let settled = WallTime::now().since(changed.into()) > CLOCK_RESOLUTION;
        folder.valid_for = settled.then_some((from, changed));
        folder.rolled.retain(|segment| segment.end > from);
        if !folder.rolled.is_empty() {
            let active = file(reader, path, folder.active, "log")?;
            folder.active_bytes = active.map_or(0, |log| log.bytes);
        }
        Ok(folder)
    }

    fn read(reader: &mut Reader, path: &Path, from: i64) -> io::Result<Self> {
        let names = reader.names(path)?.into_iter();
        let mut bases: Vec<i64> =
            names.filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        bases.sort_unstable();
        let (&first, &active) = bases.first().zip(bases.last()).ok_or(io::ErrorKind::NotFound)?;
        let mut rolled = Vec::new();
        for (&base, &end) in bases.iter().zip(&bases[1..]).filter(|&(_, &end)| end > from) {
            let Some(log) = file(reader, path, base, "log")? else { continue };
            let written = WallTime::from(log.modified);
            // Kafka trims a segment's indexes when it rolls, which may be long after the last write.
            let index = file(reader, path, base, "timeindex")?;
            let trimmed = index.map_or(written, |index| index.modified.into());
            rolled.push(Segment { end, bytes: log.bytes, written, rolled: trimmed.max(written) });
        }
        let oldest = if first < active { file(reader, path, first, "log")? } else { None };
        let first_written = oldest.map(|log| log.modified.into());
        Ok(Self { first, active, first_written, rolled, ..Self::default() })
    }
}

/// Returns `None` if Kafka has deleted the file meanwhile.
fn file(reader: &mut Reader, folder: &Path, base: i64, ending: &str) -> io::Result<Option<Stat>> {
    match reader.stat(&folder.join(format!("{base:020}.{ending}"))) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    const DAY: u64 = 86_400_000;

    fn touch(path: &Path, millis: u64) {
        File::open(path).unwrap().set_modified(WallTime::from_millis(millis).into()).unwrap();
    }

    fn write(folder: &Path, base: i64, ending: &str, bytes: usize, millis: u64) {
        let path = folder.join(format!("{base:020}.{ending}"));
        fs::write(&path, vec![0; bytes]).unwrap();
        touch(&path, millis);
    }

    fn list(path: &Path, from: i64, earlier: Option<FolderListing>) -> io::Result<FolderListing> {
        FolderListing::list(&mut Reader::Direct, path, from, earlier)
    }

    fn sizes(folder: &FolderListing) -> Vec<u64> {
        folder.rolled.iter().map(|segment| segment.bytes).collect()
    }

    #[test]
    fn only_rolled_segments_past_the_upload_count_as_waiting() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path();
        for (base, ending, bytes) in
            [(0, "log.deleted", 1), (10, "log", 2), (20, "log", 3), (25, "log.swap", 4)]
        {
            write(path, base, ending, bytes, DAY);
        }
        write(path, 20, "timeindex", 12, 2 * DAY);
        write(path, 30, "log", 500, 2 * DAY);

        let folder = list(path, 20, None).unwrap();
        assert_eq!((folder.first, folder.active, sizes(&folder)), (10, 30, vec![3]));
        assert_eq!(folder.first_written, Some(WallTime::from_millis(DAY)));
        assert_eq!(folder.rolled[0].rolled.as_millis(), 2 * DAY);
        assert_eq!(sizes(&list(path, 19, Some(folder.clone())).unwrap()), [2, 3]);
        assert_eq!(sizes(&list(path, 30, Some(folder)).unwrap()), [0; 0]);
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
        let first = list(path, 0, None).unwrap();
        add(10, DAY);
        let second = list(path, 0, Some(first)).unwrap();
        assert!(second.rolled.is_empty());
        add(20, 2 * DAY);
        assert_eq!(sizes(&list(path, 0, Some(second)).unwrap()), [7, 7]);
    }
}
