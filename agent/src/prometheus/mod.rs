//! The port that Prometheus scrapes, and that a container's probes ask.
//!
//! - A request is answered from the last finished round, so it never reaches the broker.
//! - Liveness and readiness depend on the agent alone, and say nothing about the broker.
//! - A port or a file that cannot be used is a fault of the agent, and is tried again each round.

mod access;
mod page;
mod port;
mod requests;
#[cfg(test)]
mod tests;
mod text;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use access::{Access, Files};
pub use page::Page;
use tokio::{runtime::Handle, sync::watch, time::Instant};

use crate::{
    config::{Prometheus, toml_file::Invalid},
    locked,
    model::{AgentFault, SelfReport},
};

/// The port closes when this is dropped.
pub struct Server {
    config: watch::Sender<Option<Prometheus>>,
    state: Arc<Mutex<State>>,
}

/// What the rounds, the port and the connections share. Nobody waits while holding it.
struct State {
    /// The settings that last worked.
    access: Option<Arc<Access>>,
    fault: Option<AgentFault>,
    page: Option<Arc<Page>>,
    /// When the last round ended, or else when the server started.
    last_round: Instant,
    interval: Duration,
}

/// Reads the files that the section names, as the server would.
pub fn check(config: &Prometheus) -> Result<(), Invalid> {
    Access::new(config, Files::read(config)?).map(drop)
}

impl Server {
    /// Another thread must be driving `runtime`. No port opens while the config is `None`.
    pub fn start(config: Option<Prometheus>, interval: Duration, runtime: &Handle) -> Self {
        let last_round = Instant::now();
        let state = State { access: None, fault: None, page: None, last_round, interval };
        let state = Arc::new(Mutex::new(state));
        let (config, changes) = watch::channel(config);
        runtime.spawn(port::keep_open(changes, state.clone()));
        Self { config, state }
    }

    pub fn reconfigure(&self, config: Option<Prometheus>, interval: Duration) {
        let mut state = locked(&self.state);
        if interval < state.interval {
            // The wait under way began with the longer interval.
            state.last_round = Instant::now();
        }
        state.interval = interval;
        if config.is_none() {
            state.page = None;
        }
        self.config.send_replace(config);
    }

    /// Call it after each round. It also makes the server look at its files and its port again.
    pub fn publish(&self, page: Option<Page>) {
        let mut state = locked(&self.state);
        state.page = page.map(Arc::new);
        state.last_round = Instant::now();
        self.config.send_if_modified(|config| config.is_some());
    }

    pub fn self_report(&self) -> SelfReport {
        let state = locked(&self.state);
        SelfReport {
            certificates: state.access.iter().flat_map(|it| it.certificates.clone()).collect(),
            faults: Vec::from_iter(state.fault.clone()),
            ..SelfReport::default()
        }
    }
}
