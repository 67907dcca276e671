//! One backend with one set of settings, and the way to start its worker.

use super::definition::{Programs, Study};
use super::llama_cpp::LlamaCpp;
use super::memory::{Forecast, ModelSize};
use super::servers::{self, Server};
use crate::backend::{BackendName, check_engine_options, llama_cpp, python};
use crate::catalog::PythonRuntime;
use crate::protocol::{DeviceName, EngineKind, LoadRequest, Runtime, Settings};
use crate::results::Case;
use crate::support::monitor::Monitor;
use crate::worker::{Host, Launch, WorkLocation};
use crate::workload::Kind;
use crate::{cache, results};
use anyhow::{Result, ensure};
use std::path::Path;

/// The format in which a backend takes a model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ModelFormat {
    Gguf,
    /// A Python runtime's format, and the device, for which a model may have a build of its own.
    NonGguf(PythonRuntime, &'static str),
    /// A server has its own weights, and takes only their name.
    Name,
}

#[derive(Clone)]
pub struct BackendConfig {
    name: String,
    /// The request that loads it, except for the model and the context.
    pub load_request: LoadRequest,
    pub launch: Launch,
    /// Whether the engine is the user's own: from `--worker`, or an app's.
    is_custom: bool,
    /// The worker on the CPU to check its logits against before timing, unless `--no-verify` was given.
    reference_launch: Option<Launch>,
    is_emulated: bool,
    /// Set for llama.cpp, unless the worker is the user's own.
    pub llama_cpp: Option<LlamaCpp>,
    /// The index of its drafter in the plan's list.
    pub drafter: Option<usize>,
    warnings: Vec<String>,
}

impl BackendConfig {
    /// The backend with no settings. Of `server`, there is one for each `--url`.
    pub fn all_of(backend: &BackendName, study: &Study, has_images: bool) -> Result<Vec<Self>> {
        let config = Self::new(backend, study, has_images)?;
        if backend.engine != EngineKind::Server || config.is_custom {
            return Ok(vec![config]);
        }
        let servers = servers::parse(&study.programs.urls)?;
        let of_server = |Server { name, url }: &Server| {
            let mut config = config.clone();
            config.name.extend(name.iter().map(|name| format!(":{name}")));
            config.load_request.url = Some(url.clone());
            config.load_request.server_name = name.clone().filter(|_| servers.len() > 1);
            config
        };
        Ok(servers.iter().map(of_server).collect())
    }

    fn new(backend: &BackendName, study: &Study, has_images: bool) -> Result<Self> {
        let programs = &study.programs;
        let mut load_request = LoadRequest {
            engine: backend.engine.clone(),
            device: backend.device.clone(),
            ..LoadRequest::default()
        };
        let remote = programs.remote_worker()?;
        let launch = if let Some(command) = &programs.worker {
            Launch::command(command)?
        } else if let Some(engine) = programs.app_engine(&backend.engine) {
            Launch::InApp(engine.clone())
        } else if programs.via.is_some() {
            ensure!(
                backend.engine.runs_on_candle() || backend.engine == EngineKind::LlamaCpp,
                "--via runs only the built-in engine, candle-transformers and llama.cpp; run bench on the device itself for {backend}"
            );
            // An app has no worker process.
            remote.clone().unwrap_or(Launch::InProcess)
        } else {
            backend.check_available()?;
            local_launch(programs, &mut load_request)?
        };
        let is_custom = programs.worker.is_some() || matches!(launch, Launch::InApp(_));
        Ok(Self {
            name: if programs.worker.is_some() {
                format!("worker:{}", backend.device)
            } else {
                backend.to_string()
            },
            llama_cpp: (backend.engine == EngineKind::LlamaCpp && !is_custom)
                .then(|| LlamaCpp::of(study, has_images))
                .transpose()?,
            load_request,
            launch,
            is_custom,
            is_emulated: backend.is_emulated() && !is_custom && programs.via.is_none(),
            reference_launch: (!study.no_verify)
                .then(|| remote.unwrap_or(programs.own_worker(WorkLocation::OwnProcess))),
            drafter: None,
            warnings: Vec::new(),
        })
    }

    pub fn with_settings(&self, settings: Settings, usable_cores: usize) -> Self {
        let mut config = self.clone();
        let unpinned_threads = settings.threads.filter(|_| settings.cores.is_none());
        config.warnings.extend(unpinned_threads.filter(|threads| *threads > usable_cores).map(|threads| {
            format!("{threads} threads are more than the {usable_cores} usable performance cores, which usually slows a model; lower --threads")
        }));
        config.load_request.activations.clone_from(&settings.activation_type);
        let llama_route = self.llama_cpp.as_ref().map(|found| found.default_route.clone());
        config.load_request.settings =
            settings.or(&Settings { llama_route, ..Settings::default() });
        config
    }

    /// Fails on an engine option that the engine would refuse. A worker of the user's judges its own.
    pub fn check_engine_options(&self) -> Result<()> {
        let program = match (&self.llama_cpp, &self.launch) {
            _ if self.is_custom => return Ok(()),
            (Some(llama_cpp), _) => llama_cpp.local_server(),
            (None, Launch::Process(command)) if self.runs_our_script() => {
                Some(Path::new(&command.program))
            }
            _ => None,
        };
        check_engine_options(&self.load_request, program)
    }

    /// Fails on an engine option that does not fit a context of so many positions.
    pub fn check_fits_context(&self, context: usize) -> Result<()> {
        match self.llama_cpp {
            Some(_) => {
                llama_cpp::check_batch_sizes(&self.load_request.settings.engine_options, context)
            }
            None => Ok(()),
        }
    }

