//! A probe for a container. It judges only the agent, so a sick broker never fails it.

use std::path::Path;

use anyhow::bail;
use serde::Serialize;

use super::Output;
use crate::{
    daemon::{Status, control},
    series::{Timestamp, WallTime},
};

#[derive(Serialize)]
struct Alive {
    rounds: u64,
}

pub(super) fn run(socket: &Path, output: &Output) -> anyhow::Result<()> {
    let alive = judge(&control::status(socket)?, WallTime::now().to_steady())?;
    Ok(output.print(&alive, |it| vec![format!("the agent is alive; rounds: {}", it.rounds)])?)
}

fn judge(status: &Status, now: Timestamp) -> anyhow::Result<Alive> {
    if status.rounds == 0 {
        bail!("the agent has not finished its first round");
    }
    if let Some(at) = status.stuck_since(now) {
        bail!("the agent has finished no round since {at}; restart it");
    }
    Ok(Alive { rounds: status.rounds })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_agent_is_alive_while_its_rounds_go_on_though_the_broker_is_down() {
        let at = WallTime::from_millis(1_000_000).to_steady();
        let status = |rounds| Status {
            rounds,
            at: (rounds > 0).then_some(at),
            interval_seconds: 10.0,
            ..Status::default()
        };
        let after = |seconds| at + Duration::from_secs(seconds);
        assert!(!status(1).broker.up && judge(&status(1), after(90)).is_ok());
        assert!(judge(&status(1), after(91)).is_err());
        assert!(judge(&status(0), after(0)).is_err());
    }
}
