//! The texts and errors that cross to C.

use crate::support::threads;
use std::ffi::{CString, c_char};
use std::ptr;

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs `work` on a thread with enough stack, so that no panic unwinds into C. A failure's message
/// goes to `error`.
///
/// # Safety
/// `error` is null, or may be written.
pub unsafe fn guarded<T: Send>(
    error: *mut *mut c_char,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { reported(error, threads::run_apart(work)) }
}

/// Returns the value, or puts the failure's message in `error`.
///
/// # Safety
/// `error` is null, or may be written.
pub unsafe fn reported<T>(error: *mut *mut c_char, outcome: anyhow::Result<T>) -> Option<T> {
    // SAFETY: the caller's promise.
    if let Some(error) = unsafe { error.as_mut() } {
        *error = match &outcome {
            Ok(_) => ptr::null_mut(),
            Err(cause) => c_text(&format!("{cause:#}")).into_raw(),
        };
    }
    outcome.ok()
}

/// Frees a result file or an error.
///
/// # Safety
/// `text` is NULL, or from this library, unchanged and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { CString::from_raw(text) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_comes_back_as_an_error() {
        let mut error = ptr::null_mut();
        // SAFETY: `error` may be written, and then holds a text of ours.
        let message = unsafe {
            assert!(guarded::<()>(&raw mut error, || panic!("planted {}", 1)).is_none());
            CString::from_raw(error)
        };
        assert!(message.to_str().unwrap().contains("planted 1"));
    }
}
