//! Notifies systemd that the agent is ready, of what it sees, and that its rounds continue.

use std::{
    convert::Infallible,
    env, future,
    time::{Duration, Instant},
};

use sd_notify::NotifyState;

use super::{Shared, Status};
use crate::{engine::Health, series::Timestamp};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Says that the agent is ready, whether or not the broker answers, and then keeps the status line current.
///
/// This runs on the main thread and follows the rounds' thread, so the watchdog fires if either hangs.
pub(super) async fn keep_notifying(shared: &Shared) -> Infallible {
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return future::pending().await;
    }
    notify(NotifyState::Ready);
    let watchdog = sd_notify::watchdog_enabled();
    let pause = watchdog.map_or(CHECK_EVERY, |period| CHECK_EVERY.min(period / 4));
    let mut timer = RoundTimer { rounds: 0, since: Instant::now() };
    let mut sent = String::new();
    loop {
        let round = shared.last_round();
        let status = &round.status;
        if timer.is_on_time(status, Instant::now()) && watchdog.is_some() {
            notify(NotifyState::Watchdog);
        }
        let line = status_line(status, shared.clock.now());
        if line != sent {
            notify(NotifyState::Status(&line));
            sent = line;
        }
        drop(round);
        tokio::time::sleep(pause).await;
    }
}

pub(super) fn notify_stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
}

struct RoundTimer {
    rounds: u64,
    /// When that count was first seen.
    since: Instant,
}

impl RoundTimer {
    /// The wait between two rounds does not count as late. So whatever the interval, `WatchdogSec` is how
    /// long a round may be overdue.
    fn is_on_time(&mut self, status: &Status, now: Instant) -> bool {
        if status.rounds != self.rounds {
            *self = Self { rounds: status.rounds, since: now };
        }
        (now - self.since).as_secs_f64() < status.interval_seconds
    }
}

/// For `systemctl status`, which any user may run, so it names no topic.
fn status_line(status: &Status, now: Timestamp) -> String {
    let health = status.stuck_since(now).map_or(status.health, |_| Health::Unknown);
    let firing = status.findings.iter().filter(|it| it.is_live());
    let jmx = if status.broker.up { "answers" } else { "does not answer" };
    match status.rounds {
        0 => "waiting for the first round".into(),
        _ => format!("health {health}; JMX {jmx}; findings firing: {}", firing.count()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watchdog_is_fed_only_until_the_next_round_is_due() {
        let start = Instant::now();
        let mut timer = RoundTimer { rounds: 0, since: start };
        let mut is_fed = |rounds, interval_seconds, at| {
            let status = Status { rounds, interval_seconds, ..Status::default() };
            timer.is_on_time(&status, start + Duration::from_secs(at))
        };
        assert!(!is_fed(0, 0.0, 1), "before the first round has ended");
        assert!(is_fed(1, 3600.0, 2) && is_fed(1, 3600.0, 3601));
        assert!(!is_fed(1, 3600.0, 3602) && !is_fed(1, 3600.0, 9000));
        assert!(is_fed(2, 10.0, 9001) && !is_fed(2, 10.0, 9011));
    }
}
