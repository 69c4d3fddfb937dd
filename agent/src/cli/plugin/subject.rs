//! The plugin that a command is about.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::build;
use crate::{
    model::text::suggestion,
    policy::{Candidate, Loader, Source, built_in_names},
};

/// A built-in policy's name, a file, or a project's folder, which is built first.
pub(super) fn open_or_build(named: &Path) -> anyhow::Result<Candidate> {
    match built_in(named) {
        None if named.is_dir() => Ok(build::check(&build::component(named, false)?)?.0),
        _ => open(named),
    }
}

/// A built-in policy's name, or a file. A name wins, so `./NAME` is the way to a file of that name.
pub(super) fn open(named: &Path) -> anyhow::Result<Candidate> {
    let shown = named.to_string_lossy();
    let source = match built_in(named) {
        Some(name) => Source::BuiltIn(name),
        None if named.is_dir() => {
            bail!("{shown} is a folder; name what `plugin build` makes of it")
        }
        None if named.exists() => Source::File(named.into()),
        None => bail!(
            "{shown} is neither a file nor a built-in policy{}",
            suggestion(&shown, built_in_names())
        ),
    };
    loader().candidate(source).with_context(|| shown.into_owned())
}

pub(super) fn loader() -> Loader {
    Loader::new(cache(), [])
}

/// The user's own, so that a Python policy is compiled once and not by every command.
fn cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("brokerguard/compiled"))
}

fn built_in(named: &Path) -> Option<&'static str> {
    built_in_names().find(|name| named.as_os_str() == *name)
}
