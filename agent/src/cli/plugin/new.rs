//! Writes a new project. It gets its own copy of the SDK, unless the current folder has a shared one.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::symlink,
    path::Path,
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use include_dir::{Dir, include_dir};

use super::{
    python,
    sdk::{self, Language, texts},
};
use crate::{
    engine::AGENT_POLICY,
    policy::{built_in_names, limits},
};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sdk/templates");
/// The templates use this name for the policy.
const PLACEHOLDER: &str = "my-policy";

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Lower-case letters, digits and '-', such as hot-topics
    name: String,
    #[arg(long, value_enum, default_value_t)]
    lang: Language,
}

pub(super) fn run(Options { name, lang }: &Options) -> anyhow::Result<()> {
    check_name(name)?;
    match fs::create_dir(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("./{name} exists; remove it, or choose another name")
        }
        made => made.with_context(|| format!("cannot make ./{name}"))?,
    }
    let written = write_project(name, *lang);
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

fn write_project(name: &str, language: Language) -> io::Result<()> {
    let (project, here) = (Path::new(name), Path::new("."));
    let is_shared = language.has_copy_in(here) && !sdk::is_project(here);
    match (is_shared, language) {
        (false, _) => language.write_copy(project)?,
        (true, Language::Python) => {
            symlink(Path::new("..").join(python::SDK), project.join(python::SDK))?
        }
        (true, Language::Rust) => {}
    }
    for folder in ["common", language.name()].into_iter().filter_map(|each| TEMPLATES.get_dir(each))
    {
        for (path, text) in texts(folder, project) {
            // Under their own names, cargo and git would honour these files in the templates.
            let has_suffix = path.extension().is_some_and(|extension| extension == "in");
            let path = if has_suffix { path.with_extension("") } else { path };
            let mut text = text.replace(PLACEHOLDER, name);
            if is_shared {
                text = text
                    .replace("path = \"sdk\"", "path = \"../sdk\"")
                    .replace("`sdk/`", "`../sdk/`");
            }
            sdk::write(&path, &text)?;
        }
    }
    Ok(())
}
