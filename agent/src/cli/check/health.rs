//! The node's health, from the running agent or from a few rounds of this command's own.

use std::{
    io, thread,
    time::{Duration, Instant, SystemTime},
};

use crate::{
    cli::validate,
    collect::Collector,
    daemon::{Setup, Status},
    engine::{Engine, Health},
    model::{Alert, AlertState, Node, PolicyState, Severity},
    restart::Answer,
    runtime,
    series::Timestamp,
};

/// A rate takes two rounds, and what is made from a rate a third.
const ROUNDS: std::ops::RangeInclusive<u64> = 3..=5;
const GAP: Duration = Duration::from_secs(1);
const REASONS: usize = 20;

pub(super) fn of(status: &Status) -> Answer {
    let findings = status.findings.iter().filter(|it| it.is_live() && it.severity > Severity::Info);
    let mut reasons: Vec<_> = findings
        .map(|Alert { severity, policy, rule, summary, .. }| {
            format!("{severity} {policy}/{rule}: {summary}")
        })
        .collect();
    if status.health == Health::Unknown {
        let failed = status.policies.iter().filter(|policy| policy.state != PolicyState::Active);
        let undecided = status.undecided.iter().filter(|_| status.broker.up);
        reasons.extend(status.broker.error.clone());
        reasons.extend((status.rounds == 0).then(|| "the first round has not ended yet".into()));
        reasons.extend(failed.filter_map(|policy| policy.error.clone()));
        reasons.extend(status.warnings.iter().cloned());
        reasons.extend(undecided.map(|each| {
            format!("{}/{} is not judged: {}", each.policy, each.what.rule, each.what.reason)
        }));
    }
    if let Some(more @ 1..) = reasons.len().checked_sub(REASONS) {
        reasons.truncate(REASONS);
        reasons.push(format!("and {more} more"));
    }
    Answer { verdict: status.health, summary: status.broker.node.to_string(), reasons }
}

/// The daemon's reading and judging, with nothing exported, told or done.
pub(super) struct Watch {
    collector: Collector,
    engine: Engine,
    started: (Timestamp, Instant),
    rounds: u64,
}

impl Watch {
    pub(super) fn start(setup: Setup) -> io::Result<Self> {
        let handle = runtime::in_background()?;
        let mut engine = Engine::new(setup.config.interval, &setup.config.policies());
        engine.adopt(validate::lineup(&setup));
        let collector = Collector::new(&setup.config, setup.catalog, Node::default(), handle);
        Ok(Self {
            collector,
            engine,
            started: (SystemTime::now().into(), Instant::now()),
            rounds: 0,
        })
    }

    pub(super) fn look(&mut self) -> Answer {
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
        let at = self.started.0 + self.started.1.elapsed();
        let snapshot = self.collector.collect(&self.engine.plan(), at);
        let outcome = self.engine.round(&snapshot);
        self.rounds += 1;
        Status::new(self.rounds, GAP, snapshot, outcome)
    }
}

/// One look cannot wait out a hold, so what is pending counts as firing.
fn without_holds(mut status: Status) -> Status {
    status.findings.iter_mut().for_each(|alert| alert.state = AlertState::Firing);
    let gravest = status.findings.iter().filter(|it| it.is_live()).map(|it| it.severity).max();
    status.health = match (gravest, status.health) {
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
