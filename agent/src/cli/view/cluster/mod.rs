//! The view of `status --cluster` and `top --cluster`.

mod nodes;
mod software;

use std::collections::BTreeSet;

use brokerguard_sdk::human;
use itertools::Itertools;
use ratatui::{
    style::{Style, Stylize},
    text::Line,
};

use super::{
    ViewOptions, colour_of, colour_of_health,
    fit::{Block, Rank, Section},
    summary::{DETAIL, ITEM, count_words, heading, list, rank, title},
};
use crate::{
    cluster::{ClusterStatus, FoldedFinding},
    model::{Health, StopLease, text::printable},
};

/// A list of nodes has at most this many ids or ranges of ids.
const MOST_RANGES: usize = 8;
const PLAIN: Style = Style::new();

pub(super) fn sections(status: &ClusterStatus, options: ViewOptions) -> Vec<Section> {
    let items = |texts: &[String]| {
        let item =
            |(index, text): (usize, &String)| options.paragraph(rank(index), text, ITEM, PLAIN);
        texts.iter().enumerate().map(item).collect()
    };
    vec![
        verdict(status, options),
        list(heading("Warnings", ""), items(&status.warnings)),
        list(heading("Maintenance", ""), items(&maintenance(status))),
        findings(status, options),
        nodes::section(status, options),
        software::section(&status.software, options),
    ]
}

fn verdict(status: &ClusterStatus, options: ViewOptions) -> Section {
    let word = status.health.to_string().to_uppercase();
    let mut healths = Vec::from_iter(status.nodes.iter().map(|node| node.health));
    healths.sort_by_key(|health| std::cmp::Reverse(health.weight()));
    let mut counts = format!("  {}", human::count(healths.len() as f64, "node"));
    if !healths.is_empty() {
        counts += &format!(": {}", count_words(healths.iter().map(Health::to_string)));
    }
    let first = Line::from(vec![word.fg(colour_of_health(status.health)).bold(), counts.into()]);
    let mut blocks = vec![Block::item(Rank::Verdict, vec![first])];

    let name = status.cluster_name.as_ref().or(status.cluster_id.as_ref());
    let name = name.map(|name| format!("cluster {name}, ")).unwrap_or_default();
    let node = status.seen_from.map(|id| format!(" from node {id}")).unwrap_or_default();
    let seen = format!("{name}seen{node} at {}", status.at);
    blocks.push(options.paragraph(Rank::Verdict, &seen, [0, 2], PLAIN.dim()));
    for note in &status.notes {
        blocks.push(options.paragraph(Rank::MoreProblems, note, [0, 2], PLAIN.dim()));
    }
    Section { blocks, is_essential: true, ..Section::default() }
}

/// A maintenance that began while Kafka was away has no right to stop, so only a summary tells of it.
fn maintenance(status: &ClusterStatus) -> Vec<String> {
    let leased = status.maintenance.iter().map(|lease| {
        let StopLease { node_id, who, until, .. } = lease;
        let forced = if lease.forced { ", forced" } else { "" };
        let reason = lease.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("node {node_id} until {until}, by {who}{forced}{reason}")
    });
    let others = status
        .nodes
        .iter()
        .filter(|node| status.maintenance.iter().all(|it| it.node_id != node.node_id));
    let others = others.filter_map(|node| {
        Some(format!("node {} until {}", node.node_id, node.maintenance_until?))
    });
    leased.chain(others).collect()
}

fn findings(status: &ClusterStatus, options: ViewOptions) -> Section {
    if status.findings.is_empty() {
        let is_whole = status.health != Health::Unknown;
        let note = if is_whole { "none" } else { "none on the nodes that are known" };
        return Section::line(Rank::FirstRow, heading("Findings", note));
    }
    let mut blocks = Vec::new();
    for (index, finding) in status.findings.iter().enumerate() {
        let alert = &finding.alert;
        let style = if alert.muted { PLAIN } else { PLAIN.fg(colour_of(alert.severity)) };
        let title =
            format!("{}, on {}", title(alert, Some(status.at)), named(&finding.nodes, options));
        let mut block = options.paragraph(rank(index), &title, ITEM, style);
        for text in details(finding, options) {
            let detail = options.paragraph(rank(index), &text, DETAIL, PLAIN);
            block.lines.extend(detail.lines);
            block.cut += detail.cut;
        }
        blocks.push(block);
        let rank = if index == 0 { Rank::MoreRows(4) } else { Rank::Rest(index) };
        let advice = options.paragraph(rank, &alert.advice, DETAIL, PLAIN.dim());
        blocks.push(Block { is_item: false, ..advice });
    }
    let severities = status.findings.iter().map(|it| it.alert.severity.to_string());
    list(heading("Findings", &count_words(severities)), blocks)
}

fn details(finding: &FoldedFinding, options: ViewOptions) -> [String; 2] {
    let mut summary = finding.alert.summary.clone();
    if finding.nodes.len() > 1 && !summary.is_empty() {
        summary = format!("Node {}: {summary}", finding.node_id);
    }
    let symptoms = finding.symptoms.iter();
    let mut symptoms =
        symptoms.map(|it| format!("{} on {}", it.rule, named(&it.nodes, options))).join("; ");
    if !symptoms.is_empty() {
        symptoms.insert_str(0, "It explains ");
    }
    [summary, symptoms]
}

/// Such as `node 2`, or `nodes 1-3, 7`.
fn named(ids: &BTreeSet<i32>, options: ViewOptions) -> String {
    let mut ranges: Vec<(i32, i32)> = Vec::new();
    for &id in ids {
        match ranges.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
            _ => ranges.push((id, id)),
        }
    }
    let most = if options.extent == super::Extent::All { usize::MAX } else { MOST_RANGES };
    let text = |&(first, last): &(i32, i32)| match last.abs_diff(first) {
        0 => first.to_string(),
        1 => format!("{first}, {last}"),
        _ => format!("{first}-{last}"),
    };
    let listed = ranges.iter().take(most).map(text).join(", ");
    match ids.len() {
        1 => format!("node {listed}"),
        count if ranges.len() > most => format!("{count} nodes ({listed}, …)"),
        _ => format!("nodes {listed}"),
    }
}

fn shown(text: &Option<String>) -> String {
    printable(text.as_deref().unwrap_or_default()).into()
}

#[cfg(test)]
mod tests;
