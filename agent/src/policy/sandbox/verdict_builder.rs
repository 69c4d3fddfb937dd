//! Collects a plugin's output during one evaluation.
//!
//! A verdict that is too long is cut, not refused: a policy has the most findings in an outage.
//! The most severe stay, and what is cut becomes undecided, so no alert resolves for lack of room.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{
    budget::OVERHEAD,
    emitted::EmittedSeries,
    ranked_list::{Rank, RankedList},
    safe_text,
    text::label_bytes,
    unanswered::UnansweredLookups,
    undecided::UndecidedSet,
    view::RoundView,
};
use crate::{
    model::{Finding, RequestList, TopicSettings, Verdict, Wish},
    policy::{Plugin, limits},
    series::Labels,
};

/// The findings of one rule that were cut.
struct CutFindings {
    count: usize,
    worst: Rank,
    summary: String,
}

#[derive(Default)]
pub(super) struct VerdictBuilder {
    pub view: RoundView,
    pub unanswered: UnansweredLookups,
    pub marks: UndecidedSet,
    pub emitted: EmittedSeries,
    pub new_state: Option<Vec<u8>>,
    /// The plugin still holds the handles of these. They are keyed by their position in its output.
    pub draft_findings: BTreeMap<u32, Finding>,
    pub draft_wishes: BTreeMap<u32, Wish>,
    /// Only the withdrawals and the requests go into it before the end.
    verdict: Verdict,
    last_index: u32,
    findings: RankedList<Finding, { limits::FINDINGS }, { limits::FINDING_BYTES }>,
    cut_findings: BTreeMap<Arc<str>, CutFindings>,
    wishes: RankedList<Wish, { limits::WISHES }, { limits::OTHER_OUTPUT_BYTES }>,
    /// This counts the wishes that were cut, by rule.
    cut_wishes: BTreeMap<Arc<str>, usize>,
    withdrawn_bytes: usize,
}

impl VerdictBuilder {
    pub(super) fn new(plugin: &Plugin, view: RoundView) -> Self {
        Self { view, verdict: plugin.empty_verdict(), ..Self::default() }
    }

    pub(super) fn next_index(&mut self) -> u32 {
        self.last_index = self.last_index.wrapping_add(1);
        self.last_index
    }

    pub(super) fn add_finding(&mut self, index: u32, finding: Finding) {
        let Some(rule) = self.view.tuned_rule(&finding.rule, &finding.labels) else { return };
        let severity = match finding.severity {
            Some(own) if !rule.severity_is_fixed => own,
            _ => rule.severity,
        };
        let is_open = self.view.is_open(&finding.rule, &finding.labels);
        let rank = Rank { severity, is_open, index: Reverse(index) };
        let bytes = finding_bytes(&finding);
        for (rank, cut) in self.findings.insert(rank, finding, bytes) {
            self.count_cut_finding(rank, cut);
        }
    }

    pub(super) fn add_wish(&mut self, index: u32, wish: Wish) {
        let Some(rule) = self.view.tuned_rule(&wish.rule, &wish.target) else { return };
        let is_open = self.view.is_open(&wish.rule, &wish.target);
        let rank = Rank { severity: rule.severity, is_open, index: Reverse(index) };
        let bytes = wish_bytes(&wish);
        for (_, cut) in self.wishes.insert(rank, wish, bytes) {
            *self.cut_wishes.entry(cut.rule).or_default() += 1;
        }
    }

    pub(super) fn withdraw(&mut self, rule: Arc<str>, labels: Labels) {
        // Past the limit, only those that end an alert are kept, and the alerts are bounded.
        self.withdrawn_bytes += OVERHEAD + label_bytes(&labels);
        if self.withdrawn_bytes <= limits::OTHER_OUTPUT_BYTES || self.view.is_open(&rule, &labels) {
            self.verdict.withdrawn.insert((rule, labels));
        }
    }

