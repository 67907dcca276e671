//! An engine that is given as a struct of C functions. cbindgen copies the two structs here into
//! the C header.

use super::SteppedEngine;
use super::foreign::{self, Abilities, ForeignModel};
use crate::protocol::{EngineDescription, LoadRequest};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr;

/// What an engine is asked to load. The struct and its strings are valid only during `load`.
#[repr(C)]
pub struct BenchEngineSetup {
    /// `sizeof(BenchEngineSetup)` as the library was compiled. Read no field past it.
    pub size: usize,
    /// The model's path.
    pub model: *const c_char,
    /// Where to run the model, as `--backend` names it: cpu, metal, cuda, vulkan1 and so on.
    pub device: *const c_char,
    /// How many threads may compute.
    pub threads: u32,
    /// The most tokens that the engine will be asked to hold.
    pub context: u32,
    /// A NULL-terminated array of key=value strings: the other settings that were asked for, by
    /// their flags (gpu-layers, kv-type and so on), then each `--engine-option`. Refuse an option
    /// that you do not know.
    pub options: *const *const c_char,
}

/// An engine of your own. All calls for one model are made on one thread.
///
/// Each function except `free` and `describe` returns NULL on success. On failure it returns a
/// message that stays valid until the engine's next call on this thread. No function may throw or
/// longjmp.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BenchEngine {
    /// `sizeof(BenchEngine)` as you compiled it. Fields past it count as NULL.
    pub size: usize,
    /// The engine's name in results, such as "my-engine".
    pub name: *const c_char,
    /// Handed to `load`.
    pub user_data: *mut c_void,
    /// Loads a model and sets `*model`, which the other functions receive. It must use the setup's
    /// device and threads, or fail. Several models may be loaded at once. After a failure, `free`
    /// is not called.
    pub load: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            setup: *const BenchEngineSetup,
            model: *mut *mut c_void,
        ) -> *const c_char,
    >,
    /// Forgets every token. This is not timed.
    pub reset: Option<unsafe extern "C" fn(model: *mut c_void) -> *const c_char>,
    /// Appends tokens, and sets `*held` to the total number of tokens that the model now holds. A
    /// wrong count fails the case. A device may still be working when this returns.
    pub feed: Option<
        unsafe extern "C" fn(
            model: *mut c_void,
            ids: *const u32,
            count: usize,
            held: *mut usize,
        ) -> *const c_char,
    >,
    /// Points `*logits` at the next token's logits, which must stay valid until the model's next
    /// call. Either this function or `pick` is required.
    pub logits: Option<
        unsafe extern "C" fn(
            model: *mut c_void,
            logits: *mut *const f32,
            count: *mut usize,
        ) -> *const c_char,
    >,
    /// Sets `*id` to the likeliest next token that is not masked. If `pick` is NULL, bench picks
    /// from `logits`.
    pub pick: Option<
        unsafe extern "C" fn(
            model: *mut c_void,
            masked_ids: *const u32,
            masked_count: usize,
            id: *mut u32,
        ) -> *const c_char,
    >,
    /// Frees the model.
    pub free: Option<unsafe extern "C" fn(model: *mut c_void)>,
    /// Optional. Keeps only the first `kept` tokens, which are fewer than the model holds, and sets
    /// `*held` to `kept`. If that is not possible, it forgets every token and sets `*held` to 0.
    pub rewind: Option<
        unsafe extern "C" fn(model: *mut c_void, kept: usize, held: *mut usize) -> *const c_char,
    >,
    /// Optional. Returns NULL, or a JSON object with fields of a worker's answer to `load`, such as
    /// engine_version, device, kv_type, engine_options, offloaded_share and caveats. The object may
    /// add gpu_memory_bytes and vocabulary_size. This function is called once, and is not timed.
    pub describe: Option<unsafe extern "C" fn(model: *mut c_void) -> *const c_char>,
}

/// A copy of a [`BenchEngine`] that has every required function.
#[derive(Clone, Copy)]
pub struct CEngine(BenchEngine);

// SAFETY: the caller of `copy_of` allows `load` on any thread. Each model stays on the thread that
// loaded it.
unsafe impl Send for CEngine {}
// SAFETY: as for `Send`, and the copy never changes.
unsafe impl Sync for CEngine {}

/// Loads a model with the engine.
///
/// # Safety
/// As for [`CEngine::copy_of`].
pub unsafe fn load(
    engine: *const BenchEngine,
    request: &LoadRequest,
) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    // SAFETY: the caller's promise.
    unsafe { CEngine::copy_of(engine) }?.0.load(request)
}

/// # Safety
/// `text` is null or ends in NUL.
unsafe fn owned_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `message` is what the engine's function of this name has just given.
unsafe fn outcome(function: &str, message: *const c_char) -> Result<()> {
    // SAFETY: it is null, or a text that is still valid.
    match unsafe { owned_text(message) } {
        Some(message) => bail!("the engine's `{function}` failed: {message}"),
        None => Ok(()),
    }
}

