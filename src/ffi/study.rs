//! Running a study from C.

use super::text::{c_text, guarded};
use crate::api::Study;
use crate::backend::c_engine::{BenchEngine, CEngine};
use crate::worker::AppEngine;
use anyhow::Context;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const NULL_STUDY: &str = "the study is NULL; check what bench_study_new gave";

/// A study, which may be run any number of times until it is cancelled.
pub struct BenchStudy {
    study: Study,
    is_cancelled: Arc<AtomicBool>,
}

/// Receives a line of progress, which is valid only during the call.
///
/// The callback is called between runs, on a thread of the library, which waits for it to return.
/// It may cancel the study.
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

/// Reads a study: a JSON object with the keys of a suite, such as {"model": "my.gguf", "runs": 5}.
///
/// If the study is not valid, it returns NULL and sets `*error` to a message. Free that with
/// `bench_text_free`.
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

/// Adds an engine of your own, which runs on threads of the library. The struct and its name are copied.
///
/// The study's `backend` names the engine as NAME:DEVICE. For example, ["cpu", "mine:cpu"]
/// interleaves it with the built-in engine. A study with no `backend` runs each added engine on the
/// CPU. If the engine is not valid, this returns false and sets `*error` to a message. Free that
/// with `bench_text_free`.
///
/// # Safety
/// `study` is NULL, or from `bench_study_new` and in no other use meanwhile. `engine` is NULL or has
/// `size` bytes. Its functions and `user_data` stay valid while the study runs, and until every model
/// is freed: a run leaves behind a call that hangs. `error` is NULL or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_study_add_engine(
    study: *mut BenchStudy,
    engine: *const BenchEngine,
    error: *mut *mut c_char,
) -> bool {
    // SAFETY: the caller's promise.
    let (study, copy) = unsafe { (study.as_mut(), CEngine::copy_of(engine)) };
    let add = || {
        let study = study.context(NULL_STUDY)?;
        let (engine, name) = copy?;
        study.study.add_engine(AppEngine::new(&name, move |request| engine.load(request))?)
    };
    // SAFETY: the caller's promise.
    unsafe { guarded(error, add) }.is_some()
}

/// Measures every case, and returns the result file's JSON. Free that with `bench_text_free`.
///
/// The call blocks until the study ends. A case that fails is recorded in the result file. If the
/// study cannot start, the call returns NULL and sets `*error` to a message, which is freed in the
/// same way.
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
    let study = unsafe { study.as_ref() };
    let listener = Listener { callback: progress, context };
    let run = || {
        let BenchStudy { study, is_cancelled } = study.context(NULL_STUDY)?;
        let results = study.run(Arc::clone(is_cancelled), move |line| listener.tell(line))?;
        Ok(c_text(results.as_json()))
    };
    // SAFETY: the caller's promise.
    unsafe { guarded(error, run) }.map_or(ptr::null_mut(), CString::into_raw)
}

/// Asks a study to stop, from any thread. `bench_study_run` soon returns, with the unfinished cases
/// marked `incomplete`.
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
