//! What `init` and `doctor` learn from this machine, without connecting to anything.

mod account;
mod jmx_flags;
mod sockets;

pub(super) use account::{AGENT_USER, Account, Leave};
pub(super) use jmx_flags::JmxFlags;
pub(super) use sockets::listening;

/// Lines of up to 80 columns. The first starts with `lead`, and the others line up under its end.
/// No word is broken, so a path can be copied.
pub(super) fn wrapped(text: &str, lead: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < 80 => {
                *line += &format!(" {word}");
            }
            Some(_) => lines.push(format!("{:indent$}{word}", "", indent = lead.len())),
            None => lines.push(format!("{lead}{word}")),
        }
    }
    lines
}
