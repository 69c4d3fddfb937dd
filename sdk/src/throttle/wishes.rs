//! Sends a throttle's wishes to the host.

use super::Steering;
use crate::{Action, ActionKind, ActionState, Client, Round, Wish};

pub(super) fn throttles(round: &Round) -> Vec<Action> {
    round.in_force(ActionKind::ThrottleProducer)
}

pub(super) fn throttle(round: &Round, client: Client, rate: f64, why: &str) {
    let reason = format!("{why}. A quota reaches every broker, and a throttle only buys time");
    round.wish(Wish::throttle_producer(client, rate).because(reason));
}

pub(super) fn meter(round: &Round, why: &str) -> Steering {
    let reason = format!("{why}. To find the heaviest producer, the brokers must meter clients");
    round.wish(Wish::meter_clients().because(reason));
    Steering::Wishing
}

/// Whether the meter is in force, or the host has found that it would change nothing.
pub(super) fn has_tried_metering(round: &Round) -> bool {
    round.actions().iter().any(|action| {
        action.kind == ActionKind::MeterClients
            && matches!(action.state, ActionState::Active | ActionState::Refused)
    })
}

pub(super) fn keep_metering(round: &Round, why: &str) {
    if !round.in_force(ActionKind::MeterClients).is_empty() {
        meter(round, why);
    }
}

pub(super) fn keep(round: &Round, throttles: &[Action], why: &str) -> Steering {
    for action in throttles {
        let client = Client::of(&action.target);
        if let Some(rate) = action.value.or(round.throttle_floor(&client)) {
            throttle(round, client, rate, why);
        }
    }
    keep_metering(round, why);
    if throttles.is_empty() { Steering::Idle } else { Steering::Wishing }
}

/// Unlike a wish, this does not renew the leases.
pub(super) fn leave_undecided(round: &Round, throttles: &[Action], reason: &str) -> Steering {
    for action in throttles {
        round.undecided(&action.target, reason);
    }
    Steering::Idle
}
