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
/// The templates use this name for the policy.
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
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_lowercase());
    ensure!(
        starts_with_letter && name.len() <= limits::NAME_BYTES && name.split('-').all(is_word),
        "{name:?} cannot name a policy; use up to {} lower-case letters, digits and single '-', beginning with a letter, such as hot-topics",
        limits::NAME_BYTES
    );
    let mut taken = built_in_names().chain([AGENT_POLICY, "brokerguard-sdk"]);
    ensure!(taken.all(|each| each != name), "{name} is built in; choose another name");
    Ok(())
}

fn project(name: &str, language: Language) -> Vec<(PathBuf, String)> {
    let (template, sdk, sdk_folder, wit) = match language {
        Language::Rust => ("rust", &RUST_SDK, "sdk/src", "sdk/wit"),
        Language::Python => ("python", &PYTHON_SDK, python::SDK, python::SDK),
    };
    let mut files = texts(sdk, Path::new(sdk_folder));
    files.push((Path::new(wit).join("policy.wit"), WIT.into()));
    if let Language::Rust = language {
        files.push(("sdk/Cargo.toml".into(), RUST_SDK_MANIFEST.into()));
    }
    for folder in ["common", template].into_iter().filter_map(|each| TEMPLATES.get_dir(each)) {
        for (path, text) in texts(folder, Path::new("")) {
            // Under their own names, cargo and git would honour these files in the templates.
            let has_suffix = path.extension().is_some_and(|extension| extension == "in");
            let path = if has_suffix { path.with_extension("") } else { path };
            files.push((path, text.replace(PLACEHOLDER, name)));
        }
    }
    files
}

/// Returns every text file of `folder`, with the path that it gets under `into`.
fn texts(folder: &Dir, into: &Path) -> Vec<(PathBuf, String)> {
    let target = |path: &Path| into.join(path.file_name().unwrap_or_default());
    let own = folder.files().filter_map(|it| Some((target(it.path()), it.contents_utf8()?.into())));
    own.chain(folder.dirs().flat_map(|inner| texts(inner, &target(inner.path())))).collect()
}
