//! Takes the agent's events to standard error.

use std::{
    io::{self, Write},
    sync::Mutex,
    time::{Instant, SystemTime},
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use super::{
    line::{Format, Line},
    repeats::Repeats,
};
use crate::locked;

/// The target of a warning that tells of a change, and so is never held back.
pub(super) const CHANGE: &str = "brokerguard::change";
/// Where a plugin's own lines come from.
const PLUGIN: &str = "brokerguard::policy::sandbox";

pub fn start(format: Option<Format>) {
    let format = format.unwrap_or_else(Format::for_stderr);
    Writer { format, repeats: Some(Mutex::default()) }.install();
}

/// For a policy's author, who wants every line.
pub fn start_unabridged() {
    Writer { format: Format::Text, repeats: None }.install();
}

struct Writer {
    format: Format,
    /// The agent's and the plugins', so that a chatty plugin crowds out no warning of the agent's.
    repeats: Option<Mutex<(Repeats, Repeats)>>,
}

impl Writer {
    /// Only the agent's own events are shown: those of its libraries can hold headers.
    fn install(self) {
        let own = Targets::new().with_target("brokerguard", Level::INFO);
        tracing_subscriber::registry().with(self).with(own).init();
    }

    fn admitted(&self, event: &Event) -> Vec<Line> {
        let (line, now) = (Line::of(event), Instant::now());
        let Some(repeats) = &self.repeats else { return vec![line] };
        let (own, plugins) = &mut *locked(repeats);
        let mut lines = [own.overdue(now), plugins.overdue(now)].concat();
        let passes = match event.metadata().target() {
            target if target.starts_with(PLUGIN) => plugins.admits(&line, now),
            target => target == CHANGE || line.level == Level::INFO || own.admits(&line, now),
        };
        lines.extend(passes.then_some(line));
        lines
    }
}

impl<S: Subscriber> Layer<S> for Writer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        for line in self.admitted(event) {
            let _ = io::stderr().write_all(line.render(self.format, SystemTime::now()).as_bytes());
        }
    }
}