impl CEngine {
    /// Returns a copy of `engine`, and the engine's name.
    ///
    /// # Safety
    /// `engine` is null, or as many bytes as its `size` may be read. Its functions keep their
    /// documented contracts on any thread, for as long as the copy or a model of it lives.
    pub unsafe fn copy_of(engine: *const BenchEngine) -> Result<(Self, String)> {
        ensure!(!engine.is_null(), "the engine is NULL");
        // SAFETY: the size comes first in every version.
        let size = unsafe { engine.cast::<usize>().read() };
        ensure!(
            size >= offset_of!(BenchEngine, rewind) && size.is_multiple_of(size_of::<usize>()),
            "the engine's `size` is {size}; set it to sizeof(BenchEngine)"
        );
        let mut copy = MaybeUninit::<BenchEngine>::zeroed();
        // SAFETY: both have this many bytes, which are whole fields. Zero is valid for every field.
        let engine = unsafe {
            let bytes = size.min(size_of::<BenchEngine>());
            ptr::copy_nonoverlapping(engine.cast::<u8>(), copy.as_mut_ptr().cast(), bytes);
            copy.assume_init()
        };
        for (field, is_set) in [
            ("`name`", !engine.name.is_null()),
            ("`load`", engine.load.is_some()),
            ("`reset`", engine.reset.is_some()),
            ("`feed`", engine.feed.is_some()),
            ("`logits` or `pick`", engine.logits.is_some() || engine.pick.is_some()),
            ("`free`", engine.free.is_some()),
        ] {
            ensure!(is_set, "the engine has no {field}, which every engine needs");
        }
        // SAFETY: the caller's promise.
        Ok((Self(engine), unsafe { owned_text(engine.name) }.unwrap_or_default()))
    }

    pub fn load(
        &self,
        request: &LoadRequest,
    ) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
        let engine = self.0;
        let c_text = |text: &str| CString::new(text).context("a path or an option holds a NUL");
        let path = c_text(request.model.to_str().context("the model's path is not UTF-8")?)?;
        let device = c_text(request.device.name())?;
        let options = foreign::options(request).into_iter();
        let options: Vec<_> =
            options.map(|(key, value)| c_text(&format!("{key}={value}"))).collect::<Result<_>>()?;
        let pointers: Vec<_> =
            options.iter().map(|option| option.as_ptr()).chain([ptr::null()]).collect();
        let setup = BenchEngineSetup {
            size: size_of::<BenchEngineSetup>(),
            model: path.as_ptr(),
            device: device.as_ptr(),
            threads: foreign::threads(request).try_into()?,
            context: request.context.try_into()?,
            options: pointers.as_ptr(),
        };
        let load = present(engine.load)?;
        let mut handle = ptr::null_mut();
        // SAFETY: the promise made to `copy_of`. All that the setup points to outlives the call.
        unsafe { outcome("load", load(engine.user_data, &raw const setup, &raw mut handle)) }?;
        let abilities = Abilities {
            gives_logits: engine.logits.is_some(),
            picks: engine.pick.is_some(),
            rewinds: engine.rewind.is_some(),
        };
        foreign::adopt(CModel { engine, handle }, abilities, request)
    }
}

fn present<F>(function: Option<F>) -> Result<F> {
    function.context("the engine lacks a function that this needs")
}

/// A loaded model. The safety of each call rests on the promise made to [`CEngine::copy_of`].
struct CModel {
    engine: BenchEngine,
    handle: *mut c_void,
}

impl ForeignModel for CModel {
    fn reset(&mut self) -> Result<()> {
        // SAFETY: the model is this engine's, and not freed.
        unsafe { outcome("reset", present(self.engine.reset)?(self.handle)) }
    }

    fn feed(&mut self, ids: &[u32]) -> Result<usize> {
        let feed = present(self.engine.feed)?;
        let mut held = 0;
        // SAFETY: as for `reset`, and the pointers outlive the call.
        unsafe { outcome("feed", feed(self.handle, ids.as_ptr(), ids.len(), &raw mut held)) }?;
        Ok(held)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        let logits = present(self.engine.logits)?;
        let mut start = ptr::null();
        let mut count = 0;
        // SAFETY: as for `feed`.
        unsafe { outcome("logits", logits(self.handle, &raw mut start, &raw mut count)) }?;
        if start.is_null() {
            return Ok(&[]);
        }
        ensure!(
            start.is_aligned() && i32::try_from(count).is_ok(),
            "the engine's `logits` must give an aligned array and its length, but gave {count} at {start:?}"
        );
        // SAFETY: the engine lends these until its next call, which needs the borrow to have ended.
        Ok(unsafe { std::slice::from_raw_parts(start, count) })
    }

    fn pick(&mut self, masked_ids: &[u32]) -> Result<u32> {
        let pick = present(self.engine.pick)?;
        let mut id = u32::MAX;
        // SAFETY: as for `feed`.
        unsafe {
            outcome("pick", pick(self.handle, masked_ids.as_ptr(), masked_ids.len(), &raw mut id))
        }?;
        ensure!(id != u32::MAX, "the engine's `pick` gave no token; set `*id`");
        Ok(id)
    }

    fn rewind(&mut self, kept: usize) -> Result<usize> {
        // The count starts at an impossible value, so that an engine that never sets it is not
        // taken to have forgotten every token.
        let rewind = present(self.engine.rewind)?;
        let mut held = usize::MAX;
        // SAFETY: as for `feed`.
        unsafe { outcome("rewind", rewind(self.handle, kept, &raw mut held)) }?;
        ensure!(held != usize::MAX, "the engine's `rewind` gave no count; set `*held`");
        Ok(held)
    }

    fn describe(&mut self) -> Option<String> {
        // SAFETY: as for `reset`. It gives null, or a text that is valid until its next call.
        unsafe { owned_text(self.engine.describe?(self.handle)) }
    }
}

impl Drop for CModel {
    fn drop(&mut self) {
        if let Some(free) = self.engine.free {
            // SAFETY: the model is this engine's, and is never used again.
            unsafe { free(self.handle) }
        }
    }
}
