//! The C interface. cbindgen makes `include/ondevice_bench.h` from this file.

use crate::api::Study;
use crate::support::threads;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A study, which may be run any number of times until it is cancelled.
pub struct BenchStudy {
    study: Study,
    is_cancelled: Arc<AtomicBool>,
}

/// Receives a line of progress, which is valid only during the call.
///
/// It is called between runs, on a thread of the library, which waits for it. It may cancel the study.
pub type BenchProgress = Option<unsafe extern "C" fn(line: *const c_char, context: *mut c_void)>;

struct Listener {
    callback: BenchProgress,
    context: *mut c_void,
}

// SAFETY: the caller of `bench_study_run` accepts calls with this context from another thread.
unsafe impl Send for Listener {}
// SAFETY: as for `Send`. A study reports from one thread at a time.
unsafe impl Sync for Listener {}

impl Listener {
    fn tell(&self, line: &str) {
        if let Some(callback) = self.callback {
            // SAFETY: the caller of `bench_study_run` gave this function for this context.
            unsafe { callback(c_text(line).as_ptr(), self.context) }
        }
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs `work` where it has enough stack and no panic can leave. A failure goes to `error`.
///
/// # Safety
/// `error` is null, or may be written.
unsafe fn guarded<T: Send>(
    error: *mut *mut c_char,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> Option<T> {
    let outcome = threads::run_apart(work);
    // SAFETY: the caller's promise.
    if let Some(error) = unsafe { error.as_mut() } {
        *error = match &outcome {
            Ok(_) => ptr::null_mut(),
            Err(cause) => c_text(&format!("{cause:#}")).into_raw(),
        };
    }
    outcome.ok()
}

/// Reads a study: a JSON object with the keys of a suite, such as {"model": "my.gguf", "runs": 5}.
///
/// Gives NULL if it is not valid, and then sets `*error` to a text for `bench_text_free`.
///
/// # Safety
/// `json` is NULL or ends in NUL. `error` is NULL or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_study_new(
    json: *const c_char,
    error: *mut *mut c_char,
) -> *mut BenchStudy {
    // SAFETY: the caller's promise.
    let json = if json.is_null() { c"" } else { unsafe { CStr::from_ptr(json) } };
    let read = || Ok(Study::from_json(json.to_str()?)?);
    // SAFETY: the caller's promise.
    unsafe { guarded(error, read) }.map_or(ptr::null_mut(), |study| {
        Box::into_raw(Box::new(BenchStudy { study, is_cancelled: Arc::default() }))
    })
}

/// Measures every case, and gives the result file as a text for `bench_text_free`.
///
/// It blocks for as long as that takes. A case that fails is recorded in the result file.
/// Gives NULL if the study cannot start, and then sets `*error` to a text for `bench_text_free`.
///
/// # Safety
/// `study` is NULL or from `bench_study_new`. `progress` is NULL, or may be called with `context`
/// from another thread until this returns. `error` is NULL or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_study_run(
    study: *const BenchStudy,
    progress: BenchProgress,
    context: *mut c_void,
    error: *mut *mut c_char,
) -> *mut c_char {
    // SAFETY: the caller's promise.
    let (study, listener) = (unsafe { study.as_ref() }, Listener { callback: progress, context });
    let run = || {
        let Some(BenchStudy { study, is_cancelled }) = study else {
            anyhow::bail!("the study is NULL; check what bench_study_new gave");
        };
        let results = study.run(Arc::clone(is_cancelled), move |line| listener.tell(line))?;
        Ok(c_text(results.as_json()))
    };
    // SAFETY: the caller's promise.
    unsafe { guarded(error, run) }.map_or(ptr::null_mut(), CString::into_raw)
}

/// Asks a study to stop, from any thread. Its run soon returns, with the open cases marked `incomplete`.
///
/// # Safety
/// `study` is NULL or from `bench_study_new`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_study_cancel(study: *const BenchStudy) {
    // SAFETY: the caller's promise.
    if let Some(study) = unsafe { study.as_ref() } {
        study.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// Frees a study.
///
/// # Safety
/// `study` is NULL, or from `bench_study_new` and neither running nor used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_study_free(study: *mut BenchStudy) {
    if !study.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(study) });
    }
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
