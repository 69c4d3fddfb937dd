//! Policies keep a copy of the SDK beside them, so they build anywhere and need no published package.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use include_dir::{Dir, include_dir};

use super::python;
use crate::files;

static RUST_SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/src");
static PYTHON_SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/python/brokerguard_sdk");
const RUST_SDK_MANIFEST: &str = include_str!("../../../../sdk/Cargo.toml");
const WIT: &str = include_str!("../../../../sdk/wit/policy.wit");

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// The folder that holds the copy: a policy's, or that of a repository of policies
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The language of a new copy [default: each that has a copy, or else rust]
    #[arg(long, value_enum)]
    lang: Option<Language>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum Language {
    #[default]
    Rust,
    Python,
}

pub(super) fn run(Options { dir, lang }: &Options) -> anyhow::Result<()> {
    let copied = Language::value_variants().iter().copied().filter(|it| it.has_copy_in(dir));
    let mut languages = lang.map_or_else(|| copied.collect(), |chosen| vec![chosen]);
    if languages.is_empty() {
        languages.push(Language::default());
    }
    for language in languages {
        let copy = dir.join(language.folder());
        let (shown, is_update) = (copy.display(), language.has_copy_in(dir));
        ensure!(
            is_update || !is_project(dir),
            "this policy has no copy of its own in {shown}; run this in the folder that holds the shared one"
        );
        ensure!(
            is_update || !copy.exists(),
            "{shown} exists, and is not a copy of the SDK; rename it"
        );
        language.write_copy(dir).with_context(|| format!("cannot write {shown}"))?;
        let next = match is_update {
            true => "Test and build each policy again.",
            false => "Each policy that `brokerguard plugin new` starts in this folder will use it.",
        };
        writeln!(io::stdout(), "{shown} is now the SDK of this agent. {next}")?;
    }
    Ok(())
}

pub(super) fn is_project(folder: &Path) -> bool {
    ["src/lib.rs", "policy.py"].iter().any(|source| folder.join(source).exists())
}

impl Language {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Rust => "sdk",
            Self::Python => python::SDK,
        }
    }

    /// A link to a shared copy does not count.
    pub(super) fn has_copy_in(self, folder: &Path) -> bool {
        let copy = folder.join(self.folder());
        let wit = match self {
            Self::Rust => copy.join("wit/policy.wit"),
            Self::Python => copy.join("policy.wit"),
        };
        !copy.is_symlink()
            && files::read_text(&wit).is_ok_and(|text| text.contains("package brokerguard:policy@"))
    }

    /// Files that an earlier SDK had, and this one has not, are removed.
    pub(super) fn write_copy(self, folder: &Path) -> io::Result<()> {
        let copy = folder.join(self.folder());
        let (sources, sources_folder, wit) = match self {
            Self::Rust => (&RUST_SDK, copy.join("src"), copy.join("wit/policy.wit")),
            Self::Python => (&PYTHON_SDK, copy.clone(), copy.join("policy.wit")),
        };
        match fs::remove_dir_all(&sources_folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => write(&wit, WIT)?,
        }
        if let Self::Rust = self {
            write(&copy.join("Cargo.toml"), RUST_SDK_MANIFEST)?;
        }
        texts(sources, &sources_folder).iter().try_for_each(|(path, text)| write(path, text))
    }
}

pub(super) fn write(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, text))
}

/// Returns every text file of `folder`, with the path that it gets under `into`.
pub(super) fn texts(folder: &Dir, into: &Path) -> Vec<(PathBuf, String)> {
    let target = |path: &Path| into.join(path.file_name().unwrap_or_default());
    let own = folder.files().filter_map(|it| Some((target(it.path()), it.contents_utf8()?.into())));
    own.chain(folder.dirs().flat_map(|inner| texts(inner, &target(inner.path())))).collect()
}
