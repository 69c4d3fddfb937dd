//! Tries each target with a request that holds no data.

use bytes::Bytes;

use super::{
    Destination,
    destination::Target,
    request::Body,
    transport::{Outcome, Transport},
};
use crate::{model::Certificate, outbound::Files};

/// One resource with nothing in it, which reads the same as metrics and as logs.
const NOTHING: Body = Body::Plain(Bytes::from_static(&[0x0a, 0]));

/// For each signal: that it is taken, with the certificates that this rests on, or why it is not.
pub async fn probe(destination: &Destination) -> Vec<Result<(String, Vec<Certificate>), String>> {
    let mut outcomes = Vec::new();
    for target in &destination.targets {
        outcomes.push(try_target(target).await);
    }
    outcomes
}

async fn try_target(target: &Target) -> Result<(String, Vec<Certificate>), String> {
    let prepared = Files::read(&target.files).and_then(|files| {
        let credentials = target.credentials(&files)?;
        Ok((
            Transport::new(target, credentials.headers, credentials.tls)?,
            credentials.certificates,
        ))
    });
    let (transport, certificates) = prepared.map_err(|invalid| invalid.to_string())?;
    match transport.send(&NOTHING).await {
        Outcome::Accepted | Outcome::Partial { .. } => {
            let (origin, signal) =
                (target.url.origin().ascii_serialization(), target.signal.name());
            Ok((format!("{origin} takes {signal}"), certificates))
        }
        Outcome::Retry { why, .. } | Outcome::Dropped { why, .. } => Err(why),
    }
}
