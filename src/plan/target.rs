//! A backend with its settings. A setting that a backend ignores does not multiply it.

use super::{MatrixOptions, lists};
use crate::backend::{BackendName, EngineKind, Setup};
use crate::device;
use crate::engine::{Kernels, blueprint::Blueprint};
use crate::measure::Launch;
use crate::results;
use anyhow::Result;
use std::path::Path;

#[derive(Clone, PartialEq)]
pub struct Target {
    backend: BackendName,
    threads: Option<usize>,
    kernels: Option<Kernels>,
    is_custom: bool,
    pub launch: Launch,
    pub warnings: Vec<String>,
}

pub fn matrix(options: &MatrixOptions) -> Result<Vec<Target>> {
    let usable_cores = device::usable_cores();
    let thread_counts = lists::threads(&options.threads, usable_cores)?;
    let kernel_names = lists::split("--kernels", &options.kernels, "auto")?;
    let launch = match &options.worker {
        Some(command) => Launch::command(command, options.timeout)?,
        None => Launch::own_worker(options.timeout)?,
    };
    let is_custom = options.worker.is_some();

    let mut targets = Vec::new();
    for typed in
        lists::split("--backend", &options.backend, &BackendName::default_here().to_string())?
    {
        let backend = BackendName::parse(&typed)?;
        if !is_custom {
            backend.check_available()?;
        }
        for name in &kernel_names {
            let has_kernels = backend.engine == EngineKind::BuiltIn && !is_custom;
            let kernels = has_kernels
                .then(|| Kernels::choose(&name.to_lowercase(), &backend.device))
                .transpose()?;
            for count in &thread_counts {
                let threads = backend.uses_threads().then_some(*count);
                let excess = threads.filter(|threads| *threads > usable_cores).map(|threads| {
                    format!("{threads} threads are more than the {usable_cores} usable performance cores, which usually slows a model; lower --threads")
                });
                targets.push(Target {
                    backend: backend.clone(),
                    threads,
                    kernels,
                    is_custom,
                    launch: launch.clone(),
                    warnings: excess.into_iter().collect(),
                });
            }
        }
    }
    Ok(lists::unique(targets))
}

impl Target {
    pub fn runs_on_candle(&self) -> bool {
        !self.is_custom
    }

    pub fn setup(&self, model: &Path, context: usize) -> Setup {
        Setup {
            model: model.to_owned(),
            engine: self.backend.engine.name().to_owned(),
            device: self.backend.device.clone(),
            context,
            threads: self.threads,
            // The best is left unnamed, since an older worker may know it by no name.
            kernels: self
                .kernels
                .filter(|kernels| Kernels::available(&self.backend.device).first() != Some(kernels))
                .map(|kernels| kernels.name().to_owned()),
        }
    }

    pub fn record(&self, context: usize) -> results::Backend {
        results::Backend {
            name: if self.is_custom {
                format!("worker:{}", self.backend.device)
            } else {
                self.backend.to_string()
            },
            engine: if self.is_custom { "worker" } else { self.backend.engine.name() }.to_owned(),
            device: self.backend.device.clone(),
            threads: self.threads,
            context: Some(context),
            ..results::Backend::default()
        }
    }

    /// A rough forecast of the worker's peak.
    pub fn memory_bytes(
        &self,
        file_bytes: u64,
        blueprint: Option<&Blueprint>,
        context: usize,
    ) -> u64 {
        const PROCESS_BYTES: f64 = 100e6;
        let cache_values = blueprint.map_or(0, |blueprint| blueprint.cache_values(context)) as f64;
        let f32_table_bytes =
            blueprint.map_or(0, |blueprint| 4 * blueprint.width() * blueprint.vocabulary()) as f64;
        // candle's CPU products keep the original weights beside their repacked copy.
        let copies = if self.backend.device == "cpu" { 2.0 } else { 1.1 };
        let is_packed = self.kernels.is_some_and(|kernels| {
            matches!(kernels, Kernels::Cpu(_)) && kernels.name() != "dotprod"
        });
        let held_bytes = match self.backend.engine {
            EngineKind::BuiltIn if is_packed => 1.02 * file_bytes as f64 + 2.0 * cache_values,
            EngineKind::BuiltIn => copies * file_bytes as f64 + 4.0 * cache_values,
            EngineKind::CandleTransformers => {
                copies * file_bytes as f64 + 4.0 * cache_values + f32_table_bytes
            }
        };
        (PROCESS_BYTES + held_bytes) as u64
    }
}
