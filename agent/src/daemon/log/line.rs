//! One line of the log, in each of its forms.

use std::{
    env,
    fmt::{self, Write},
    io,
};

use serde_json::{Map, Value, json};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

use crate::{model::text::printable, series::WallTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The time, the level and the message
    Text,
    /// With a priority that journald reads, and no time
    Journal,
    /// An object on each line
    Json,
}

impl Format {
    /// The variable is inherited even where the stream is not, so it must name this stream.
    pub(super) fn for_stderr() -> Self {
        let stream =
            rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
        match (stream, env::var("JOURNAL_STREAM")) {
            (Ok(stream), Ok(journal)) if stream == journal => Self::Journal,
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Line {
    pub level: Level,
    pub message: String,
    pub fields: Map<String, Value>,
}

impl Line {
    pub(super) fn of(event: &Event) -> Self {
        let level = *event.metadata().level();
        let mut line = Self { level, message: String::new(), fields: Map::new() };
        event.record(&mut line);
        line
    }

    /// The message and the fields, on one line whatever they hold.
    pub(super) fn text(&self) -> String {
        let mut text = self.message.clone();
        for (name, value) in &self.fields {
            let _ = write!(text, " {name}={value}");
        }
        printable(&text).into()
    }

    pub(super) fn render(&self, format: Format, now: WallTime) -> String {
        match format {
            Format::Text => {
                let time = humantime::format_rfc3339_millis(now.into());
                format!("{time} {:>5} {}\n", self.level, self.text())
            }
            Format::Journal => {
                let priority = match self.level {
                    Level::ERROR => 3,
                    Level::WARN => 4,
                    Level::INFO => 6,
                    _ => 7,
                };
                format!("<{priority}>{}\n", self.text())
            }
            Format::Json => {
                let mut object = self.fields.clone();
                object.insert("time".into(), json!(now));
                object.insert("level".into(), self.level.as_str().to_lowercase().into());
                object.insert("message".into(), printable(&self.message).into());
                format!("{}\n", Value::Object(object))
            }
        }
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            (name, value) => {
                self.fields.insert(name.into(), value);
            }
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_starts_a_line_of_its_own_in_any_form() {
        let fields = Map::from_iter([("policy".into(), json!("p\n"))]);
        let line = Line { level: Level::WARN, message: "a\n<3>b".into(), fields };
        let render = |format| line.render(format, WallTime::default());
        assert_eq!(render(Format::Journal), "<4>a\\n<3>b policy=\"p\\n\"\n");
        assert_eq!(
            render(Format::Text),
            "1970-01-01T00:00:00.000Z  WARN a\\n<3>b policy=\"p\\n\"\n"
        );
        assert_eq!(render(Format::Json).lines().count(), 1);
        assert_eq!(
            serde_json::from_str::<Value>(&render(Format::Json)).unwrap(),
            json!({"time": "1970-01-01T00:00:00.000Z", "level": "warn", "message": "a\\n<3>b", "policy": "p\n"})
        );
    }
}
