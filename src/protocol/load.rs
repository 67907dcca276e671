//! What a worker is asked to load, and what it says of itself once it has.

use super::{Capability, CodePath, DeviceName, EngineKind, LlamaRoute, NumberType};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The built-in engine's one key for `--engine-option`.
pub const SCHEDULE_KEY: &str = "schedule";

/// An engine's settings. The table `settings::SETTINGS` has a row for each field.
///
/// A request holds what is asked for, and the worker's answer what it applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The number of threads that compute. Null where the backend has no such setting.
    pub threads: Option<usize>,
    /// The cores that the threads run on: `performance`, `efficiency`, `all`, or a list such as
    /// `4-7`. Left out if the system chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<String>,
    /// The code path: `portable`, `fused`, or an instruction set.
    pub kernels: Option<CodePath>,
    /// The variants of the built-in engine's GPU kernels. Left out if the tuner chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<String>,
    /// How llama.cpp is reached: `library` or `server`. Left out for other engines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llama_route: Option<LlamaRoute>,
    /// How many layers a GPU holds.
    pub gpu_layers: Option<usize>,
    /// The type of cached keys and values.
    pub kv_type: Option<NumberType>,
    /// The type of the values between operations.
    pub activation_type: Option<NumberType>,
    /// How many tokens the cache keeps.
    pub kv_window: Option<usize>,
    /// The method of speculative decoding, as `--speculate` takes it. Left out if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculate: Option<String>,
    /// The most tokens that are drafted in one step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft_tokens: Option<usize>,
    /// Settings of the engine's own, for which bench has no flag. Left out if there are none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub engine_options: BTreeMap<String, String>,
}

/// A request to load a model, with everything that decides how it is loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoadRequest {
    /// The model's file or folder. For a server, the name by which the server knows the model.
    pub model: PathBuf,
    /// The file or folder of the model that `speculate` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafter: Option<PathBuf>,
    /// The file that turns pictures into the model's input, if a run will have any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projector: Option<PathBuf>,
    pub engine: EngineKind,
    pub device: DeviceName,
    pub context: usize,
    #[serde(flatten)]
    pub settings: Settings,
    /// The same as `activation_type`. The protocol gives workers both names.
    pub activations: Option<NumberType>,
    /// The ids that runs will mask, for an engine that can take them only while loading.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mask: Vec<u32>,
    /// The kernel variants that a tuning chose. They apply unless `settings.tuning` names others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuned_variants: Option<String>,
    /// The `llama-server` to start, or an archive that holds it.
    pub program: Option<PathBuf>,
    /// The library through which to run llama.cpp, in place of `program`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llama_library: Option<LlamaLibrary>,
    /// The address of a running server.
    pub url: Option<String>,
    /// The server's name, if the study has several servers. Each server then has its own API key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// A folder for the files that an engine keeps between loads.
    pub cache: Option<PathBuf>,
}

/// The files that let a worker run llama.cpp in its own process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LlamaLibrary {
    /// Our engine, as a shared library that is linked to the user's libllama.
    pub engine: PathBuf,
    pub plug_in_folder: PathBuf,
}

/// What an engine says of itself once loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EngineDescription {
    /// The kind of device that holds the model. The case fails if it is not the device that was
    /// asked for.
    pub device: DeviceName,
    /// The settings that the engine applied.
    #[serde(flatten, deserialize_with = "settings_with_named_error")]
    pub settings: Settings,
    #[serde(flatten)]
    pub runtime: Runtime,
    /// The model's mean bits per weight. Given only for a format whose files the harness cannot
    /// read.
    pub bits_per_weight: Option<f64>,
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub load_parts: LoadParts,
}

/// The parts of the time that `load` took which were not spent on the model's weights.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadParts {
    /// The time to load the runtime's own code, which a cold start counts as launching.
    pub import_ms: Option<f64>,
    /// The time to compile shaders or kernels.
    pub compile_ms: Option<f64>,
    /// The time to find out what to report. No app spends it, so a cold start leaves it out.
    pub probe_ms: Option<f64>,
}

/// The answer to `load`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub load_ms: Option<f64>,
    /// Capabilities that replace those in `hello`, where they depend on the engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<Capability>>,
    #[serde(flatten)]
    pub description: EngineDescription,
}

/// Whether this is the name of the GPU that macOS gives to a virtual machine.
pub fn is_virtual_gpu(name: &str) -> bool {
    name.contains("Paravirtual")
}

impl EngineDescription {
    /// Marks a virtual GPU as emulated. Our own engine does that itself, but other engines give
    /// only the GPU's name.
    pub fn mark_virtual_gpu(&mut self) {
        if self.device.is_accelerator()
            && self.runtime.device_name.as_deref().is_some_and(is_virtual_gpu)
        {
            self.runtime.emulated = true;
            self.warnings.push("the GPU is a virtual machine's, so the case is marked emulated and never ranked; measure on a real Mac".to_owned());
        }
    }
}

/// What really ran, as the worker reported it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Runtime {
    pub engine_version: Option<String>,
    pub device_name: Option<String>,
    /// An emulator or a virtual GPU stood in for the device, so times and memory say nothing of it. Left out if false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// The engine ran on a thread of the harness, so its memory was sampled. Left out if false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_process: bool,
    /// The logical cores that the setting `cores` selected on this device. Left out without that
    /// setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_cpus: Option<String>,
    /// The share of the model that a GPU holds, from 0 to 1.
    pub offloaded_share: Option<f64>,
    /// The size of the GPU's own memory, or of the share of memory that the system lets it use.
    pub device_memory_bytes: Option<u64>,
    /// The peak bandwidth of the GPU's memory, from its clock and bus width.
    pub device_memory_gbps: Option<f64>,
    /// The number of kernels that the built-in engine launches on a GPU for one decode step.
    pub launches_per_token: Option<usize>,
    /// The variants of its GPU kernels that the built-in engine ran, as `--tuning` takes them. Left out for other paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_variants: Option<String>,
    /// The vector instructions that another engine's build uses.
    pub cpu_features: Option<Vec<String>>,
    /// How many of the graph's nodes ran on each execution provider.
    pub providers: Option<BTreeMap<String, usize>>,
    /// The rules of the protocol that this engine cannot keep, a few words each.
    pub caveats: Vec<String>,
}

/// Reads the settings one at a time first, since serde's own error for a flattened field does not
/// name the field.
fn settings_with_named_error<'de, D: serde::Deserializer<'de>>(
    answer: D,
) -> Result<Settings, D::Error> {
    let fields = serde_json::Map::deserialize(answer)?;
    for (name, value) in &fields {
        Settings::deserialize(serde_json::json!({ name: value })).map_err(|error| {
            D::Error::custom(format!(
                "`{name}` must have the type that `load` gives it, or be null: {error}"
            ))
        })?;
    }
    Settings::deserialize(fields).map_err(D::Error::custom)
}
