//! Text measured in a terminal's columns. Control characters are always escaped.

use ratatui::{
    style::Style,
    text::{Line, Span},
};

use crate::model::text::printable;

const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

pub(super) fn width(text: &str) -> usize {
    Span::raw(printable(text)).width()
}

/// Exactly `columns` wide. A longer name loses its middle, since names differ at either end.
pub(super) fn fitted(text: &str, columns: usize) -> String {
    let mut text = printable(text).into_owned();
    if width(&text) > columns {
        let room = columns.saturating_sub(1);
        let start = split(&text, room - room / 2).0;
        let end = split(&text, width(&text) - room / 2).1;
        // A wide character may lie across the cut.
        let end = if width(end) > room / 2 { split(end, 2).1 } else { end };
        text = format!("{start}…{end}");
    }
    let gap = " ".repeat(columns.saturating_sub(width(&text)));
    text + &gap
}

/// Breaks at spaces, and inside a word only if no line could hold it.
pub(super) fn wrapped(text: &str, columns: usize, indents: [usize; 2]) -> Vec<String> {
    let [first, later] = indents.map(|indent| " ".repeat(indent));
    let options = textwrap::Options::new(columns)
        .initial_indent(&first)
        .subsequent_indent(&later)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let text = printable(text);
    let lines = textwrap::wrap(text.trim(), options);
    lines.into_iter().filter(|line| !line.trim().is_empty()).map(String::from).collect()
}

/// Says with an ellipsis that more follows.
pub(super) fn with_ellipsis(text: &str, columns: usize) -> String {
    format!("{}…", split(text, columns.saturating_sub(1)).0)
}

/// No wider than `columns`, and with no space at its end.
pub(super) fn clipped(mut line: Line<'static>, columns: usize) -> Line<'static> {
    while line.spans.pop_if(|span| span.content.trim_end().is_empty()).is_some() {}
    if let Some(last) = line.spans.last_mut() {
        last.content = last.content.trim_end().to_owned().into();
    }
    let mut room = columns;
    let is_too_wide = line.width() > columns;
    line.spans.retain_mut(|span| {
        let is_shown = room > 0;
        if is_too_wide && span.width() >= room {
            span.content = with_ellipsis(&span.content, room).into();
            room = 0;
        }
        room = room.saturating_sub(span.width());
        is_shown
    });
    line
}

/// Ends with the newest value, and leaves a gap for one that is unknown. Its scale begins at zero,
/// and ends at `full` or at the highest value shown.
pub(super) fn sparkline(trail: &[Option<f32>], full: Option<f32>, columns: usize) -> String {
    let shown = &trail[trail.len().saturating_sub(columns)..];
    let full = full.unwrap_or_else(|| shown.iter().flatten().copied().fold(0.0, f32::max));
    let bar = |value: f32| BARS[((value / full * 7.0).round() as usize).min(7)];
    let bars: String = shown.iter().map(|value| value.map_or(" ", bar)).collect();
    format!("{bars:>columns$}")
}

/// The longest start that fits, and the rest.
fn split(text: &str, columns: usize) -> (&str, &str) {
    let (span, mut used) = (Span::raw(text), 0);
    let fitting = span.styled_graphemes(Style::new()).take_while(|each| {
        used += Span::raw(each.symbol).width();
        used <= columns
    });
    text.split_at(fitting.map(|each| each.symbol.len()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_both_ends() {
        assert_eq!(fitted("payments.eu.refunds.v2", 12), "paymen…ds.v2");
        assert_eq!(fitted("orders", 8), "orders  ");
        for columns in 1..20 {
            assert_eq!(width(&fitted("注文と支払いの記録です", columns)), columns);
        }
    }

    #[test]
    fn only_a_word_that_no_line_holds_is_broken() {
        let lines = wrapped("one two three abcdefghijklmnop", 12, [0, 2]);
        assert_eq!(lines, ["one two", "  three", "  abcdefghij", "  klmnop"]);
        assert_eq!(wrapped("注文", 1, [0, 0]), ["注", "文"]);
    }

    #[test]
    fn a_sparkline_starts_at_zero_and_leaves_gaps() {
        let trail = [Some(99.0), Some(0.0), None, Some(4.0), Some(7.0)];
        assert_eq!(sparkline(&trail, None, 4), "▁ ▅█");
        assert_eq!(sparkline(&[Some(0.0), Some(0.0)], None, 3), " ▁▁");
        assert_eq!(sparkline(&[Some(0.3)], Some(1.0), 1), "▃");
    }
}
