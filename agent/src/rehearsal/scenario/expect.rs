//! Follows one expectation through a scenario.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    claim::{Claim, Subject},
    file::Expect,
    span::{Span, clock},
};
use crate::{config::toml_file::Invalid, engine::Outcome, policy::Plugin};

const FOUND_SHOWN: usize = 3;

pub(super) struct Expectation {
    key: String,
    claim: Claim,
    span: Span,
    /// When it first held, in the span or not.
    first_held: Option<Duration>,
    held_in_span: bool,
    /// The round that shows the failure, and what it had.
    missed: Option<(Duration, Vec<String>)>,
    /// Rules that have been undecided in every round of the span so far, with the reason.
    blind: Option<BTreeMap<Arc<str>, String>>,
}

impl Expectation {
    pub(super) fn new(
        key: String,
        expect: Expect,
        plugin: &Plugin,
        interval: Duration,
        length: Duration,
    ) -> Result<Self, Invalid> {
        let span =
            Span::new(&expect, interval, length).map_err(|fault| Invalid::new(&key, fault))?;
        let claim = Claim::new(&key, expect, plugin)?;
        Ok(Self {
            key,
            claim,
            span,
            first_held: None,
            held_in_span: false,
            missed: None,
            blind: None,
        })
    }

    pub(super) fn observe(&mut self, time: Duration, outcome: &Outcome) {
        let in_span = self.span.rounds.contains(&time);
        if !in_span && self.first_held.is_some() {
            return;
        }
        let undecided = outcome.verdicts.iter().flat_map(|verdict| &verdict.undecided);
        let undecided = undecided.filter(|each| self.claim.is_about(&each.rule));
        let mut blind: BTreeMap<_, _> =
            undecided.map(|each| (each.rule.clone(), each.reason.clone())).collect();
        match self.claim.check(outcome) {
            Ok(()) => {
                self.first_held.get_or_insert(time);
                self.held_in_span |= in_span;
            }
            Err(mut found) if in_span && (self.span.once || self.missed.is_none()) => {
                if found.is_empty() {
                    found
                        .extend(blind.iter().map(|(rule, why)| format!("{rule} undecided: {why}")));
                }
                self.missed = Some((time, found));
            }
            Err(_) => {}
        }
        if in_span && self.claim.subject == Subject::Quiet {
            blind.retain(|rule, _| self.blind.as_ref().is_none_or(|it| it.contains_key(rule)));
            self.blind = Some(blind);
        }
    }

    pub(super) fn failure(&self) -> Option<Invalid> {
        let expected = format!("expected {} {}", self.claim, self.span);
        let missed = self.missed.as_ref().filter(|_| !(self.span.once && self.held_in_span));
        let Some((time, found)) = missed else {
            // Blind is not quiet.
            let (rule, why) = self.blind.as_ref()?.first_key_value()?;
            let fault = format!("{expected}, but {rule} was undecided throughout: {why}");
            return Some(Invalid::new(&self.key, fault));
        };
        let found = match found.len() {
            0 => "none".into(),
            1..=FOUND_SHOWN => found.join("; "),
            all => format!("{}; and {} more", found[..FOUND_SHOWN].join("; "), all - FOUND_SHOWN),
        };
        let later = self.first_held.filter(|first| first > time);
        let later = later.map(|first| format!(" (it first holds at {})", clock(first)));
        let fault = format!("{expected}, but at {} found {found}", clock(*time));
        Some(Invalid::new(&self.key, fault + &later.unwrap_or_default()))
    }
}
