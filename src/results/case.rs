//! One model, backend, prompt and set of settings, with all that was measured of it.

use super::{
    Accuracy, Bias, Cold, Drafting, Drain, Energy, ImageCost, Output, Reasoning, Reference,
    Roofline, Run, Sustained, Visible,
};
use crate::protocol::{DeviceName, EngineKind, Profile, Runtime, Settings};
use crate::stats::{Summary, Tails, median};
use crate::workload::{Kind, Pool, Workload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    /// `bench` was stopped, or is still running. The runs so far are kept.
    #[default]
    Incomplete,
}

/// Whether a case may serve as a baseline when its folder is given as one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Acceptance {
    Passed,
    /// The case did not pass, or `bench` was stopped before the verdict. It is never a baseline.
    Rejected,
    /// The case improved or did not pass, and `--accept` made it the baseline in place of all
    /// earlier results.
    Accepted,
}

/// One model, backend, prompt and set of settings, with all that was measured of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub status: Status,
    /// Why the status is not `ok`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub model: Model,
    /// The model that drafted tokens for speculative decoding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drafter: Option<Model>,
    /// The projector that encoded the prompt's pictures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub projector: Option<Model>,
    pub backend: Backend,
    /// The work that was asked for. `prompt` says which tokens that work became for this model.
    #[serde(default)]
    pub workload: Workload,
    pub prompt: Prompt,
    /// Cases of one file that have the same number here were interleaved, run by run.
    pub turn_group: Option<usize>,
    pub load_ms: Option<f64>,
    /// Peak resident memory of the process that did the work, mapped weights included.
    pub peak_memory_bytes: Option<u64>,
    /// macOS only: the peak physical footprint, which leaves mapped files out.
    pub peak_footprint_bytes: Option<u64>,
    /// Linux and Android only: the resident memory that belongs to no file, at the fullest reading after loading or a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_memory_bytes: Option<u64>,
    /// The rest of the resident memory at that reading, which is mapped from files. The system can
    /// drop these pages and read them again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapped_memory_bytes: Option<u64>,
    /// The memory allocated on the GPU. It is never added to the peaks above.
    pub gpu_memory_bytes: Option<u64>,
    pub ttft_ms: Option<Summary>,
    pub prefill_tps: Option<Summary>,
    pub decode_tps: Option<Summary>,
    /// The time to the whole reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_ms: Option<Summary>,
    /// Where the system message is cached: the time to the first token of one request that found the cache empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_request_ms: Option<f64>,
    /// The score on the examples. Left out unless the case ran examples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<Accuracy>,
    /// The counts of speculative decoding. Left out unless the engine speculated and counted its
    /// drafts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drafting: Option<Drafting>,
    /// What the pictures cost. Left out unless the prompts had pictures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<ImageCost>,
    /// Times between neighbouring tokens, over all runs.
    pub token_gap_ms: Option<Tails>,
    /// Every measured run, in order.
    #[serde(default)]
    pub runs: Vec<Run>,
    /// What the first measured run generated.
    pub output: Option<Output>,
    pub roofline: Option<Roofline>,
    /// The energy used. Left out where the device has no energy counter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy: Option<Energy>,
    /// The battery used. Left out unless the case ran with `--duration`, and on battery throughout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sustained: Option<Sustained>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub visible: Option<Visible>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cold: Option<Cold>,
    /// Present where an imported case had no samples. Its single run then holds their mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_only: Option<MeanOnly>,
    /// What `--reference-workload` measured, for `compare`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// The outcome of judging the case against a baseline or limits while it was measured. Left out
    /// if it was not judged then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acceptance: Option<Acceptance>,
    /// Whether a GPU's logits were checked against the CPU's before timing. Null where there is no such check.
    pub verified: Option<bool>,
    /// The time of each operation, from a separate run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// The caveat of an engine that is known to compute a model wrongly. Such a case is timed, but not ranked.
pub const WRONG_OUTPUT: &str = "known to give wrong output for this model";

/// The caveat of an engine that used speculative decoding although no setting of the case asked for
/// it.
pub const SPECULATES: &str = "speculates by a setting of its own";

/// The engine of an imported case.
pub const LLAMA_BENCH: &str = "llama-bench";

/// What another tool reported about its samples, where it gave only their mean.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeanOnly {
    /// The samples' standard deviation, in tokens a second.
    pub sd_tps: Option<f64>,
}

/// Where a model's weights come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Weights {
    /// Downloaded and used unchanged.
    Published,
    /// Converted here from a published checkpoint.
    Converted,
    /// A file of the user's own.
    #[default]
    File,
    /// Random, in a real model's shapes and types.
    Synthetic,
}

