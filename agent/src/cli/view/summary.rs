//! The parts of the view that are words: the verdict, findings, actions, warnings and policies.

use std::{cmp::Reverse, collections::BTreeMap};

use brokerguard_sdk::human;
use itertools::Itertools;
use ratatui::{
    style::{Style, Stylize},
    text::Line,
};

use super::{
    Extent, ViewOptions, colour_of, colour_of_health,
    fit::{Block, Rank, Section},
    text::{with_ellipsis, wrapped},
};
use crate::{
    cli::maintenance,
    daemon::Status,
    model::{ActionState, Alert, AlertState, PolicyState, PolicyStatus, Stage},
    remedy,
    series::Timestamp,
};

/// On a screen, no text may crowd out the others.
const LINES_OF_ONE_TEXT: usize = 3;
pub(super) const ITEM: [usize; 2] = [2, 4];
pub(super) const DETAIL: [usize; 2] = [4, 4];
const PLAIN: Style = Style::new();

pub(super) fn before_the_figures(status: &Status, options: ViewOptions) -> Vec<Section> {
    let items = |texts: Vec<String>| {
        let item =
            |(index, text): (usize, String)| options.paragraph(rank(index), &text, ITEM, PLAIN);
        texts.into_iter().enumerate().map(item).collect()
    };
    vec![
        verdict(status, options),
        findings(status, options),
        list(heading("Not judged", ""), items(undecided(status))),
        list(heading("Warnings", ""), items(status.warnings.clone())),
    ]
}

pub(super) fn after_the_figures(status: &Status, options: ViewOptions) -> Vec<Section> {
    if status.at.is_none() {
        return Vec::new();
    }
    vec![actions(status, options), policies(status, options)]
}

fn verdict(status: &Status, options: ViewOptions) -> Section {
    let colour = colour_of_health(status.health);
    let word = status.health.to_string().to_uppercase();
    let node = wrapped(&status.broker.node.to_string(), usize::MAX, [2, 2]).concat();
    let first = Line::from(vec![word.fg(colour).bold(), node.into()]);
    let mut blocks = vec![Block::item(Rank::Verdict, vec![first])];

    let round = match status.at {
        Some(at) => format!("round {} at {at}, every {}s", status.rounds, status.interval_seconds),
        None if status.broker.error.is_some() => String::new(),
        None => "the first round has not ended yet".into(),
    };
    let notes = status.maintenance.iter().map(maintenance::describe);
    let notes = notes.chain(status.paused.iter().map(ToString::to_string));
    let notes = notes.chain(status.broker.error.clone()).map(|note| (note, PLAIN.bold()));
    for (text, style) in [(round, PLAIN.dim())].into_iter().chain(notes) {
        blocks.push(options.paragraph(Rank::Verdict, &text, [0, 2], style));
    }
    for note in &status.notes {
        blocks.push(options.paragraph(Rank::MoreProblems, note, [0, 2], PLAIN.dim()));
    }
    Section { blocks, is_essential: true, ..Section::default() }
}

/// The worst of every rule comes before the second worst of any.
fn findings(status: &Status, options: ViewOptions) -> Section {
    // A blind agent has no findings either.
    let has_judged = status.at.is_some() && status.broker.up;
    if status.findings.is_empty() && has_judged {
        return Section::line(Rank::FirstRow, heading("Findings", "none"));
    }
    let mut all = Vec::from_iter(&status.findings);
    all.sort_by_key(|alert| (Reverse((alert.is_live(), alert.severity)), alert.rank));
    let state_of = |alert: &Alert| match alert.state {
        _ if alert.shadow => "in shadow".to_owned(),
        AlertState::Firing => alert.severity.to_string(),
        state => state.to_string(),
    };
    let count_words = count_words(all.iter().map(|alert| state_of(alert)));

    let mut blocks = Vec::new();
    for (index, alert) in all.into_iter().enumerate() {
        let style = if alert.should_notify() { PLAIN.fg(colour_of(alert.severity)) } else { PLAIN };
        let mut block = options.paragraph(rank(index), &title(alert, status.at), ITEM, style);
        let summary = options.paragraph(rank(index), &alert.summary, DETAIL, PLAIN);
        block.lines.extend(summary.lines);
        block.cut += summary.cut;
        blocks.push(block);

        let runbook = if options.extent == Extent::All { alert.runbook.as_ref() } else { None };
        let rank = if index == 0 { Rank::MoreProblems } else { Rank::Rest(index) };
        for text in [&alert.advice].into_iter().chain(runbook) {
            let detail = options.paragraph(rank, text, DETAIL, PLAIN.dim());
            blocks.push(Block { is_item: false, ..detail });
        }
    }
    list(heading("Findings", &count_words), blocks)
}

pub(super) fn title(alert: &Alert, now: Option<Timestamp>) -> String {
    let notes = [
        (alert.state == AlertState::Pending).then_some("pending"),
        alert.shadow.then_some("shadow"),
        alert.muted.then_some("muted"),
        alert.cause.as_deref(),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" [{note}]")).collect();
    let age = human::duration(now.unwrap_or_default().since(alert.since));
    format!("{} {}{notes} for {age}", alert.severity, alert.identity())
}

