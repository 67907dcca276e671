//! The engines, behind one trait.

mod built_in;
mod candle_device;
mod idle;
mod name;
mod stock;

pub use name::{BackendName, EngineKind};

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

/// All that decides what a worker loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: PathBuf,
    pub engine: String,
    pub device: String,
    pub context: usize,
    pub threads: Option<usize>,
    pub kernels: Option<String>,
}

/// What an engine says of itself once loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The kind of device that holds the model. Any other than the one asked for fails the case.
    pub device: String,
    #[serde(flatten)]
    pub runtime: Runtime,
    #[serde(default)]
    pub warnings: Vec<String>,
}

pub fn load(setup: &Setup) -> Result<(Box<dyn Backend>, Description)> {
    if setup.engine == idle::NAME {
        return Ok(idle::load());
    }
    match EngineKind::named(&setup.engine)? {
        EngineKind::BuiltIn => built_in::load(setup),
        EngineKind::CandleTransformers => stock::load(setup),
    }
}
