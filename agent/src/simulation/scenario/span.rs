//! The rounds that an expectation is about.

use std::{fmt, ops::RangeInclusive, time::Duration};

use super::{error::Reason, file::Expect};

pub(super) struct Span {
    /// The times of its first and last round.
    pub rounds: RangeInclusive<Duration>,
    /// The condition needs to hold in only one of them.
    pub once: bool,
}

impl Span {
    pub(super) fn new(
        expect: &Expect,
        interval: Duration,
        length: Duration,
    ) -> Result<Self, Reason> {
        if expect.last_time() > length {
            return Err(Reason::TooShort(length));
        }
        let rounds_in = |time: Duration| (time.as_nanos() / interval.as_nanos()) as u32;
        let up_to = |time| interval * rounds_in(time);
        let from = expect.from.unwrap_or_default();
        let first = if up_to(from) < from { up_to(from) + interval } else { from };
        let (first, last) = match (expect.at, expect.from, expect.until, expect.by) {
            (Some(at), None, None, None) => (up_to(at), Some(at)),
            (None, _, Some(until), None) => (first, until.checked_sub(Duration::from_nanos(1))),
            (None, _, None, by) => (first, by.or(Some(length))),
            _ => return Err(Reason::Conflict("at alone, or from with either until or by")),
        };
        let last = last.map(up_to).filter(|last| first <= *last);
        let last = last.ok_or(Reason::NoRoundInSpan(interval))?;
        Ok(Self { rounds: first..=last, once: expect.by.is_some() })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (format_time(*self.rounds.start()), format_time(*self.rounds.end()));
        if first == last {
            return write!(f, "at {first}");
        }
        let when = if self.once { "at some time" } else { "all the time" };
        write!(f, "{when} from {first} to {last}")
    }
}

/// Formats a time since the start as a scenario spells it.
pub fn format_time(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}
