//! Reading the files that people hand the agent, and writing its own.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;

/// The limit for a config, a certificate or a secret.
pub const SMALL: u64 = 4 << 20;

/// Reads a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Without NONBLOCK, opening a pipe that has no writer would never return.
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    if metadata.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&read(path, SMALL)?)
}

/// UTF-8, or UTF-16 with a byte order mark as Windows tools write it. The mark is dropped.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
            .ok()
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
    .ok_or_else(|| io::Error::other("not UTF-8 text; save it again as UTF-8"))
}

/// A Java properties file, with the values that Java would find in it.
pub fn read_properties(path: &Path) -> io::Result<HashMap<String, String>> {
    let bytes = read(path, SMALL)?;
    let bytes = decode_text(&bytes).map_or(bytes, String::into_bytes);
    // Java takes each byte as Latin-1, and a password must come out as it does there.
    let mut escaped = Vec::new();
    for byte in bytes {
        match byte.is_ascii() {
            true => escaped.push(byte),
            false => escaped.extend(format!("\\u{byte:04x}").bytes()),
        }
    }
    java_properties::read(&escaped[..]).map_err(|error| {
        let line = error.line_number().unwrap_or(0);
        io::Error::other(format!("line {line} has a broken \\u escape; write a backslash as \\\\"))
    })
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
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if !name.as_encoded_bytes().starts_with(b".")
            && path.extension().is_some_and(|own| own == extension)
        {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Replaces `path` in one step, so that no reader ever sees part of it.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unfinished = path.with_file_name(format!(".{name}.{}.tmp", std::process::id()));
    let written = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&unfinished)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&unfinished, path));
    if written.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    written
}

/// `sha256:` and the digest in hex.
pub fn digest(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    let hex: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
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
        assert!(decode_text(b"\xe9").is_err());
    }

    #[test]
    fn a_pipe_or_an_oversized_file_is_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let (pipe, file) = (folder.path().join("pipe"), folder.path().join("file"));
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o600.into()).unwrap();
        assert_eq!(read(&pipe, 10).unwrap_err().to_string(), "not a regular file");

        replace(&file, &[0; 11], 0o600).unwrap();
        assert!(read(&file, 10).is_err());
        assert_eq!(read(&file, 11).unwrap().len(), 11);
    }
}