    /// This config, after its engine's programs have been sent to the host.
    pub fn delivered(&self, host: &mut Host, monitor: &Monitor) -> Result<Self> {
        let mut config = self.clone();
        if let Some(llama_cpp) = &self.llama_cpp {
            config.load_request.program = llama_cpp.deliver(host, monitor)?;
        }
        Ok(config)
    }

    /// This config, with its engine compiled if that is needed. llama.cpp's library needs a model
    /// that we can tokenize.
    pub fn ready_for_model(&self, has_tokenizer: bool) -> Result<Self> {
        let mut config = self.clone();
        if let Some(llama_cpp) = &self.llama_cpp {
            config.warnings.extend(llama_cpp.make_ready(&mut config.load_request, has_tokenizer)?);
        }
        Ok(config)
    }

    pub fn runs_on_candle(&self) -> bool {
        self.load_request.engine.runs_on_candle() && !self.is_custom
    }

    /// Whether its worker is one of our Python scripts.
    pub fn runs_our_script(&self) -> bool {
        self.load_request.engine.python_runtime().is_some() && !self.is_custom
    }

    pub fn format(&self) -> ModelFormat {
        match self.load_request.engine.python_runtime() {
            Some(runtime) => {
                let mut devices = self.load_request.engine.devices().iter();
                let device = devices.find(|device| **device == self.load_request.device);
                ModelFormat::NonGguf(runtime, device.map_or("", DeviceName::name))
            }
            None if self.load_request.engine == EngineKind::Server => ModelFormat::Name,
            None => ModelFormat::Gguf,
        }
    }

    /// Whether it can do without our tokenizer.
    pub fn takes_text(&self) -> bool {
        !matches!(self.launch, Launch::InApp(_))
            && matches!(
                self.load_request.engine,
                EngineKind::LlamaCpp | EngineKind::Server | EngineKind::Litert
            )
    }

    pub fn load_request(&self, model: &Path, context: usize) -> LoadRequest {
        LoadRequest { model: model.to_owned(), context, ..self.load_request.clone() }
    }

    /// Whether its logits could be checked against the built-in engine's on the CPU.
    fn is_checkable(&self) -> bool {
        self.load_request.engine == EngineKind::BuiltIn && self.load_request.device.is_accelerator()
    }

    /// The CPU worker to check against before timing.
    pub fn cpu_check(&self, model: &Path, context: usize) -> Option<(Launch, LoadRequest)> {
        let launch = self.reference_launch.clone().filter(|_| self.is_checkable())?;
        let settings = self.load_request.settings.filtered(|setting| setting.changes_output);
        Some((
            launch,
            LoadRequest { device: DeviceName::Cpu, settings, ..self.load_request(model, context) },
        ))
    }

    /// What a result says of the backend before its worker has loaded.
    pub fn record(&self, context: usize) -> Case {
        let load_request = &self.load_request;
        // An engine's option may be a path.
        let requested = load_request.settings.map_values(results::redact);
        let backend = results::Backend {
            name: self.name.clone(),
            engine: if self.is_custom && !self.launch.is_in_process() {
                "worker".into()
            } else {
                load_request.engine.clone()
            },
            device: load_request.device.clone(),
            context: (self.format() != ModelFormat::Name).then_some(context),
            settings: requested.clone(),
            requested,
            reported: None,
            debug_build: false,
            bias: None,
            runtime: Runtime {
                emulated: self.is_emulated,
                in_process: self.launch.is_in_process(),
                ..Runtime::default()
            },
        };
        let verified = (self.is_checkable() && self.reference_launch.is_none()).then_some(false);
        Case { backend, verified, warnings: self.warnings.clone(), ..Case::default() }
    }

    /// The memory that its worker will take with all of `models` loaded.
    pub fn memory(&self, models: &[ModelSize], context: usize, kind: Kind) -> Forecast {
        let forecast = Forecast::of(&self.load_request, models, context, kind);
        // Nothing is known of the engine behind a worker of the user's.
        Forecast { expected_bytes: forecast.expected_bytes.filter(|_| !self.is_custom), ..forecast }
    }
}

/// Finds the engine on this machine, and puts in `setup` what its worker needs to know of that.
fn local_launch(programs: &Programs, load_request: &mut LoadRequest) -> Result<Launch> {
    let is_other_program = load_request.engine == EngineKind::LlamaCpp
        || load_request.engine.python_runtime().is_some();
    ensure!(
        !(programs.in_process && is_other_program),
        "{} is a program of its own, so it cannot run in process; use cpu, metal or cuda, or leave out --in-process",
        load_request.engine
    );
    if let Some(runtime) = load_request.engine.python_runtime() {
        let installed = || python::Environment::runtime(runtime).python();
        let python = programs.python.as_deref().map_or_else(installed, python::find_interpreter)?;
        load_request.cache = Some(cache::folder()?.join(runtime.name()));
        let script = python::scripts_folder()?.join(format!("{}_worker.py", runtime.name()));
        return Ok(Launch::local(python, script, WorkLocation::OwnProcess));
    }
    if load_request.engine == EngineKind::Server {
        return Ok(programs.own_worker(WorkLocation::Unknown));
    }
    if load_request.engine == EngineKind::LlamaCpp {
        ensure!(
            programs.bench.is_some(),
            "llama.cpp runs only behind a worker process; give the study the path of bench"
        );
    }
    Ok(programs.own_worker(WorkLocation::OwnProcess))
}
