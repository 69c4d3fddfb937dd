use serde_json::json;

use super::load;
use crate::{
    cli::{Output, complain},
    config::Config,
    policy::Manifest,
};

pub(super) fn run(output: &Output, config: &Config) -> anyhow::Result<()> {
    let mut loader = load::loader();
    loader.set_known_series(load::known_series(config)?);
    let set = loader.scan_to_end(&config.plugin_dir, &config.policies());
    for error in set.errors().map(String::from).chain(set.warnings()) {
        complain(&format!("warning: {error}"));
    }
    let (mut json, mut lines) = (Vec::new(), Vec::new());
    for plugin in set.plugins() {
        let Manifest { name, version, summary, .. } = plugin.manifest();
        let (mode, source) = (plugin.mode().to_string(), plugin.source().to_string());
        lines.push(format!("{name:<22} {version:<8} {mode:<8} {source}"));
        lines.push(format!("  {summary}"));
        json.push(json!({
            "name": name,
            "version": version,
            "summary": summary,
            "mode": plugin.mode(),
            "source": source,
            "digest": plugin.digest(),
        }));
    }
    Ok(output.print(&json, |_| lines)?)
}