    pub(super) fn request(&mut self, series: Arc<str>, labels: &Labels) {
        let list = self.verdict.requests.entry(series).or_default();
        if label_bytes(labels) <= limits::REQUEST_BYTES {
            list.add(labels, RequestList::MAX_OF_POLICY);
        } else {
            list.is_cut = true;
        }
    }

    pub(super) fn finish(mut self, topics: &TopicSettings, state: &mut Vec<u8>) -> Verdict {
        for (index, finding) in std::mem::take(&mut self.draft_findings) {
            self.add_finding(index, finding);
        }
        for (index, wish) in std::mem::take(&mut self.draft_wishes) {
            self.add_wish(index, wish);
        }
        let findings = self.take_findings();
        self.unanswered.mark(&mut self.marks, &self.view, topics);
        self.mark_cuts();

        let mut undecided = self.marks.into_undecided();
        undecided.retain(|mark| self.verdict.rules.iter().any(|rule| rule.name == mark.rule));
        if let Some(new_state) = self.new_state {
            *state = new_state;
        }
        let wishes = self.wishes.take_sorted(|rank| rank.index.0);
        let series = self.emitted.into_readings(&self.view.manifest.outputs, undecided.is_empty());
        Verdict { findings, wishes, series, undecided, ..self.verdict }
    }

    fn count_cut_finding(&mut self, rank: Rank, finding: Finding) {
        let first = || CutFindings { count: 0, worst: rank, summary: String::new() };
        let cut = self.cut_findings.entry(finding.rule).or_insert_with(first);
        cut.count += 1;
        if rank >= cut.worst {
            cut.worst = rank;
            cut.summary = finding.summary;
        }
    }

    /// Each rule that lost findings gets one finding that counts them.
    fn take_findings(&mut self) -> Vec<Finding> {
        if self.cut_findings.is_empty() {
            return self.findings.take_sorted(|rank| rank.index.0);
        }
        while self.findings.len() + self.cut_findings.len() > limits::FINDINGS
            && let Some((rank, cut)) = self.findings.cut_lowest()
        {
            self.count_cut_finding(rank, cut);
        }
        let mut findings = self.findings.take_sorted(|rank| (Reverse(rank.severity), rank.index.0));
        findings.extend(self.cut_findings.iter().map(|(rule, cut)| Finding {
            rule: rule.clone(),
            labels: Labels::new([("findings", "cut")]),
            severity: Some(cut.worst.severity),
            summary: safe_text(&format!(
                "{} more findings are not shown. The most severe of them: {}",
                cut.count, cut.summary
            )),
            advice: "Fix the findings that are shown. The others appear as those end.".into(),
            ..Finding::default()
        }));
        findings
    }

    fn mark_cuts(&mut self) {
        for (rule, CutFindings { count, .. }) in &self.cut_findings {
            let reason = format!("the policy gave too many findings, and {count} were cut");
            self.marks.add(rule.clone(), Labels::default(), reason);
        }
        for (rule, count) in &self.cut_wishes {
            let reason = format!("the policy gave too many wishes, and {count} were cut");
            self.marks.add(rule.clone(), Labels::default(), reason);
        }
        if self.new_state.as_ref().is_some_and(|state| state.len() > limits::STATE_BYTES) {
            self.new_state = None;
            let limit = limits::STATE_BYTES >> 10;
            let reason = format!("the policy's state is larger than {limit} KiB; keep less in it");
            for rule in self.verdict.rules.iter() {
                self.marks.add(rule.name.clone(), Labels::default(), reason.clone());
            }
        }
    }
}

pub(super) fn finding_bytes(finding: &Finding) -> usize {
    OVERHEAD + label_bytes(&finding.labels) + finding.summary.len() + finding.advice.len()
}

pub(super) fn wish_bytes(wish: &Wish) -> usize {
    OVERHEAD + label_bytes(&wish.target) + label_bytes(&wish.data) + wish.reason.len()
}
