//! Generating text with the built-in engine from C.

use super::text::{c_text, reported};
use crate::embedded::{Model, ModelOptions, TextStream};
use crate::support::threads;
use anyhow::{Context, Result, ensure};
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::thread::{self, ThreadId};

/// A GGUF model on bench's built-in engine, with one sequence of tokens.
///
/// Use and free the model on the thread that loaded it. A function that can fail returns NULL on
/// success, or else a message that stays valid until the model's next call. An array or string that
/// a function lends belongs to the model, and stays valid until that function is called again or
/// the model is freed.
pub struct BenchModel {
    thread: ThreadId,
    has_crashed: bool,
    failure: CString,
    description: CString,
    inner: Inner,
}

/// The model, and the arrays and strings that it has lent to the caller.
struct Inner {
    model: Model,
    stream: TextStream,
    chat_ids: Vec<u32>,
    text_ids: Vec<u32>,
    logits: Vec<f32>,
    text: CString,
}

/// One message of a conversation.
#[repr(C)]
pub struct BenchMessage {
    /// system, user or assistant.
    pub role: *const c_char,
    pub content: *const c_char,
}

/// # Safety
/// `text` is null, or ends in NUL and outlives the borrow.
unsafe fn borrowed_text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    ensure!(!text.is_null(), "`{name}` is NULL");
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_str().with_context(|| format!("`{name}` is not UTF-8"))
}

/// # Safety
/// `start` is null, or has `count` items that outlive the borrow.
unsafe fn borrowed_items<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null(), "`{name}` is NULL");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `place` is null, or may be written.
unsafe fn give<T>(place: *mut T, value: T) -> Result<()> {
    ensure!(!place.is_null(), "a pointer for the answer is NULL");
    // SAFETY: the caller's promise.
    unsafe { place.write(value) };
    Ok(())
}

/// # Safety
/// `start` and `count` are null, or may be written.
unsafe fn lend<T>(items: &[T], start: *mut *const T, count: *mut usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { give(start, items.as_ptr()).and(give(count, items.len())) }
}

/// Runs `work` on the caller's own thread, since a switch of threads would slow every token.
///
/// # Safety
/// `model` is null, or from `bench_model_load` and in no other use meanwhile.
unsafe fn call(
    model: *mut BenchModel,
    work: impl FnOnce(&mut Inner) -> Result<()>,
) -> *const c_char {
    // SAFETY: the caller's promise.
    let Some(model) = (unsafe { model.as_mut() }) else {
        return c"the model is NULL; check what bench_model_load gave".as_ptr();
    };
    if model.thread != thread::current().id() {
        return c"the model is used on another thread than loaded it; keep it on one".as_ptr();
    }
    if !model.has_crashed {
        let outcome = threads::catch_panic(|| work(&mut model.inner));
        model.has_crashed = outcome.is_err();
        match outcome.flatten() {
            Ok(()) => return ptr::null(),
            Err(cause) => model.failure = c_text(&format!("{cause:#}")),
        }
    }
    model.failure.as_ptr()
}

/// Loads a GGUF file on `device`: cpu, metal or cuda. `context` is the most tokens that the model
/// can hold. NULL for the device, and 0 for the threads or the context, take the default of
/// `bench run`. The first load of a model on a GPU tunes its kernels, and keeps the outcome in
/// bench's cache.
///
/// On failure it returns NULL and sets `*error` to a message. Free that with `bench_text_free`.
///
/// # Safety
/// `path` and `device` are NULL or end in NUL. `error` is NULL or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_load(
    path: *const c_char,
    device: *const c_char,
    threads: u32,
    context: u32,
    error: *mut *mut c_char,
) -> *mut BenchModel {
    let load = || {
        // SAFETY: the caller's promise.
        let (path, device) = unsafe {
            (
                borrowed_text(path, "path"),
                (!device.is_null()).then(|| borrowed_text(device, "device")),
            )
        };
        let given = |count: u32| (count > 0).then_some(count as usize);
        let options = ModelOptions {
            device: device.transpose()?.map(str::to_owned),
            threads: given(threads),
            context: given(context),
        };
        let model = Model::load(path?, &options)?;
        Ok(BenchModel {
            thread: thread::current().id(),
            has_crashed: false,
            failure: CString::default(),
            description: c_text(model.describe()),
            inner: Inner {
                stream: model.text_stream(),
                model,
                chat_ids: Vec::new(),
                text_ids: Vec::new(),
                logits: Vec::new(),
                text: CString::default(),
            },
        })
    };
    // SAFETY: the caller's promise.
    unsafe { reported(error, threads::catch_panic(load).flatten()) }
        .map_or(ptr::null_mut(), |model| Box::into_raw(Box::new(model)))
}

