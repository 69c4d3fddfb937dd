//! The log, on standard error.

mod line;
mod repeats;
mod writer;

pub use line::Format;
pub(super) use writer::NEVER_SUPPRESSED;
pub use writer::{LogLevel, start, start_unabridged};
