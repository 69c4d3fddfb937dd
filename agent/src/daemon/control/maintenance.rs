//! The request and the answer of `maintenance`. An agent of an earlier release ignores the right to
//! stop in the one, and leaves it out of the other.

use std::{path::Path, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, net::UnixStream, time::timeout};

use super::{Request, Result, TIMEOUT, ask_within, encode, peer};
use crate::{
    alert::maintenance::{MaintenanceRequest, MaintenanceResult},
    daemon::{Shared, stops::Context},
    model::StopLease,
};

/// This covers the wait for the topic, the check and the Alertmanagers.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RightRequest {
    pub force: bool,
    pub reason: Option<String>,
    pub except: Vec<String>,
}

/// This is also its form in `maintenance --json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct MaintenanceAnswer {
    #[serde(flatten)]
    pub result: MaintenanceResult,
    /// It is `None` without `[cluster]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right: Option<RightAnswer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RightAnswer {
    pub state: RightState,
    pub summary: String,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// Every node that holds the right, as last read.
    pub holders: Vec<StopLease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RightState {
    Granted,
    Forced,
    /// It was forced, and the topic is out of reach.
    NotRecorded,
    Refused,
    /// It was refused for want of evidence.
    Unknown,
    Freed,
    NotFreed,
    NotHeld,
}

/// Returns once the topic, the disk and each Alertmanager have it, or have failed to take it.
pub fn maintenance(
    socket: &Path,
    order: MaintenanceRequest,
    right: RightRequest,
) -> Result<MaintenanceAnswer> {
    ask_within(socket, &Request::Maintenance { order, right }, ANSWER_WITHIN)
}

pub(super) async fn serve(
    mut stream: UnixStream,
    shared: Arc<Shared>,
    order: MaintenanceRequest,
    right: RightRequest,
) {
    let round = shared.last_round();
    let mut who = String::new();
    if round.config.cluster.enabled {
        who = peer::of(&stream).await.unwrap_or_else(|_| "an unknown user".into());
    }
    let node = round.status.broker.node.node_id.or(shared.node_at_start);
    let context = Context { config: round.config.clone(), node, loads: shared.loads() };
    let answer = shared.stops.set_maintenance(order, right, who, context).await;
    if let Ok(bytes) = encode(Ok(answer)) {
        let _ = timeout(TIMEOUT, stream.write_all(&bytes)).await;
    }
}
