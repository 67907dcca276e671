//! Runs code that a stranger controls within a limit of memory and time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

/// Only the pages that are used count, and deeply nested values need many.
const STACK_BYTES: usize = 256 << 20;

thread_local!(static BYTES_LEFT: Cell<Option<usize>> = const { Cell::new(None) });

/// The system's allocator, with a limit for the threads that [`within`] starts. Only the binary
/// installs it, so in another program a template is bounded by its steps and time alone.
pub struct MeteredAllocator;

/// An allocator can neither fail gently nor unwind, so a thread over its budget sleeps for good.
#[inline]
fn charge(bytes: usize) {
    let Some(left) = BYTES_LEFT.get() else { return };
    if bytes > left {
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    BYTES_LEFT.set(Some(left - bytes));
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

/// `None` if `work` allocates more than `bytes` in all, takes longer than `time`, or panics.
/// Its thread is then left behind, so the process should end soon after.
pub fn within<T: Send + 'static>(
    bytes: usize,
    time: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    let metered = move || {
        BYTES_LEFT.set(Some(bytes));
        let value = work();
        BYTES_LEFT.set(None);
        sender.send(value).ok();
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(metered).ok()?;
    outcome.recv_timeout(time).ok()
}
