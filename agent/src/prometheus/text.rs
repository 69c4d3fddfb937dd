//! Writes Prometheus's text format, version 0.0.4.

use std::io::{self, Write};

use crate::names::otel::label_name;
use crate::{
    model::PrometheusType,
    series::{Labels, WallTime},
};

pub(super) struct TextWriter<W> {
    output: W,
    /// The time that counters carry, if any.
    counted_at: Option<WallTime>,
    /// The count and the sum of a summary share one heading.
    last_heading: String,
}

impl<W: Write> TextWriter<W> {
    pub(super) fn new(output: W, counted_at: Option<WallTime>) -> Self {
        Self { output, counted_at, last_heading: String::new() }
    }

    /// Each series also gets those of the `shared` labels that it does not have itself.
    pub(super) fn family(
        &mut self,
        name: &str,
        kind: PrometheusType,
        help: &str,
        values: &[(Labels, f64)],
        shared: &Labels,
    ) -> io::Result<()> {
        let heading = match name.rsplit_once('_') {
            Some((summary, _)) if kind == PrometheusType::Summary => summary,
            _ => name,
        };
        if heading != self.last_heading && !values.is_empty() {
            if !help.is_empty() {
                let help = help.replace('\\', r"\\").replace('\n', r"\n");
                writeln!(self.output, "# HELP {heading} {help}")?;
            }
            writeln!(self.output, "# TYPE {heading} {kind}")?;
            heading.clone_into(&mut self.last_heading);
        }
        let end = match (kind, self.counted_at) {
            (PrometheusType::Counter | PrometheusType::Summary, Some(at)) => {
                format!(" {}", at.as_millis())
            }
            _ => String::new(),
        };
        for (labels, value) in values {
            self.output.write_all(name.as_bytes())?;
            self.labels(labels, shared)?;
            match *value {
                f64::INFINITY => writeln!(self.output, " +Inf{end}")?,
                f64::NEG_INFINITY => writeln!(self.output, " -Inf{end}")?,
                value => writeln!(self.output, " {value}{end}")?,
            }
        }
        Ok(())
    }

    /// Of two keys with one spelling only the first is written, since a repeat would fail the scrape.
    fn labels(&mut self, labels: &Labels, shared: &Labels) -> io::Result<()> {
        let mut written = Vec::new();
        for (key, text) in labels.iter().chain(shared.iter()) {
            let key = label_name(key);
            if written.contains(&key) {
                continue;
            }
            let before = if written.is_empty() { "{" } else { "," };
            if text.contains(['\\', '"', '\n']) {
                let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                write!(self.output, "{before}{key}=\"{text}\"")?;
            } else {
                write!(self.output, "{before}{key}=\"{text}\"")?;
            }
            written.push(key);
        }
        self.output.write_all(if written.is_empty() { b"" } else { b"}" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut TextWriter<Vec<u8>>)) -> String {
        let mut writer = TextWriter::new(Vec::new(), Some(WallTime::from_millis(99)));
        write(&mut writer);
        String::from_utf8(writer.output).unwrap()
    }

    #[test]
    fn no_text_can_end_a_label_or_begin_a_line() {
        let labels = Labels::new([("a.b", "x\"} 1\nforged\\"), ("a_b", "repeat")]);
        let shared = Labels::new([("a_b", "shared"), ("node", "1")]);
        let text = written(|writer| {
            let values = [(labels, f64::NAN)];
            writer.family("m", PrometheusType::Gauge, "one\ntwo", &values, &shared).unwrap();
        });
        let series = r#"m{a_b="x\"} 1\nforged\\",node="1"} NaN"#;
        assert_eq!(Vec::from_iter(text.lines()), [r"# HELP m one\ntwo", "# TYPE m gauge", series]);
    }

    #[test]
    fn a_summary_has_one_heading_and_the_time_of_its_round() {
        let none = Labels::default();
        let text = written(|writer| {
            for (name, value) in [("gc_count", 2.0), ("gc_sum", f64::INFINITY)] {
                let values = [(none.clone(), value)];
                writer.family(name, PrometheusType::Summary, "", &values, &none).unwrap();
            }
        });
        assert_eq!(text, "# TYPE gc summary\ngc_count 2 99\ngc_sum +Inf 99\n");
    }
}
