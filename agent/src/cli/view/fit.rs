//! Gives the lines of a screen to what matters most, and counts the rest.

use ratatui::{style::Stylize, text::Line};

use super::text::fitted;

/// What is shown first when the screen is too small for everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Verdict,
    /// The first finding, warning, action or failed policy.
    FirstProblem,
    /// The first row of each table.
    FirstRow,
    /// What an operator reads next: the first finding's advice, and the next few problems.
    MoreProblems,
    /// The next rows of each table, in turn.
    MoreRows(usize),
    Rest(usize),
}

/// Lines that are shown together or not at all.
pub(super) struct Block {
    pub rank: Rank,
    pub lines: Vec<Line<'static>>,
    /// Lines of its own that were cut off to keep it short.
    pub cut: usize,
    /// It is one of the things that its section lists, and not only a part of one.
    pub is_item: bool,
}

#[derive(Default)]
pub(super) struct Section {
    /// Shown with the first block that is.
    pub heading: Option<Line<'static>>,
    pub blocks: Vec<Block>,
    /// Items that it has no block for.
    pub beyond: usize,
    /// It is shown whole if the output may overflow, as in a pipe.
    pub is_essential: bool,
}

impl Block {
    pub(super) fn item(rank: Rank, lines: Vec<Line<'static>>) -> Self {
        Self { rank, lines, cut: 0, is_item: true }
    }
}

impl Section {
    pub(super) fn line(rank: Rank, line: Line<'static>) -> Self {
        Self { blocks: vec![Block::item(rank, vec![line])], ..Self::default() }
    }

    fn height(&self) -> usize {
        let heading = usize::from(self.heading.is_some());
        heading + self.blocks.iter().map(|block| block.lines.len()).sum::<usize>()
    }
}

pub(super) struct Space {
    pub lines: usize,
    /// Essential sections, and the first row of each table, are shown even past `lines`.
    pub may_overflow: bool,
    /// A blank line goes between two sections.
    pub has_blank_lines: bool,
    /// Where a heading says how many of its items are left out.
    pub margin: usize,
}

/// Returns the lines, and how many were left out.
pub(super) fn fit(sections: Vec<Section>, space: &Space) -> (Vec<Line<'static>>, usize) {
    let chosen = choose(&sections, space);
    let (mut lines, mut left_out) = (Vec::new(), 0);
    for (section, chosen) in sections.into_iter().zip(chosen) {
        left_out += section.height() + section.blocks.iter().map(|it| it.cut).sum::<usize>();
        if !chosen.contains(&true) {
            continue;
        }
        let (shown, hidden): (Vec<_>, Vec<_>) =
            section.blocks.into_iter().zip(chosen).partition(|(_, is_chosen)| *is_chosen);
        let more = section.beyond + hidden.iter().filter(|(block, _)| block.is_item).count();
        let heading = section.heading.map(|heading| with_more(heading, more, space.margin));
        let own =
            Vec::from_iter(heading.into_iter().chain(shown.into_iter().flat_map(|it| it.0.lines)));
        left_out -= own.len();
        if space.has_blank_lines && !lines.is_empty() {
            lines.push(Line::default());
        }
        lines.extend(own);
    }
    (lines, left_out)
}

/// For each block of each section, whether it is shown.
fn choose(sections: &[Section], space: &Space) -> Vec<Vec<bool>> {
    let mut queue = Vec::new();
    for (at, section) in sections.iter().enumerate() {
        for (index, block) in section.blocks.iter().enumerate() {
            let is_essential =
                space.may_overflow && (section.is_essential || block.rank <= Rank::FirstRow);
            queue.push((!is_essential, block.rank, at, index));
        }
    }
    queue.sort();

    let mut chosen = Vec::from_iter(sections.iter().map(|it| vec![false; it.blocks.len()]));
    let (mut opened, mut closed) = (vec![false; sections.len()], vec![false; sections.len()]);
    let mut used = 0;
    for (is_optional, _, at, index) in queue {
        let opening = usize::from(sections[at].heading.is_some())
            + usize::from(space.has_blank_lines && used > 0);
        let cost = sections[at].blocks[index].lines.len() + if opened[at] { 0 } else { opening };
        // Nothing takes the place of something in its own section that matters more.
        closed[at] |= is_optional && used + cost > space.lines;
        if !closed[at] {
            chosen[at][index] = true;
            opened[at] = true;
            used += cost;
        }
    }
    chosen
}

fn with_more(mut heading: Line<'static>, more: usize, margin: usize) -> Line<'static> {
    if more > 0 {
        heading.push_span(fitted("", margin.saturating_sub(heading.width()).max(1)));
        heading.push_span(format!("+{more} more").dim());
    }
    heading
}
