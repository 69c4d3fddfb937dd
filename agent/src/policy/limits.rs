//! The limits that the operator cannot change. Fuel, memory and time are in the config.

use std::time::Duration;

use crate::backoff::Backoff;

/// A Python plugin takes about 18 MB.
pub const FILE_BYTES: u64 = 64 << 20;
pub const FILES: usize = 64;
/// A Python plugin takes about 20 s and 300 MB to compile, and four times as long in a debug build.
pub const COMPILE_TIME: Duration =
    Duration::from_secs(if cfg!(debug_assertions) { 1_200 } else { 300 });
pub const COMPILE_MEMORY: u64 = 1 << 30;

/// It is taken from the calling thread's stack, which in Rust has 2 MiB by default.
pub const STACK_BYTES: usize = 512 << 10;
/// All tables share this limit.
pub const TABLE_ELEMENTS: usize = 100_000;
/// This limits core instances, memories and tables, each by itself.
pub const INSTANCES: usize = 100;
pub const HANDLES: usize = 10_000;
/// This limits the arguments of one call to the host.
pub const CALL_BYTES: usize = 1 << 20;
/// This limits what the host holds for one export: declarations, and everything with a handle.
pub const HELD_BYTES: usize = 16 << 20;

pub const RULES: usize = 1_000;
pub const INPUTS: usize = 1_000;
pub const BEANS: usize = 64;
/// Of topics, and of the broker.
pub const SETTING_KEYS: usize = 32;
pub const CONDITIONS: usize = 16;
pub const WARNINGS: usize = 100;
/// These two limit the files in one policy's `settings.files`.
pub const LISTED_FILES: usize = 256;
pub const LISTED_BYTES: usize = 256 << 10;
pub const OUTPUTS: usize = 64;
pub const NAME_BYTES: usize = 64;
pub const LABELS: usize = 16;

// Past these limits the evaluation still succeeds, and the excess is cut.
pub const FINDINGS: usize = 2_000;
pub const FINDING_BYTES: usize = 8 << 20;
pub const WISHES: usize = 100;
pub const UNDECIDED: usize = 2_000;
pub const EMITTED_VALUES: usize = 10_000;
pub const EMITTED_BYTES: usize = 4 << 20;
/// Wishes, undecided marks and withdrawals may each take this much.
pub const OTHER_OUTPUT_BYTES: usize = 2 << 20;
pub const STATE_BYTES: usize = 256 << 10;
/// A row whose label values take more counts as long.
pub const USUAL_ROW_BYTES: usize = 1 << 10;
/// The long rows of one answer share this limit.
pub const LONG_ROWS_BYTES: usize = 512 << 10;
/// This limits the labels of one request for detail.
pub const REQUEST_BYTES: usize = 1 << 10;
pub const TEXT_BYTES: usize = 2_000;
pub const LOG_LINES: usize = 20;

pub const FAILURES_BEFORE_QUARANTINE: u32 = 3;
pub const QUARANTINE: Backoff = Backoff::new(Duration::from_secs(60), LONGEST_QUARANTINE);
pub const LONGEST_QUARANTINE: Duration = Duration::from_secs(30 * 60);

/// The default `max_beans` of a plugin that is not built in.
pub const DEFAULT_MAX_BEANS: usize = 5_000;
