//! Watches the config and the plugins, and sends the rounds only what has been checked.
//!
//! Changes are always found by scanning the files. A file system event or a file's new version
//! only starts a scan early. So a new folder, a swapped link or a lost event needs no special handling.

mod watched;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use watched::WatchedFiles;

use super::{
    Setup,
    config_state::ConfigState,
    control::{ReloadResult, ReloadTickets, Reloaded},
    rounds::{Message, Reload},
};
use crate::{
    config::{self, Config, toml_file::Text},
    model::{SelfReport, text::printable},
    policy::{Loader, PolicySet, RULES_POLICY, built_in_names},
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// While nothing is wrong and no file seems to have changed.
const SCAN_EVERY: Duration = Duration::from_secs(30);
/// For a file that the config names and that could not be used.
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// A half-written config can be valid, so it must stay the same for this long.
const SETTLE: Duration = Duration::from_millis(250);
/// The wait after an event. It lets a burst end, and limits the work that endless events cause.
const DEBOUNCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Scan,
    /// Reads the config even if it is unchanged, since the files that it names may have changed.
    ReadConfig,
}

#[derive(Clone)]
pub(super) struct Triggers(SyncSender<Trigger>);

impl Triggers {
    /// It never waits: if the queue is full, the reloader is about to scan anyway.
    pub(super) fn send(&self, trigger: Trigger) {
        let _ = self.0.try_send(trigger);
    }
}

pub(super) struct Reloader {
    path: PathBuf,
    texts: Result<Vec<Text>, config::Error>,
    config: ConfigState,
    next_retry: Instant,
    loader: Loader,
    triggers: Triggers,
    received: Receiver<Trigger>,
    must_read_config: bool,
    policies: PolicySet,
}

impl Reloader {
    pub(super) fn new(path: &Path) -> Result<Self, config::Error> {
        let texts = Config::texts(path)?;
        let config = ConfigState::start(path, &texts)?;
        let setup = config.setup();
        let loader =
            Loader::new(Some(setup.config.state_dir.join("compiled")), setup.series_names());
        let (sender, received) = mpsc::sync_channel(1024);
        Ok(Self {
            path: path.into(),
            texts: Ok(texts),
            config,
            next_retry: Instant::now(),
            loader,
            triggers: Triggers(sender),
            received,
            must_read_config: false,
            policies: PolicySet::default(),
        })
    }

    pub(super) fn setup(&self) -> &Setup {
        self.config.setup()
    }

    pub(super) fn triggers(&self) -> Triggers {
        self.triggers.clone()
    }

    /// Bad settings for a built-in policy stop the start, unless they are in a drop-in, which is
    /// then left out. A team's plugin never stops it, and nor do its rule files.
    pub(super) fn first_policy_set(&mut self) -> Result<PolicySet, config::Error> {
        let is_built_in = |key: &str| {
            built_in_names().any(|name| name != RULES_POLICY && key.split('.').nth(1) == Some(name))
        };
        loop {
            self.scan_plugins();
            let Some(invalid) = self.policies.invalid().iter().find(|each| is_built_in(&each.key))
            else {
                return Ok(self.policies.clone());
            };
            let error = self.setup().config.origin.error(invalid.clone());
            self.config.start_without(self.texts.as_deref().unwrap_or_default(), error)?;
            self.loader.set_known_series(self.config.setup().series_names());
        }
    }

    pub(super) fn run(mut self, rounds: &SyncSender<Message>, tickets: &ReloadTickets) {
        let mut watcher = self.watcher();
        let mut sent_warnings = Vec::new();
        let mut started_ticket = 0;
        let mut finished_ticket = 0;
        loop {
            let ticket = tickets.last();
            if ticket > started_ticket {
                started_ticket = ticket;
                self.must_read_config = true;
            }
            let watched = WatchedFiles::new(&self.path, &self.setup().config);
            let setup = self.reload_config();
            let policies = self.scan_plugins();
            let reloaded = self.summary();
            let warnings = [&reloaded.errors[..], &reloaded.warnings].concat();

            let is_finished = !self.must_read_config && !self.policies.is_still_compiling();
            let mut result = None;
            if is_finished && ticket > finished_ticket {
                finished_ticket = ticket;
                result = Some(ReloadResult { ticket, reloaded });
            }
            let has_news = setup.is_some() || policies.is_some() || result.is_some();
            // A plugin's own warnings end only when a watched file changes.
            let is_settled =
                is_finished && !has_news && warnings.len() == self.policies.warnings().count();
            if has_news || warnings != sent_warnings {
                sent_warnings.clone_from(&warnings);
                let report =
                    SelfReport { warnings, faults: self.config.faults(), ..SelfReport::default() };
                let reload = Reload { setup, policies, report, result };
                if rounds.send(Message::Reload(reload.into())).is_err() {
                    return;
                }
            }
            if let Some(watcher) = &mut watcher {
                self.watch_folders(watcher);
            }
            let next_scan = Instant::now() + if is_settled { SCAN_EVERY } else { Duration::ZERO };
            while !self.wait_for_trigger() && Instant::now() < next_scan && !watched.have_changed()
            {
            }
        }
    }

