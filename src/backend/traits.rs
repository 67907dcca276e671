//! What a loaded engine can do.

use crate::engine::profile::{Spent, Step};
use crate::protocol::{FillCacheRequest, Generated, RunRequest};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

/// An engine that we drive token by token: a loaded model that takes token ids and gives the next
/// id.
pub trait SteppedEngine {
    /// Empties all state. Until the next reset, `masked_ids` are never picked.
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()>;

    /// Appends tokens. A device may still be working when this returns.
    fn feed(&mut self, ids: &[u32]) -> Result<()>;

    /// The greedy next token, on the host. Fails if any logit is not finite.
    fn pick(&mut self) -> Result<u32>;

    /// The next token's logits, without the mask.
    fn logits(&mut self) -> Result<Vec<f32>>;

    /// Whether [`Self::logits`] works.
    fn gives_logits(&self) -> bool {
        true
    }

    /// Makes the checks that were put off because they would have slowed the run that has just
    /// ended.
    fn check_after_run(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the engine can append several tokens at once to earlier tokens. Reusing a cache
    /// needs that.
    fn keeps_cache(&self) -> bool {
        true
    }

    /// Whether the state after `fed` tokens can be rewound to the state after the first `kept`.
    fn can_rewind(&self, _fed: usize, _kept: usize) -> bool {
        false
    }

    /// Resets the engine, feeds `ids`, and waits for the device.
    fn reset_to(&mut self, ids: &[u32], masked_ids: &[u32]) -> Result<()> {
        self.reset(masked_ids)?;
        self.feed(ids)?;
        self.pick().map(drop)
    }

    /// Fills the cache with the first `shared` ids, and returns how many ids the cache holds. If
    /// the engine could not rewind from all the ids to the shared ids, nothing is fed and the
    /// result is 0.
    fn fill_cache(&mut self, request: &FillCacheRequest) -> Result<usize> {
        let FillCacheRequest { ids, shared, mask } = request;
        if *shared < ids.len() && !self.can_rewind(ids.len(), *shared) {
            return Ok(0);
        }
        // Feeding only the shared ids gives the same state as feeding all ids and rewinding.
        self.reset_to(&ids[..*shared], mask).map(|()| *shared)
    }

    /// Saves the current state, which must be the state after `ids`. It is kept until the next
    /// reset.
    fn save_state(&mut self, _ids: &[u32]) -> Result<()> {
        bail!("this engine cannot save its state")
    }

    /// Goes back to the saved state, in a cache that does not rotate. There are no logits until
    /// more tokens are fed.
    fn restore_state(&mut self) -> Result<()> {
        bail!("this engine cannot save its state")
    }

    /// Wakes an idle device between [`Self::fill_cache`] and the clock's start. The model's state is
    /// unchanged.
    fn wake(&mut self) -> Result<()> {
        Ok(())
    }

    /// The peak GPU memory of the whole process.
    fn gpu_memory_bytes(&self) -> Option<u64> {
        None
    }

    /// The GPU memory of this engine alone, if the engine counts it.
    fn own_gpu_memory_bytes(&self) -> Option<u64> {
        None
    }

    /// Whether the engine can reuse host memory that an earlier engine brought into the process:
    /// freed parts of the heap, or a runtime that is loaded only once.
    fn reuses_host_memory(&self) -> bool {
        true
    }

    /// Whether [`Self::start_profile`] works.
    fn can_be_profiled(&self) -> bool {
        false
    }

    /// Starts timing each operation, which slows the run.
    fn start_profile(&mut self) -> Result<()> {
        bail!("this engine cannot be profiled; use the built-in one")
    }

    fn finish_profile(&mut self) -> BTreeMap<Step, Spent> {
        BTreeMap::new()
    }
}

/// An engine that runs its own decode loop, and streams a whole reply.
pub trait StreamingEngine {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated>;

    /// Fills the cache for a run that has ids and sets `reuse`.
    fn fill_cache(&mut self, _request: &FillCacheRequest) -> Result<()> {
        bail!("this engine takes text, not ids")
    }

    /// The time that loading took. Like `process_id` and `gpu_memory_bytes`, it is `None` for a
    /// server that we did not start.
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
    Stepped(Box<dyn SteppedEngine>),
    Streamed(Box<dyn StreamingEngine>),
}
