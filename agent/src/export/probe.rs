//! Tries each target with a request that holds no data.

use bytes::Bytes;
use futures_util::future::join_all;

use super::{
    Destination,
    destination::Target,
    request::Body,
    transport::{SendOutcome, Transport},
};
use crate::outbound::Probe;

/// One resource with nothing in it, which reads the same as metrics and as logs.
const NOTHING: Body = Body::Plain(Bytes::from_static(&[0x0a, 0]));

pub async fn probe(destination: &Destination) -> Vec<Probe> {
    join_all(destination.targets.iter().map(probe_target)).await
}

async fn probe_target(target: &Target) -> Probe {
    let client = match Transport::load(target, None) {
        Ok(client) => client,
        Err(invalid) => return Probe::Failed { message: invalid.to_string() },
    };
    match client.transport.send(&NOTHING).await {
        SendOutcome::Accepted | SendOutcome::Partial { .. } => {
            let origin = target.url.origin().ascii_serialization();
            let message = format!("{origin} takes {}", target.signal.name());
            Probe::Passed { message, certificates: client.certificates.clone() }
        }
        SendOutcome::Retry { why, .. } | SendOutcome::Dropped { why, .. } => {
            Probe::Failed { message: why }
        }
    }
}
