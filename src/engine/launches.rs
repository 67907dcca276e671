//! Counts the kernels that this thread starts on a GPU, or would start if it had one.

use std::cell::Cell;

thread_local!(static STARTED: Cell<usize> = const { Cell::new(0) });

pub fn count(launches: usize) {
    STARTED.set(STARTED.get() + launches);
}

pub fn during<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = STARTED.get();
    (work(), STARTED.get() - before)
}
