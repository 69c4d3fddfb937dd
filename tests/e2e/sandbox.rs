//! The plugin host, with real components. None of this needs a broker.

/// Asserts that `$result` is an error whose reason matches the pattern.
macro_rules! assert_refused {
    ($result:expr, $reason:pat $(if $guard:expr)?) => {{
        let error = $result.err();
        assert!(matches!(&error, Some($reason) $(if $guard)?), "{error:?}");
    }};
}

mod compiling;
mod declarations;
mod failure;
mod fake_host;
mod interface;
mod limits;
mod loading;
mod released;
mod requests;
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
    model::{ActionState, Alert, Node, PolicyStatus, RecentEvents, TopicSettings, Verdict},
    policy::{
        CallError, CompiledPolicy, Evidence, KnownSeries, LoadError, Loader, Plugin, PolicyRunner,
        Source, build::rust_component,
    },
    series::{Kind, Labels, Metric, Reading, Scope, Store, Timestamp},
};
pub(crate) use brokerguard_lab::probe;
use brokerguard_lab::{KEPT_PROBE, Scratch, agent_command, run};
use tiny::HandmadePolicy;

const INPUT: &str = "test.input";
const INTERVAL: Duration = Duration::from_secs(10);

/// It is built as one of several policies that share a copy of the SDK.
static REQUESTER_FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = Scratch::new("requester");
    for arguments in [&["sdk"][..], &["new", "requester"]] {
        run(agent_command().arg("plugin").args(arguments).current_dir(&*folder));
    }
    assert!(!folder.join("requester/sdk").exists());
    folder.write("requester/src/lib.rs", include_str!("../fixtures/requester.rs"));
    rust_component(&folder.join("requester")).unwrap()
});
static REQUESTER: LazyLock<CompiledPolicy> =
    LazyLock::new(|| compile_with(&loader(), &REQUESTER_FILE).unwrap());

/// Parses what would follow `[policy]` in a config.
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
    Loader::new(cache, known_series()).files_only()
}

fn known_series() -> [KnownSeries; 2] {
    [INPUT.into(), "kafka.topic.io".into()]
}

fn write(path: &Path, wasm: &[u8]) {
    files::replace(path, wasm, 0o644).unwrap();
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn compile_with(loader: &Loader, wasm: &[u8]) -> Result<CompiledPolicy, LoadError> {
    let folder = Scratch::new("plugin");
    write(&folder.join("plugin.wasm"), wasm);
    loader.compile(Source::File(folder.join("plugin.wasm")))
}

fn load_with(loader: &Loader, wasm: &[u8], config: &str) -> Result<Plugin, LoadError> {
    compile_with(loader, wasm)?.configure(&policies(config), &known_series())
}

fn load(wasm: &[u8]) -> Result<Plugin, LoadError> {
    load_with(&loader(), wasm, "")
}

/// The probe, with `config` as its `[policy.probe]`.
fn load_probe(config: &str) -> Result<Plugin, LoadError> {
    load_with(&loader(), &probe("probe", "1"), &format!("[probe]\n{config}"))
}

/// Returns the settings that choose what the probe does.
fn behaving(behaviour: &str, n: usize, text: &str) -> String {
    format!("settings = {{ do = {behaviour:?}, n = {n}, text = {} }}\n", serde_json::json!(text))
}

/// Loads the probe and evaluates it once.
fn evaluate(config: &str) -> Result<Verdict, CallError> {
    match load_probe(config) {
        Ok(plugin) => Harness::of(plugin).outcome(),
        Err(LoadError::Call(error)) => Err(error),
        Err(other) => panic!("{other}"),
    }
}

/// A runner and its evidence, on simulated time.
#[derive(Default)]
struct Harness {
    runner: PolicyRunner,
    at: Timestamp,
    store: Store,
    node: Node,
    topics: TopicSettings,
    events: RecentEvents,
    alerts: Vec<Alert>,
    actions: Vec<ActionState>,
    remedy: Remedy,
}

impl Harness {
    fn of(plugin: Plugin) -> Self {
        let mut harness = Self { at: Timestamp::from_millis(1_000_000), ..Self::default() };
        harness.runner.adopt([plugin].into_iter().collect());
        harness
    }

    /// Gives the probe's input these values, one interval on.
    fn record(&mut self, values: impl IntoIterator<Item = (Labels, f64)>) {
        let (name, unit, help) = (INPUT.into(), "".into(), "".into());
        let metric = Arc::new(Metric {
            name,
            kind: Kind::Gauge,
            unit,
            help,
            scope: Scope::Topic,
            is_private: false,
        });
        self.at = self.at + INTERVAL;
        self.store.record(self.at, &Reading::complete(&metric, values), Duration::from_secs(600));
    }

    fn round(&mut self) -> Vec<Verdict> {
        let Self { runner, at, store, node, topics, events, alerts, actions, remedy } = self;
        runner.evaluate(&Evidence {
            at: *at,
            interval: INTERVAL,
            store,
            readings: &[],
            node,
            topics,
            broker_settings: &Default::default(),
            events,
            alerts,
            actions,
            remedy,
        })
    }

    /// Runs a round, and returns the result of the first policy.
    fn outcome(&mut self) -> Result<Verdict, CallError> {
        let verdict = self.round().remove(0);
        self.runner.last_error(&verdict.policy).cloned().map_or(Ok(verdict), Err)
    }

    fn status(&self) -> PolicyStatus {
        self.runner.statuses().remove(0)
    }
}
