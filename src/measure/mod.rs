//! Measuring: the timed loop, the worker on each side of its protocol, and the schedule.

mod checks;
mod client;
pub mod duel;
mod process;
pub mod protocol;
pub mod record;
mod schedule;
mod serve;
mod session;
mod timed;

pub use client::Worker;
pub use process::{Launch, catch_interrupts, interrupted, pause};
pub use schedule::{Schedule, turn_groups};
pub use serve::serve;
pub use session::{Observer, Progress, measure};

use crate::backend::Setup;
use crate::gguf::Tokenizer;
use crate::results::{self, Tool};
use crate::support::hash;
use std::rc::Rc;

/// A case that has been checked and can be run.
#[derive(Clone)]
pub struct Job {
    pub launch: Launch,
    pub setup: Setup,
    /// All that is known before running.
    pub record: results::Case,
    pub tokenizer: Option<Rc<Tokenizer>>,
    /// An estimate, for deciding what fits in memory together.
    pub memory_bytes: u64,
}

impl Job {
    /// Cases share a worker only where each can still get a memory peak of its own.
    fn shares_worker_with(&self, other: &Self) -> bool {
        crate::device::PEAK_RESETS && self.launch == other.launch && self.setup == other.setup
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
