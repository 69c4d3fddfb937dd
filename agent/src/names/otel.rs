//! Spells OpenTelemetry's names as the Collector does for Prometheus.

use std::borrow::Cow;

use itertools::Itertools;

use crate::series::{Kind, Metric};

const UNITS: [(&str, &str); 26] = [
    ("d", "days"),
    ("h", "hours"),
    ("min", "minutes"),
    ("s", "seconds"),
    ("ms", "milliseconds"),
    ("us", "microseconds"),
    ("ns", "nanoseconds"),
    ("By", "bytes"),
    ("KiBy", "kibibytes"),
    ("MiBy", "mebibytes"),
    ("GiBy", "gibibytes"),
    ("TiBy", "tibibytes"),
    ("KBy", "kilobytes"),
    ("MBy", "megabytes"),
    ("GBy", "gigabytes"),
    ("TBy", "terabytes"),
    ("m", "meters"),
    ("V", "volts"),
    ("A", "amperes"),
    ("J", "joules"),
    ("W", "watts"),
    ("g", "grams"),
    ("Cel", "celsius"),
    ("Hz", "hertz"),
    ("1", ""),
    ("%", "percent"),
];

/// The units that come after a slash.
const PERIODS: [(&str, &str); 7] = [
    ("s", "second"),
    ("m", "minute"),
    ("h", "hour"),
    ("d", "day"),
    ("w", "week"),
    ("mo", "month"),
    ("y", "year"),
];

pub fn metric_name(metric: &Metric) -> String {
    let mut name = Vec::from_iter(words(&metric.name).map(String::from));
    let (unit, period) = metric.unit.split_once('/').unwrap_or((&metric.unit, ""));
    let (unit, period) = (spell(unit, &UNITS), spell(period, &PERIODS));
    if !unit.is_empty() && !name.contains(&unit) {
        name.push(unit);
    }
    if !period.is_empty() {
        name.push(format!("per_{period}"));
    }
    let last = match metric.kind {
        Kind::Counter => Some("total"),
        Kind::Gauge if &*metric.unit == "1" => Some("ratio"),
        Kind::Gauge | Kind::Level => None,
    };
    if let Some(last) = last {
        name.retain(|word| word != last);
        name.push(last.into());
    }
    name.join("_")
}

pub fn label_name(key: &str) -> Cow<'_, str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let name = match key.chars().all(is_allowed) {
        true => Cow::Borrowed(key),
        false => Cow::Owned(key.replace(|c| !is_allowed(c), "_")),
    };
    // A label cannot begin with a digit, and Prometheus keeps two underscores for itself.
    if name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
        format!("key_{name}").into()
    } else if name.starts_with("__") {
        format!("key{name}").into()
    } else {
        name
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// A unit in braces only says what is counted, so it adds nothing to a name.
fn spell(unit: &str, known: &[(&str, &str)]) -> String {
    if unit.contains(['{', '}']) {
        return String::new();
    }
    let long = known.iter().find(|(short, _)| *short == unit.trim()).map(|(_, long)| *long);
    words(long.unwrap_or(unit)).join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_and_the_kind_give_the_suffixes() {
        for (name, kind, unit, expected) in [
            ("kafka.network.io", Kind::Counter, "By", "kafka_network_io_bytes_total"),
            ("a.total.count", Kind::Counter, "{call}", "a_count_total"),
            ("a.ratio.b", Kind::Gauge, "1", "a_b_ratio"),
            ("a", Kind::Level, "1", "a"),
            ("a.bytes.free", Kind::Gauge, "By", "a_bytes_free"),
            ("a", Kind::Gauge, "By/s", "a_bytes_per_second"),
            ("a", Kind::Gauge, "{id}/s", "a_per_second"),
            ("a..b_", Kind::Gauge, "light year\n", "a_b_light_year"),
        ] {
            assert_eq!(metric_name(&Metric::own(name, kind, unit, "")), expected);
        }
    }

    #[test]
    fn any_key_becomes_a_valid_label() {
        let keys = ["jvm.gc.name", "clientId", "9", "", "__name__", "é"];
        assert_eq!(
            keys.map(label_name),
            ["jvm_gc_name", "clientId", "key_9", "key_", "key__name__", "_"]
        );
    }
}
