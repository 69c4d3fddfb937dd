//! The node's health, from the running agent or from a few rounds of this command's own.

use std::{io, thread, time::Duration};

use crate::{
    cli::validate,
    collect::Collector,
    daemon::{Clock, Setup, Status},
    engine::{Engine, Health, RoundInput},
    model::{Alert, AlertState, Node, PolicyState, Severity},
    restart::Answer,
    runtime,
};

/// A rate takes two rounds, and what is made from a rate a third.
const ROUNDS: std::ops::RangeInclusive<u64> = 3..=5;
const GAP: Duration = Duration::from_secs(1);
const REASONS: usize = 20;

pub(super) fn of(status: &Status) -> Answer {
    let findings = status.findings.iter().filter(|it| it.is_live() && it.severity > Severity::Info);
    let mut reasons = Vec::new();
    for Alert { severity, policy, rule, summary, .. } in findings {
        reasons.push(format!("{severity} {policy}/{rule}: {summary}"));
    }
    if status.health == Health::Unknown {
        let failed = status.policies.iter().filter(|policy| policy.state != PolicyState::Active);
        reasons.extend(status.broker.error.clone());
        if status.rounds == 0 {
            reasons.push("the first round has not ended yet".into());
        }
        reasons.extend(failed.filter_map(|policy| policy.error.clone()));
        reasons.extend(status.warnings.iter().cloned());
        if status.broker.up {
            reasons.extend(status.undecided.iter().map(|each| {
                format!("{}/{} is not judged: {}", each.policy, each.what.rule, each.what.reason)
            }));
        }
    }
    if reasons.len() > REASONS {
        let more = reasons.len() - REASONS;
        reasons.truncate(REASONS);
        reasons.push(format!("and {more} more"));
    }
    Answer {
        verdict: status.health,
        summary: status.broker.node.to_string(),
        reasons,
        warnings: Vec::new(),
    }
}

/// Reads and judges as the daemon does, but exports, notifies and changes nothing.
pub(super) struct LocalRounds {
    collector: Collector,
    engine: Engine,
    clock: Clock,
    rounds: u64,
}

impl LocalRounds {
    pub(super) fn start(setup: Setup) -> io::Result<Self> {
        let handle = runtime::in_background()?;
        let mut engine = Engine::new(setup.config.interval, &setup.config.policies());
        engine.adopt(validate::policy_set(&setup));
        let collector = Collector::new(&setup.config, setup.catalog, Node::default(), handle);
        Ok(Self { collector, engine, clock: Clock::start(), rounds: 0 })
    }

    pub(super) fn check(&mut self) -> Answer {
        loop {
            let status = self.round();
            let is_settled = status.health != Health::Unknown && ROUNDS.contains(&self.rounds);
            if is_settled || self.rounds >= *ROUNDS.end() {
                return of(&without_holds(status));
            }
            thread::sleep(GAP);
        }
    }

    fn round(&mut self) -> Status {
        let snapshot = self.collector.collect(&self.engine.plan(), self.clock.now());
        let input = RoundInput::new(&snapshot);
        let outcome = self.engine.evaluate(&input);
        self.rounds += 1;
        Status::new(self.rounds, GAP, &input, outcome)
    }
}

/// One check cannot wait out a hold, so what is pending counts as firing.
fn without_holds(mut status: Status) -> Status {
    for alert in &mut status.findings {
        alert.state = AlertState::Firing;
    }
    let worst = status.findings.iter().filter(|it| it.is_live()).map(|it| it.severity).max();
    status.health = match (worst, status.health) {
        (Some(Severity::Critical), _) => Health::Critical,
        (Some(Severity::Warning), Health::Ok) => Health::Warning,
        (_, health) => health,
    };
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pending_finding_counts_unless_it_is_in_shadow_and_never_hides_blindness() {
        let verdict = |health, severity, shadow| {
            let pending =
                Alert { severity, shadow, state: AlertState::Pending, ..Alert::default() };
            without_holds(Status { health, findings: vec![pending], ..Status::default() }).health
        };
        assert_eq!(verdict(Health::Unknown, Severity::Critical, false), Health::Critical);
        assert_eq!(verdict(Health::Unknown, Severity::Warning, false), Health::Unknown);
        assert_eq!(verdict(Health::Ok, Severity::Warning, false), Health::Warning);
        assert_eq!(verdict(Health::Ok, Severity::Critical, true), Health::Ok);
    }
}