/// One for each policy, with its first reason.
fn undecided(status: &Status) -> Vec<String> {
    let mut by_policy = BTreeMap::<&str, (Vec<&str>, &str)>::new();
    for each in &status.undecided {
        let (rules, _) = by_policy.entry(&each.policy).or_insert((Vec::new(), &each.what.reason));
        if !rules.contains(&&*each.what.rule) {
            rules.push(&each.what.rule);
        }
    }
    let text = |(policy, (rules, reason)): (&str, (Vec<&str>, &str))| match rules[..] {
        [_] | [_, _] => format!("{policy}/{}: {reason}", rules.join(", ")),
        _ => format!("{policy}, {} rules: {reason}", rules.len()),
    };
    by_policy.into_iter().map(text).collect()
}

/// What is in force comes first.
fn actions(status: &Status, options: ViewOptions) -> Section {
    if status.actions.is_empty() {
        return Section::line(Rank::FirstRow, heading("Actions", "none"));
    }
    let mut all = Vec::from_iter(&status.actions);
    all.sort_by_key(|action| Reverse(action.state));
    let count_words = count_words(all.iter().map(|action| action.state.to_string()));
    let block = |(index, action): (usize, &ActionState)| {
        let style = if action.state >= Stage::Active { PLAIN.cyan() } else { PLAIN };
        options.paragraph(rank(index), &describe(action, status.at), ITEM, style)
    };
    list(heading("Actions", &count_words), all.into_iter().enumerate().map(block).collect())
}

fn describe(action: &ActionState, now: Option<Timestamp>) -> String {
    let ActionState { id, state, kind, target, policy, reason, .. } = action;
    let is_rate = kind.parse().is_ok_and(remedy::value_is_rate);
    let value = action.value.map(if is_rate { human::rate } else { human::number });
    let lease = action.expires.zip(now).map(|(end, now)| human::duration(end.since(now)));
    let [value, lease, obstacle] = [
        value.map(|value| format!(" = {value}")),
        lease.map(|left| format!(", lease {left}")),
        action.obstacle.as_ref().map(|obstacle| format!(" ({obstacle})")),
    ]
    .map(Option::unwrap_or_default);
    format!("{state} {kind}{target}{value} [{id}{lease}]{obstacle} for {policy}: {reason}")
}

/// A built-in policy that just runs is only counted, unless all is asked for.
fn policies(status: &Status, options: ViewOptions) -> Section {
    let state_of = |policy: &PolicyStatus| match policy.state {
        PolicyState::Active => policy.mode.to_string(),
        state => state.to_string(),
    };
    let heading = heading("Policies", &count_words(status.policies.iter().map(state_of)));
    let has_problem = |policy: &PolicyStatus| {
        policy.error.is_some() || !matches!(policy.state, PolicyState::Active | PolicyState::Off)
    };
    let mut listed = Vec::from_iter(status.policies.iter().filter(|policy| {
        options.extent == Extent::All || has_problem(policy) || policy.source != "built-in"
    }));
    if listed.is_empty() {
        return Section::line(Rank::MoreRows(1), heading);
    }
    listed.sort_by_key(|policy| !has_problem(policy));
    let block = |(index, policy): (usize, &PolicyStatus)| {
        let PolicyStatus { name, state, mode, source, error, .. } = policy;
        let (state, mode) = (state.to_string(), mode.to_string());
        let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let text = format!("{name:<22} {state:<11} {mode:<8} {source}{error}");
        if has_problem(policy) {
            options.paragraph(rank(index), &text, ITEM, PLAIN.yellow())
        } else {
            options.paragraph(Rank::MoreRows(index + 1), &text, ITEM, PLAIN)
        }
    };
    list(heading, listed.into_iter().enumerate().map(block).collect())
}

pub(super) fn rank(index: usize) -> Rank {
    match index {
        0 => Rank::FirstProblem,
        1..3 => Rank::MoreProblems,
        _ => Rank::MoreRows(index),
    }
}

/// Such as `2 critical, 1 warning`, in the order of their first appearance.
pub(super) fn count_words(words: impl Iterator<Item = String>) -> String {
    let words = Vec::from_iter(words);
    let counts = words.iter().counts();
    words.iter().unique().map(|word| format!("{} {word}", counts[word])).join(", ")
}

pub(super) fn heading(title: &'static str, note: &str) -> Line<'static> {
    Line::from(vec![format!("{title:<12}  ").bold(), note.to_owned().into()])
}

pub(super) fn list(heading: Line<'static>, blocks: Vec<Block>) -> Section {
    let heading = (!blocks.is_empty()).then_some(heading);
    Section { heading, blocks, beyond: 0, is_essential: true }
}

impl ViewOptions {
    pub(super) fn paragraph(
        self,
        rank: Rank,
        text: &str,
        indents: [usize; 2],
        style: Style,
    ) -> Block {
        let mut lines = wrapped(text, self.width, indents);
        let is_limited = matches!(self.extent, Extent::Screen(_));
        let cut = if is_limited { lines.len().saturating_sub(LINES_OF_ONE_TEXT) } else { 0 };
        lines.truncate(lines.len() - cut);
        if cut > 0
            && let Some(last) = lines.last_mut()
        {
            *last = with_ellipsis(last, self.width);
        }
        let lines = lines.into_iter().map(|line| Line::styled(line, style)).collect();
        Block { cut, ..Block::item(rank, lines) }
    }
}
