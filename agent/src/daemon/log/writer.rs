//! Takes the agent's events to standard error.

use std::{
    io::{self, Write},
    sync::Mutex,
    time::Instant,
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use super::{
    line::{Format, Line},
    repeats::Repeats,
};
use crate::{locked, series::WallTime};

/// The target of a warning that reports a change. It is logged even if it looks like a repeat.
pub(in crate::daemon) const NEVER_SUPPRESSED: &str = "brokerguard::change";
/// The target of the lines that plugins log.
const PLUGIN: &str = "brokerguard::policy::sandbox";

/// The least severe line that is written.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

pub fn start(format: Option<Format>, level: LogLevel) {
    let level = match level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let format = format.unwrap_or_else(Format::for_stderr);
    Writer { format, repeats: Some(Mutex::default()) }.install(level);
}

/// For a policy's author, who wants every line.
pub fn start_unabridged() {
    Writer { format: Format::Text, repeats: None }.install(Level::DEBUG);
}

struct Writer {
    format: Format,
    /// The agent and the plugins are counted apart, so that no plugin can suppress the agent's lines.
    repeats: Option<Mutex<(Repeats, Repeats)>>,
}

impl Writer {
    /// Only the agent's own events are shown: those of its libraries can hold headers.
    fn install(self, level: Level) {
        let own = Targets::new().with_target("brokerguard", level);
        tracing_subscriber::registry().with(self).with(own).init();
    }

    fn lines_to_write(&self, event: &Event) -> Vec<Line> {
        let (line, now) = (Line::of(event), Instant::now());
        let Some(repeats) = &self.repeats else { return vec![line] };
        let (own, plugins) = &mut *locked(repeats);
        let mut lines = [own.overdue(now), plugins.overdue(now)].concat();
        let passes = match event.metadata().target() {
            // Someone who turns on debug lines wants all of them.
            _ if line.level == Level::DEBUG => true,
            target if target.starts_with(PLUGIN) => plugins.admits(&line, now),
            target => {
                target == NEVER_SUPPRESSED || line.level == Level::INFO || own.admits(&line, now)
            }
        };
        if passes {
            lines.push(line);
        }
        lines
    }
}

impl<S: Subscriber> Layer<S> for Writer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        for line in self.lines_to_write(event) {
            let _ = io::stderr().write_all(line.render(self.format, WallTime::now()).as_bytes());
        }
    }
}
