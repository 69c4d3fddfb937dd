//! Finds and compiles the plugin that a command names.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::{build, rule_file};
use crate::{
    collect::catalog::Catalog,
    config::Config,
    daemon,
    model::text::suggestion,
    policy::{CompiledPolicy, KnownSeries, Loader, RULES_POLICY, Source, built_in_names},
};

pub(super) fn known_series(config: &Config) -> anyhow::Result<Vec<KnownSeries>> {
    let catalog = Catalog::with_beans(&config.beans).map_err(|it| config.origin.error(it))?;
    Ok(daemon::known_series(&catalog))
}

/// Takes a built-in policy's name, a file, or a project's folder, which is built first.
pub(super) fn open_or_build(named: &Path) -> anyhow::Result<CompiledPolicy> {
    match built_in(named) {
        None if named.is_dir() => Ok(build::check(&build::component(named, false)?)?.0),
        _ => open(named),
    }
}

/// Takes a built-in policy's name, a plugin or a rule file. A name wins, so a file of that name needs `./NAME`.
pub(super) fn open(named: &Path) -> anyhow::Result<CompiledPolicy> {
    let shown = named.to_string_lossy();
    let near_miss = suggestion(&shown, built_in_names());
    let source = match built_in(named) {
        Some(name) => Source::BuiltIn(name),
        None if named.is_dir() => {
            bail!("{shown} is a folder; run `plugin build`, and name the .wasm file")
        }
        None if named.exists() && rule_file::is_one(named) => Source::BuiltIn(RULES_POLICY),
        None if named.exists() => Source::File(named.into()),
        None => bail!("{shown} is neither a file nor a built-in policy{near_miss}"),
    };
    loader().compile(source).with_context(|| shown.into_owned())
}

/// Each user has a cache, so that a Python policy is compiled once and not by every command.
pub(super) fn loader() -> Loader {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Loader::new(cache.map(|folder| folder.join("brokerguard/compiled")), [])
}

fn built_in(named: &Path) -> Option<&'static str> {
    built_in_names().find(|name| named.as_os_str() == *name)
}
