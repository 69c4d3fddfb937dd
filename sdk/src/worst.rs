//! Reports only the worst of many findings.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::{Finding, Labels, Round, Severity, human};

/// A finding whose text is not written yet. See [`Round::report_worst`].
#[derive(Clone, Debug)]
pub struct Case<T> {
    labels: Labels,
    severity: Severity,
    weight: f64,
    detail: T,
}

impl<T> Case<T> {
    /// Creates a case. Among cases of equal severity, a higher `weight` is worse.
    pub fn new(labels: Labels, severity: Severity, weight: f64, detail: T) -> Self {
        Self { labels, severity, weight, detail }
    }
}

impl Round<'_> {
    /// Reports the `most` worst cases, and one more finding that counts the rest.
    ///
    /// Cases are ranked by severity, including the operator's tuning. Open findings come next, and
    /// then higher weights. A case that is left out does not resolve. `write` is called only for
    /// cases that are shown, and its finding gets the labels and the severity of the case.
    pub fn report_worst<T>(
        &self,
        most: usize,
        mut cases: Vec<Case<T>>,
        mut write: impl FnMut(T) -> Finding,
    ) {
        let mut open = BTreeSet::new();
        cases.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        if cases.len() > most {
            cases.retain(|case| self.window_for(&case.labels).is_some());
            for case in &mut cases {
                case.severity = self.severity_for(&case.labels).unwrap_or(case.severity);
            }
            open.extend(self.alerts().into_iter().map(|alert| alert.labels));
        }
        cases.sort_by_cached_key(|case| Reverse((case.severity, open.contains(&case.labels))));

        let rest = cases.split_off(most.min(cases.len()));
        for Case { labels, severity, detail, .. } in cases {
            self.report(write(detail).labels(&labels).severity(severity));
        }
        let reason = format!("it has more than {most} findings, and reports only the worst");
        for case in rest.iter().filter(|case| open.contains(&case.labels)) {
            self.undecided(&case.labels, &reason);
        }
        let count = human::count(rest.len() as f64, "more finding");
        if let Some(Case { severity, detail, .. }) = rest.into_iter().next() {
            let worst = write(detail);
            let summary =
                format!("{count} beyond the limit of {most}. The worst: {}", worst.summary);
            let more = Finding::new(summary).label("findings", "more").advice(worst.advice);
            self.report(more.severity(severity));
        }
    }
}
