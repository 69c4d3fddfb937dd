//! Wishes for `demote-broker` while this broker is slow, and gives its leaderships back in steps.
//!
//! A broker that leads nothing often looks well. So each step is a test, and a broker that fails one
//! loses all leaderships again and waits twice as long.

use std::time::Duration;

use brokerguard_sdk::{ActionState, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    Saturation,
    slow::{Assessment, Cause, State},
};

const MEMORY: &str = "demotion";
const ALL: u32 = 100;
/// The percentage of the leaderships that stays away after each step.
const STEPS: [u32; 4] = [90, 75, 50, 0];
/// The broker must be well for this many windows before the first step, and before each other one.
const FIRST_WAIT: u32 = 5;
const STEP_WAIT: u32 = 2;
/// The first wait doubles at most this often, to about five hours.
const MOST_DOUBLINGS: u32 = 6;
/// A demotion that begins this soon after the last one counts as a failed test.
const RELAPSE_WITHIN: Duration = hours(1);
/// After this long without a verdict, the wish stops, so that the lease runs out.
const LONGEST_UNKNOWN: Duration = minutes(30);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Demotion {
    /// It is `None` once the wish has ended.
    percent: Option<u32>,
    failed_tests: u32,
    /// Each of these adds up the rounds of one kind since the last step.
    well_for: Duration,
    unknown_for: Duration,
    most_slow_for: Duration,
    /// When it was last in force.
    active_at: Option<Duration>,
}

pub(crate) fn describe(policy: &mut Manifest<Saturation>) {
    policy.may(ActionKind::DemoteBroker);
}

pub(crate) fn steer(round: &Round, assessment: &Assessment) {
    let action = round.actions().into_iter().find(|it| it.kind == ActionKind::DemoteBroker);
    let wish = |percent: u32, why: &str| {
        let successors = assessment.peers.well.iter().copied();
        round.wish(Wish::demote_broker(percent, successors).because(why));
    };

    if let Some(action) = action.as_ref().filter(|action| action.state == ActionState::Active) {
        let percent = Some(action.value.map_or(ALL, |percent| percent as u32));
        let adopted = Demotion { percent, ..Demotion::default() };
        let mut demotion = round.recall::<Option<Demotion>>(MEMORY).unwrap_or(adopted);
        let why = demotion.advance(round, assessment);
        if let Some(percent) = demotion.percent.filter(|_| demotion.unknown_for < LONGEST_UNKNOWN) {
            wish(percent, why);
        }
        return round.remember(MEMORY, &Some(demotion));
    }

    // Cold reads follow the leaderships, and would only slow another broker.
    let State::Slow { cause, firing: true } = assessment.state else { return };
    if cause == Cause::ColdReads || assessment.peers.are_mostly_slow() {
        return;
    }
    let earlier = round.recall::<Option<Demotion>>(MEMORY).unwrap_or_default();
    let failed_tests = match earlier.active_at {
        None => earlier.failed_tests,
        Some(at) if round.now().saturating_sub(at) < RELAPSE_WITHIN => earlier.failed_tests + 1,
        Some(_) => 0,
    };
    let begun = Demotion { percent: Some(ALL), failed_tests, ..Demotion::default() };
    round.remember(MEMORY, &Some(begun));
    wish(ALL, &format!("This broker is slow ({}). Other brokers will take its load", cause.name()));
}

impl Demotion {
    /// Returns the reason for the wish.
    fn advance(&mut self, round: &Round, Assessment { state, peers }: &Assessment) -> &'static str {
        let (interval, window) = (round.interval(), round.window().max(round.interval() * 4));
        let lasted =
            |time: Duration, holds: bool| if holds { time + interval } else { Duration::ZERO };
        self.active_at = Some(round.now());
        self.unknown_for = lasted(self.unknown_for, *state == State::Unknown);
        self.most_slow_for = lasted(self.most_slow_for, peers.are_mostly_slow());
        // The others may be slow for a moment after they have taken the load.
        if self.most_slow_for > window {
            self.percent = None;
            return "Most brokers are slow";
        }

        match state {
            State::Slow { .. } => {
                if self.percent != Some(ALL) && !peers.are_mostly_slow() {
                    self.percent = Some(ALL);
                    self.failed_tests += 1;
                }
                self.well_for = Duration::ZERO;
                return "This broker is still slow";
            }
            State::Unknown => return "It is not known whether this broker is well again",
            State::Well | State::Untested => self.well_for += interval,
        }
        let doublings = self.failed_tests + u32::from(*state == State::Untested);
        let first_wait = FIRST_WAIT << doublings.min(MOST_DOUBLINGS);
        let wait = window * if self.percent == Some(ALL) { first_wait } else { STEP_WAIT };
        if self.well_for >= wait {
            self.percent = self.percent.and_then(|now| STEPS.into_iter().find(|&next| next < now));
            self.well_for = Duration::ZERO;
        }
        "This broker looks well. Its leaderships return in steps, for as long as it stays well"
    }
}
