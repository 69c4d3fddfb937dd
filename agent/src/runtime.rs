//! The agent's async runtimes. Each has one thread, since none has more to do than wait.

use std::{future, io, thread};

use tokio::runtime::{Builder, Handle, Runtime};

pub(crate) fn new() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Returns as soon as `work` does: a name lookup or a call that is stuck in the kernel is left behind.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(result)
}

/// On a thread of its own, for as long as the process lives.
pub(crate) fn in_background() -> io::Result<Handle> {
    let runtime = new()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(future::pending::<()>()))?;
    Ok(handle)
}
