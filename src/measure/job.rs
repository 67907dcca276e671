//! A case that is ready to run.

use super::ModelFiles;
use crate::protocol::{LoadRequest, Loaded, Tuning};
use crate::results;
use crate::support::units;
use crate::tokenizer::Tokenizer;
use crate::worker::{Launch, Task, WaitPolicy, Worker};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// A case that has been checked and can be run.
#[derive(Clone, Default)]
pub struct Job {
    pub launch: Launch,
    pub load_request: LoadRequest,
    /// The files of the model, and of any drafter or projector that is loaded with it.
    pub model_files: Vec<Arc<ModelFiles>>,
    /// The case's entry in the results, with all that is known before running.
    pub record: results::Case,
    /// The prompts to run, each once in every round.
    pub tasks: Vec<Task>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// The estimated memory of the job's worker, for deciding which jobs fit in memory together.
    pub memory_bytes: u64,
    pub bytes_per_token: Option<BytesPerToken>,
    /// How to start the CPU worker whose logits this job's must resemble before it is timed.
    pub cpu_check: Option<(Launch, LoadRequest)>,
    /// The result of tuning the GPU's kernels for this job, if they were tuned.
    pub tuning: Option<Tuning>,
}

/// What one decode step reads from memory.
#[derive(Clone, Copy)]
pub struct BytesPerToken {
    pub weight_bytes: u64,
    /// The number of values read from the KV cache in a step at the middle of the reply.
    pub cache_values: usize,
}

impl Job {
    /// Starts a worker that has this job's model loaded.
    pub fn start_worker(&self, wait_policy: &WaitPolicy) -> Result<(Worker, Loaded)> {
        let started = Worker::start(&self.launch, &self.load_request, wait_policy);
        // If a file has changed, that is the likeliest cause of a failed load, so its error wins.
        self.check_files_unchanged().and(started)
    }

    pub fn check_files_unchanged(&self) -> Result<()> {
        self.model_files.iter().try_for_each(|files| files.check_unchanged())
    }
}

/// Fails if a model needs more memory than `limit_bytes`. This is checked before loading, since a
/// machine that has begun to swap may not recover.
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
