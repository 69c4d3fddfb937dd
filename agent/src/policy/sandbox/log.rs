//! A plugin's log lines. They are written when its export ends, so that the most severe can be kept.

use tracing::{Level, enabled};

use super::safe_text;
use crate::policy::limits::LOG_LINES;

#[derive(Default)]
pub(super) struct PluginLog {
    lines: Vec<(Level, String)>,
    dropped: usize,
}

impl PluginLog {
    pub(super) fn add(&mut self, level: &str, message: &str) {
        let level = match level {
            "debug" if !enabled!(Level::DEBUG) => return,
            "debug" => Level::DEBUG,
            "warn" => Level::WARN,
            "error" => Level::ERROR,
            _ => Level::INFO,
        };
        self.lines.push((level, safe_text(message)));
        if self.lines.len() > LOG_LINES {
            // In `tracing`, the higher of two levels is the less severe.
            let least_severe = (0..self.lines.len()).max_by_key(|&index| self.lines[index].0);
            self.lines.remove(least_severe.unwrap_or_default());
            self.dropped += 1;
        }
    }

    pub(super) fn write(&self, policy: &str) {
        for (level, message) in &self.lines {
            match *level {
                Level::DEBUG => tracing::debug!(policy, "{message}"),
                Level::WARN => tracing::warn!(policy, "{message}"),
                Level::ERROR => tracing::error!(policy, "{message}"),
                _ => tracing::info!(policy, "{message}"),
            }
        }
        if self.dropped > 0 {
            tracing::warn!(policy, "too many log lines; dropped the {} least severe", self.dropped);
        }
    }
}
