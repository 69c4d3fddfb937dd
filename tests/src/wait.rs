//! Waiting for a condition, with a failure that says what was seen instead.

use std::{
    cell::RefCell,
    fmt::Debug,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use crate::process::Log;

/// Long enough for a busy two-core machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

thread_local! {
    static LOGS: RefCell<Vec<Weak<Log>>> = const { RefCell::new(Vec::new()) };
}

/// One look at a condition: `true`, `Some` and `Ok` end the wait, and an `Err` says what was seen.
pub trait Probe {
    type Found;

    fn found(self) -> Result<Self::Found, String>;
}

impl Probe for bool {
    type Found = ();

    fn found(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Probe for Option<T> {
    type Found = T;

    fn found(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, Seen: Debug> Probe for Result<T, Seen> {
    type Found = T;

    fn found(self) -> Result<T, String> {
        self.map_err(|seen| format!("{seen:?}"))
    }
}

#[track_caller]
pub fn wait_for<P: Probe>(what: &str, probe: impl FnMut() -> P) -> P::Found {
    wait_within(PATIENCE, what, probe)
}

/// Returns the first value of `look` that is `wanted`.
#[track_caller]
pub fn wait_until<T: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> T {
    wait_for(what, || match look() {
        value if wanted(&value) => Ok(value),
        value => Err(value),
    })
}

#[track_caller]
pub fn wait_within<P: Probe>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> P,
) -> P::Found {
    let started = Instant::now();
    loop {
        match probe().found() {
            Ok(found) => return found,
            Err(seen) if started.elapsed() > limit => {
                panic!("waited {limit:?} for {what}; last saw {seen:.4000}\n{}", log_tails())
            }
            Err(_) => thread::sleep(
                (started.elapsed() / 4)
                    .clamp(Duration::from_millis(10), Duration::from_millis(250)),
            ),
        }
    }
}

/// A timeout shows the logs of the processes that its own thread started and still holds.
pub(crate) fn show_on_timeout(log: &Arc<Log>) {
    LOGS.with_borrow_mut(|logs| logs.push(Arc::downgrade(log)));
}

fn log_tails() -> String {
    LOGS.with_borrow(|logs| logs.iter().filter_map(Weak::upgrade).map(|log| log.tail()).collect())
}