/// Lends a JSON object that says what runs the model: device, threads, kernels, warnings and more.
///
/// # Safety
/// `model` is NULL, which gives NULL, or from `bench_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_describe(model: *const BenchModel) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { model.as_ref() }.map_or(ptr::null(), |model| model.description.as_ptr())
}

/// Lends the token ids of a whole conversation followed by the start of the reply, with thinking
/// off.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. There are `message_count` messages, whose texts end
/// in NUL. `ids` and `count` may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_chat_ids(
    model: *mut BenchModel,
    messages: *const BenchMessage,
    message_count: usize,
    ids: *mut *const u32,
    count: *mut usize,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        call(model, |inner| {
            let texts = |message: &BenchMessage| {
                Ok((
                    borrowed_text(message.role, "role")?,
                    borrowed_text(message.content, "content")?,
                ))
            };
            let messages = borrowed_items(messages, message_count, "messages")?.iter().map(texts);
            inner.chat_ids = inner.model.chat_ids(&messages.collect::<Result<Vec<_>>>()?)?;
            lend(&inner.chat_ids, ids, count)
        })
    }
}

/// Lends the ids of a text that starts a sequence, with no template.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. `text` ends in NUL. `ids` and `count` may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_text_ids(
    model: *mut BenchModel,
    text: *const c_char,
    ids: *mut *const u32,
    count: *mut usize,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        call(model, |inner| {
            inner.text_ids = inner.model.text_ids(borrowed_text(text, "text")?)?;
            lend(&inner.text_ids, ids, count)
        })
    }
}

/// Appends tokens. If an id is unknown, or the tokens do not fit the context, nothing is appended.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. There are `count` ids.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_feed(
    model: *mut BenchModel,
    ids: *const u32,
    count: usize,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { call(model, |inner| Ok(inner.model.feed(borrowed_items(ids, count, "ids")?)?)) }
}

/// Lends the next token's logits, for a sampler of your own.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. `logits` and `count` may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_logits(
    model: *mut BenchModel,
    logits: *mut *const f32,
    count: *mut usize,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        call(model, |inner| {
            inner.logits = inner.model.logits()?;
            lend(&inner.logits, logits, count)
        })
    }
}

/// Sets `*id` to the likeliest next token, which is not fed to the model. On a GPU this is quicker
/// than `bench_model_logits`.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. `id` may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_pick(model: *mut BenchModel, id: *mut u32) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { call(model, |inner| give(id, inner.model.pick()?)) }
}

/// Whether this token ends a reply.
///
/// # Safety
/// `model` is NULL, which gives true, or from `bench_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_ends_reply(model: *const BenchModel, id: u32) -> bool {
    // SAFETY: the caller's promise.
    unsafe { model.as_ref() }.is_none_or(|model| model.inner.model.ends_reply(id))
}

/// Lends the text that a reply's next token adds. It is empty for a control token, and for a token
/// that ends inside a character. Set `starts_reply` for the first token of each reply.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`. `text` may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_next_text(
    model: *mut BenchModel,
    id: u32,
    starts_reply: bool,
    text: *mut *const c_char,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        call(model, |inner| {
            if starts_reply {
                inner.stream = inner.model.text_stream();
            }
            inner.text = c_text(&inner.stream.next_text(id));
            give(text, inner.text.as_ptr())
        })
    }
}

/// Saves the present state in memory until the next reset. It replaces any state saved before.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_save_state(model: *mut BenchModel) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { call(model, |inner| Ok(inner.model.save_state()?)) }
}

/// Goes back to the saved state and its logits, any number of times. Nothing is computed again.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_restore_state(model: *mut BenchModel) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { call(model, |inner| Ok(inner.model.restore_state()?)) }
}

/// Forgets every token, and the saved state.
///
/// # Safety
/// `model` is NULL or from `bench_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_reset(model: *mut BenchModel) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { call(model, |inner| Ok(inner.model.reset()?)) }
}

/// Frees a model.
///
/// # Safety
/// `model` is NULL, or from `bench_model_load` on this thread and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_model_free(model: *mut BenchModel) {
    if !model.is_null() {
        // SAFETY: the caller's promise.
        threads::catch_panic(|| drop(unsafe { Box::from_raw(model) })).ok();
    }
}
