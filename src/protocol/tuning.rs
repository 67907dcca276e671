//! Tuning the built-in engine's kernels for a GPU.

use super::LoadRequest;
use serde::{Deserialize, Serialize};

/// What `--tuning` and a result call the kernels that no variant has replaced.
pub const PLAIN_KERNELS: &str = "plain";

/// A request to start a tuning, or to advance the tuning that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TuneRequest {
    pub load: LoadRequest,
    /// Whether to measure again even if the cache has a tuning.
    #[serde(default)]
    pub is_fresh: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum TuningProgress {
    /// The tuning is not finished, and the harness should send the same request again. `share_done`
    /// is from 0 to 1.
    UnderWay {
        share_done: f64,
    },
    Done(Tuning),
    /// The fused kernels cannot run this model here. Loading the model will give the cause.
    NothingToTune,
}

/// The result of a tuning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tuning {
    /// The fastest variants, as `--tuning` takes them.
    pub variants: String,
    /// A hash of the types and sizes of the model's matrix products. Models with the same hash can
    /// share a tuning.
    pub shapes_sha256: String,
    pub trials: Vec<VariantTrial>,
}

/// How one variant did on a model's products of one type, in one phase.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VariantTrial {
    /// `decode` or `prefill`.
    pub phase: String,
    pub tensor_type: String,
    pub variant: String,
    /// Like `share_of_plain_time`, `gbps` and `gflops`, this is a median over the rounds, and null
    /// for a variant that was left out.
    pub ms: Option<f64>,
    pub share_of_plain_time: Option<f64>,
    pub gbps: Option<f64>,
    pub gflops: Option<f64>,
    pub is_chosen: bool,
    /// Why the variant was left out.
    pub failure: Option<String>,
    /// Whether the variant was left out because its results were wrong.
    pub is_wrong: bool,
}

impl VariantTrial {
    /// The variant's name as `--tuning` takes it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.tensor_type.to_lowercase(), self.variant)
    }
}

impl Tuning {
    /// Whether each of these variants passed its check here.
    pub fn allows(&self, variants: &str) -> bool {
        let sound = self.trials.iter().filter(|trial| trial.failure.is_none());
        let names: Vec<_> = sound.map(VariantTrial::name).collect();
        variants == PLAIN_KERNELS
            || variants.split('+').all(|item| names.iter().any(|name| name == item))
    }
}
