use std::time::Duration;

use crate::series::{Timestamp, WallTime};

const LONGEST_NOTICE: Duration = Duration::from_secs(21 * 86_400);

/// A certificate that the agent depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Such as a file's path.
    pub name: String,
    pub issued: WallTime,
    pub expires: WallTime,
}

impl Certificate {
    /// Tools begin to renew with a third of the lifetime or 30 days left, so the notice comes later.
    pub fn needs_renewal(&self, now: Timestamp) -> bool {
        let notice = (self.expires.since(self.issued) / 4).min(LONGEST_NOTICE);
        self.time_left(now) <= notice
    }

    /// Zero once it has expired.
    pub fn time_left(&self, now: Timestamp) -> Duration {
        self.expires.since(now.to_wall())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notice_is_three_weeks_or_a_quarter_of_the_lifetime() {
        let day = |count: u64| WallTime::from_millis(count * 86_400_000);
        let first_day_of_notice = |lifetime| {
            let certificate =
                Certificate { name: String::new(), issued: day(0), expires: day(lifetime) };
            (0..).find(|&count| certificate.needs_renewal(day(count).to_steady()))
        };
        assert_eq!(first_day_of_notice(365), Some(344));
        assert_eq!(first_day_of_notice(9), Some(7));
    }
}
