//! One backend with one set of settings, and the way to start its worker.

use super::EngineOptions;
use crate::backend::{
    BackendName, EngineKind, python, {self},
};
use crate::cache;
use crate::catalog::PythonRuntime;
use crate::engine::blueprint::Blueprint;
use crate::engine::{CacheLayout, Kernels};
use crate::protocol::{LoadRequest, Runtime};
use crate::results::{self};
use crate::worker::Launch;
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// The form in which a backend takes a model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModelFormat {
    Gguf,
    NonGguf(PythonRuntime),
    /// A server has its own.
    Name,
}

#[derive(Clone, PartialEq)]
pub struct BackendConfig {
    pub engine: EngineKind,
    name: String,
    /// All but the model and the context.
    pub setup: LoadRequest,
    is_custom: bool,
    is_verified: bool,
    is_emulated: bool,
    pub launch: Launch,
    pub warnings: Vec<String>,
}

pub fn remote(options: &EngineOptions) -> Result<Option<Launch>> {
    let launch = |via: &String| {
        let is_adb = via
            .split_whitespace()
            .next()
            .is_some_and(|program| Path::new(program).ends_with("adb"));
        let default =
            if is_adb { format!("{}/bench", cache::ANDROID_SCRATCH) } else { "bench".to_owned() };
        Launch::remote(via, options.via_program.as_ref().unwrap_or(&default), options.timeout)
    };
    options.via.as_ref().map(launch).transpose()
}

impl BackendConfig {
    pub fn new(backend: &BackendName, options: &EngineOptions) -> Result<Self> {
        let mut setup = LoadRequest {
            engine: backend.engine.name().to_owned(),
            device: backend.device.clone(),
            ..LoadRequest::default()
        };
        let launch = if let Some(command) = &options.worker {
            Launch::command(command, options.timeout)?
        } else if let Some(remote) = remote(options)? {
            ensure!(
                backend.engine.runs_on_candle(),
                "--via runs only the built-in engine and candle-transformers; run bench on the device itself for {backend}"
            );
            remote
        } else {
            backend.check_available()?;
            Self::local_launch(backend.engine, options, &mut setup)?
        };
        let is_custom = options.worker.is_some();
        let name =
            if is_custom { format!("worker:{}", backend.device) } else { backend.to_string() };
        Ok(Self {
            engine: backend.engine,
            name,
            setup,
            is_custom,
            is_verified: !options.no_verify,
            is_emulated: backend.is_emulated() && !is_custom && options.via.is_none(),
            launch,
            warnings: Vec::new(),
        })
    }

    fn local_launch(
        engine: EngineKind,
        options: &EngineOptions,
        setup: &mut LoadRequest,
    ) -> Result<Launch> {
        let mut launch = Launch::own_worker(options.timeout)?;
        match engine {
            EngineKind::BuiltIn | EngineKind::CandleTransformers => {}
            EngineKind::LlamaCpp => {
                setup.program = Some(backend::find_llama_server(options.llama_server.as_deref())?)
            }
            EngineKind::Server => {
                let url = options.url.as_ref().context(
                    "--backend server needs an address; add --url, as in http://127.0.0.1:11434/v1",
                )?;
                setup.url = Some(backend::check_url(url)?);
                launch.does_the_computing = false;
            }
            EngineKind::Python(format) => {
                let python = options.python.as_deref().map_or_else(
                    || python::Environment::runtime(format).python(),
                    python::own_python,
                )?;
                setup.cache = Some(cache::folder()?.join(format.name()));
                launch = Launch::local(
                    python,
                    python::script(&format!("{}_worker.py", format.name()))?,
                    options.timeout,
                );
            }
        }
        Ok(launch)
    }

    pub fn runs_on_candle(&self) -> bool {
        self.engine.runs_on_candle() && !self.is_custom
    }

    pub fn format(&self) -> ModelFormat {
        match self.engine {
            EngineKind::Python(format) => ModelFormat::NonGguf(format),
            EngineKind::Server => ModelFormat::Name,
            _ => ModelFormat::Gguf,
        }
    }

