use super::Bench;
use crate::{ActionKind, ActionState, Client, Policy};

const CLIENTS: &str = "kafka.client.byte_rate";

/// Producers that obey their quotas, for testing a [`Throttle`](crate::Throttle) in a closed loop.
#[derive(Default)]
pub struct Producers {
    /// Some quota of the operator's has the broker meter its clients already.
    pub metered: bool,
    /// Each with what it would send, and what it does.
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

    /// Gives the bench the traffic of its next round, and returns the bytes a second of them all.
    pub fn step<P: Policy>(&mut self, bench: &mut Bench<P>) -> f64 {
        let is_active = |kind| {
            let mut actions = bench.fake.actions.iter();
            actions.any(|(_, action)| action.kind == kind && action.state == ActionState::Active)
        };
        let metered = self.metered
            || is_active(ActionKind::MeterClients)
            || is_active(ActionKind::ThrottleProducer);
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
