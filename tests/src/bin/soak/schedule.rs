//! Runs each lane's faults one after another. Lanes run side by side, so their faults overlap.

use std::{
    fs::File,
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::{
    append, caught,
    rig::{Checked, Rig},
};

/// Injects a fault, checks that the agents notice, heals it whether or not they did, and checks
/// that they recover.
pub(crate) type Fault = fn(&Rig, &mut Rng) -> Checked;

pub(crate) struct Lane {
    /// Seconds before each fault.
    pub pause: Range<u64>,
    pub faults: &'static [(&'static str, Fault)],
}

#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub fault: &'static str,
    /// Seconds into the run.
    pub at: u64,
    /// An action was in force as it began.
    pub under_action: bool,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Passed,
    /// An agent did not do what it should.
    Failed(String),
    /// The lab could not carry it out, as when Kafka refuses a topic during another fault.
    Spoiled(String),
}

pub(crate) struct Schedule<'a> {
    pub rig: &'a Rig,
    pub started: Instant,
    pub length: Duration,
    pub events: File,
}

impl Schedule<'_> {
    /// Deals the lane's faults like a deck of cards, so that none is left out by chance.
    pub(crate) fn run(&self, lane: &Lane, mut random: Rng) -> Vec<Attempt> {
        let (mut attempts, mut deck) = (Vec::new(), Vec::new());
        loop {
            let pause = Duration::from_secs(random.u64(lane.pause.clone())).min(self.length / 10);
            let left = self.length.saturating_sub(self.started.elapsed());
            thread::sleep(pause.min(left));
            if pause >= left {
                return attempts;
            }
            if deck.is_empty() {
                deck = lane.faults.to_vec();
                random.shuffle(&mut deck);
            }
            let (name, fault) = deck.remove(0);
            attempts.push(self.attempt(name, fault, random.fork()));
        }
    }

    fn attempt(&self, name: &'static str, fault: Fault, mut random: Rng) -> Attempt {
        let now = || self.started.elapsed().as_secs();
        let (at, under_action) = (now(), self.rig.is_acting());
        append(&self.events, format_args!("{at:>5}s {name}"));
        let outcome = match caught(|| fault(self.rig, &mut random)) {
            Ok(Ok(())) => Outcome::Passed,
            Ok(Err(why)) => Outcome::Failed(why),
            Err(why) => Outcome::Spoiled(why),
        };
        append(&self.events, format_args!("{:>5}s {name}: {outcome:?}", now()));
        Attempt { fault: name, at, under_action, outcome }
    }
}
