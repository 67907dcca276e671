//! Measuring: the timed loop, the worker on each side of its protocol, and the schedule.

pub mod agreement;
mod checks;
mod client;
pub mod conformance;
mod cooling;
pub mod duel;
mod pace;
mod process;
pub mod protocol;
pub mod quality;
pub mod record;
mod schedule;
mod serve;
mod session;
mod shipping;
mod station;
mod timed;
pub mod warnings;
mod wording;

pub use checks::fits;
pub use client::Worker;
pub use cooling::{Cooldown, Cooling};
pub use process::{Launch, catch_interrupts, interrupted, pause};
pub use schedule::{Schedule, turn_groups};
pub use serve::serve;
pub use session::{Observer, Progress, measure};
pub use station::Station;
#[cfg(test)]
pub use {checks::equal_work, client::read_answer, serve::tests::worker_on_a_fake_gpu};

use crate::backend::{RunRequest, Setup};
use crate::gguf::Tokenizer;
use crate::results::{self, Tool};
use crate::support::hash;
use std::sync::Arc;

/// A case that has been checked and can be run.
#[derive(Clone, Default)]
pub struct Job {
    pub launch: Launch,
    pub setup: Setup,
    /// All that is known before running.
    pub record: results::Case,
    /// At least one. Each is run once in every round.
    pub tasks: Vec<Task>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// An estimate, for deciding what fits in memory together.
    pub memory_bytes: u64,
    pub traffic: Option<Traffic>,
    /// The worker whose logits this one's must resemble before it is timed.
    pub reference: Option<(Launch, Setup)>,
}

/// One prompt. Without ids, the engine tokenizes it.
#[derive(Clone, Default)]
pub struct Task {
    pub name: String,
    pub request: RunRequest,
    /// Where there are no ids: the text is to be cut to this many tokens, less its closing words.
    pub fit: Option<(usize, String)>,
}

/// What one decode step reads from memory.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub weight_bytes: u64,
    /// At the middle of the reply.
    pub cache_values: usize,
}

impl Job {
    /// Cases share a worker only where each can still get a memory peak of its own.
    fn shares_worker_with(&self, other: &Self) -> bool {
        let peak_resets = crate::device::PEAK_RESETS && !self.launch.is_remote;
        peak_resets && self.launch == other.launch && self.setup == other.setup
    }
}

pub fn this_tool() -> Tool {
    Tool {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        revision: option_env!("BENCH_REVISION").map(str::to_owned),
        binary_sha256: std::env::current_exe().ok().and_then(|path| hash::sha256_file(&path).ok()),
        debug_build: cfg!(debug_assertions),
    }
}
