//! Checks one expectation in every round of a scenario.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    condition::{Condition, Subject},
    span::{Span, format_time},
};
use crate::{config::toml_file::Invalid, engine::Outcome};

const FOUND_SHOWN: usize = 3;

pub(super) struct Expectation {
    key: String,
    condition: Condition,
    span: Span,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// The first time at which the condition held, in the span or not.
    first_held: Option<Duration>,
    held_in_span: bool,
    /// The round that shows the failure, and what was found in it.
    miss: Option<(Duration, Vec<String>)>,
    /// Rules that have been undecided in every round of the span so far, with the reason.
    blind: Option<BTreeMap<Arc<str>, String>>,
}

impl Expectation {
    pub(super) fn new(key: String, condition: Condition, span: Span) -> Self {
        Self { key, condition, span, progress: Progress::default() }
    }

    pub(super) fn observe(&mut self, time: Duration, outcome: &Outcome) {
        let progress = &mut self.progress;
        let in_span = self.span.rounds.contains(&time);
        if !in_span && progress.first_held.is_some() {
            return;
        }
        let undecided = outcome.verdicts.iter().flat_map(|verdict| &verdict.undecided);
        let undecided = undecided.filter(|each| self.condition.is_about(&each.rule));
        let mut blind: BTreeMap<_, _> =
            undecided.map(|each| (each.rule.clone(), each.reason.clone())).collect();
        let observed = self.condition.observe(outcome);
        if self.condition.holds(&observed) {
            progress.first_held.get_or_insert(time);
            progress.held_in_span |= in_span;
        } else if in_span && (self.span.once || progress.miss.is_none()) {
            let mut found = Vec::from_iter(observed.into_iter().map(|each| each.description));
            if found.is_empty() {
                found.extend(blind.iter().map(|(rule, why)| format!("{rule} undecided: {why}")));
            }
            progress.miss = Some((time, found));
        }
        if self.span.once && progress.held_in_span {
            progress.miss = None;
        }
        if in_span && self.condition.subject == Subject::Quiet {
            blind.retain(|rule, _| progress.blind.as_ref().is_none_or(|it| it.contains_key(rule)));
            progress.blind = Some(blind);
        }
    }

    pub(super) fn failure(&self) -> Option<Invalid> {
        let Self { key, condition, span, progress } = self;
        let expected = format!("expected {condition} {span}");
        let Some((time, found)) = &progress.miss else {
            // A rule that was never decided does not count as quiet.
            let (rule, why) = progress.blind.as_ref()?.first_key_value()?;
            let fault = format!("{expected}, but {rule} was undecided throughout: {why}");
            return Some(Invalid::new(key, fault));
        };
        let found = match found.len() {
            0 => "none".into(),
            1..=FOUND_SHOWN => found.join("; "),
            all => format!("{}; and {} more", found[..FOUND_SHOWN].join("; "), all - FOUND_SHOWN),
        };
        let later = progress.first_held.filter(|first| first > time);
        let later = later.map(|first| format!(" (it first holds at {})", format_time(first)));
        let fault = format!("{expected}, but at {} found {found}", format_time(*time));
        Some(Invalid::new(key, fault + &later.unwrap_or_default()))
    }
}
