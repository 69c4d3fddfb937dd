//! One line for each node. Those that need a look come first.

use std::{cmp::Reverse, time::Duration};

use brokerguard_sdk::human;
use itertools::Itertools;
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::shown;
use crate::{
    cli::view::{
        Extent, ViewOptions, colour_of_health,
        figures::milliseconds,
        fit::{Block, Rank, Section},
        text::{fitted, width, wrapped},
    },
    cluster::{AgentState, ClusterStatus, NodeStatus},
    model::{Health, text::printable},
};

const GAP: usize = 2;
/// Columns are given up before the notes get less than this.
const NOTES: usize = 30;
const HEALTH: &str = "health";

struct Column {
    heading: &'static str,
    /// A live view stands still if the width does not follow the figures.
    widths: (usize, usize),
    is_number: bool,
    /// The column with the highest is given up first.
    place: u8,
    cell: fn(&NodeStatus) -> String,
}

const fn words(
    heading: &'static str,
    widest: usize,
    place: u8,
    cell: fn(&NodeStatus) -> String,
) -> Column {
    Column { heading, widths: (0, widest), is_number: false, place, cell }
}

const fn number(
    heading: &'static str,
    usual: usize,
    place: u8,
    cell: fn(&NodeStatus) -> String,
) -> Column {
    Column { heading, widths: (usual, 14), is_number: true, place, cell }
}

const COLUMNS: [Column; 12] = [
    number("Node", 4, 0, |node| node.node_id.to_string()),
    words(HEALTH, 8, 0, |node| node.health.to_string()),
    words("host", 20, 1, |node| shown(&node.host)),
    words("rack", 12, 5, |node| shown(&node.rack)),
    words("role", 11, 3, role),
    number("age", 3, 2, age),
    number("leaders", 0, 4, |node| {
        count(node, "partition.leader.count", node.placement.map(|it| it.leaders))
    }),
    number("replicas", 0, 9, |node| {
        count(node, "partition.count", node.placement.map(|it| it.replicas))
    }),
    number("in", 10, 6, |node| figure(node, "network.rate.in", human::rate)),
    number("out", 10, 10, |node| figure(node, "network.rate.out", human::rate)),
    number("p99", 6, 7, |node| figure(node, "produce.time.99p", milliseconds)),
    number("busy", 4, 8, |node| {
        figure(node, "request_handler.idle", |idle| human::percent((1.0 - idle).clamp(0.0, 1.0)))
    }),
];

pub(super) fn section(status: &ClusterStatus, options: ViewOptions) -> Section {
    let mut nodes = Vec::from_iter(status.nodes.iter().map(|node| (node, notes(node, status))));
    nodes.sort_by_key(|(node, notes)| {
        (Reverse(node.health.weight()), notes.is_empty(), !is_away(node), node.node_id)
    });
    let columns = columns(&nodes, options.width);

    let block = |(index, (node, notes)): (usize, &(&NodeStatus, String))| {
        let cells = columns.iter().map(|(column, cells, width)| {
            let text = aligned(column, &cells[index], *width);
            if column.heading == HEALTH {
                text.fg(colour_of_health(node.health))
            } else {
                Span::raw(text)
            }
        });
        let mut lines = vec![Line::from_iter(cells)];
        let is_too_long = lines[0].width() + width(notes) > options.width;
        if is_too_long && options.extent == Extent::All {
            lines.extend(wrapped(notes, options.width, [6, 6]).into_iter().map(Line::from));
        } else {
            lines[0].push_span(printable(notes).into_owned());
        }
        let rank = match index {
            0 => Rank::FirstRow,
            1..5 if node.health != Health::Ok => Rank::MoreProblems,
            _ => Rank::MoreRows(index),
        };
        Block::item(rank, lines)
    };
    let headings = columns.iter().map(|(column, _, width)| aligned(column, column.heading, *width));
    let mut headings = Vec::from_iter(headings.map(Stylize::dim));
    headings[0] = headings[0].content.to_string().bold();
    let blocks = nodes.iter().enumerate().map(block).collect();
    Section { heading: Some(headings.into()), blocks, beyond: 0, is_essential: true }
}

