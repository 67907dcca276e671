//! Loads an engine with the settings that a worker applies for it.

use super::AppEngine;
use crate::backend::LoadedEngine;
use crate::device::{self, Pinned};
use crate::protocol::{CodePath, DeviceName, EngineDescription, EngineKind, LoadRequest};
use crate::support::cpu_list;
use anyhow::{Result, ensure};
use std::sync::atomic::{AtomicBool, Ordering};

const SAMPLED_MEMORY: &str =
    "in process, so memory is sampled, and counts only what the model adds";
const UNKNOWN_MEMORY: &str = "in process after another model or a tuning, whose memory this one can reuse, so memory is not measured";
const UNKNOWN_GPU_MEMORY: &str =
    "in process, where candle has one count for all models, so GPU memory is not measured";
const UNTOLD_GPU_MEMORY: &str =
    "the engine gives no `gpu_memory_bytes`, so GPU memory is not measured";

/// Whether an earlier engine has freed memory in this process that the next engine can reuse. The
/// process would then not grow by the next engine's true size.
static HAS_REUSABLE_MEMORY: AtomicBool = AtomicBool::new(false);

type Loaded = (LoadedEngine, EngineDescription);

/// Calls `load`, after pinning this thread to the cores that the request names, if any. The
/// engine's threads and child processes inherit the pinning.
pub fn on_chosen_cores(
    load_request: &LoadRequest,
    load: impl FnOnce(&LoadRequest) -> Result<Loaded>,
) -> Result<Loaded> {
    let Some(choice) = &load_request.settings.cores else { return load(load_request) };
    let Pinned { cpus, threads: suited } = device::pin_this_thread(choice)?;
    let mut load_request = load_request.clone();
    let threads = *load_request.settings.threads.get_or_insert(suited);
    let (engine, mut description) = load(&load_request)?;
    description.settings.cores = Some(choice.clone());
    description.runtime.pinned_cpus = Some(cpu_list::text(&cpus));
    description.warnings.extend((threads > cpus.len()).then(|| {
        format!("{threads} threads are more than --cores {choice} has cores, which slows a model; lower --threads")
    }));
    Ok((engine, description))
}

/// Notes that a shared process opened `device` without loading a model. CUDA's libraries stay in
/// memory after that.
pub fn note_use_of(device: &DeviceName) {
    HAS_REUSABLE_MEMORY.fetch_or(*device == DeviceName::Cuda, Ordering::Relaxed);
}

/// Loads an engine into a process that other workers use too. Also returns whether the growth of
/// the process shows all of the engine's host memory.
pub fn in_shared_process(
    load_request: &LoadRequest,
    app_engine: Option<&AppEngine>,
) -> Result<(Loaded, bool)> {
    let is_portable = load_request.settings.kernels == Some(CodePath::Portable);
    if load_request.device == DeviceName::Cpu
        && (is_portable || load_request.engine == EngineKind::CandleTransformers)
    {
        let threads = candle_core::utils::get_num_threads();
        ensure!(
            load_request.settings.cores.is_none()
                && load_request.settings.threads.is_none_or(|wanted| wanted == threads),
            "candle's own operations have {threads} threads for this whole process; give --threads {threads} and no --cores, or use the built-in engine's default kernels"
        );
    }
    let (engine, mut description) = match app_engine {
        Some(engine) => engine
            .load(load_request)
            .map(|(backend, about)| (LoadedEngine::Stepped(backend), about))?,
        None => crate::backend::load(load_request)?,
    };
    description.runtime.in_process = true;
    let LoadedEngine::Stepped(backend) = &engine else {
        // A server holds its model in a process of its own.
        return Ok(((engine, description), false));
    };
    let is_memory_known =
        !backend.reuses_host_memory() || !HAS_REUSABLE_MEMORY.swap(true, Ordering::Relaxed);
    let caveats = &mut description.runtime.caveats;
    caveats.push(if is_memory_known { SAMPLED_MEMORY } else { UNKNOWN_MEMORY }.to_owned());
    if load_request.device != DeviceName::Cpu && backend.own_gpu_memory_bytes().is_none() {
        let caveat = if app_engine.is_some() { UNTOLD_GPU_MEMORY } else { UNKNOWN_GPU_MEMORY };
        caveats.push(caveat.to_owned());
    }
    Ok(((engine, description), is_memory_known))
}
