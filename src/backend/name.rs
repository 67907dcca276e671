//! `[engine:]device`, and whether it can work here.

use super::{candle_device, llama_cpp, python};
use crate::catalog::PythonRuntime;
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    BuiltIn,
    CandleTransformers,
    LlamaCpp,
    /// A Python runtime, known by the form of model that it takes.
    Python(PythonRuntime),
    Server,
}

impl EngineKind {
    pub const ALL: [Self; 7] = [
        Self::BuiltIn,
        Self::CandleTransformers,
        Self::LlamaCpp,
        Self::Python(PythonRuntime::Mlx),
        Self::Python(PythonRuntime::Onnx),
        Self::Python(PythonRuntime::Litert),
        Self::Server,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::BuiltIn => "builtin",
            Self::CandleTransformers => "candle-transformers",
            Self::LlamaCpp => "llama.cpp",
            Self::Python(format) => format.name(),
            Self::Server => "server",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let names = Self::ALL.map(Self::name);
        Self::ALL.into_iter().find(|kind| kind.name() == name).with_context(|| {
            let hint = text::nearest(name, candle_device::KINDS.into_iter().chain(names)).map_or(String::new(), |near| format!(" did you mean {near}?"));
            format!(
                "unknown backend \"{}\";{hint} --backend takes [engine:]device, with one of the engines {}. These work here: {}",
                text::excerpt(name), names[1..].join(", "), working_backends()
            )
        })
    }

    /// The default first.
    pub fn devices(self) -> &'static [&'static str] {
        match self {
            Self::BuiltIn | Self::CandleTransformers => &candle_device::KINDS,
            Self::LlamaCpp => &["cpu", "metal", "cuda", "vulkan"],
            Self::Python(PythonRuntime::Mlx) if cfg!(target_os = "macos") => &["metal", "cpu"],
            Self::Python(PythonRuntime::Mlx) => &["cpu", "metal"],
            Self::Python(PythonRuntime::Onnx) => &[
                "cpu",
                "cuda",
                "coreml",
                "webgpu",
                "openvino",
                "qnn",
                "dml",
                "vitisai",
                "nvtensorrtrtx",
            ],
            Self::Python(PythonRuntime::Litert) => &["cpu", "gpu"],
            Self::Server => &["server"],
        }
    }

    pub fn runs_on_candle(self) -> bool {
        matches!(self, Self::BuiltIn | Self::CandleTransformers)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackendName {
    pub engine: EngineKind,
    pub device: String,
}

impl BackendName {
    /// The built-in engine, on Metal where there is a real one that it can use.
    pub fn default_here() -> Self {
        let on = |device: &str| Self { engine: EngineKind::BuiltIn, device: device.to_owned() };
        let metal = on("metal");
        if !metal.is_emulated() && metal.check().is_ok() { metal } else { on("cpu") }
    }

    /// Whether this build runs it on an emulator.
    pub fn is_emulated(&self) -> bool {
        self.engine == EngineKind::BuiltIn && candle_device::is_emulated(&self.device)
    }

    /// The built-in engine on each device that this machine has.
    pub fn built_in_here() -> Vec<Self> {
        let here =
            candle_device::KINDS.into_iter().filter(|device| candle_device::check(device).is_ok());
        here.map(|device| Self { engine: EngineKind::BuiltIn, device: device.to_owned() }).collect()
    }

    pub fn parse(typed: &str) -> Result<Self> {
        let typed = typed.trim().to_lowercase();
        let (engine, device) = match typed.split_once(':') {
            Some((engine, device)) => (EngineKind::named(engine)?, device),
            None if typed == "gpu" => {
                (EngineKind::BuiltIn, if cfg!(target_os = "macos") { "metal" } else { "cuda" })
            }
            None if candle_device::KINDS.contains(&typed.as_str()) => {
                (EngineKind::BuiltIn, typed.as_str())
            }
            None => EngineKind::named(&typed).map(|engine| (engine, engine.devices()[0]))?,
        };
        ensure!(
            engine.devices().contains(&device),
            "{} has no device \"{device}\"; use one of {}",
            engine.name(),
            engine.devices().join(", ")
        );
        Ok(Self { engine, device: device.to_owned() })
    }

    /// Fails at once where the backend is missing, so that nothing is downloaded for it.
    pub fn check_available(&self) -> Result<()> {
        if let Err(cause) = self.check() {
            bail!(
                "the backend {self} is not available: {cause}. These work here: {}",
                working_backends()
            );
        }
        Ok(())
    }

    /// Another engine's GPU shows only once that engine has loaded.
    pub fn check(&self) -> Result<()> {
        let uses_candle_cpu_products =
            self.engine == EngineKind::CandleTransformers && self.device == "cpu";
        ensure!(
            !uses_candle_cpu_products || crate::engine::candle_runs_here(),
            "candle's own products need a CPU with dotprod"
        );
        if self.device == "metal" && !self.is_emulated() {
            candle_device::check_real_metal()?;
        }
        if self.engine.runs_on_candle() {
            candle_device::check(&self.device)?;
        }
        Ok(())
    }

    pub fn uses_threads(&self) -> bool {
        self.device == "cpu" && self.engine != EngineKind::Python(PythonRuntime::Mlx)
    }
}

fn working_backends() -> String {
    let devices = |engine: EngineKind| match engine {
        EngineKind::LlamaCpp if llama_cpp::find_llama_server(None).is_ok() => {
            &engine.devices()[..1]
        }
        EngineKind::Python(format) if python::Environment::runtime(format).python().is_ok() => {
            &engine.devices()[..1]
        }
        _ if engine.runs_on_candle() => engine.devices(),
        _ => &[],
    };
    let all = EngineKind::ALL.into_iter().flat_map(|engine| {
        devices(engine)
            .iter()
            .map(move |device| BackendName { engine, device: (*device).to_owned() })
    });
    all.filter(|backend| backend.check().is_ok())
        .map(|backend| backend.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

impl fmt::Display for BackendName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.engine {
            EngineKind::BuiltIn | EngineKind::Server => formatter.write_str(&self.device),
            engine => write!(formatter, "{}:{}", engine.name(), self.device),
        }
    }
}
