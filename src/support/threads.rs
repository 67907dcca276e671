//! Threads for work that otherwise runs on a process's main thread.

use anyhow::{Context, Result, anyhow};
use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

/// The stack size of a main thread on Linux and macOS. An app's other threads may have a sixteenth of it.
const STACK_BYTES: usize = 8 << 20;

pub fn with_large_stack(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES)
}

/// Runs `work` on a thread with a large stack, and waits for it. A panic becomes an error.
pub fn run_apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = with_large_stack("bench").spawn_scoped(scope, work);
        thread.context("cannot start a thread")?.join().unwrap_or_else(|panic| Err(bug(&*panic)))
    })
}

/// Runs `work` on this thread. A panic becomes an error, after which its data may be half changed.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| bug(&*panic))
}

fn bug(panic: &dyn Any) -> anyhow::Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
    anyhow!("bench has a bug, and stopped ({cause}); please report it")
}
