//! A backend's name, `[engine:]device`, and whether that backend can work on this machine.

use super::{candle_device, llama_cpp, python};
use crate::catalog::PythonRuntime;
use crate::engine::Kernels;
use crate::protocol::{CodePath, DeviceName, EngineKind};
use crate::support::text;
use anyhow::{Result, bail, ensure};
use std::fmt;

impl EngineKind {
    /// Reads the part of `--backend` before the colon.
    pub fn parse(name: &str) -> Result<Self> {
        let engine = Self::from(name);
        if !matches!(engine, Self::Other(_)) {
            return Ok(engine);
        }
        let names: Vec<&str> = Self::KNOWN.iter().map(Self::name).collect();
        let candidates =
            candle_device::DEVICES.iter().map(DeviceName::name).chain(names.iter().copied());
        let hint = text::nearest(name, candidates)
            .map_or(String::new(), |near| format!(" did you mean {near}?"));
        bail!(
            "unknown backend \"{}\";{hint} --backend takes [engine:]device, with one of the engines {}. These work here: {}",
            text::excerpt(name),
            names[1..].join(", "),
            working_backends()
        )
    }

    /// The devices that the engine can run on, with the default first. llama.cpp also takes any
    /// device that its build lists.
    pub fn devices(&self) -> &'static [DeviceName] {
        use crate::protocol::DeviceName::*;
        match self {
            Self::BuiltIn | Self::CandleTransformers => candle_device::DEVICES,
            Self::LlamaCpp => &[Cpu, Metal, Cuda, Vulkan],
            Self::Mlx if cfg!(target_os = "macos") => &[Metal, Cpu],
            Self::Mlx => &[Cpu, Metal],
            Self::Onnx => {
                &[Cpu, Cuda, CoreMl, WebGpu, OpenVino, Qnn, DirectMl, VitisAi, TensorRtRtx]
            }
            Self::Litert | Self::Openvino => &[Cpu, Gpu, Npu],
            Self::Executorch => &[Cpu],
            Self::Server => &[Server],
            Self::Other(_) => &[],
        }
    }

    pub fn runs_on_candle(&self) -> bool {
        matches!(self, Self::BuiltIn | Self::CandleTransformers)
    }

    /// The engine's Python runtime, if it is driven from Python.
    pub fn python_runtime(&self) -> Option<PythonRuntime> {
        match self {
            Self::Mlx => Some(PythonRuntime::Mlx),
            Self::Onnx => Some(PythonRuntime::Onnx),
            Self::Litert => Some(PythonRuntime::Litert),
            Self::Executorch => Some(PythonRuntime::Executorch),
            Self::Openvino => Some(PythonRuntime::Openvino),
            Self::BuiltIn
            | Self::CandleTransformers
            | Self::LlamaCpp
            | Self::Server
            | Self::Other(_) => None,
        }
    }
}

/// An engine on a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BackendName {
    pub engine: EngineKind,
    pub device: DeviceName,
}

impl BackendName {
    pub fn built_in(device: DeviceName) -> Self {
        Self { engine: EngineKind::BuiltIn, device }
    }

    /// The default backend: the built-in engine on Metal if a real Metal device can be used, and
    /// otherwise on the CPU.
    pub fn default_here() -> Self {
        let metal = Self::built_in(DeviceName::Metal);
        if !metal.is_emulated() && metal.check().is_ok() {
            metal
        } else {
            Self::built_in(DeviceName::Cpu)
        }
    }

    /// Whether this is the built-in engine on an emulator or a virtual GPU.
    pub fn is_emulated(&self) -> bool {
        self.engine == EngineKind::BuiltIn
            && candle_device::kind_of(&self.device).is_ok_and(candle_device::is_emulated)
    }

    /// The built-in engine on each device that this machine has.
    pub fn built_in_here() -> Vec<Self> {
        let here =
            candle_device::DEVICES.iter().filter(|device| candle_device::check(device).is_ok());
        here.cloned().map(Self::built_in).collect()
    }

