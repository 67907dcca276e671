//! What a loaded engine can do.

use crate::engine::profile::{Spent, Step};
use crate::protocol::{Generated, RunRequest};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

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

    /// The time that loading took. Like the next two, it is `None` for a server that we did not start.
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

pub enum LoadedEngine {
    Stepped(Box<dyn Backend>),
    Streamed(Box<dyn Service>),
}
