//! Threads for work that otherwise runs on a process's main thread.

use anyhow::{Context, Result, anyhow};
use std::thread;

/// That of a main thread on Linux and macOS. An app's other threads may have a sixteenth of it.
const STACK_BYTES: usize = 8 << 20;

pub fn with_large_stack(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES)
}

/// Runs `work` on such a thread, and waits for it. A panic becomes an error.
pub fn run_apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = with_large_stack("bench").spawn_scoped(scope, work);
        thread.context("cannot start a thread")?.join().unwrap_or_else(|panic| {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Err(anyhow!("bench has a bug, and stopped ({cause}); please report it"))
        })
    })
}
