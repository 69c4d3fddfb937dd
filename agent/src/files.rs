//! Reads the files that operators give the agent, and writes the agent's own files.

pub mod config_providers;
pub mod listing;
mod properties;
pub mod space;
mod version;

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

pub use properties::{read_properties, trim_like_java};
use rustix::fs::OFlags;
use tempfile::Builder;
pub use version::FileVersion;

/// The limit for a config, a certificate or a secret.
pub const SMALL: u64 = 4 << 20;

/// Why the contents of a file cannot be used. It is returned inside an [`io::Error`].
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ContentError {
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is larger than the limit of {} MiB", limit >> 20)]
    TooLarge { limit: u64 },
    #[error("it is not UTF-8 text; save it again as UTF-8")]
    NotText,
    #[error(r"line {line} has a broken \u escape; write a backslash as \\")]
    BrokenEscape { line: usize },
}

/// Reads a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Without NONBLOCK, opening a pipe that has no writer would never return.
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(ContentError::NotRegular));
    }
    let mut bytes = Vec::new();
    if metadata.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(ContentError::TooLarge { limit }));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&read(path, SMALL)?)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark as Windows tools write it.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(io::Error::other(ContentError::NotText));
    }
    Ok(text.into_owned())
}

/// The files of `folder` that end in `.extension`, by name. A folder that is not there has none.
/// Hidden files are left out: editors and copying tools keep their unfinished work in them.
pub fn list(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && entry.path().extension().is_some_and(|found| found == extension) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// The paths that a pattern matches, by name. Only its last part may have `*` and `?`.
/// A plain path is returned as it is, and so is one whose folder cannot be listed: a read says why.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains(['*', '?']) {
        return vec![pattern.into()];
    }
    let folder = pattern.parent().filter(|folder| !folder.as_os_str().is_empty());
    let entries = match fs::read_dir(folder.unwrap_or(Path::new("."))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Vec::new(),
        Err(_) => return vec![pattern.into()],
        Ok(entries) => entries,
    };
    let glob = wildmatch::WildMatch::new(&name);
    let is_match = |own: &str| !own.starts_with('.') && glob.matches(own);
    let names = entries.flatten().map(|entry| entry.file_name());
    let found = names.filter(|own| is_match(&own.to_string_lossy()));
    let mut paths = Vec::from_iter(found.map(|own| pattern.with_file_name(own)));
    paths.sort();
    paths
}

/// Replaces `path` in one step, so that no reader ever sees part of it.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let temporary_name = format!(".{name}.{}.tmp", std::process::id());
    let create =
        |at: &Path| File::options().write(true).create(true).truncate(true).mode(mode).open(at);
    let mut file = Builder::new().prefix(&temporary_name).rand_bytes(0).make_in(folder, create)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // Until the folder is on disk too, a power cut can bring back the old file.
    File::open(folder)?.sync_all()
}

/// `sha256:` and the digest in hex.
pub fn digest(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    format!("sha256:{}", hex::encode(digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_whatever_its_byte_order_mark() {
        for saved in
            [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\x00", b"\xfe\xff\x00\xe9"]
        {
            assert_eq!(decode_text(saved).unwrap(), "é");
        }
    }

    pub(super) fn reason<T: std::fmt::Debug>(result: io::Result<T>) -> ContentError {
        result.unwrap_err().downcast().unwrap()
    }

    #[test]
    fn bytes_that_are_not_text_are_refused() {
        assert_eq!(reason(decode_text(b"\xe9")), ContentError::NotText);
    }

    #[test]
    fn a_pipe_is_refused_without_waiting_for_a_writer() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o600.into()).unwrap();
        assert_eq!(reason(read(&pipe, 10)), ContentError::NotRegular);
    }

    #[test]
    fn a_file_is_read_only_up_to_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        replace(file.path(), &[0; 11], 0o600).unwrap();
        assert_eq!(reason(read(file.path(), 10)), ContentError::TooLarge { limit: 10 });
        assert_eq!(read(file.path(), 11).unwrap().len(), 11);
    }

    #[test]
    fn a_plain_path_that_is_missing_is_kept_so_that_its_read_fails() {
        let folder = tempfile::tempdir().unwrap();
        let gone = folder.path().join("gone.yml");
        assert!(matching(&gone.with_file_name("*.yml")).is_empty());
        assert_eq!(matching(&gone), [gone]);
    }

    #[test]
    fn a_failed_replacement_leaves_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("taken")).unwrap();
        replace(&folder.path().join("taken"), b"new", 0o600).unwrap_err();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
