use std::sync::Arc;

use serde::Serialize;

use super::subject;
use crate::{
    cli::{Output, complain},
    collect::catalog::Catalog,
    config::Config,
    daemon::known_series,
    model::Mode,
    policy::Plugin,
};

#[derive(Serialize)]
struct Entry {
    name: Arc<str>,
    version: String,
    summary: String,
    mode: Mode,
    source: String,
    digest: String,
}

pub(super) fn run(output: &Output, config: &Config) -> anyhow::Result<()> {
    let catalog = Catalog::with_beans(&config.beans).map_err(|it| config.origin.error(it))?;
    let mut loader = subject::loader();
    loader.set_known_series(known_series(&catalog));
    let lineup = loader.scan_to_end(&config.plugin_dir, &config.policies());
    lineup.errors().for_each(|error| complain(&format!("warning: {error}")));
    let entry = |plugin: &Plugin| Entry {
        name: plugin.manifest().name.clone(),
        version: plugin.manifest().version.clone(),
        summary: plugin.manifest().summary.clone(),
        mode: plugin.mode(),
        source: plugin.source().to_string(),
        digest: plugin.digest().into(),
    };
    let lines = |Entry { name, version, summary, mode, source, .. }: &Entry| {
        [
            format!("{name:<22} {version:<8} {:<8} {source}", mode.to_string()),
            format!("  {summary}"),
        ]
    };
    let entries: Vec<_> = lineup.plugins().map(entry).collect();
    Ok(output.print(&entries, |entries| entries.iter().flat_map(lines).collect())?)
}
