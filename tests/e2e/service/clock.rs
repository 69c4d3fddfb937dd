//! A host that boots with a wrong clock, which is stepped after the agent has started.

use std::{env, time::Duration};

use brokerguard::series::{Timestamp, WallTime};
use brokerguard_lab::*;

use super::closed_jmx;

const HOUR: Duration = Duration::from_secs(3600);

/// Far less than the step, and more than any wait.
fn is_near(time: Timestamp, expected: WallTime) -> bool {
    (expected - HOUR / 4..expected + HOUR / 4).contains(&time.to_wall())
}

#[test]
fn times_that_are_shown_or_stored_follow_a_step_of_the_wall_clock() {
    let library = env::var_os("BROKERGUARD_LIBFAKETIME").expect("libfaketime, from scripts/setup");
    let agent = Agent::stopped(&closed_jmx());
    let mut command = agent.command(&["run"]);
    command.env("LD_PRELOAD", library).env("NO_FAKE_STAT", "1");
    command.env("FAKETIME_TIMESTAMP_FILE", agent.folder().write("clock", "-7200\n"));
    command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    agent.start_as(command);
    let before = agent.wait_for_status("a finding", |status| !status.findings.is_empty());
    assert!(is_near(before.findings[0].since, WallTime::now() - HOUR * 2), "{before:?}");

    agent.folder().write("clock", "+0\n");
    let is_on_time = |at: Timestamp| is_near(at, WallTime::now());
    let after = agent.wait_for_status("the step", |status| status.at.is_some_and(is_on_time));
    assert!(is_on_time(after.findings[0].since), "{after:?}");

    // Stored by the steady time, its end would lie an hour in the past.
    agent.run(&["maintenance", "start", "--for", "1h"]);
    agent.restart();
    let maintenance = agent.status().maintenance.expect("the maintenance goes on");
    assert!(is_near(maintenance.until, WallTime::now() + HOUR), "{maintenance:?}");
}