    /// Returns whether one came.
    fn wait_for_trigger(&mut self) -> bool {
        let Ok(first) = self.received.recv_timeout(CHECK_EVERY) else { return false };
        thread::sleep(DEBOUNCE);
        for trigger in [first].into_iter().chain(self.received.try_iter()) {
            self.must_read_config |= trigger == Trigger::ReadConfig;
        }
        true
    }

    fn reload_config(&mut self) -> Option<Setup> {
        let seen = Config::texts(&self.path);
        if seen == self.texts && !self.must_read_config {
            return self.retry();
        }
        thread::sleep(SETTLE);
        if Config::texts(&self.path) != seen {
            return None;
        }
        self.texts = seen;
        self.must_read_config = false;
        if !self.config.update(&self.texts) {
            return None;
        }
        self.loader.set_known_series(self.config.setup().series_names());
        tracing::info!("reloaded {}", self.path.display());
        Some(self.setup().clone())
    }

    fn retry(&mut self) -> Option<Setup> {
        if Instant::now() < self.next_retry {
            return None;
        }
        self.next_retry = Instant::now() + RETRY_EVERY;
        let has_changed = self.config.retry();
        has_changed.then(|| self.setup().clone())
    }

    fn scan_plugins(&mut self) -> Option<PolicySet> {
        let config = &self.config.setup().config;
        let policies = self.loader.scan(&config.plugin_dir, &config.policies())?;
        log_changes(&self.policies, &policies);
        self.policies = policies.clone();
        Some(policies)
    }

    fn summary(&self) -> Reloaded {
        let mut warnings = self.config.warnings().to_vec();
        // A section may still be claimed by a plugin that is being compiled.
        if !self.policies.is_still_compiling() {
            let origin = &self.setup().config.origin;
            let unknown_sections = self.policies.unknown_sections().iter().cloned();
            warnings.extend(unknown_sections.map(|invalid| origin.error(invalid).to_string()));
        }
        warnings.extend(self.policies.warnings());
        let errors = self.config.faults().into_iter().map(|fault| fault.summary);
        let errors = errors.chain(self.policies.errors().map(String::from)).collect();
        let names = self.policies.plugins().map(|plugin| plugin.manifest().name.clone());
        Reloaded { errors, warnings, policies: names.collect() }
    }

    /// Without a watcher, a change is still found by the next scan.
    fn watcher(&self) -> Option<RecommendedWatcher> {
        let triggers = self.triggers();
        let on_event = move |_: notify::Result<notify::Event>| triggers.send(Trigger::Scan);
        // Our own scan causes access events.
        let no_access = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        RecommendedWatcher::new(on_event, no_access).ok()
    }

    /// Watching a folder again is harmless, and finds one that was made or replaced meanwhile.
    fn watch_folders(&self, watcher: &mut RecommendedWatcher) {
        let folders = [
            self.path.with_file_name("."),
            self.path.with_file_name("conf.d"),
            self.setup().config.plugin_dir.clone(),
        ];
        for folder in folders {
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }
}

fn log_changes(before: &PolicySet, after: &PolicySet) {
    let known = Vec::from_iter(before.warnings());
    let new_warnings = after.warnings().filter(|warning| !known.contains(warning));
    let before = describe(before);
    let after = describe(after);
    for (name, line) in &after {
        if before.get(name) != Some(line) {
            tracing::info!("loaded {}", printable(line));
        }
    }
    for warning in new_warnings {
        tracing::warn!("{warning}");
    }
    for name in before.keys().filter(|&name| !after.contains_key(name)) {
        tracing::info!("unloaded {name}");
    }
}

fn describe(policies: &PolicySet) -> BTreeMap<Arc<str>, String> {
    let lines = policies.plugins().map(|plugin| {
        let (name, version) = (&plugin.manifest().name, &plugin.manifest().version);
        let (mode, source, digest) = (plugin.mode(), plugin.source(), plugin.digest());
        (name.clone(), format!("{name} {version}, mode {mode}: {source}, {digest:.19}"))
    });
    lines.collect()
}
