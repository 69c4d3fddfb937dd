//! The one view that `status` prints and `top` keeps live. It does no I/O and reads no clock.

mod cluster;
mod figures;
mod fit;
mod summary;
mod table;
mod text;

use fit::{Section, Space, fit};
use ratatui::{
    style::{Color, Style},
    text::Line,
};

use crate::{
    cluster::ClusterStatus,
    daemon::Status,
    model::{Health, Severity},
};

/// Past this, a row's name and its figures are too far apart to be read together.
const WIDEST: usize = 140;
/// From this height on, there are blank lines between the sections.
const BLANK_LINES_FROM: usize = 40;

#[derive(Clone, Copy, Debug)]
pub(super) struct ViewOptions {
    pub width: usize,
    pub extent: Extent,
    pub colour: bool,
    pub sparklines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    /// At most so many lines.
    Screen(usize),
    /// So many lines, and more if that is what it takes to show every problem in full.
    Pipe(usize),
    All,
}

pub(super) struct View {
    pub lines: Vec<Line<'static>>,
    /// The lines that [`Extent::All`] would add, its list of policies aside.
    pub left_out: usize,
}

impl View {
    pub(super) fn new(status: &Status, options: ViewOptions) -> Self {
        let options = ViewOptions { width: options.width.min(WIDEST), ..options };
        let mut sections = summary::before_the_figures(status, options);
        sections.extend(figures::sections(status, options));
        sections.extend(summary::after_the_figures(status, options));
        Self::of_sections(sections, options)
    }

    pub(super) fn of_cluster(status: &ClusterStatus, options: ViewOptions) -> Self {
        let options = ViewOptions { width: options.width.min(WIDEST), ..options };
        Self::of_sections(cluster::sections(status, options), options)
    }

    fn of_sections(sections: Vec<Section>, options: ViewOptions) -> Self {
        let (lines, may_overflow) = match options.extent {
            Extent::Screen(lines) => (lines, false),
            Extent::Pipe(lines) => (lines, true),
            Extent::All => (usize::MAX, true),
        };
        let room = Space {
            lines,
            may_overflow,
            has_blank_lines: lines >= BLANK_LINES_FROM,
            margin: options.margin(),
        };
        let (lines, left_out) = fit(sections, &room);
        Self { lines: lines.into_iter().map(|line| options.finish(line)).collect(), left_out }
    }

    /// Such as `3 rows left out`.
    pub(super) fn omission(&self) -> Option<String> {
        let rows = brokerguard_sdk::human::count(self.left_out as f64, "row");
        (self.left_out > 0).then(|| format!("{rows} left out"))
    }
}

impl ViewOptions {
    /// Clips a line to the width, and removes its colour if none is wanted.
    pub(super) fn finish(self, line: Line<'static>) -> Line<'static> {
        let mut line = text::clipped(line, self.width);
        for span in &mut line.spans {
            span.style = if self.colour { line.style.patch(span.style) } else { Style::new() };
        }
        line.style(Style::new())
    }

    /// The columns at the right that hold the sparklines.
    fn gutter(self) -> usize {
        match self.width {
            0..60 => 0,
            width if self.sparklines => 10 + width.saturating_sub(80) / 2,
            _ => 10,
        }
    }

    /// Where the gutter begins.
    fn margin(self) -> usize {
        self.width - self.gutter()
    }
}

fn colour_of_health(health: Health) -> Color {
    match health {
        Health::Ok => Color::Green,
        Health::Warning => Color::Yellow,
        Health::Critical => Color::Red,
        Health::Unknown => Color::Magenta,
    }
}

fn colour_of(severity: Severity) -> Color {
    match severity {
        Severity::Critical => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Info => Color::Cyan,
    }
}

#[cfg(test)]
mod tests;
