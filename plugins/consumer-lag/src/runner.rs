//! Judges each pair that has a finding and a batch of the others, and reports the worst.

use std::{cmp::Reverse, collections::BTreeMap};

use brokerguard_sdk::{Alert, prelude::*};

use crate::{
    ConsumerLag, SHARE,
    candidates::{self, Candidates},
    departed::DepartedPairs,
    pair::{Pair, PairKey, key_of, optional},
};

/// The label of the finding that says how many more there are.
const OVERFLOW: [(&str, &str); 1] = [("limit", "max_findings")];

/// Longer names cost more fuel, so a pair with more bytes of names counts twice in `max_findings`.
const LONG_NAMES: usize = 256;

pub(crate) enum PairStatus {
    Healthy,
    /// The fault is not over, but this rule no longer reports it.
    Withdrawn,
    /// `size` ranks the findings of one severity.
    Fault {
        finding: Finding,
        size: f64,
    },
}

pub(crate) struct Runner<'r> {
    pub policy: &'r ConsumerLag,
    pub round: &'r Round<'r>,
    pub rule: &'static str,
    /// The severity of a finding that does not set its own.
    pub severity: Severity,
    /// The series without which the rule cannot judge a pair.
    pub needs: &'r [&'r str],
}

/// A pair that has a finding after this round.
pub(crate) struct OpenPair {
    pub key: PairKey,
    pub was_firing: bool,
}

pub(crate) struct RunResult {
    pub listed: Vec<OpenPair>,
    /// Whether every candidate was examined in this round.
    pub is_whole: bool,
}

struct Ranked<'r> {
    pair: Pair<'r>,
    severity: Severity,
    size: u64,
    finding: Result<Finding, Unknown>,
}

impl Runner<'_> {
    /// The finding of a pair that goes away stays for a while. See [`DepartedPairs`].
    pub(crate) fn run(
        &self,
        list: impl FnOnce() -> Result<Candidates, Unknown>,
        mut judge: impl FnMut(&Pair) -> Result<PairStatus, Unknown>,
    ) -> Result<RunResult, Unknown> {
        let mut departed = DepartedPairs::recall(self.round, self.rule);
        let result = self.run_without_handover(list, |pair| match judge(pair) {
            fault @ Ok(PairStatus::Fault { .. }) => fault,
            other => departed.judge(pair).map_or(other, Ok),
        })?;
        departed.remember(self.round, self.rule);
        Ok(result)
    }

    pub(crate) fn run_without_handover(
        &self,
        list: impl FnOnce() -> Result<Candidates, Unknown>,
        mut judge: impl FnMut(&Pair) -> Result<PairStatus, Unknown>,
    ) -> Result<RunResult, Unknown> {
        let Self { policy, round, .. } = *self;
        let mut alerts = round.alerts();
        alerts.retain(|alert| alert.labels.get("group").is_some());
        let open: BTreeMap<PairKey, &Alert> =
            alerts.iter().map(|alert| (key_of(&alert.labels), alert)).collect();
        let is_open = |labels: &Labels| open.contains_key(&key_of(labels));
        let batch = candidates::next_batch(policy, round, self.rule, list, is_open)?;
        self.mark_gaps();

        let known = open.iter().map(|(&key, &alert)| (key, &alert.labels, Some(alert)));
        let new = batch.pairs.iter().map(|labels| (key_of(labels), labels, None));
        let has_pairs = !open.is_empty() || !batch.pairs.is_empty();
        let may_be_share = has_pairs && optional(round.query(SHARE).top(1)).is_some();
        let mut cases = Vec::new();
        for (key, labels, alert) in known.chain(new) {
            let Some(window) = round.window_for(labels) else { continue };
            let pair = Pair { policy, round, labels, key, window, alert, may_be_share };
            let status = judge(&pair);
            if let Some(case) = self.case(pair, status) {
                cases.push(case);
            }
        }

        cases.sort_by_key(|case| Reverse((case.severity, case.pair.alert.is_some(), case.size)));
        let (kept, is_full) = room_for(&cases, policy.max_findings.into());
        let dropped = cases.split_off(kept);
        for case in dropped.iter().filter(|case| case.pair.alert.is_some()) {
            round.withdraw(case.pair.labels);
        }
        let unexamined = if batch.is_whole { 0 } else { batch.listed.saturating_sub(kept) };
        let more = dropped.len().max(unexamined);
        let overflow = match cases.last() {
            Some(least) if is_full && more > 0 => Some(overflow(kept, more, least)),
            _ => None,
        };

        let listed = Vec::from_iter(cases.into_iter().map(report_pair));
        if let Some(finding) = overflow {
            round.report(finding);
        }
        Ok(RunResult { listed, is_whole: batch.is_whole })
    }

    /// Returns `None` if the pair has no finding after this round.
    fn case<'r>(&self, pair: Pair<'r>, status: Result<PairStatus, Unknown>) -> Option<Ranked<'r>> {
        match status {
            Ok(PairStatus::Fault { finding, size }) => {
                let own = finding.severity.unwrap_or(self.severity);
                let severity = self.round.severity_for(pair.labels).unwrap_or(own);
                Some(Ranked { pair, severity, size: size as u64, finding: Ok(finding) })
            }
            Ok(PairStatus::Withdrawn) if pair.alert.is_some() => {
                self.round.withdraw(pair.labels);
                None
            }
            Ok(_) => None,
            Err(unknown) => {
                let severity = pair.alert?.severity;
                Some(Ranked { pair, severity, size: 0, finding: Err(unknown) })
            }
        }
    }

    /// Shows the operator that faults of other pairs may be hidden.
    fn mark_gaps(&self) {
        let round = self.round;
        for &name in self.needs {
            let Some(gap) = round.gap(name) else { continue };
            let reason = format!("some or all of {name} {gap}");
            round.undecided([("series", name)], &reason);
            if round.is_firing(OVERFLOW) {
                round.undecided(OVERFLOW, &reason);
            }
            return;
        }
    }
}

/// Returns how many cases fit, and whether they use all the room.
fn room_for(cases: &[Ranked], max_findings: usize) -> (usize, bool) {
    let mut used = 0;
    for (index, Ranked { pair, .. }) in cases.iter().enumerate() {
        used += if pair.group().len() + pair.topic().len() > LONG_NAMES { 2 } else { 1 };
        if used >= max_findings {
            return (index + 1, true);
        }
    }
    (cases.len(), false)
}

fn report_pair(Ranked { pair, finding, .. }: Ranked) -> OpenPair {
    match finding {
        Ok(finding) => pair.round.report(finding.labels(pair.labels)),
        Err(unknown) => pair.round.undecided(pair.labels, &unknown.to_string()),
    }
    OpenPair { key: pair.key, was_firing: pair.is_firing() }
}

/// It takes the lowest listed severity, which is at least that of every pair that it counts.
fn overflow(most: usize, more: usize, least: &Ranked) -> Finding {
    let summary = format!(
        "Up to {} more pairs of group and topic are affected. Only the worst {most} are listed",
        human::number(more as f64)
    );
    Finding::new(summary)
        .labels(&OVERFLOW.into())
        .cause("too-many")
        .severity(least.severity)
        .advice("Look for a common cause. Delete the groups that are no longer used.")
}
