//! Runs code from an untrusted file within a limit of memory and time.

use crate::support::system;
use crate::support::units;
use anyhow::{Context, Result, ensure};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// The size of the thread's stack. Deeply nested values need a large stack, and only the pages that
/// are used cost memory.
const STACK_BYTES: usize = 256 << 20;

/// How many bytes the current thread may still allocate, and the flag to set when it asks for more.
#[derive(Clone, Copy)]
struct Allowance {
    bytes: usize,
    is_spent: *const AtomicBool,
}

thread_local!(static ALLOWANCE: Cell<Option<Allowance>> = const { Cell::new(None) });

/// The system's allocator, with a limit for the threads that [`within`] starts. Only the binary
/// installs it, so in another program a template is bounded by its steps and time alone.
pub struct MeteredAllocator;

/// Takes `bytes` from the thread's allowance. An allocator can neither fail gently nor unwind, so a
/// thread over its limit sleeps for ever.
#[inline]
fn charge(bytes: usize) {
    let Some(allowance) = ALLOWANCE.get() else { return };
    if bytes > allowance.bytes {
        // SAFETY: the thread that set the allowance holds the flag for as long as it is set.
        unsafe { &*allowance.is_spent }.store(true, Ordering::Relaxed);
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    ALLOWANCE.set(Some(Allowance { bytes: allowance.bytes - bytes, ..allowance }));
}

// SAFETY: every call goes on to the system's allocator unchanged, or never returns.
unsafe impl GlobalAlloc for MeteredAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        charge(new_size);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(memory, layout, new_size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Runs `work` on a thread of its own. Fails if it panics or passes a limit.
///
/// `bytes` bounds the sum of its allocations. `time` is processor time, so a stalled machine is no
/// reason to give up. A thread over a limit is left behind.
pub fn within<T: Send + 'static>(
    bytes: usize,
    time: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    let is_spent = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_spent);
    let metered = move || {
        ALLOWANCE.set(Some(Allowance { bytes, is_spent: Arc::as_ptr(&flag) }));
        let value = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        ALLOWANCE.set(None);
        sender.send(value).ok();
    };
    let start = Instant::now();
    let cpu_start = system::process_cpu_time();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(metered).with_context(|| {
        format!(
            "no thread with a stack of {} could be started for it (is `ulimit -v` low?)",
            units::bytes(STACK_BYTES as u64)
        )
    })?;
    loop {
        if let Ok(value) = outcome.recv_timeout(Duration::from_millis(10)) {
            return value.ok().context("it crashed");
        }
        ensure!(
            !is_spent.load(Ordering::Relaxed),
            "it is over the limit of {}",
            units::bytes(bytes as u64)
        );
        // Both clocks must pass the limit, since the process's CPU time includes other threads'
        // work.
        ensure!(
            start.elapsed().min(system::process_cpu_time() - cpu_start) <= time,
            "it is over the limit of {time:?}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_own_words() {
        let words = |limit_ms, work: fn()| {
            within(usize::MAX, Duration::from_millis(limit_ms), work).unwrap_err().to_string()
        };
        assert_eq!(words(60_000, || panic!("on purpose")), "it crashed");
        let spin = || {
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(2) {}
        };
        assert_eq!(words(20, spin), "it is over the limit of 20ms");
    }
}
