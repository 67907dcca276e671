//! What tuning a GPU's kernels takes, and what it finds.

use crate::gguf::TensorType;
use anyhow::Result;
use std::time::Duration;

/// How much a tuning may measure.
#[derive(Clone, Copy)]
#[cfg_attr(not(any(metal, feature = "cuda")), allow(dead_code, reason = "no GPU reads it here"))]
pub struct Effort {
    /// About how many bytes of the model's weights the tuner loads.
    pub sample_bytes: usize,
    pub prefill_tokens: usize,
    pub fewest_rounds: usize,
    pub most_rounds: usize,
    pub time_for_rounds: Duration,
}

impl Effort {
    /// A full tuning, over far more weights than any GPU's cache holds. With compiling, it takes
    /// about five seconds.
    pub const FULL: Self = Self {
        sample_bytes: 512 << 20,
        prefill_tokens: 256,
        fewest_rounds: 7,
        most_rounds: 100,
        time_for_rounds: Duration::from_secs(3),
    };
    /// For an emulator, whose times mean nothing. It makes every check, and is too short for any variant to win.
    pub const BRIEF: Self = Self {
        sample_bytes: 1,
        prefill_tokens: 16,
        fewest_rounds: 1,
        most_rounds: 1,
        ..Self::FULL
    };
}

/// A tuning stays valid for as long as this key and the device stay the same.
pub struct TuningKey {
    pub kernels_sha256: String,
    /// A hash of the types and sizes of the model's matrix products.
    pub shapes_sha256: String,
}

/// A tuning that is under way.
pub trait Tuner {
    /// Makes one check or one round of timings. The last step gives the outcome.
    fn step(&mut self) -> Result<Option<Tuning>>;
    /// The share of the tuning that is done, from 0 to 1.
    fn share_done(&self) -> f64;
}

pub struct Tuning {
    /// The winners, as `Engine::use_variants` takes them.
    pub variants: String,
    pub trials: Vec<Trial>,
}

/// How one variant did on the products of one type in one phase.
pub struct Trial {
    pub phase: &'static str,
    pub tensor_type: TensorType,
    pub variant: &'static str,
    /// The size of the weights that were timed, and the arithmetic on them.
    pub bytes: usize,
    pub operations: usize,
    /// Like the next field, a median over the rounds, and `None` after a failure.
    pub seconds: Option<f64>,
    pub share_of_plain_time: Option<f64>,
    pub is_chosen: bool,
    pub failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    /// Whether the variant ran and gave wrong results. Unlike a failure to run, that is always our
    /// fault.
    pub is_wrong: bool,
}
