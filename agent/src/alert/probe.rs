//! Tries each receiver without telling it anything.

use super::{Kind, Receivers, alertmanager, endpoint::Endpoint, receivers::Receiver};
use crate::model::Certificate;

/// For each receiver: that it answers, with the certificates that this rests on, or why it does not.
pub async fn run(receivers: &Receivers) -> Vec<Result<(String, Vec<Certificate>), String>> {
    let tasks: Vec<_> =
        receivers.by_id.values().map(|it| tokio::spawn(reach(it.clone()))).collect();
    let mut outcomes = Vec::new();
    for task in tasks {
        outcomes.push(task.await.unwrap_or_else(|error| Err(error.to_string())));
    }
    outcomes
}

async fn reach(
    Receiver { kind, address, .. }: Receiver,
) -> Result<(String, Vec<Certificate>), String> {
    let endpoint = Endpoint::new(address);
    let (outcome, news) = match kind {
        Kind::Alertmanager => (alertmanager::greet(&endpoint).await, "answers"),
        Kind::Webhook => {
            (endpoint.knock().await, "can be reached; `brokerguard alerts test` tries its URL")
        }
    };
    let name = format!("the {kind} at {}", endpoint.name());
    match outcome {
        Ok(()) => Ok((format!("{name} {news}"), endpoint.certificates())),
        Err(failure) => Err(format!("{name} {}", failure.why)),
    }
}
