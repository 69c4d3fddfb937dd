use super::Bench;
use crate::{ActionKind, ActionState, Client, Policy};

const CLIENTS: &str = "kafka.client.byte_rate";

/// Producers that obey their quotas, for testing a [`Throttle`](crate::Throttle) in a closed loop.
#[derive(Default)]
pub struct Producers {
    /// Whether an operator's quota already makes the broker meter its clients.
    pub metered: bool,
    /// Each client has the rate that it wants to send, and the rate that it does send.
    all: Vec<(Client, f64, f64)>,
}

impl Producers {
    /// Sets what a client would send with no quota, in bytes a second.
    pub fn send(&mut self, client: Client, rate: impl Into<f64>) -> &mut Self {
        self.all.retain(|(own, ..)| *own != client);
        self.all.push((client, rate.into(), 0.0));
        self
    }

    /// What a client sent in the last step, in bytes a second.
    pub fn rate(&self, client: &Client) -> f64 {
        self.all.iter().find(|(own, ..)| own == client).map_or(0.0, |&(.., rate)| rate)
    }

    /// Sets the traffic of the bench's next round, and returns its total in bytes a second.
    pub fn step<P: Policy>(&mut self, bench: &mut Bench<P>) -> f64 {
        let has_quota = bench.fake.actions.iter().any(|(_, action)| {
            action.state == ActionState::Active
                && matches!(action.kind, ActionKind::MeterClients | ActionKind::ThrottleProducer)
        });
        let metered = self.metered || has_quota;
        for (client, demand, rate) in &mut self.all {
            let quota = bench.in_force(ActionKind::ThrottleProducer, &client.0);
            *rate = demand.min(quota.unwrap_or(f64::INFINITY));
            let labels = client.0.clone().with("direction", "in");
            let reading = match bench.fake.family(CLIENTS).all.get(&labels).map(|row| row.value) {
                None if !metered => continue,
                // From Kafka 4.2, a row outlasts the last quota.
                Some(_) if !metered => 0.0,
                // Kafka divides by its whole window from the start.
                None | Some(0.0) => *rate / 2.0,
                Some(_) => *rate,
            };
            bench.set(CLIENTS, labels, reading);
        }
        let intake = self.all.iter().map(|&(.., rate)| rate).sum();
        bench.ramp("kafka.network.io", [("direction", "in")], intake);
        intake
    }
}
