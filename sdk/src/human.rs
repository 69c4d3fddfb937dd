//! Formats numbers so that they are easy to read in an alert.
//!
//! ```
//! # use brokerguard_sdk::{human, seconds};
//! assert_eq!(human::bytes(1_600_000.0), "1.5 MiB");
//! assert_eq!(human::rate(300.0 * 1024.0), "300 KiB/s");
//! assert_eq!(human::duration(seconds(7_530)), "2h 5m");
//! assert_eq!(human::percent(0.073), "7.3%");
//! assert_eq!(human::count(12_000.0, "partition"), "12,000 partitions");
//! assert_eq!(human::list(["a", "b", "c", "d"], 2), "a, b and 2 more");
//! ```

use std::{fmt::Display, time::Duration};

pub(crate) const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// Formats a size in binary units.
pub fn bytes(mut bytes: f64) -> String {
    let mut unit = 0;
    while bytes.abs() >= 1023.5 && unit + 1 < UNITS.len() {
        bytes /= 1024.0;
        unit += 1;
    }
    format!("{} {}", number(bytes), UNITS[unit])
}

/// Formats a rate in bytes a second.
pub fn rate(bytes_a_second: f64) -> String {
    bytes(bytes_a_second) + "/s"
}

/// Formats a duration in its two largest units.
pub fn duration(duration: Duration) -> String {
    let total = duration.as_secs();
    let (large, small) = match total {
        0 if !duration.is_zero() => return format!("{}ms", duration.as_millis()),
        0..60 => return format!("{total}s"),
        60..3_600 => ((total / 60, 'm'), (total % 60, 's')),
        3_600..86_400 => ((total / 3_600, 'h'), (total / 60 % 60, 'm')),
        _ => ((total / 86_400, 'd'), (total / 3_600 % 24, 'h')),
    };
    match small.0 {
        0 => format!("{}{}", large.0, large.1),
        _ => format!("{}{} {}{}", large.0, large.1, small.0, small.1),
    }
}

/// Formats a fraction as a percentage.
pub fn percent(fraction: f64) -> String {
    number(fraction * 100.0) + "%"
}

/// Formats a number with thousands separators, and with one decimal if it is under ten.
pub fn number(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string();
    }
    let tenths = (value.abs() * 10.0).round() as u64;
    let sign = if value < 0.0 && tenths > 0 { "-" } else { "" };
    if tenths < 100 && !tenths.is_multiple_of(10) {
        return format!("{sign}{}.{}", tenths / 10, tenths % 10);
    }
    let mut digits = (value.abs().round() as u64).to_string();
    for end in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(end, ',');
    }
    format!("{sign}{digits}")
}

/// Formats a count with its noun, whose plural must end in `s`.
pub fn count(count: f64, noun: &str) -> String {
    let number = number(count);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Lists the first `most` items, and says how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let more = items.count();
    if more > 0 {
        shown.push(format!("{more} more"));
    }
    match shown.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => shown.concat(),
    }
}
