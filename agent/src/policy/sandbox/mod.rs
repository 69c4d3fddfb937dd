//! Runs one export of a component, in a store of its own, under every limit.
//!
//! A guest has no files, network, clock or randomness, since the host offers it none. Its output
//! is collected in its [`HostState`], and is dropped with it if the export fails.

mod budget;
mod clock;
mod describe;
mod describe_inputs;
mod emitted;
mod evidence;
mod host_state;
mod log;
mod query;
mod ranked_list;
mod text;
mod unanswered;
mod undecided;
mod verdict;
mod verdict_builder;
mod view;

use std::{
    sync::{Arc, LazyLock},
    time::Instant,
};

pub(super) use budget::ResourceUsage;
use describe::ManifestDraft;
use host_state::{HostState, Phase};
pub(super) use text::safe_text;
use verdict_builder::VerdictBuilder;
use view::RoundView;
use wasmtime::{
    Config, Engine, Store, Trap, UpdateDeadline,
    component::{Component, HasSelf, Linker},
    ensure,
};

use self::bindings::{Policy as Exports, PolicyPre};
use super::{CallError, Evidence, KnownSeries, LoadError, Manifest, Plugin, limits};
use crate::{
    config::{Policies, Policy},
    model::{Requests, Verdict},
};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        imports: { default: trappable },
        with: {
            "brokerguard:policy/evidence.query": crate::series::Query,
            "brokerguard:policy/evidence.answer": crate::series::Answer,
        },
    });
}

type Evaluation = (Result<Verdict, CallError>, ResourceUsage);
type Export = fn(&Exports, &mut Store<HostState>) -> wasmtime::Result<Result<(), String>>;

pub(super) static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    Engine::new(&engine_config()).expect("the engine's settings are fixed and valid")
});

pub(super) fn engine_config() -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .max_wasm_stack(limits::STACK_BYTES)
        // A replay on another machine must give the same verdicts.
        .cranelift_nan_canonicalization(true)
        .wasm_relaxed_simd(false)
        .wasm_memory64(false)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false);
    config
}

static LINKER: LazyLock<Linker<HostState>> = LazyLock::new(|| {
    let mut linker = Linker::new(&ENGINE);
    Exports::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)
        .expect("each import is defined once");
    linker
});

/// A component that imports only what the host offers, and has the three exports.
#[derive(Clone)]
pub(super) struct LinkedComponent(PolicyPre<HostState>);

impl LinkedComponent {
    pub(super) fn new(component: &Component) -> Result<Self, LoadError> {
        for (name, _) in component.component_type().imports(&ENGINE) {
            match name.strip_prefix("brokerguard:policy/").and_then(|rest| rest.split_once('@')) {
                Some((_, version)) if version.starts_with("1.") => {}
                Some(_) => return Err(LoadError::UnsupportedImport(name.into())),
                None => return Err(LoadError::ForbiddenImport(name.into())),
            }
        }
        let linked = LINKER.instantiate_pre(component);
        let linked = linked.map_err(|error| LoadError::UnsupportedImport(format!("{error:#}")))?;
        let exports = PolicyPre::new(linked);
        exports.map(Self).map_err(|error| LoadError::NotAPolicy(format!("{error:#}")))
    }

    /// The policy's name is not known yet, so the limits are the highest that any policy has.
    pub(super) fn describe(
        &self,
        policies: &Policies,
        known_series: &[KnownSeries],
        prepared_before: Arc<[u8]>,
    ) -> Result<Manifest, CallError> {
        let mut highest = Policy::default();
        for each in policies.named.values() {
            highest.max_fuel = highest.max_fuel.max(each.max_fuel);
            highest.max_memory = highest.max_memory.max(each.max_memory);
            highest.max_time = highest.max_time.max(each.max_time);
        }
        let draft = ManifestDraft {
            policies: policies.clone(),
            known_series: known_series.into(),
            manifest: Manifest::default(),
        };
        let mut host = HostState::new(Phase::Describe(draft.into()), "".into(), &highest);
        host.prepared = prepared_before;
        let (mut host, result) = self.run(host, |exports, store| exports.call_describe(store));
        result?;
        host.draft()?.finish()
    }

    pub(super) fn check_settings(&self, name: &str, config: &Policy) -> Result<(), CallError> {
        let host = HostState::new(Phase::CheckSettings, name.into(), config);
        self.run(host, |exports, store| exports.call_check_settings(store)).1
    }

    fn run(&self, host: HostState, export: Export) -> (HostState, Result<(), CallError>) {
        let _ticking = clock::Ticking::start();
        let (fuel, time) = (host.budget.max_fuel, host.budget.max_time);
        let started = Instant::now();
        let mut store = Store::new(&ENGINE, host);
        store.limiter(|host| &mut host.budget);
        store.set_hostcall_fuel(limits::CALL_BYTES);
        store.set_max_component_handles(limits::HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| {
            ensure!(started.elapsed() <= time, CallError::TimedOut(time));
            Ok(UpdateDeadline::Continue(1))
        });
        let exports = store.set_fuel(fuel).and_then(|()| self.0.instantiate(&mut store));
        let result = exports.and_then(|exports| export(&exports, &mut store));
        let used_by_guest = fuel - store.get_fuel().unwrap_or_default();
        let mut host = store.into_data();
        host.log.write(&host.policy);
        let within_budget = host.budget.charge(used_by_guest);
        let result = match (result, within_budget) {
            (Err(error), _) | (_, Err(error)) => Err(call_error(&error, fuel)),
            (Ok(returned), Ok(())) => returned.map_err(|it| CallError::Returned(safe_text(&it))),
        };
        (host, result)
    }
}

/// On success, `state` is what the plugin left. It asked for `requested` in the round before.
pub(super) fn evaluate(
    plugin: &Plugin,
    evidence: &Evidence,
    state: &mut Vec<u8>,
    requested: Requests,
) -> Evaluation {
    let started = Instant::now();
    let view = RoundView::new(plugin, evidence, state.clone(), requested);
    let phase = Phase::Evaluate(VerdictBuilder::new(plugin, view).into());
    let mut host = HostState::new(phase, plugin.manifest.name.clone(), &plugin.config);
    host.prepared = plugin.manifest.prepared.clone();
    let run = || plugin.compiled.component.run(host, |it, store| it.call_evaluate(store));
    let (mut host, result) = evidence::lend(evidence, run);
    let builder = result.and_then(|()| host.verdict().map(std::mem::take));
    let verdict = builder.map(|builder| builder.finish(evidence.topics, state));
    (verdict, ResourceUsage { time: started.elapsed(), ..host.budget.used })
}

fn call_error(error: &wasmtime::Error, max_fuel: u64) -> CallError {
    match (error.downcast_ref::<CallError>(), error.downcast_ref()) {
        (Some(reason), _) => reason.clone(),
        (_, Some(Trap::OutOfFuel)) => CallError::OutOfFuel(max_fuel),
        (_, Some(Trap::StackOverflow)) => CallError::StackOverflow,
        _ => CallError::Crashed(safe_text(&format!("{error:#}"))),
    }
}
