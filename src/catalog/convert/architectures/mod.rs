//! From each architecture's config to GGUF's keys. The defaults are those of transformers.

mod gemma;
mod granite;
mod lfm;
mod llama;
mod mamba;
mod nemotron;
mod qwen;

use super::config::{Config, USE_LLAMA_CPP};
use super::description::Description;
use crate::support::text::excerpt;
use anyhow::{Context, Result};
use serde_json::Value as Json;

type Describe = fn(Config) -> Result<Description>;

/// The function that describes each architecture, by the config's `model_type`.
const ARCHITECTURES: [(&str, Describe); 19] = [
    ("gemma3", |config| gemma::gemma3(config.text_part()?)),
    ("gemma3_text", gemma::gemma3),
    ("gemma4", |config| gemma::gemma4(config.text_part()?)),
    ("gemma4_text", gemma::gemma4),
    ("granite", granite::granite),
    ("granitemoehybrid", granite::granite4),
    ("lfm2", lfm::lfm2),
    ("lfm2_moe", lfm::lfm2_moe),
    ("lfm3", lfm::lfm3),
    ("llama", llama::llama),
    ("ministral3", llama::ministral3),
    ("mistral3", llama::mistral3),
    ("nemotron_h", nemotron::nemotron_h),
    ("phi3", llama::phi3),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("qwen3_5", |config| qwen::qwen35(config.text_part()?)),
    ("qwen3_5_text", qwen::qwen35),
    ("smollm3", llama::smollm3),
];

pub fn describe(config: Config) -> Result<Description> {
    let name = config.required("model_type", Json::as_str)?;
    let (_, describe) = ARCHITECTURES.iter().find(|(known, _)| *known == name).with_context(|| {
        format!(
            "its architecture \"{}\" is not one of {}; {USE_LLAMA_CPP}, with --backend llama.cpp if the built-in engine refuses it",
            excerpt(name),
            ARCHITECTURES.map(|(known, _)| known).join(", ")
        )
    })?;
    describe(config)
}
