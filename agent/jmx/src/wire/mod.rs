//! RMI's wire format (JRMP over Java serialization), with no I/O of its own.

pub(crate) mod call;
mod graph;
mod reply;
#[cfg(any(test, fuzzing))]
pub(crate) mod samples;
mod stream;

pub(crate) use reply::{Reply, Stub};
pub use stream::DecodeError;

/// Names a remote object. For a session it is as good as the password, so it is never shown.
pub(crate) type ObjectId = [u8; 22];

#[cfg(test)]
mod tests;
