//! Tries each receiver without sending it an alert.

use futures_util::future::join_all;

use super::{
    Receivers, alertmanager::Api, endpoint::Endpoint, receivers::Protocol, routing::Receiver,
};
use crate::outbound::Probe;

pub async fn run(receivers: &Receivers) -> Vec<Probe> {
    join_all(receivers.by_id.values().map(probe)).await
}

async fn probe(Receiver { kind, address, .. }: &Receiver) -> Probe {
    let endpoint = Endpoint::new(address.clone());
    let reached = "can be reached; `brokerguard alerts test` tries its URL";
    let (outcome, success) = match kind.protocol() {
        Protocol::Alertmanager => (Api(&endpoint).check().await, "answers"),
        Protocol::Messages(_) | Protocol::PagerDuty => (endpoint.check_connection().await, reached),
    };
    let name = format!("the {kind} at {}", endpoint.name());
    let certificates = endpoint.certificates();
    match outcome {
        Ok(()) => Probe::Passed { message: format!("{name} {success}"), certificates },
        Err(error) => Probe::Failed { message: format!("{name} {error}") },
    }
}
