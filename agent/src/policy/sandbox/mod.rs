//! Runs one export of a component, in a store of its own, under every limit.
//!
//! A guest has no files, network, clock or randomness, since the host offers it none. What it says
//! is collected in its [`Session`], and is dropped with it if the export fails.

mod describe;
mod evidence;
mod meter;
mod session;
mod text;
mod verdict;

use std::{
    sync::{LazyLock, Once},
    thread,
    time::{Duration, Instant},
};

pub(super) use meter::Usage;
use session::{Phase, Session};
pub(super) use text::bounded;
use wasmtime::{
    Config, Engine, Store, Trap, UpdateDeadline, bail,
    component::{Component, HasSelf, Linker},
};

use self::bindings::{Policy as Exports, PolicyPre};
use super::{Evidence, Manifest, Plugin, limits};
use crate::{config, model::Verdict};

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

/// How often a running guest looks at the clock.
const TICK: Duration = Duration::from_millis(250);

pub(super) static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .max_wasm_stack(limits::STACK_BYTES)
        // So that a replay on another machine gives the same verdicts.
        .cranelift_nan_canonicalization(true)
        .wasm_relaxed_simd(false)
        .wasm_memory64(false)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false);
    Engine::new(&config).expect("the engine's settings are fixed and valid")
});

static LINKER: LazyLock<Linker<Session>> = LazyLock::new(|| {
    let mut linker = Linker::new(&ENGINE);
    Exports::add_to_linker::<_, HasSelf<_>>(&mut linker, |session| session)
        .expect("each import is defined once");
    linker
});

/// A component that asks for nothing that the host lacks, and has the three exports.
#[derive(Clone)]
pub(super) struct Code(PolicyPre<Session>);

impl Code {
    pub(super) fn link(component: &Component) -> Result<Self, String> {
        for (name, _) in component.component_type().imports(&ENGINE) {
            let fix = match name.split_once('@') {
                _ if name.starts_with("wasi:") => {
                    "a plugin gets no WASI; build it with `brokerguard plugin build`"
                }
                Some((_, version)) if name.starts_with("brokerguard:policy/") => {
                    if version.starts_with("1.") {
                        continue;
                    }
                    "this agent serves version 1 of that interface"
                }
                _ => "the agent offers only brokerguard:policy",
            };
            return Err(bounded(&format!("it imports {name}, but {fix}")));
        }
        let linked = LINKER.instantiate_pre(component).map_err(|error| {
            bounded(&format!("it needs something that this agent does not offer: {error:#}"))
        })?;
        let exports = PolicyPre::new(linked);
        exports.map(Self).map_err(|error| bounded(&format!("it is not a policy: {error:#}")))
    }

    /// The policy's name is not known yet, so the limits are the highest that any policy has.
    pub(super) fn describe(&self, policies: &config::Policies) -> Result<Manifest, String> {
        let mut widest = config::Policy::default();
        for each in policies.named.values() {
            widest.max_fuel = widest.max_fuel.max(each.max_fuel);
            widest.max_memory = widest.max_memory.max(each.max_memory);
            widest.max_time = widest.max_time.max(each.max_time);
        }
        let phase = Phase::Describe(describe::Draft::new(policies.clone()));
        let session = Session::new(phase, "".into(), &widest);
        let (mut session, outcome) = self.run(session, |on, store| on.call_describe(store));
        outcome??;
        session.draft().and_then(describe::Draft::finish).map_err(explain)
    }

    /// The inner error is the plugin's own refusal.
    pub(super) fn check_settings(
        &self,
        manifest: &Manifest,
        config: &config::Policy,
    ) -> Result<Result<(), String>, String> {
        let session = Session::new(Phase::Check, manifest.name.clone(), config);
        self.run(session, |on, store| on.call_check_settings(store)).1
    }

    /// On success, `state` is what the plugin left.
    pub(super) fn evaluate(
        &self,
        plugin: &Plugin,
        evidence: &Evidence,
        state: &mut Vec<u8>,
    ) -> (Result<Verdict, String>, Usage) {
        let (started, view) = (Instant::now(), evidence::View::new(plugin, evidence));
        let phase = Phase::Evaluate(Box::new((view, verdict::Said::new(state.clone()))));
        let session = Session::new(phase, plugin.manifest.name.clone(), &plugin.config);
        let (mut session, outcome) =
            evidence::lending(evidence, || self.run(session, |on, store| on.call_evaluate(store)));
        let usage = session.meter.usage();
        let verdict = outcome.flatten().and_then(|()| {
            let (_, said) = session.round().map_err(explain)?;
            Ok(std::mem::take(said).finish(plugin, state))
        });
        (verdict, Usage { time: started.elapsed(), ..usage })
    }

    fn run(
        &self,
        session: Session,
        export: impl FnOnce(&Exports, &mut Store<Session>) -> wasmtime::Result<Result<(), String>>,
    ) -> (Session, Result<Result<(), String>, String>) {
        start_clock();
        let (fuel, time) = (session.meter.max_fuel, session.meter.max_time);
        let started = Instant::now();
        let mut store = Store::new(&ENGINE, session);
        store.limiter(|session| &mut session.meter);
        store.set_hostcall_fuel(limits::CALL_BYTES);
        store.set_max_component_handles(limits::HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| match started.elapsed() > time {
            true => bail!("it ran for longer than its max_time of {time:?}"),
            false => Ok(UpdateDeadline::Continue(1)),
        });
        let outcome = store.set_fuel(fuel).and_then(|()| {
            let exports = self.0.instantiate(&mut store)?;
            export(&exports, &mut store)
        });
        let burnt = fuel - store.get_fuel().unwrap_or_default();
        let mut session = store.into_data();
        let within_budget = session.meter.charge(burnt);
        let outcome = match outcome {
            Err(error) if error.downcast_ref() == Some(&Trap::OutOfFuel) => {
                Err(session.meter.out_of_fuel())
            }
            outcome => outcome.and_then(|outcome| within_budget.map(|()| outcome)),
        };
        let outcome = outcome.map(|own| own.map_err(|refusal| bounded(&refusal)));
        (session, outcome.map_err(explain))
    }
}

fn explain(error: wasmtime::Error) -> String {
    match error.downcast_ref() {
        Some(Trap::StackOverflow) => {
            format!("it overflowed its stack of {} KiB", limits::STACK_BYTES >> 10)
        }
        _ => bounded(&format!("{error:#}")),
    }
}

fn start_clock() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let clock = thread::Builder::new().name("policy-clock".into()).spawn(|| {
            loop {
                thread::sleep(TICK);
                ENGINE.increment_epoch();
            }
        });
        if let Err(error) = clock {
            tracing::warn!(%error, "no thread for max_time, so only fuel bounds the policies");
        }
    });
}
