//! A project holds its own copy of the SDK, so it builds anywhere and needs no published package.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use include_dir::{Dir, include_dir};

use super::python;
use crate::{
    engine::AGENT_POLICY,
    policy::{built_in_names, limits},
};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/templates");
static RUST_SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/src");
static PYTHON_SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/python/brokerguard_sdk");
const RUST_SDK_MANIFEST: &str = include_str!("../../../../sdk/Cargo.toml");
const WIT: &str = include_str!("../../../../sdk/wit/policy.wit");
/// The name that the templates go by.
const PLACEHOLDER: &str = "my-policy";

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Lower-case letters, digits and '-', such as hot-topics
    name: String,
    #[arg(long, value_enum, default_value_t)]
    lang: Language,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Language {
    #[default]
    Rust,
    Python,
}

pub(super) fn run(Options { name, lang }: &Options) -> anyhow::Result<()> {
    check_name(name)?;
    match fs::create_dir(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("./{name} exists; remove it, or choose another name")
        }
        made => made.with_context(|| format!("cannot make ./{name}"))?,
    }
    let written = project(name, *lang).into_iter().try_for_each(|(path, text)| {
        let path = Path::new(name).join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(path, text))
    });
    if written.is_err() {
        let _ = fs::remove_dir_all(name);
    }
    written.with_context(|| format!("cannot write ./{name}"))?;
    let (source, test) = match lang {
        Language::Rust => ("src/lib.rs", "cargo test"),
        Language::Python => ("policy.py", "python3 -m unittest"),
    };
    let steps =
        [&format!("cd {name}"), test, "brokerguard plugin build", "brokerguard plugin test"];
    Ok(writeln!(io::stdout(), "The policy is in {name}/{source}. Next:\n  {}", steps.join("\n  "))?)
}

fn check_name(name: &str) -> anyhow::Result<()> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    ensure!(
        name.len() <= limits::NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.split('-').all(is_word),
        "{name:?} cannot name a policy; use up to {} lower-case letters, digits and single '-', beginning with a letter, such as hot-topics",
        limits::NAME_BYTES
    );
    let mut taken = built_in_names().chain([AGENT_POLICY, "brokerguard-sdk"]);
    ensure!(taken.all(|each| each != name), "{name} is built in; choose another name");
    Ok(())
}

fn project(name: &str, language: Language) -> Vec<(PathBuf, String)> {
    let (template, mut files) = match language {
        Language::Rust => {
            let rest = [("sdk/Cargo.toml", RUST_SDK_MANIFEST), ("sdk/wit/policy.wit", WIT)];
            let rest = rest.map(|(path, text)| (path.into(), text.into()));
            ("rust", [texts(&RUST_SDK, Path::new("sdk/src")), rest.into()].concat())
        }
        Language::Python => {
            let sdk = Path::new(python::SDK);
            (
                "python",
                [texts(&PYTHON_SDK, sdk), vec![(sdk.join("policy.wit"), WIT.into())]].concat(),
            )
        }
    };
    for folder in ["common", template].into_iter().filter_map(|each| TEMPLATES.get_dir(each)) {
        for (path, text) in texts(folder, Path::new("")) {
            // Under their own names, cargo and git would heed these files where they are kept.
            let is_disguised = path.extension().is_some_and(|extension| extension == "in");
            let path = if is_disguised { path.with_extension("") } else { path };
            files.push((path, text.replace(PLACEHOLDER, name)));
        }
    }
    files
}

/// Every text file of `folder`, with its path once the folder is `into`.
fn texts(folder: &Dir, into: &Path) -> Vec<(PathBuf, String)> {
    let place = |path: &Path| into.join(path.file_name().unwrap_or_default());
    let own = folder.files().filter_map(|it| Some((place(it.path()), it.contents_utf8()?.into())));
    own.chain(folder.dirs().flat_map(|inner| texts(inner, &place(inner.path())))).collect()
}
