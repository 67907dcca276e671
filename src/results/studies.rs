//! What is measured beyond time to first token and decode rate.

use crate::protocol::EnergyScope;
use crate::stats::Summary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How near decoding comes to the limit that memory sets.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Roofline {
    /// The bytes that one decode step reads: the weights, and the KV cache at the middle of the
    /// reply.
    pub bytes_per_token: u64,
    /// The memory traffic at the median decode rate.
    pub gbps: f64,
    /// The best bandwidth that the case's threads reached when they only read memory. On a GPU, the
    /// rated bandwidth of its memory, if that is known.
    pub limit_gbps: Option<f64>,
    /// `gbps` divided by `limit_gbps`.
    pub share: Option<f64>,
}

/// Decode rates from running without pause.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sustained {
    pub duration_s: f64,
    pub peak_tps: f64,
    pub settled_tps: f64,
    /// The time from which the rate stayed well below its peak. Null if it never did.
    pub throttled_at_s: Option<f64>,
}

/// A reply that ended by itself, timed as a person sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub task: String,
    pub first_text_ms: Option<f64>,
    /// The text's tokens less one, divided by the time from the first visible text to the last.
    pub visible_tps: Option<f64>,
    pub completion_ms: f64,
    /// The engine's count of the reply's tokens, including any reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<usize>,
    /// False if the reply was cut at the token limit.
    pub ended_by_itself: bool,
    /// The reply's text without any reasoning. Empty if the prompt is private.
    pub text: String,
    /// The hash of the text. If the prompt is private, the hash of the prompt and the text
    /// together.
    pub sha256: String,
    /// The text of a reply to a private prompt, which is kept only to be shown in the terminal.
    #[serde(skip)]
    pub unsaved_text: Option<String>,
    /// The model's reasoning. Left out if the model did not reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Reasoning>,
}

/// What a model thought before it answered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reasoning {
    /// The number of reasoning tokens, including the marks around the reasoning.
    pub tokens: usize,
    /// The time from the reasoning's first token to its last.
    pub duration_ms: f64,
    /// The reasoning's text. Empty if the prompt is private.
    pub text: String,
}

/// Statistics over a case's replies. A case that has these has no fixed-length figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Visible {
    pub first_text_ms: Option<Summary>,
    pub visible_tps: Option<Summary>,
    pub completion_ms: Option<Summary>,
    /// Like `reasoning_ms`, this is over all replies, with 0 for a reply without reasoning. Left
    /// out if no reply had reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<Summary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_ms: Option<Summary>,
}

/// The time from starting a new process to its first token, in parts. `launch_ms`, `load_ms`,
/// `compile_ms` and `first_prefill_ms` add up to the run's `ttft_ms`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ColdStart {
    /// The time until the process answers, with its runtime's code loaded.
    pub launch_ms: f64,
    pub load_ms: f64,
    /// The time to compile shaders or kernels. Null where the engine has no such step, or does not
    /// report it.
    pub compile_ms: Option<f64>,
    pub first_prefill_ms: f64,
    /// The TTFT of the same prompt, run once more in that process.
    pub warm_ttft_ms: f64,
    /// The share of the model's files that stayed in the page cache. Null if that could not be checked.
    pub cached_share: Option<f64>,
}

/// Statistics over a case's cold starts. In a case that has these, `ttft_ms` counts from the start of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cold {
    /// True unless the model was shown to have left the page cache. Null before the first run.
    pub file_was_warm: Option<bool>,
    pub launch_ms: Option<Summary>,
    pub load_ms: Option<Summary>,
    pub compile_ms: Option<Summary>,
    pub first_prefill_ms: Option<Summary>,
    pub warm_ttft_ms: Option<Summary>,
}

/// A case's speed relative to the reference workload: fixed work that alternated with the model, in
/// separate runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    /// The version of the reference workload and of how it alternates. Figures of different
    /// versions cannot be compared.
    pub version: u32,
    /// The relative speed in each new worker.
    pub workers: Vec<RelativeSpeed>,
}

/// A model's speed relative to the reference workload, as medians over one worker's slices of work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RelativeSpeed {
    /// The TTFT divided by the time of the reference workload's prefill slice.
    pub ttft: f64,
    /// The tokens decoded in the time of the reference workload's decode slice. Null for a single
    /// token.
    pub decode: Option<f64>,
}

/// The median energy of the runs. A reply's energy includes its prefill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Energy {
    /// What the counter covers: `cpu_package`, `process_cpu`, `gpu_board` or `gpu_cores`. Figures of different scopes do not compare.
    pub scope: EnergyScope,
    pub joules_per_reply: f64,
    pub joules_per_token: f64,
}

/// What a sustained run took from the battery. It covers the whole device, with its screen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub from_percent: f64,
    pub to_percent: f64,
    /// Null if the level moved too little to tell.
    pub percent_per_hour: Option<f64>,
    /// Null if the level moved too little to tell.
    pub replies_per_percent: Option<f64>,
}
