//! The `accept-overflow` rule. It begins with the drops at each listener's own socket, because the
//! kernel's count of overflows covers every program.

use brokerguard_sdk::prelude::*;

use crate::{Saturation, slow};

pub(crate) const DROPPED: &str = "kafka.listener.accept.dropped";
pub(crate) const LIMIT: &str = "kafka.listener.accept.limit";
pub(crate) const OVERFLOWS: &str = "system.tcp.listen.overflows";

const SLICES: u32 = 5;

const ADVICE: &str = "Check whether the listener is at max.connections or \
    max.connection.creation.rate, or its network threads are saturated. A longer queue does not \
    help then. Otherwise raise socket.listen.backlog.size and net.core.somaxconn, and restart the \
    broker. Look for clients that reconnect often.";

pub(crate) fn describe(policy: &mut Manifest<Saturation>) {
    policy.reads([DROPPED, OVERFLOWS]);
    policy.reads_latest([LIMIT]);
}

pub(crate) fn judge(policy: &Saturation, round: &Round) -> Judged {
    let listeners = round.query(DROPPED).increase().rows()?;
    let (firing, least) = (round.is_firing([]), f64::from(policy.accept_drops));
    let is_overflowing = |listener: &&Row| {
        if firing {
            return listener.value >= least / 2.0;
        }
        listener.value >= least && keeps_dropping(round, listener)
    };
    let overflowing = Vec::from_iter(listeners.iter().filter(is_overflowing));
    // A socket also drops packets for other reasons. If no queue overflowed, these are such drops.
    if !overflowing.is_empty() && round.query(OVERFLOWS).increase().answer().sum() != Some(0.0) {
        let sentences = Vec::from_iter(overflowing.iter().map(|it| sentence(round, it)));
        slow::report_symptom(round, Finding::new(sentences.join(". ")).advice(ADVICE));
    } else if firing && listeners.is_empty() {
        round.withdraw([]);
    } else if firing && listeners.iter().any(|listener| listener.span < round.window()) {
        return Err(Unknown::new("the count of drops does not cover the window yet"));
    }
    Ok(())
}

/// Whether there were drops in four of five slices of the window. When a broker restarts, its
/// clients overflow the queues of the others for a moment, and TCP soon tries again.
fn keeps_dropping(round: &Round, listener: &Row) -> bool {
    let slices = (round.window().div_duration_f64(round.interval()) as u32).clamp(1, SLICES);
    let query = round.query(DROPPED).matching_all(&listener.labels).increase();
    let drops = |slice| query.clone().over(round.window() * slice / slices).answer().sum();
    let mut totals = vec![0.0];
    totals.extend((1..=slices).filter_map(drops));
    let with_drops = totals.windows(2).filter(|pair| pair[1] > pair[0]).count();
    with_drops as u32 >= slices - slices / 4
}

fn sentence(round: &Round, listener: &Row) -> String {
    let limit = round.query(LIMIT).matching_all(&listener.labels).answer().sum();
    format!(
        "The kernel dropped {} to connect to {} in the last {}{}",
        human::count(listener.value, "attempt"),
        listener.label("listener"),
        human::duration(listener.span),
        limit
            .map(|it| format!(". Its accept queue holds {}", human::number(it)))
            .unwrap_or_default()
    )
}
