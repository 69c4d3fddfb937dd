//! The limits that the operator cannot change. Fuel, memory and time are in the config.

use std::time::Duration;

/// A Python plugin takes about 18 MB.
pub const FILE_BYTES: u64 = 64 << 20;
/// Files in `plugin_dir`.
pub const FILES: usize = 64;
/// A Python plugin takes about 20 s and 300 MB to compile, and four times as long in a debug build.
pub const COMPILE_TIME: Duration =
    Duration::from_secs(if cfg!(debug_assertions) { 1_200 } else { 300 });
pub const COMPILE_MEMORY: u64 = 1 << 30;

/// It is taken from the calling thread's stack, which in Rust has 2 MiB by default.
pub const STACK_BYTES: usize = 512 << 10;
/// Over all tables.
pub const TABLE_ELEMENTS: usize = 100_000;
/// Core instances; and likewise memories and tables.
pub const INSTANCES: usize = 100;
/// Held at once.
pub const HANDLES: usize = 10_000;
/// The arguments of one call to the host.
pub const CALL_BYTES: usize = 1 << 20;
/// What the host holds for one export at once: declarations, queries, answers and the verdict.
pub const HELD_BYTES: usize = 16 << 20;
pub const STATE_BYTES: usize = 256 << 10;

pub const RULES: usize = 64;
pub const INPUTS: usize = 256;
pub const OUTPUTS: usize = 64;
pub const NAME_BYTES: usize = 64;
/// In one set.
pub const LABELS: usize = 16;

// Past these the evaluation stands, and the excess is cut.
pub const FINDINGS: usize = 2_000;
pub const WISHES: usize = 100;
pub const UNDECIDED: usize = 2_000;
pub const EMITTED_VALUES: usize = 10_000;
pub const TEXT_BYTES: usize = 2_000;
pub const LOG_LINES: usize = 20;

/// Failures in a row that lead to quarantine.
pub const STRIKES: u32 = 3;
/// It doubles with each further failure.
pub const FIRST_QUARANTINE: Duration = Duration::from_secs(60);
pub const LONGEST_QUARANTINE: Duration = Duration::from_secs(30 * 60);

/// What a plugin that is not built in may have read for it alone, unless the operator says.
pub const BEANS: usize = 5_000;
