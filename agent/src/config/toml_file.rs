//! Merges TOML files into one value, and remembers where each key came from.
//!
//! Errors never quote a line, since the line may hold a secret that was put in the wrong place.

use std::{
    collections::BTreeMap,
    fmt, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    files,
    model::text::{printable, suggestion},
};

/// Each key's whole path is kept, so one long section name would count again for each of its keys.
const MAX_KEY_BYTES: usize = 512;
/// Over all files, with each table of a list.
const MAX_KEYS: usize = 100_000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Reads as `FILE:LINE: KEY: what is wrong; what to do`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", printable(&format!("{place}: {message}")))]
pub struct Error {
    place: Place,
    message: String,
}

impl Error {
    pub fn unreadable(path: &Path, error: &io::Error) -> Self {
        let place = Place { file: path.into(), line: None };
        Self { place, message: format!("cannot read it: {error}") }
    }

    pub fn file(&self) -> &Path {
        &self.place.file
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Place {
    file: Arc<Path>,
    line: Option<usize>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A fault in the value of a key, which is written as `section.key` or `list[0].key`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{key}: {message}")]
pub struct Invalid {
    pub key: String,
    pub message: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }
}

pub fn require(holds: bool, key: &str, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(key, message)) }
}

#[derive(Clone, Debug, Default)]
pub struct Origin {
    main: PathBuf,
    places: BTreeMap<String, Place>,
    /// Where each file is meant to stand.
    homes: BTreeMap<PathBuf, PathBuf>,
}

/// Moving a key to another line changes nothing.
impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Origin {
    pub fn has(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    /// The folder at which a relative path in this key starts. It is empty if the key is not written.
    pub fn folder_of(&self, key: &str) -> PathBuf {
        let home = self.places.get(key).and_then(|place| self.homes.get(&*place.file));
        home.map(|home| super::paths::resolve("", home)).unwrap_or_default()
    }

    /// Points at the key or, if it was not written, at the nearest section that was.
    pub fn error(&self, invalid: Invalid) -> Error {
        let key = &invalid.key;
        let parents = key.rmatch_indices(['.', '[']).map(|(end, _)| &key[..end]);
        let place =
            std::iter::once(key.as_str()).chain(parents).find_map(|key| self.places.get(key));
        let place =
            place.cloned().unwrap_or(Place { file: self.main.as_path().into(), line: None });
        Error { place, message: invalid.to_string() }
    }
}

/// One file, as it was read. It has no `Debug`, since it may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Text {
    pub path: PathBuf,
    /// Where it is meant to stand, which is where its relative paths start.
    pub home: PathBuf,
    content: Result<String>,
}

impl Text {
    pub fn read(path: &Path) -> Self {
        let content = files::read_text(path).map_err(|error| Error::unreadable(path, &error));
        Self { path: path.into(), home: path.into(), content }
    }
}

pub fn load<T: DeserializeOwned>(paths: &[PathBuf]) -> Result<(T, Origin)> {
    parse(&Vec::from_iter(paths.iter().map(|path| Text::read(path))))
}

/// Tables merge, lists of tables append, and for anything else the later file wins.
pub fn parse<T: DeserializeOwned>(texts: &[Text]) -> Result<(T, Origin)> {
    let main = texts.first().map(|text| text.path.clone()).unwrap_or_default();
    let mut origin = Origin { main, ..Origin::default() };
    origin.homes.extend(texts.iter().map(|text| (text.path.clone(), text.home.clone())));
    let mut merged = DeTable::new();
    for Text { path, home, content } in texts {
        let text = content.as_ref().map_err(Error::clone)?;
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut file = File { path: path.as_path().into(), home, line_ends, origin: &mut origin };
        let table = DeTable::parse(text).map_err(|error| {
            let cause = error.span().and_then(|span| unseen_cause(text, span.start));
            let message = format!("not valid TOML: {}", cause.unwrap_or(error.message()));
            Error { place: file.place(error.span()), message }
        })?;
        file.merge(&mut merged, table.into_inner(), "")?;
    }
    let deserializer = toml::de::Deserializer::from(Spanned::new(0..0, merged));
    let value = serde_path_to_error::deserialize(deserializer).map_err(|error| {
        origin.error(Invalid::new(error.path().to_string(), reword(error.inner().message())))
    })?;
    Ok((value, origin))
}

