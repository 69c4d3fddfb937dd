//! Keeps the port open as the config says, and bounds its connections.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    net::TcpListener,
    sync::watch,
    task::{self, JoinHandle},
    time::sleep,
};

use super::{Access, Files, State, requests};
use crate::{
    config::{Prometheus, toml_file::Invalid},
    locked,
    model::{AgentFault, AgentRule, Severity},
    series::Labels,
};

pub(super) const MAX_CONNECTIONS: usize = 64;
/// Accepting fails at once for as long as the agent has no free descriptor.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);

struct Port {
    address: SocketAddr,
    accepting: JoinHandle<()>,
}

/// It wakes for each change of the config and each round, and ends when the sender is dropped.
pub(super) async fn keep_open(
    mut changes: watch::Receiver<Option<Prometheus>>,
    state: Arc<Mutex<State>>,
) {
    let mut port = None;
    loop {
        let config = changes.borrow_and_update().clone();
        let fault = match config {
            Some(config) => apply(config, &mut port, &state).await.err(),
            None => {
                close(&mut port).await;
                locked(&state).access = None;
                None
            }
        };
        if let Some(fault) = fault.as_ref().filter(|_| fault != locked(&state).fault) {
            tracing::warn!("{}", fault.summary);
        }
        locked(&state).fault = fault;
        if changes.changed().await.is_err() {
            return close(&mut port).await;
        }
    }
}

async fn apply(
    config: Prometheus,
    port: &mut Option<Port>,
    state: &Arc<Mutex<State>>,
) -> Result<(), AgentFault> {
    let address = config.listen;
    let earlier = locked(state).access.clone();
    let access = load(config, earlier).await.map_err(|error| file_fault(&error, port.is_some()))?;
    // The new settings may be weaker, as they can be for loopback, so the old port closes first.
    if port.as_ref().is_some_and(|port| port.address != address) {
        close(port).await;
    }
    locked(state).access = Some(access);
    if port.is_none() {
        let listener =
            TcpListener::bind(address).await.map_err(|error| bind_fault(address, &error))?;
        tracing::info!("listening for Prometheus on {address}");
        *port = Some(Port { address, accepting: task::spawn(accept(listener, state.clone())) });
    }
    Ok(())
}

/// A stalled disk must not hold up this thread, which also delivers the alerts.
async fn load(config: Prometheus, earlier: Option<Arc<Access>>) -> Result<Arc<Access>, Invalid> {
    let has_files = config.cert_file.is_some() || config.password_file.is_some();
    let load = move || {
        let files = Files::read(&config)?;
        match earlier.filter(|it| it.config == config && it.files == files) {
            Some(unchanged) => Ok(unchanged),
            None => Access::new(&config, files).map(Arc::new),
        }
    };
    if !has_files {
        return load();
    }
    task::spawn_blocking(load).await.map_err(|error| Invalid::new("prometheus", error))?
}

async fn close(port: &mut Option<Port>) {
    if let Some(Port { accepting, .. }) = port.take() {
        accepting.abort();
        let _ = accepting.await;
    }
}

/// Its task ends when it is dropped.
struct Connection(JoinHandle<()>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// At the limit, the oldest connection gives way. So idle clients cannot lock a liveness probe out.
async fn accept(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let Some(access) = locked(&state).access.clone() else { continue };
        connections.retain(|connection| !connection.0.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(Connection(task::spawn(requests::serve(
            stream,
            access,
            state.clone(),
        ))));
        // A connection that was ended keeps its socket until its task has run once more.
        task::yield_now().await;
    }
}

fn file_fault(error: &Invalid, is_open: bool) -> AgentFault {
    let advice = "Provide or correct the file that is named. The agent tries again by itself.";
    if is_open {
        fault("not-reloaded", format!("/metrics keeps its earlier settings: {error}"), advice)
    } else {
        fault("port-closed", format!("/metrics is not served: {error}"), advice)
    }
}

fn bind_fault(address: SocketAddr, error: &io::Error) -> AgentFault {
    if error.kind() == io::ErrorKind::AddrInUse {
        let summary = format!("/metrics is not served: another process listens on {address}");
        let advice = "Set prometheus.listen to a free port. If jmx_exporter has this one, the agent takes it by itself once jmx_exporter is gone.";
        return fault("port-taken", summary, advice);
    }
    let summary = format!("/metrics is not served: cannot listen on {address}: {error}");
    let advice = "Set prometheus.listen to an address of this host and a port above 1023. The agent tries again by itself.";
    fault("port-closed", summary, advice)
}

fn fault(cause: &str, summary: String, advice: &str) -> AgentFault {
    AgentFault {
        rule: AgentRule::ConfigRefused,
        labels: Labels::new([("part", "prometheus")]),
        severity: Severity::Warning,
        cause: Some(cause.into()),
        summary,
        advice: advice.into(),
    }
}