    pub fn parse(typed: &str) -> Result<Self> {
        let typed = typed.trim().to_lowercase();
        let (engine, device) = match (typed.split_once(':'), DeviceName::from(typed.as_str())) {
            (Some((engine, device)), _) => (EngineKind::parse(engine)?, device.into()),
            (None, DeviceName::Gpu) if cfg!(target_vendor = "apple") => {
                (EngineKind::BuiltIn, DeviceName::Metal)
            }
            (None, DeviceName::Gpu) => (EngineKind::BuiltIn, DeviceName::Cuda),
            (None, device) if candle_device::DEVICES.contains(&device) => {
                (EngineKind::BuiltIn, device)
            }
            (None, _) => {
                let engine = EngineKind::parse(&typed)?;
                let device = engine.devices()[0].clone();
                (engine, device)
            }
        };
        if engine == EngineKind::LlamaCpp {
            llama_cpp::devices::check_name(&device)?;
            return Ok(Self { engine, device });
        }
        let names: Vec<_> = engine.devices().iter().map(DeviceName::name).collect();
        ensure!(
            engine.devices().contains(&device),
            "{engine} has no device \"{device}\"; use one of {}",
            names.join(", ")
        );
        Ok(Self { engine, device })
    }

    /// Fails at once where the backend is missing, so that nothing is downloaded for it.
    pub fn check_available(&self) -> Result<()> {
        if let Err(cause) = self.check() {
            let wants_our_gpu = self.engine.runs_on_candle()
                && self.device.is_accelerator()
                && Self::built_in_here().iter().all(|here| !here.device.is_accelerator());
            let other_way =
                if wants_our_gpu { gpu_through_llama_cpp() + ". " } else { String::new() };
            bail!(
                "the backend {self} is not available: {cause}. {other_way}These work here: {}",
                working_backends()
            );
        }
        Ok(())
    }

    /// Fails if the backend is known not to work here. Whether another engine can use a GPU shows
    /// only once it has loaded.
    pub fn check(&self) -> Result<()> {
        let uses_candle_cpu_products =
            self.engine == EngineKind::CandleTransformers && self.device == DeviceName::Cpu;
        ensure!(
            !uses_candle_cpu_products || crate::engine::candle_runs_here(),
            "candle's own products need a CPU with dotprod"
        );
        if self.device == DeviceName::Metal && !self.is_emulated() {
            candle_device::check_real_metal()?;
        }
        if self.engine.runs_on_candle() {
            candle_device::check(&self.device)?;
        }
        Ok(())
    }

    /// The built-in engine's code paths for this device on this machine, best first.
    pub fn code_paths(&self) -> Vec<CodePath> {
        let available = candle_device::kind_of(&self.device).map(Kernels::available);
        available.into_iter().flatten().map(|kernels| kernels.name().into()).collect()
    }

    /// Fails unless the built-in engine has this code path here. The error lists the paths that it
    /// has.
    pub fn check_code_path(&self, path: &CodePath) -> Result<()> {
        Kernels::choose(Some(path.name()), candle_device::kind_of(&self.device)?).map(drop)
    }
}

/// How to measure a GPU that the built-in engine cannot use.
fn gpu_through_llama_cpp() -> String {
    match llama_cpp::installed_devices().as_deref() {
        Ok([gpu, ..]) => format!(
            "Your llama.cpp can use the {}, with --backend llama.cpp:{}",
            gpu.title,
            gpu.short_name()
        ),
        Ok([]) => "With a build of llama.cpp for your GPU, use --backend llama.cpp:gpu".to_owned(),
        Err(_) => format!(
            "For a GPU of any maker, {}, and use --backend llama.cpp:gpu",
            llama_cpp::HOW_TO_INSTALL
        ),
    }
}

fn working_backends() -> String {
    let devices = |engine: &EngineKind| {
        let is_installed = match engine.python_runtime() {
            Some(runtime) => python::Environment::runtime(runtime).python().is_ok(),
            None => *engine == EngineKind::LlamaCpp && llama_cpp::find_llama_server(None).is_ok(),
        };
        if engine.runs_on_candle() {
            engine.devices()
        } else {
            &engine.devices()[..usize::from(is_installed)]
        }
    };
    let all = EngineKind::KNOWN.iter().flat_map(|engine| {
        devices(engine)
            .iter()
            .map(|device| BackendName { engine: engine.clone(), device: device.clone() })
    });
    let working: Vec<_> =
        all.filter(|backend| backend.check().is_ok()).map(|backend| backend.to_string()).collect();
    working.join(", ")
}

impl fmt::Display for BackendName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.engine {
            EngineKind::BuiltIn | EngineKind::Server => write!(formatter, "{}", self.device),
            engine => write!(formatter, "{engine}:{}", self.device),
        }
    }
}