impl Weights {
    pub fn name(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::Converted => "converted",
            Self::File => "file",
            Self::Synthetic => "synthetic",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Model {
    pub name: String,
    /// The model that was asked for, if a server answered with another model. `name` is then the
    /// model that answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_name: Option<String>,
    pub weights: Weights,
    pub sha256: Option<String>,
    pub bytes: Option<u64>,
    pub bits_per_weight: Option<f64>,
    pub parameters: Option<u64>,
    pub tensors: Option<usize>,
    pub architecture: Option<String>,
    /// Where the model was downloaded from, as `hf:owner/repo/file@revision`.
    pub origin: Option<String>,
}

impl Model {
    /// The name for any view, which must never hide that weights are synthetic.
    pub fn label(&self) -> String {
        match self.weights {
            Weights::Synthetic => format!("{} (synthetic)", self.name),
            _ => self.name.clone(),
        }
    }
}

/// The engine and device that ran a case, with their settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Backend {
    /// The name as `--backend` takes it.
    pub name: String,
    pub engine: EngineKind,
    /// The device, such as `cpu`, `metal` or `vulkan1`. For `llama.cpp:gpu`, the device that
    /// llama.cpp chose.
    pub device: DeviceName,
    /// The number of positions allocated for the KV cache.
    pub context: Option<usize>,
    /// Each setting as the engine reported it, or else as it was asked for.
    #[serde(flatten)]
    pub settings: Settings,
    /// The settings that were asked for.
    #[serde(default)]
    pub requested: Settings,
    /// The settings that the engine says it applied. Null if it never loaded.
    pub reported: Option<Settings>,
    /// Whether the case's worker was a debug build. Left out if false. The harness's own build is
    /// in `tool`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub debug_build: bool,
    /// How much the route to the engine, such as llama-server's HTTP, may have worsened the
    /// figures. Left out where no such cost is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bias: Option<Bias>,
    #[serde(flatten)]
    pub runtime: Runtime,
}

/// A case's prompt, as this model's tokenizer and template made it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    pub name: String,
    /// Whether it is one of the lengths of `--prompt sweep`. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_sweep: bool,
    pub tokens: usize,
    pub output_tokens: usize,
    /// The length that was aimed for, where the engine tokenizes for itself. `tokens` is then the
    /// engine's own count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_tokens: Option<usize>,
    /// Whether the chat template was applied.
    pub templated: Option<bool>,
    /// Whether raw text was asked for, and the engine applied its template all the same. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested_raw: bool,
    /// Whether the prompt has the user's own text, which is then kept out of this file, as are the
    /// replies. Left out if false.
    #[serde(default, rename = "private", skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// The prompt's token ids. Empty if the prompt is private.
    #[serde(default)]
    pub ids: Vec<u32>,
    /// The hash of the prompt's ids. Null where the engine tokenizes for itself.
    #[serde(default)]
    pub ids_sha256: Option<String>,
    /// The end-of-generation ids that could not be picked.
    #[serde(default)]
    pub masked_ids: Vec<u32>,
    /// How many of `tokens` were in the cache before the clock started, as the engine reported it.
    /// In an imported `pp` case, the cached tokens are not a part of `tokens`.
    #[serde(default)]
    pub depth: usize,
    /// The value of `--depth`. That many of `tokens` are filler, which comes before the prompt
    /// itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_depth: Option<usize>,
    /// The number of the user's turn in its conversation, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
    /// Whether the earlier turns were timed too, as `--no-reuse` asks. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_reuse: bool,
    /// Present if the case pools the same turn of several conversations. The other fields then
    /// describe the conversation of median length.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// The hash of the prompt's messages, if it has more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages_sha256: Option<String>,
    /// The `--prompt` that this prompt came from, where `name` adds something to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Prompt {
    /// Whether the harness tokenized the prompt, and not the engine.
    pub fn has_ids(&self) -> bool {
        self.ids_sha256.is_some()
    }

    /// How many runs make one round: one for each pooled conversation, or else one.
    pub fn runs_per_round(&self) -> usize {
        self.pool.as_ref().map_or(1, |pool| pool.conversations.len().max(1))
    }
}

impl Case {
    pub fn samples(&self, metric: impl Fn(&Run) -> Option<f64>) -> Vec<f64> {
        self.runs.iter().filter_map(metric).collect()
    }

