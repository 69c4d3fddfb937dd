//! Watches the config and the plugins, and hands the rounds only what has been checked.
//!
//! Notifications merely cut the wait short. What has changed is always found by looking, so a
//! folder that is created later, a swapped link or a lost event needs no care of its own.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender, SyncSender},
    thread,
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use super::{
    Setup,
    control::{Receipt, Reloaded, Reloads},
    log,
    rounds::{Change, Order},
};
use crate::{
    config::{self, Config},
    files,
    policy::{Lineup, Loader, built_in_names},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Half a config can be a valid one, so it must stay the same this long.
const SETTLE: Duration = Duration::from_millis(250);
/// Lets a burst of events end, and bounds the work that an endless one can cause.
const GATHER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nudge {
    Look,
    /// Reads the config even if its files are as they were, since those that it names may not be.
    Reload,
}

#[derive(Clone)]
pub(super) struct Nudges(SyncSender<Nudge>);

impl Nudges {
    /// Never waits: with the queue full, the reloader is about to look anyway.
    pub(super) fn send(&self, nudge: Nudge) {
        let _ = self.0.try_send(nudge);
    }
}

/// The config's files, each with its content if it can be read.
type Texts = Vec<(PathBuf, Option<Vec<u8>>)>;

pub(super) struct Reloader {
    path: PathBuf,
    texts: Texts,
    setup: Setup,
    loader: Loader,
    nudges: (Nudges, Receiver<Nudge>),
    /// The config is to be read even if its files are as they were.
    forced: bool,
    config_error: Option<String>,
    config_warnings: Vec<String>,
    lineup: Lineup,
    loaded: log::Loaded,
}

impl Reloader {
    pub(super) fn new(path: &Path) -> Result<Self, config::Error> {
        let (texts, setup) = (texts(path), Setup::load(path)?);
        let loader =
            Loader::new(Some(setup.config.state_dir.join("compiled")), setup.series_names());
        let (sender, receiver) = mpsc::sync_channel(1024);
        Ok(Self {
            path: path.into(),
            texts,
            setup,
            loader,
            nudges: (Nudges(sender), receiver),
            forced: false,
            config_error: None,
            config_warnings: Vec::new(),
            lineup: Lineup::default(),
            loaded: log::Loaded::default(),
        })
    }

    pub(super) fn setup(&self) -> &Setup {
        &self.setup
    }

    pub(super) fn nudges(&self) -> Nudges {
        self.nudges.0.clone()
    }

    /// Bad settings for a built-in policy stop the start. A team's plugin never does.
    pub(super) fn first_lineup(&mut self) -> Result<Lineup, config::Error> {
        let lineup = self.scan().unwrap_or_default();
        let is_built_in =
            |key: &str| built_in_names().any(|name| key.split('.').nth(1) == Some(name));
        match lineup.invalid().iter().find(|invalid| is_built_in(&invalid.key)) {
            Some(invalid) => Err(self.setup.config.origin.error(invalid.clone())),
            None => Ok(lineup),
        }
    }

    pub(super) fn run(mut self, orders: &Sender<Order>, reloads: &Reloads) {
        let mut watcher = self.watcher();
        let mut told = Vec::new();
        let (mut ticket, mut answered) = (0, 0);
        loop {
            let earlier = mem::replace(&mut ticket, reloads.last_ticket());
            self.forced |= ticket > earlier;
            let setup = self.reload_config();
            let lineup = self.scan();
            let reloaded = self.report();
            let warnings = [&reloaded.errors[..], &reloaded.warnings].concat();
            let has_ended = ticket > answered && !self.forced && !self.lineup.is_provisional();
            let receipt = has_ended.then_some(Receipt { ticket, reloaded });
            answered = if has_ended { ticket } else { answered };
            if setup.is_some() || lineup.is_some() || has_ended || warnings != told {
                told.clone_from(&warnings);
                let change = Change { setup, lineup, warnings, receipt };
                if orders.send(Order::Change(change.into())).is_err() {
                    return;
                }
            }
            if let Some(watcher) = &mut watcher {
                self.watch_folders(watcher);
            }
            let first = self.nudges.1.recv_timeout(LOOK_EVERY).inspect(|_| thread::sleep(GATHER));
            let nudges = first.into_iter().chain(self.nudges.1.try_iter());
            self.forced |= nudges.filter(|&nudge| nudge == Nudge::Reload).count() > 0;
        }
    }

    fn reload_config(&mut self) -> Option<Setup> {
        let seen = texts(&self.path);
        if seen == self.texts && !self.forced {
            return None;
        }
        thread::sleep(SETTLE);
        let loaded = Setup::load(&self.path);
        if texts(&self.path) != seen {
            return None;
        }
        (self.texts, self.forced, self.config_error) = (seen, false, None);
        let mut setup = match loaded {
            Ok(setup) => setup,
            Err(error) => {
                self.config_error =
                    Some(format!("the config in force is the earlier one: {error}"));
                self.config_warnings.clear();
                return None;
            }
        };
        self.config_warnings = keep_what_needs_a_restart(&mut setup.config, &self.setup.config);
        self.loader.set_known_series(setup.series_names());
        self.setup = setup.clone();
        tracing::info!("reloaded {}", self.path.display());
        Some(setup)
    }

    fn scan(&mut self) -> Option<Lineup> {
        let config = &self.setup.config;
        let lineup = self.loader.scan(&config.plugin_dir, &config.policies())?;
        self.loaded.tell(&lineup);
        self.lineup = lineup.clone();
        Some(lineup)
    }

    fn report(&self) -> Reloaded {
        let (lineup, origin) = (&self.lineup, &self.setup.config.origin);
        let unclaimed = lineup.unclaimed().iter().filter(|_| !lineup.is_provisional());
        let unclaimed = unclaimed.map(|invalid| origin.error(invalid.clone()).to_string());
        let errors = self.config_error.as_deref().into_iter().chain(lineup.errors());
        Reloaded {
            errors: errors.map(String::from).collect(),
            warnings: self.config_warnings.iter().cloned().chain(unclaimed).collect(),
            policies: lineup.plugins().map(|plugin| plugin.manifest().name.clone()).collect(),
        }
    }

    /// Without one, a change is seen at the next look.
    fn watcher(&self) -> Option<RecommendedWatcher> {
        let nudges = self.nudges();
        let on_event = move |event: notify::Result<notify::Event>| {
            // Our own looking is an access too.
            if event.is_ok_and(|event| !event.kind.is_access()) {
                nudges.send(Nudge::Look);
            }
        };
        notify::recommended_watcher(on_event).ok()
    }

    /// Watching a folder again is harmless, and finds one that was made or replaced meanwhile.
    fn watch_folders(&self, watcher: &mut RecommendedWatcher) {
        let folders = [
            self.path.with_file_name("."),
            self.path.with_file_name("conf.d"),
            self.setup.config.plugin_dir.clone(),
        ];
        for folder in folders {
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }
}

fn texts(path: &Path) -> Texts {
    let read = |path: PathBuf| (path.clone(), files::read(&path, files::SMALL).ok());
    Config::files(path).unwrap_or_default().into_iter().map(read).collect()
}

fn keep_what_needs_a_restart(new: &mut Config, running: &Config) -> Vec<String> {
    let fixed = [
        ("state_dir", &mut new.state_dir, &running.state_dir),
        ("socket", &mut new.socket, &running.socket),
    ];
    let changed = fixed.into_iter().filter(|(_, new, running)| new != running);
    let keep = |(key, new, running): (&str, &mut PathBuf, &PathBuf)| {
        new.clone_from(running);
        format!("{key} has changed, which takes effect only when the agent is restarted")
    };
    changed.map(keep).collect()
}
