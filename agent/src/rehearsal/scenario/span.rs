//! The rounds that an expectation is about.

use std::{fmt, ops::RangeInclusive, time::Duration};

use super::file::Expect;

pub(super) struct Span {
    /// The times of its first and last round.
    pub rounds: RangeInclusive<Duration>,
    /// One of them is enough.
    pub once: bool,
}

impl Span {
    pub(super) fn new(
        expect: &Expect,
        interval: Duration,
        length: Duration,
    ) -> Result<Self, String> {
        if expect.last_time() > length {
            return Err(format!("the scenario ends at {}; set a longer duration", clock(length)));
        }
        let rounds_in = |time: Duration| (time.as_nanos() / interval.as_nanos()) as u32;
        let up_to = |time| interval * rounds_in(time);
        let from = expect.from.unwrap_or_default();
        let first = if up_to(from) < from { up_to(from) + interval } else { from };
        let (first, last) = match (expect.at, expect.from, expect.until, expect.by) {
            (Some(at), None, None, None) => (up_to(at), Some(at)),
            (None, _, Some(until), None) => (first, until.checked_sub(Duration::from_nanos(1))),
            (None, _, None, by) => (first, by.or(Some(length))),
            _ => return Err("give at alone, or from with either until or by".into()),
        };
        match last.map(up_to).filter(|last| first <= *last) {
            Some(last) => Ok(Self { rounds: first..=last, once: expect.by.is_some() }),
            None => {
                Err(format!("no round falls in this time; there is one every {}", clock(interval)))
            }
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (clock(*self.rounds.start()), clock(*self.rounds.end()));
        match self.once {
            _ if first == last => write!(f, "at {first}"),
            true => write!(f, "at some time from {first} to {last}"),
            false => write!(f, "all the time from {first} to {last}"),
        }
    }
}

/// A time since the start, as a scenario spells it.
pub fn clock(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}