    /// One value for each round, so that the values are repeats of one measurement. Where a round
    /// pools several conversations, its value is their median.
    pub fn round_samples(&self, metric: impl Fn(&Run) -> Option<f64>) -> Vec<f64> {
        let of_round = |runs: &[Run]| median(&runs.iter().filter_map(&metric).collect::<Vec<_>>());
        self.runs.chunks(self.prompt.runs_per_round()).filter_map(of_round).collect()
    }

    /// Brings the statistics up to date with the runs. A failed case has no statistics.
    pub fn summarize(&mut self) {
        let runs = if self.status == Status::Failed { &[] } else { &self.runs[..] };
        let summary = |metric: fn(&Run) -> Option<f64>| {
            Summary::of(&runs.iter().filter_map(metric).collect::<Vec<_>>())
        };
        self.ttft_ms = summary(|run| run.ttft_ms);
        self.prefill_tps = summary(|run| run.prefill_tps);
        self.decode_tps = summary(|run| run.decode_tps);
        self.reply_ms = summary(Run::reply_ms);
        let first_round = runs.iter().take(self.workload.examples().unwrap_or(0));
        self.accuracy =
            Accuracy::of(first_round.filter_map(|run| run.conversation.zip(run.answer.as_ref())));
        self.drafting = Drafting::of(runs.iter(), self.workload.output_tokens);
        self.images = ImageCost::of(runs);
        self.energy = Energy::of(runs);
        let costs =
            runs.iter().filter_map(|run| Some((run.overhead?, run.ttft_ms, run.decode_tps)));
        self.backend.bias = Bias::of(&costs.collect::<Vec<_>>());
        match self.workload.kind {
            Kind::Fixed | Kind::Sustained { .. } => {}
            Kind::Visible | Kind::Examples | Kind::FreshPrompts => {
                let of_reasoning = |figure: fn(&Reasoning) -> f64| {
                    let each = runs
                        .iter()
                        .map(|run| Some(figure(run.reply.as_ref()?.reasoning.as_ref()?)));
                    let values: Vec<f64> = each.clone().map(Option::unwrap_or_default).collect();
                    each.flatten().next().and_then(|_| Summary::of(&values))
                };
                self.visible = Some(Visible {
                    reasoning_tokens: of_reasoning(|reasoning| reasoning.tokens as f64),
                    reasoning_ms: of_reasoning(|reasoning| reasoning.duration_ms),
                    first_text_ms: summary(|run| run.reply.as_ref()?.first_text_ms),
                    visible_tps: summary(|run| run.reply.as_ref()?.visible_tps),
                    completion_ms: summary(|run| Some(run.reply.as_ref()?.completion_ms)),
                })
            }
            Kind::Cold => {
                self.cold = Some(Cold {
                    file_was_warm: self.cold.as_ref().and_then(|cold| cold.file_was_warm),
                    launch_ms: summary(|run| Some(run.cold?.launch_ms)),
                    load_ms: summary(|run| Some(run.cold?.load_ms)),
                    compile_ms: summary(|run| run.cold?.compile_ms),
                    first_prefill_ms: summary(|run| Some(run.cold?.first_prefill_ms)),
                    warm_ttft_ms: summary(|run| Some(run.cold?.warm_ttft_ms)),
                })
            }
        }
        self.token_gap_ms = Tails::of_ms(
            runs.iter().flat_map(|run| run.token_ms.windows(2)).map(|pair| pair[1] - pair[0]),
        );
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Describes how the work of `other` differs from this case's, if it does. Every ranking and
    /// verdict relies on this.
    pub fn work_difference(&self, other: &Self) -> Option<String> {
        match self.prompt.has_ids() && self.prompt.ids_sha256 == other.prompt.ids_sha256 {
            true => self.workload.given_same_ids().difference(&other.workload.given_same_ids()),
            false => self.workload.difference(&other.workload),
        }
    }

    pub fn does_work_of(&self, other: &Self) -> bool {
        self.workload == other.workload || self.work_difference(other).is_none()
    }

    /// Whether the case's figures may be compared with another case's, or with a limit.
    pub fn is_rankable(&self) -> bool {
        self.status == Status::Ok
            && !self.runs.is_empty()
            && !self.is_emulated()
            && !self.gives_wrong_output()
    }

    pub fn gives_wrong_output(&self) -> bool {
        self.backend.runtime.caveats.iter().any(|caveat| caveat == WRONG_OUTPUT)
    }

    pub fn has_warm_file(&self) -> bool {
        self.cold.as_ref().is_some_and(|cold| cold.file_was_warm == Some(true))
    }

    pub fn is_imported(&self) -> bool {
        self.backend.engine.name() == LLAMA_BENCH
    }

    pub fn is_emulated(&self) -> bool {
        self.backend.runtime.emulated
    }
}
