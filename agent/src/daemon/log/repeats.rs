//! Suppresses lines that repeat, and later says how many there were.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::line::Line;

/// Of lines that are alike, this many pass in each period.
const ALLOWED: u64 = 3;
const PERIOD: Duration = Duration::from_secs(10 * 60);
/// Any further kinds count as one.
const KINDS: usize = 256;

#[derive(Default)]
pub(super) struct Repeats(BTreeMap<String, Run>);

struct Run {
    since: Instant,
    count: u64,
    last: Line,
}

impl Repeats {
    /// Lines are alike if only their numbers differ, as a port or a duration does between tries.
    pub(super) fn admits(&mut self, line: &Line, now: Instant) -> bool {
        let mut kind = line.text().replace(|c: char| c.is_ascii_digit(), "");
        if self.0.len() >= KINDS && !self.0.contains_key(&kind) {
            kind.clear();
        }
        let first = || Run { since: now, count: 0, last: line.clone() };
        let run = self.0.entry(kind).or_insert_with(first);
        run.count += 1;
        run.last.clone_from(line);
        run.count <= ALLOWED
    }

    /// For each period that has ended, the last line that was suppressed, with their number.
    pub(super) fn overdue(&mut self, now: Instant) -> Vec<Line> {
        let ended = self.0.extract_if(.., |_, run| now - run.since >= PERIOD);
        let counted = |(_, Run { count, mut last, .. })| {
            last.fields.insert("repeats".into(), (count - ALLOWED).into());
            last
        };
        ended.filter(|(_, run)| run.count > ALLOWED).map(counted).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(message: String) -> Line {
        Line { level: tracing::Level::WARN, message, fields: Default::default() }
    }

    #[test]
    fn an_hour_of_one_error_each_second_is_a_few_lines_that_account_for_all() {
        let (start, mut repeats, mut written) = (Instant::now(), Repeats::default(), Vec::new());
        for second in 0..3600 {
            let (line, now) =
                (line(format!("try {second} failed")), start + Duration::from_secs(second));
            written.extend(repeats.overdue(now));
            written.extend(repeats.admits(&line, now).then_some(line));
        }
        assert!(repeats.admits(&line("another fault".into()), start + 6 * PERIOD));
        written.extend(repeats.overdue(start + 7 * PERIOD));
        assert_eq!(written.len(), 6 * 4);
        assert_eq!(written[3].text(), "try 599 failed repeats=597");
        let stands_for =
            |line: &Line| line.fields.get("repeats").map_or(1, |n| n.as_u64().unwrap());
        assert_eq!(written.iter().map(stands_for).sum::<u64>(), 3600);
    }

    #[test]
    fn lines_that_all_differ_are_bounded_too() {
        let (now, mut repeats) = (Instant::now(), Repeats::default());
        let admitted = (1..1000).filter(|&length| repeats.admits(&line("a".repeat(length)), now));
        assert_eq!(admitted.count(), KINDS + ALLOWED as usize);
    }
}
