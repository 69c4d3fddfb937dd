//! The plugin host, with real components. None of this needs a broker.

mod compiling;
mod failure;
mod fake_host;
mod interface;
mod limits;
mod loading;
mod released;
mod tiny;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use brokerguard::{
    config::{Policies, Remedy},
    files,
    model::{ActionState, Alert, Node, PolicyStatus, TopicSettings, Verdict},
    policy::{Evidence, LoadError, Loader, Plugin, Roster},
    series::{Kind, Labels, Metric, Reading, Scope, Store, Timestamp},
};
pub(crate) use brokerguard_lab::probe;
use brokerguard_lab::{KEPT_PROBE, Scratch};
use tiny::Tiny;

const INPUT: &str = "test.input";
const INTERVAL: Duration = Duration::from_secs(10);

/// From what would follow `[policy]` in a config.
fn policies(toml: &str) -> Policies {
    let policies = Policies { named: toml::from_str(toml).unwrap(), ..Policies::default() };
    policies.check().unwrap();
    policies
}

/// The loaders of most tests share a cache, so that each variant of the probe is compiled once.
fn loader() -> Loader {
    static CACHE: LazyLock<Scratch> = LazyLock::new(|| Scratch::new("sandbox-cache"));
    loader_with_cache(Some(CACHE.join("compiled")))
}

fn loader_with_cache(cache: Option<PathBuf>) -> Loader {
    Loader::new(cache, [INPUT.into(), "kafka.topic.io".into()]).files_only()
}

fn write(path: &Path, wasm: &[u8]) {
    files::replace(path, wasm, 0o644).unwrap();
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn load_with(loader: &Loader, wasm: &[u8], config: &str) -> Result<Plugin, LoadError> {
    let folder = Scratch::new("plugin");
    write(&folder.join("plugin.wasm"), wasm);
    loader.load_file(&folder.join("plugin.wasm"), &policies(config))
}

fn load(wasm: &[u8]) -> Result<Plugin, String> {
    load_with(&loader(), wasm, "").map_err(|error| error.to_string())
}

/// The probe, with `config` as its `[policy.probe]`.
fn load_probe(config: &str) -> Result<Plugin, LoadError> {
    load_with(&loader(), &probe("probe", "1"), &format!("[probe]\n{config}"))
}

fn act(act: &str, n: usize, text: &str) -> String {
    format!("settings = {{ do = {act:?}, n = {n}, text = {} }}\n", serde_json::json!(text))
}

/// One evaluation of the probe, or why it failed to load or to finish.
fn evaluate(config: &str) -> Result<Verdict, String> {
    World::of(load_probe(config).map_err(|error| error.to_string())?).outcome()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl ToString>, expected: &str) {
    let Err(error) = result else { panic!("it passed, where {expected:?} was expected") };
    let error = error.to_string();
    assert!(error.contains(expected), "{error:?} does not have {expected:?}");
}

/// A roster and its evidence, on simulated time.
#[derive(Default)]
struct World {
    roster: Roster,
    at: Timestamp,
    store: Store,
    node: Node,
    topics: TopicSettings,
    alerts: Vec<Alert>,
    actions: Vec<ActionState>,
    remedy: Remedy,
}

impl World {
    fn of(plugin: Plugin) -> Self {
        let mut world = Self { at: Timestamp::from_millis(1_000_000), ..Self::default() };
        world.roster.adopt([plugin].into_iter().collect());
        world
    }

    /// Gives the probe's input these values, one interval on.
    fn record(&mut self, values: impl IntoIterator<Item = (Labels, f64)>) {
        let (name, unit, help) = (INPUT.into(), "".into(), "".into());
        let metric = Arc::new(Metric { name, kind: Kind::Gauge, unit, help, scope: Scope::Topic });
        self.at = self.at + INTERVAL;
        self.store.record(self.at, &Reading::complete(&metric, values), Duration::from_secs(600));
    }

    fn round(&mut self) -> Vec<Verdict> {
        let Self { roster, at, store, node, topics, alerts, actions, remedy } = self;
        roster.evaluate(&Evidence {
            at: *at,
            interval: INTERVAL,
            store,
            node,
            topics,
            alerts,
            actions,
            remedy,
        })
    }

    /// Of the first policy.
    fn outcome(&mut self) -> Result<Verdict, String> {
        let verdict = self.round().remove(0);
        self.status().error.map_or(Ok(verdict), Err)
    }

    fn status(&self) -> PolicyStatus {
        self.roster.statuses().remove(0)
    }
}
