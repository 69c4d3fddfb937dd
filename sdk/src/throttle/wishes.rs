//! What a throttle says to the host.

use super::Steering;
use crate::{Action, ActionKind, Client, Round, Wish};

pub(super) fn held(round: &Round) -> Vec<Action> {
    round.in_force(ActionKind::ThrottleProducer)
}

pub(super) fn throttle(round: &Round, client: Client, rate: f64, why: &str) {
    let reason = format!("{why}. A quota reaches every broker, and a throttle only buys time");
    round.wish(Wish::throttle_producer(client, rate).because(reason));
}

pub(super) fn meter(round: &Round, why: &str) -> Steering {
    let reason = format!("{why}. The heaviest producer shows only once the brokers meter clients");
    round.wish(Wish::meter_clients().because(reason));
    Steering::Wishing
}

pub(super) fn keep_metering(round: &Round, why: &str) {
    if !round.in_force(ActionKind::MeterClients).is_empty() {
        meter(round, why);
    }
}

pub(super) fn keep(round: &Round, held: &[Action], why: &str) -> Steering {
    for action in held {
        let client = Client::of(&action.target);
        if let Some(rate) = action.value.or(round.throttle_floor(&client)) {
            throttle(round, client, rate, why);
        }
    }
    keep_metering(round, why);
    if held.is_empty() { Steering::Idle } else { Steering::Wishing }
}

/// Unlike a wish, this lets the leases run out.
pub(super) fn leave_undecided(round: &Round, held: &[Action], reason: &str) -> Steering {
    held.iter().for_each(|action| round.undecided(&action.target, reason));
    Steering::Idle
}
