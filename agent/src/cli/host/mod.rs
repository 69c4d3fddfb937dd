//! What `init`, `try`, `doctor` and `validate` learn from this machine, without connecting to anything.

mod account;
mod agent_files;
mod broker;
mod credentials;
mod interrupt;
mod jmx_flags;
mod posix_acl;
mod process;
mod sockets;

pub(super) use account::{AGENT_USER, Account, Permission};
pub(super) use agent_files::{NamedFiles, agent_process, agent_user};
pub(super) use broker::{Broker, processes};
pub(super) use credentials::Credentials;
pub(super) use interrupt::Interrupt;
pub(super) use jmx_flags::{JmxFlags, SERIAL_FILTER, SERIAL_FILTER_KEY, escaped, is_allow_list};
pub(super) use process::{Process, count_threads};
pub(super) use sockets::{listening, listens_alone_on_loopback};

/// Wraps `text` at 80 columns, indented under the end of `lead`. A path is never broken.
pub(super) fn wrapped(text: &str, lead: &str) -> Vec<String> {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(80)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

/// Splits a file such as `/proc/PID/cmdline` at its NUL bytes.
pub(super) fn words(file: &std::path::Path) -> std::io::Result<Vec<String>> {
    let bytes = crate::files::read(file, 4 * crate::files::SMALL)?;
    Ok(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
}

pub(super) fn setting(text: &str) -> (String, String) {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    (key.into(), value.into())
}
