//! The engines, behind one trait for those that we step and another for those that stream.

mod built_in;
mod candle_device;
mod http;
mod idle;
mod llama_cpp;
mod name;
pub mod python;
mod server;
mod stock;

pub use built_in::time_metal_products;
pub use candle_device::emulator_is_on_cpu;
pub use llama_cpp::find_llama_server;
pub use name::{BackendName, EngineKind};
pub use server::check_url;

use crate::engine::profile::{Spent, Step};
use crate::results::Runtime;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A loaded model that takes token ids and gives the next one.
pub trait Backend {
    /// Empties all state. Until the next reset, `masked_ids` are never picked.
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()>;

    /// Appends tokens. A device may still be working when this returns.
    fn feed(&mut self, ids: &[u32]) -> Result<()>;

    /// The greedy next token, on the host. Fails if any logit is not finite.
    fn pick(&mut self) -> Result<u32>;

    /// The next token's logits, without the mask.
    fn logits(&mut self) -> Result<Vec<f32>>;

    fn gpu_memory_bytes(&self) -> Option<u64> {
        None
    }

    /// Starts timing each operation, which slows the whole.
    fn start_profile(&mut self) -> Result<()> {
        bail!("this engine cannot be profiled; use the built-in one")
    }

    fn finish_profile(&mut self) -> BTreeMap<Step, Spent> {
        BTreeMap::new()
    }
}

/// An engine that runs its own loop, and sends a whole reply as it goes.
pub trait Service {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated>;

    /// These three are `None` for a server that we did not start.
    fn load_ms(&self) -> Option<f64> {
        None
    }

    fn process_id(&self) -> Option<u32> {
        None
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        None
    }
}

pub enum Engine {
    Stepped(Box<dyn Backend>),
    Streamed(Box<dyn Service>),
}

/// All that decides what a worker loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// A file or a folder; for a server, the name that it knows.
    pub model: PathBuf,
    pub engine: String,
    pub device: String,
    pub context: usize,
    pub threads: Option<usize>,
    pub kernels: Option<String>,
    pub gpu_layers: Option<usize>,
    pub kv_type: Option<String>,
    pub kv_window: Option<usize>,
    pub activations: Option<String>,
    /// The `llama-server` to start.
    pub program: Option<PathBuf>,
    pub url: Option<String>,
    /// A folder for what an engine wants to keep between loads.
    pub cache: Option<PathBuf>,
}

/// What an engine says of itself once loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The kind of device that holds the model. Any other than the one asked for fails the case.
    pub device: String,
    #[serde(flatten)]
    pub runtime: Runtime,
    /// Where the harness cannot tell from the files.
    pub bits_per_weight: Option<f64>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// The prompt comes in one form or more, and the engine takes the first that it can.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRequest {
    pub ids: Vec<u32>,
    /// The whole prompt, to be tokenized as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A user's message, for the engine's own chat template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub count: usize,
    /// The ids that end a reply.
    pub mask: Vec<u32>,
    /// Those ids are not masked but end the run, `count` is a ceiling, and text is made inside the clock.
    pub visible: bool,
}

/// The answer to `run` and `step`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Generated {
    #[serde(default)]
    pub ids: Vec<u32>,
    pub token_ms: Vec<f64>,
    /// How many tokens there were, from an engine whose times may be those of chunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<usize>,
    /// The text that came at each time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pieces: Vec<String>,
    /// When a visible reply ended by itself. Null if it reached the ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_ms: Option<f64>,
    /// How many tokens the engine took in, and how many of those it did not compute.
    pub prompt_tokens: Option<usize>,
    pub cached_tokens: Option<usize>,
}

impl Generated {
    pub fn count(&self) -> usize {
        self.tokens.unwrap_or(self.token_ms.len())
    }
}

pub fn load(setup: &Setup) -> Result<(Engine, Description)> {
    let stepped = |(backend, description)| (Engine::Stepped(backend), description);
    let streamed = |(service, description)| (Engine::Streamed(service), description);
    if setup.engine == idle::NAME {
        return Ok(stepped(idle::load()));
    }
    match EngineKind::named(&setup.engine)? {
        EngineKind::BuiltIn => built_in::load(setup).map(stepped),
        EngineKind::CandleTransformers => stock::load(setup).map(stepped),
        EngineKind::LlamaCpp => llama_cpp::load(setup).map(streamed),
        EngineKind::Server => server::load(setup).map(streamed),
        EngineKind::Python(format) => bail!("{} has a worker of its own", format.name()),
    }
}

/// What each reader of a server's output makes of these bytes, arriving a few at a time.
#[cfg(test)]
pub fn read_as_every_stream(bytes: &[u8]) -> Vec<Generated> {
    let text = String::from_utf8_lossy(bytes);
    llama_cpp::log::read(&text, llama_cpp::log::find_device(&text, "cuda").map(|(name, _)| name));
    let recording = http::Recording {
        bytes: bytes.to_vec(),
        reads: (1..=bytes.len()).step_by(7).map(|end| (end, end as f64)).collect(),
    };
    let request = RunRequest { count: 3, ..RunRequest::default() };
    [
        server::read_stream(&recording, &request, str::to_owned),
        llama_cpp::read_stream(&recording, false),
    ]
    .into_iter()
    .flatten()
    .collect()
}