/// Each with its cells and its width. A column that is empty on every line is left out.
fn columns(
    nodes: &[(&NodeStatus, String)],
    room: usize,
) -> Vec<(&'static Column, Vec<String>, usize)> {
    let mut columns = Vec::new();
    for column in &COLUMNS {
        let cells = Vec::from_iter(nodes.iter().map(|(node, _)| (column.cell)(node)));
        let widest = cells.iter().map(|cell| width(cell)).max().unwrap_or(0);
        if widest > 0 || column.place == 0 {
            let (least, most) = column.widths;
            columns.push((column, cells, widest.clamp(least, most).max(column.heading.len())));
        }
    }
    // The heading also needs room to say how many lines are left out.
    let notes = nodes.iter().map(|(_, notes)| width(notes)).max().unwrap_or(0).clamp(10, NOTES);
    while columns.iter().map(|(_, _, width)| width + GAP).sum::<usize>() + notes > room
        && let Some(last) = columns.iter().position_max_by_key(|(column, ..)| column.place)
        && columns[last].0.place > 0
    {
        columns.remove(last);
    }
    columns
}

fn aligned(column: &Column, text: &str, columns: usize) -> String {
    if column.is_number && width(text) <= columns {
        return format!("{text:>columns$}{:GAP$}", "");
    }
    format!("{}{:GAP$}", fitted(text, columns), "")
}

fn role(node: &NodeStatus) -> String {
    let role = match (node.broker, node.controller) {
        (true, true) => "both",
        (true, false) => "broker",
        (false, true) => "controller",
        (false, false) => "",
    };
    format!("{role}{}", if node.active_controller { "*" } else { "" })
}

/// In its largest unit only.
fn age(node: &NodeStatus) -> String {
    match node.age_seconds.map(|seconds| seconds as u64) {
        None => String::new(),
        Some(seconds @ ..100) => format!("{seconds}s"),
        Some(seconds @ ..6_000) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    }
}

fn figure(node: &NodeStatus, name: &str, unit: fn(f64) -> String) -> String {
    node.figures.get(name).copied().map(unit).unwrap_or_default()
}

fn count(node: &NodeStatus, name: &str, from_kafka: Option<usize>) -> String {
    let count = node.figures.get(name).copied().or(from_kafka.map(|count| count as f64));
    count.map(human::number).unwrap_or_default()
}

fn is_away(node: &NodeStatus) -> bool {
    node.broker && node.listed == Some(false)
}

fn notes(node: &NodeStatus, status: &ClusterStatus) -> String {
    let mut notes: Vec<String> = Vec::new();
    if node.maintenance_until.is_some()
        || status.maintenance.iter().any(|it| it.node_id == node.node_id)
    {
        notes.push("maintenance".into());
    }
    if is_away(node) {
        notes.push("not listed by Kafka".into());
    }
    let age = node.age_seconds.and_then(|age| Duration::try_from_secs_f64(age.floor()).ok());
    notes.extend(match (node.agent, age.map(human::duration)) {
        (AgentState::Reporting, _) if node.health == Health::Unknown => {
            Some("its agent cannot judge it".into())
        }
        (AgentState::Reporting | AgentState::Unknown, _) => None,
        (AgentState::Silent, Some(age)) => Some(format!("agent silent for {age}")),
        (AgentState::Silent, None) => Some("agent silent".into()),
        (AgentState::Stopped, _) => Some("agent stopped".into()),
        (AgentState::NoSummary, _) => Some("no agent reports".into()),
        (AgentState::Unreadable, _) => Some("its summary is unreadable".into()),
        (AgentState::NewerFormat, _) => Some("newer format; upgrade this agent".into()),
        (AgentState::Duplicate, _) => {
            Some(format!("two agents, also on {}", shown(&node.other_host)))
        }
    });
    let rules = node.findings.iter().map(|alert| &alert.rule).unique().join(", ");
    notes.extend(Some(rules).filter(|rules| !rules.is_empty()));
    if node.findings_left_out > 0 {
        notes.push(format!("{} more findings on its host", node.findings_left_out));
    }
    if let Some(placement) = node.placement.filter(|it| it.out_of_sync > 0) {
        notes
            .push(format!("{} out of sync", human::count(placement.out_of_sync as f64, "replica")));
    }
    notes.join("; ")
}
