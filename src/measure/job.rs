//! A case that is ready to run.

use crate::protocol::LoadRequest;
use crate::results;
use crate::support::units;
use crate::tokenizer::Tokenizer;
use crate::worker::{Launch, Task};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// A case that has been checked and can be run.
#[derive(Clone, Default)]
pub struct Job {
    pub launch: Launch,
    pub setup: LoadRequest,
    /// All that is known before running.
    pub record: results::Case,
    /// At least one. Each is run once in every round.
    pub tasks: Vec<Task>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// An estimate, for deciding what fits in memory together.
    pub memory_bytes: u64,
    pub bytes_per_token: Option<BytesPerToken>,
    /// The worker whose logits this one's must resemble before it is timed.
    pub reference: Option<(Launch, LoadRequest)>,
}

/// What one decode step reads from memory.
#[derive(Clone, Copy)]
pub struct BytesPerToken {
    pub weight_bytes: u64,
    /// At the middle of the reply.
    pub cache_values: usize,
}

impl Job {
    /// Cases share a worker only where each can still get a memory peak of its own.
    pub fn shares_worker_with(&self, other: &Self) -> bool {
        let peak_resets = crate::device::PEAK_RESETS && !self.launch.is_remote();
        peak_resets && self.launch == other.launch && self.setup == other.setup
    }
}

/// Asked before loading, since a machine that has begun to swap may not recover.
pub fn fits(needed_bytes: u64, limit_bytes: Option<u64>) -> Result<()> {
    let Some(free_bytes) = limit_bytes else { return Ok(()) };
    ensure!(
        needed_bytes <= free_bytes,
        "the model would not fit: it needs about {} of memory, and {} is free; try a smaller model or --context, or pass --ignore-memory",
        units::bytes(needed_bytes),
        units::bytes(free_bytes)
    );
    Ok(())
}
