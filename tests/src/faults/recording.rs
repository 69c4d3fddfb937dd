//! Small recordings of incidents, named `INCIDENT-VERSION.rec`. Each has its config beside it.

use std::{fs, path::Path, sync::LazyLock};

use brokerguard::{
    config::{Config, Policies},
    model::AlertState,
    policy::{CompiledPolicy, Manifest, RULES_POLICY, Source, built_in_names},
    recording::{Encoder, Header, Reader, compress_line},
    simulation::{self, Change, replay},
};

use super::{Fault, List, outcome::spelled};
use crate::{Scratch, warm_loader};

/// Keeps only the series that the fault's policy reads. The recorder may still be writing `whole`.
pub(super) fn save(fault: &Fault, whole: &Path, config: &str, file: &Path) {
    let inputs = simulation::inputs(&policy_of(fault).1);
    let write = || -> anyhow::Result<()> {
        let (mut reader, mut encoder) = (Reader::open(whole)?, Encoder::default());
        let mut bytes = compress_line(&serde_json::to_vec(&Header::default())?)?;
        while let Some(frame) = reader.next_round()? {
            let mut frame = frame.clone();
            frame.snapshot.readings.retain(|reading| inputs.contains(&reading.metric.name));
            let line = serde_json::to_string(&encoder.line(frame))?;
            bytes.extend(compress_line(without_own_paths(&line, Scratch::root()).as_bytes())?);
        }
        fs::create_dir_all(file.parent().unwrap_or(Path::new(".")))?;
        fs::write(file, bytes)?;
        let interval = if fault.default_clocks { "" } else { "interval = '1s'\n" };
        Ok(fs::write(file.with_extension("toml"), format!("{interval}{config}"))?)
    };
    write().unwrap_or_else(|error| panic!("cannot save {}: {error}", file.display()));
    check(file);
}

/// Replays the file through the built-in policy that has the incident's rule. That rule must fire,
/// with the incident's cause. Returns the incident's name.
#[track_caller]
pub fn check(file: &Path) -> &'static str {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let fault = List::Incidents.fault(stem.rsplit_once('-').map_or(&*stem, |(name, _)| name));
    let play = || -> anyhow::Result<_> {
        let config: Config = toml::from_str(&fs::read_to_string(file.with_extension("toml"))?)?;
        let plugin = simulation::load_for_simulation(&policy_of(&fault).0, &config)?;
        Ok(replay::run(plugin, config, Reader::open(file)?)?)
    };
    let replay = play().unwrap_or_else(|error| panic!("cannot replay {}: {error}", file.display()));
    let changes = Vec::from_iter(replay.timeline.events.iter().map(|event| &event.change));
    let fired = changes.iter().filter_map(|change| match change {
        Change::Finding(alert) => Some(alert),
        _ => None,
    });
    // A cause that is learned after the finding has fired is no event.
    let mut findings = fired.chain(&replay.findings).filter(|it| it.state == AlertState::Firing);
    assert!(
        findings.any(|alert| fault.expects(alert)) && replay.timeline.failed_rounds == 0,
        "the replay of {} does not yield {}\n{}",
        file.display(),
        spelled(fault.rule, fault.cause),
        Vec::from_iter(changes.iter().map(ToString::to_string)).join("\n"),
    );
    fault.name
}

#[track_caller]
fn policy_of(fault: &Fault) -> &'static (CompiledPolicy, Manifest) {
    static BUILT_IN: LazyLock<Vec<(CompiledPolicy, Manifest)>> = LazyLock::new(|| {
        let loader = warm_loader([]);
        let load = |name| {
            let compiled = loader.compile(Source::BuiltIn(name)).expect("a built-in policy");
            let manifest = compiled.describe(&Policies::default(), &[]).expect("its manifest");
            (compiled, manifest)
        };
        built_in_names().filter(|name| *name != RULES_POLICY).map(load).collect()
    });
    let has_rule = |manifest: &Manifest| manifest.rules.iter().any(|it| &*it.name == fault.rule);
    let found = BUILT_IN.iter().find(|(_, manifest)| has_rule(manifest));
    found.unwrap_or_else(|| panic!("no built-in policy has the rule {}", fault.rule))
}

/// The lab's folder becomes `/lab`, also where a small disk's path leads to it through `/proc`.
fn without_own_paths(line: &str, root: &Path) -> String {
    let root = root.display().to_string();
    let parts = line.split(&root).map(|part| match part.rsplit_once("/proc/") {
        Some((before, rest)) if is_process_root(rest) => before,
        _ => part,
    });
    Vec::from_iter(parts).join("/lab")
}

fn is_process_root(path: &str) -> bool {
    path.strip_suffix("/root").is_some_and(|pid| pid.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_line_has_no_path_of_this_machine() {
        let line = r#"["/proc/41/root/tmp/x/logs1","/tmp/x/logs2","/proc/pressure"]"#;
        let saved = without_own_paths(line, Path::new("/tmp/x"));
        assert_eq!(saved, r#"["/lab/logs1","/lab/logs2","/proc/pressure"]"#);
    }
}
