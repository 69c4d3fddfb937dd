//! Why a plugin did not load, or did not finish a call.
//!
//! No message names the plugin or its file: the caller adds that. Text that comes from the plugin
//! must pass through `safe_text` before it is shown.

use std::{path::PathBuf, process::ExitStatus, sync::Arc, time::Duration};

use bytesize::ByteSize;

use super::{Source, limits, sandbox::safe_text};
use crate::{config::toml_file::Invalid, model::text::printable};

pub type Result<T, E = LoadError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoadError {
    #[error("the folder has more than {} plugins; remove some", limits::FILES)]
    TooManyFiles,
    #[error("cannot read it: {0}")]
    Unreadable(String),
    #[error("any user may write to {path}; run `chmod o-w {path}`", path = printable(&.0.to_string_lossy()))]
    WorldWritable(PathBuf),
    #[error("the file is empty; copy it again")]
    Empty,
    #[error("the file is not WebAssembly; build it with `brokerguard plugin build`")]
    NotWebAssembly,
    #[error("the file is a core module, not a component; build it with `brokerguard plugin build`")]
    CoreModule,
    #[error("the file is damaged or incomplete ({}); copy it again", safe_text(.0))]
    Damaged(String),
    #[error("compiling took longer than {}; make the plugin smaller", humantime::format_duration(*.0))]
    CompileTimedOut(Duration),
    #[error("compiling needed more than {} of memory; make the plugin smaller", ByteSize(*.0))]
    CompileOutOfMemory(u64),
    #[error("cannot run the compiler: {0}")]
    CompilerUnavailable(String),
    #[error("the compiler crashed ({0}) {message}", message = safe_text(.1))]
    CompilerCrashed(ExitStatus, String),
    #[error("the compiler gave no usable code: {}", safe_text(.0))]
    CompilerOutput(String),
    #[error("it imports {}, which no plugin may use; build it with `brokerguard plugin build`", safe_text(.0))]
    ForbiddenImport(String),
    #[error("it needs something that this agent does not have ({}); upgrade brokerguard", safe_text(.0))]
    UnsupportedImport(String),
    #[error("the file is not a policy ({}); start one with `brokerguard plugin new`", safe_text(.0))]
    NotAPolicy(String),
    #[error("{}", safe_text(&.0.to_string()))]
    Call(CallError),
    #[error(
        "its digest is {digest}, which is not in policy.{policy}.sha256; correct the file or the key"
    )]
    WrongDigest { policy: Arc<str>, digest: String },
    #[error(transparent)]
    Signature(#[from] super::signature::Error),
    #[error("it declares the series {series} from {}, but {reason}", safe_text(.pattern))]
    Bean { series: String, pattern: String, reason: super::beans::Refusal },
    #[error(
        "it declares the series {name}, but {other} has another of that name; rename one of them"
    )]
    DuplicateBean { name: String, other: Arc<str> },
    #[error("it reads {name}, but there is no such series{hint}")]
    UnknownSeries { name: Arc<str>, hint: String },
    #[error("it emits {0}, but that name is the agent's own; choose another name")]
    ReservedSeries(Arc<str>),
    #[error("it emits {name}, but {other} already does; rename the series in one of them")]
    DuplicateSeries { name: Arc<str>, other: Arc<str> },
    #[error("{0} is built in; to use this file, set policy.{0}.replace = true")]
    BuiltInName(Arc<str>),
    #[error("{other} already holds the policy {name}; remove one of the two files")]
    DuplicateName { name: Arc<str>, other: Source },
    #[error(transparent)]
    Config(#[from] Invalid),
}

/// Why `describe`, `check-settings` or `evaluate` failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    /// The plugin returned this error.
    #[error("{0}")]
    Returned(String),
    /// The plugin called `abort`, or wasmtime stopped it.
    #[error("{0}")]
    Crashed(String),
    #[error("it used more than its max_fuel of {0}; raise max_fuel, or make it do less")]
    OutOfFuel(u64),
    #[error("it needed more than its max_memory of {}; raise max_memory", ByteSize(*.0))]
    OutOfMemory(u64),
    #[error("it ran for longer than its max_time of {0:?}; raise max_time, or make it do less")]
    TimedOut(Duration),
    #[error("it overflowed its stack of {} KiB; use less recursion", limits::STACK_BYTES >> 10)]
    StackOverflow,
    #[error("its answers and findings took more than {} MiB; drop them sooner", limits::HELD_BYTES >> 20)]
    HoldsTooMuch,
    #[error("it has more than {limit} {what}; use fewer")]
    TooMany { what: &'static str, limit: usize },
    #[error("it must call identify exactly once, at the start of describe")]
    NotIdentifiedOnce,
    #[error("it made a call that only {0} may make; move the call there")]
    OnlyAllowedIn(&'static str),
    #[error("it did not declare the {what} {name:?}{hint}")]
    Undeclared { what: &'static str, name: String, hint: String },
    #[error("it declares the {what} {name} twice; remove one")]
    DeclaredTwice { what: &'static str, name: Arc<str> },
    #[error("the {what} {name:?} is the agent's own; choose another")]
    Reserved { what: &'static str, name: &'static str },
    #[error("the setting {0} may hold a secret, so no policy may read it")]
    SecretSetting(String),
    #[error("a {what} must be {expected}, not {given}")]
    InvalidArgument { what: &'static str, expected: String, given: String },
    /// A word that the agent does not know, such as a severity or a kind of action.
    #[error("{0}")]
    UnknownValue(String),
    #[error("{series} has no label {key:?}{hint}")]
    UnknownLabel { series: String, key: String, hint: String },
}

/// The message quotes the cause, so the cause is not a source as well.
impl From<CallError> for LoadError {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}
