//! llama.cpp in the worker's own process, through the engine that engine.c makes of libllama.

use super::devices::{self, ListedDevice};
use super::{applied_settings, log, options, warnings};
use crate::backend::SteppedEngine;
use crate::backend::c_engine::{self, BenchEngine};
use crate::protocol::{DeviceName, EngineDescription, LlamaLibrary, LlamaRoute, LoadRequest};
use anyhow::{Context, Result};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// The keys of `--engine-option` that engine.c takes. Any other key needs llama-server.
pub const OPTIONS: [&str; 14] = [
    "flash-attn",
    "batch-size",
    "ubatch-size",
    "threads-batch",
    "poll",
    "cache-type-k",
    "cache-type-v",
    "swa-full",
    "kv-offload",
    "op-offload",
    "repack",
    "load-mode",
    "mmap",
    "mlock",
];

/// The caveat of a case on a GPU. Its figures are from docs/performance.md.
const BELOW_LLAMA_BENCH: &str = "as in an app, each reply builds its graphs anew, which llama-bench does not; on an H100, prefill was up to 30% below llama-bench's, and decode up to 7%";

/// What llama.cpp has logged, for as long as a model is loading.
static LOADING_LOG: Mutex<Option<String>> = Mutex::new(None);

/// # Safety
/// `text` ends in NUL.
unsafe extern "C" fn log_callback(_level: c_int, text: *const c_char, _data: *mut c_void) {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    std::io::stderr().write_all(text.to_bytes()).ok();
    if let Some(log) = &mut *LOADING_LOG.lock().unwrap_or_else(PoisonError::into_inner) {
        log.push_str(&text.to_string_lossy());
    }
}

fn replace_log(log: Option<String>) -> String {
    std::mem::replace(&mut *LOADING_LOG.lock().unwrap_or_else(PoisonError::into_inner), log)
        .unwrap_or_default()
}

/// Our compiled engine, through which the functions of libllama and ggml are found too. The safety
/// of each call rests on the type that llama.h or ggml-backend.h gives that function.
struct Libllama(&'static Library);

impl Libllama {
    fn open(path: &Path) -> Result<Self> {
        // SAFETY: it is engine.c, linked to the llama.cpp that the user asked to run.
        let library = unsafe { Library::new(path) }
            .context("cannot load this llama.cpp's library; try --llama-route server")?;
        // The library is never unloaded, since its threads and its log callback outlive any model.
        Ok(Self(Box::leak(library.into())))
    }

    /// Loads ggml's backends from `folder`. Does nothing in a build whose backends are linked in.
    fn load_plug_ins(&self, folder: &Path) -> Result<()> {
        let folder = CString::new(folder.as_os_str().as_encoded_bytes())?;
        // SAFETY: the types are the headers', and the text outlives the call.
        unsafe {
            let count = self.0.get::<extern "C" fn() -> usize>(b"ggml_backend_reg_count")?;
            if count() == 0 {
                self.0.get::<extern "C" fn(*const c_char)>(b"ggml_backend_load_all_from_path")?(
                    folder.as_ptr(),
                );
            }
            // A packaged build has its own plug-in folder compiled in.
            if count() == 0 {
                self.0.get::<extern "C" fn()>(b"ggml_backend_load_all")?();
            }
        }
        Ok(())
    }

    fn gpus(&self) -> Result<Vec<ListedDevice>> {
        type TextOf = extern "C" fn(*mut c_void) -> *const c_char;
        // SAFETY: the types are the headers'. Devices and their texts last as long as the library.
        unsafe {
            let count = self.0.get::<extern "C" fn() -> usize>(b"ggml_backend_dev_count")?;
            let device =
                self.0.get::<extern "C" fn(usize) -> *mut c_void>(b"ggml_backend_dev_get")?;
            let name = self.0.get::<TextOf>(b"ggml_backend_dev_name")?;
            let title = self.0.get::<TextOf>(b"ggml_backend_dev_description")?;
            let owned = |text| CStr::from_ptr(text).to_string_lossy().trim().to_owned();
            let all = (0..count()).map(|index| device(index));
            let all =
                all.map(|each| ListedDevice { name: owned(name(each)), title: owned(title(each)) });
            Ok(all.filter(ListedDevice::can_hold_layers).collect())
        }
    }

    /// The build's features, in the form of the line that llama.cpp's own programs log.
    fn system_info(&self) -> Result<String> {
        // SAFETY: the type is llama.h's, and the text lasts until the next call.
        let features = unsafe {
            CStr::from_ptr(self
                .0
                .get::<extern "C" fn() -> *const c_char>(b"llama_print_system_info")?(
            ))
        };
        Ok(format!("\nsystem_info: {}\n", features.to_string_lossy()))
    }

    fn load(&self, request: &LoadRequest) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
        // SAFETY: engine.c defines this struct from our own header, and takes a log's callback as its data.
        unsafe {
            let engine = **self.0.get::<*const BenchEngine>(b"bench_llama_cpp")?;
            c_engine::load(
                &BenchEngine { user_data: log_callback as *mut c_void, ..engine },
                request,
            )
        }
    }
}

pub fn load(
    library: &LlamaLibrary,
    load_request: &LoadRequest,
) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    let mut settings =
        applied_settings(&load_request.settings, load_request.device != DeviceName::Cpu)?;
    options::check_batch_sizes(&settings.engine_options, load_request.context)?;
    let importing = Instant::now();
    let libllama = Libllama::open(&library.engine)?;
    libllama.load_plug_ins(&library.plug_in_folder)?;
    let gpu = match &load_request.device {
        DeviceName::Cpu => None,
        asked => Some(devices::find(&libllama.gpus()?, asked)?.clone()),
    };
    let import_ms = 1e3 * importing.elapsed().as_secs_f64();

    let mut request = load_request.clone();
    request.settings.llama_route = None;
    request.device = gpu.as_ref().map_or(DeviceName::Cpu, |gpu| gpu.name.as_str().into());
    replace_log(Some(String::new()));
    let loading = Instant::now();
    let loaded = libllama.load(&request);
    let load_ms = 1e3 * loading.elapsed().as_secs_f64();
    let printed = replace_log(None) + &libllama.system_info()?;
    let (backend, mut description) = loaded?;

    options::check_applied(&settings.engine_options, &printed)?;
    let facts = log::read(&printed, gpu.as_ref().map(|gpu| gpu.name.as_str()));
    description.warnings.extend(warnings(&facts, description.runtime.offloaded_share));
    settings.llama_route = Some(LlamaRoute::Library);
    description.settings = settings;
    description.load_parts.import_ms = Some(import_ms);
    description.load_parts.compile_ms = facts.compile_ms.filter(|compile_ms| *compile_ms < load_ms);
    description.runtime.caveats.extend(gpu.is_some().then(|| BELOW_LLAMA_BENCH.to_owned()));
    description.runtime.cpu_features = facts.cpu_features;
    description.runtime.device_name = gpu.as_ref().map(|gpu| gpu.title.clone());
    description.device = gpu.map_or(DeviceName::Cpu, |gpu| gpu.reported_name(&load_request.device));
    Ok((backend, description))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_those_that_the_c_file_reads() {
        let key = regex::Regex::new(r#"IS\("([a-z-]+)"\)"#).unwrap();
        let mut read: Vec<_> =
            key.captures_iter(include_str!("engine.c")).map(|found| found[1].to_owned()).collect();
        let mut listed = [&OPTIONS[..], &["gpu-layers", "kv-type"]].concat();
        read.sort();
        listed.sort_unstable();
        assert_eq!(read, listed);
    }
}