/// Names a mistake in the line at `offset` that comes from pasting, and is hard to see.
fn unseen_cause(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next()?;
    let code = line.split('#').next()?;
    if line.contains('\r') {
        Some("its lines end in a bare CR; save it with LF or CRLF")
    } else if code.starts_with("```") {
        Some("this is a Markdown fence; delete the line")
    } else if code.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{feff}']) {
        Some("the line has a no-break or invisible space; type it again")
    } else if code.contains(['“', '”', '‘', '’']) {
        Some("the line has curly quotes; use straight ones")
    } else {
        None
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
pub fn reword(message: &str) -> String {
    let what = if message.starts_with("unknown field") {
        "unknown key"
    } else if message.starts_with("unknown variant") {
        "unknown value"
    } else {
        return message.to_owned();
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (wrong, known): (_, Vec<&str>) = (quoted.next().unwrap_or_default(), quoted.collect());
    match suggestion(wrong, known.iter().copied()) {
        _ if known.is_empty() => format!("{what} {wrong:?}; none is allowed here"),
        none if none.is_empty() => format!("{what} {wrong:?}; use one of {}", known.join(", ")),
        near_miss => format!("{what} {wrong:?}{near_miss}"),
    }
}

struct File<'a> {
    path: Arc<Path>,
    home: &'a Path,
    line_ends: Vec<usize>,
    origin: &'a mut Origin,
}

impl File<'_> {
    fn place(&self, span: Option<Range<usize>>) -> Place {
        let line = span.map(|span| 1 + self.line_ends.partition_point(|&end| end < span.start));
        Place { file: self.path.clone(), line }
    }

    fn note(&mut self, key: &str, span: Range<usize>) -> Result<()> {
        let place = self.place(Some(span));
        let message = if key.len() > MAX_KEY_BYTES {
            format!("a key, with its sections, is longer than the limit of {MAX_KEY_BYTES} bytes")
        } else if self.origin.places.len() >= MAX_KEYS && !self.origin.has(key) {
            "there are more than the limit of 100,000 keys".into()
        } else {
            self.origin.places.insert(key.into(), place);
            return Ok(());
        };
        Err(Error { place, message })
    }

    fn merge<'i>(&mut self, into: &mut DeTable<'i>, from: DeTable<'i>, prefix: &str) -> Result<()> {
        for (name, value) in from {
            let key = format!("{prefix}{}", name.get_ref());
            self.note(&key, name.span())?;
            let earlier = into.remove(&name).map(Spanned::into_inner);
            let span = value.span();
            into.insert(name, Spanned::new(span, self.combine(earlier, value.into_inner(), &key)?));
        }
        Ok(())
    }

    fn combine<'i>(
        &mut self,
        earlier: Option<DeValue<'i>>,
        value: DeValue<'i>,
        key: &str,
    ) -> Result<DeValue<'i>> {
        Ok(match value {
            DeValue::Table(table) => {
                let mut merged = match earlier {
                    Some(DeValue::Table(earlier)) => earlier,
                    _ => DeTable::new(),
                };
                self.merge(&mut merged, table, &format!("{key}."))?;
                DeValue::Table(merged)
            }
            DeValue::Array(items)
                if items.first().is_some_and(|first| first.get_ref().is_table()) =>
            {
                let mut merged = match earlier {
                    Some(DeValue::Array(earlier)) => earlier,
                    _ => Default::default(),
                };
                for item in items {
                    let (key, span) = (format!("{key}[{}]", merged.len()), item.span());
                    self.note(&key, span.clone())?;
                    merged.push(Spanned::new(span, self.combine(None, item.into_inner(), &key)?));
                }
                DeValue::Array(merged)
            }
            DeValue::String(path) if names_a_path(key) => {
                let path = super::paths::resolve(&path, self.home);
                DeValue::String(path.to_string_lossy().into_owned().into())
            }
            other => other,
        })
    }
}

/// No path lies deeper than a section's own keys. Below those, the names are the operator's choice.
fn names_a_path(key: &str) -> bool {
    key.matches('.').count() <= 1
        && (key.ends_with("socket") || key.ends_with("_file") || key.ends_with("_dir"))
}
