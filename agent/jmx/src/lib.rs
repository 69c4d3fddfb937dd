//! A JMX client that speaks RMI's wire protocol itself, so it needs no JVM.
//!
//! It guarantees that:
//! - it connects only to the loopback address that it was given, whatever host the JVM advertises;
//! - it sends a password only over TLS, after the server's certificate was verified;
//! - it cannot invoke an operation or set an attribute, since it cannot encode those calls;
//! - no reply, however malformed, makes it panic, wait past a deadline or exhaust memory.
//!
//! Calls block. Replies carry no length, so a decoder that pulls bytes as it needs them is both
//! the simplest and the cheapest; give the client a thread of its own.

mod connection;
mod directory;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod login;
mod name;
mod read;
mod session;
mod value;
mod wire;

pub use directory::{Change, Directory};
pub use error::{Error, Failure, JavaException, Port};
pub use login::{Authentication, Credentials, Options};
pub use name::{InvalidName, ObjectName};
pub use read::{Outcome, Read, Stall};
pub use session::Session;
pub use value::Value;
pub use wire::DecodeError;
