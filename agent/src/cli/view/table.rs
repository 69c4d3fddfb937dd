//! Names and figures in columns, with a sparkline at the end of each row.

use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};

use super::{
    Extent, ViewOptions,
    fit::{Block, Rank, Section},
    text::{fitted, sparkline, width, wrapped},
};

/// Columns are given up, from the right, before the names get less than this.
const NARROWEST_NAME: usize = 12;
const INDENT: usize = 2;

/// A heading, and the width that its figures usually need, so that a live view stands still.
pub(super) type Heading = (&'static str, usize);

pub(super) struct TableRow<'a> {
    pub rank: Rank,
    pub name: String,
    pub style: Style,
    pub cells: Vec<String>,
    pub trail: &'a [Option<f32>],
}

pub(super) fn table(
    title: &str,
    headings: &[Heading],
    entries: &[TableRow],
    options: ViewOptions,
) -> Section {
    let widest = |(index, (_, usual)): (usize, &Heading)| {
        1 + entries.iter().map(|entry| entry.cells[index].len()).fold(*usual, usize::max)
    };
    let mut widths = Vec::from_iter(headings.iter().enumerate().map(widest));
    let room = options.margin().saturating_sub(usize::from(options.gutter() > 0));
    while widths.len() > 1 && widths.iter().sum::<usize>() + NARROWEST_NAME > room {
        widths.pop();
    }
    let name_width = room.saturating_sub(widths.iter().sum()).max(INDENT + 1);
    let columns = |cells: &mut dyn Iterator<Item = &str>| -> String {
        cells.zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect()
    };

    let block = |entry: &TableRow| {
        let mut lines = Vec::new();
        let mut name = entry.name.as_str();
        if options.extent == Extent::All && INDENT + width(name) > name_width {
            let whole = wrapped(std::mem::take(&mut name), options.width, [INDENT; 2]);
            lines.extend(whole.into_iter().map(|line| Line::styled(line, entry.style)));
        }
        let name = format!("{:INDENT$}{}", "", fitted(name, name_width - INDENT));
        let figures = columns(&mut entry.cells.iter().map(String::as_str));
        let mut line = Line::from(vec![Span::styled(name, entry.style), figures.into()]);
        if options.sparklines {
            line.push_span(format!(" {}", sparkline(entry.trail, None, options.gutter())).blue());
        }
        lines.push(line);
        Block::item(entry.rank, lines)
    };
    let headings = columns(&mut headings.iter().map(|(heading, _)| *heading));
    Section {
        heading: Some(Line::from(vec![fitted(title, name_width).bold(), headings.dim()])),
        blocks: entries.iter().map(block).collect(),
        ..Section::default()
    }
}