    /// Whether it can do without our tokenizer.
    pub fn takes_text(&self) -> bool {
        matches!(
            self.engine,
            EngineKind::LlamaCpp | EngineKind::Server | EngineKind::Python(PythonRuntime::Litert)
        )
    }

    pub fn setup(&self, model: &Path, context: usize) -> LoadRequest {
        LoadRequest { model: model.to_owned(), context, ..self.setup.clone() }
    }

    /// Whether its logits could be checked against the built-in engine's on the CPU.
    fn is_checkable(&self) -> bool {
        self.engine == EngineKind::BuiltIn && self.setup.device != "cpu"
    }

    /// The CPU worker to check against before timing.
    pub fn reference(&self, model: &Path, context: usize) -> Result<Option<(Launch, LoadRequest)>> {
        if !(self.is_checkable() && self.is_verified) {
            return Ok(None);
        }
        let launch = if self.is_custom {
            Launch::own_worker(self.launch.timeout)?
        } else {
            self.launch.clone()
        };
        Ok(Some((
            launch,
            LoadRequest { device: "cpu".to_owned(), kernels: None, ..self.setup(model, context) },
        )))
    }

    pub fn record(&self, context: usize) -> results::Case {
        let setup = &self.setup;
        let backend = results::Backend {
            name: self.name.clone(),
            engine: if self.is_custom { "worker" } else { &setup.engine }.to_owned(),
            device: setup.device.clone(),
            threads: setup.threads,
            context: (self.format() != ModelFormat::Name).then_some(context),
            gpu_layers: setup.gpu_layers,
            kv_window: setup.kv_window,
            runtime: Runtime {
                kernels: setup.kernels.clone(),
                kv_type: setup.kv_type.clone(),
                activation_type: setup.activations.clone(),
                emulated: self.is_emulated,
                ..Runtime::default()
            },
        };
        let verified = (self.is_checkable() && !self.is_verified).then_some(false);
        results::Case {
            backend,
            verified,
            warnings: self.warnings.clone(),
            ..results::Case::default()
        }
    }

    /// A rough forecast of the worker's peak, in the host's memory.
    pub fn memory_bytes(
        &self,
        file_bytes: u64,
        blueprint: Option<&Blueprint>,
        context: usize,
    ) -> u64 {
        const PROCESS_BYTES: f64 = 100e6;
        const RUNTIME_BYTES: f64 = 300e6;
        let (setup, file_bytes) = (&self.setup, file_bytes as f64);
        let slots = CacheLayout::new(context, setup.kv_window).slots;
        let cache_values = blueprint.map_or(0, |blueprint| blueprint.cache_values(slots)) as f64;
        let f32_table_bytes =
            blueprint.map_or(0, |blueprint| 4 * blueprint.width() * blueprint.vocabulary()) as f64;
        // candle's CPU products keep the original weights beside their repacked copy.
        let copies = if setup.device == "cpu" { 2.0 } else { 1.1 };
        // The kernels are told by their name, since a remote device has others than this one.
        let is_tuned = setup.kernels.as_deref() != Some(Kernels::Portable.name());
        let held_bytes = match self.engine {
            EngineKind::Server => 0.0,
            _ if setup.device == "cuda" => RUNTIME_BYTES + file_bytes,
            EngineKind::BuiltIn if is_tuned => 1.02 * file_bytes + 2.0 * cache_values,
            EngineKind::BuiltIn => copies * file_bytes + 4.0 * cache_values,
            EngineKind::CandleTransformers => {
                copies * file_bytes + 4.0 * cache_values + f32_table_bytes
            }
            EngineKind::LlamaCpp => 1.5 * file_bytes + 2.0 * cache_values,
            EngineKind::Python(_) => RUNTIME_BYTES + 1.5 * file_bytes + 4.0 * cache_values,
        };
        (PROCESS_BYTES + held_bytes) as u64
    }
}
