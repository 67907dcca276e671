//! What a prompt's pictures cost.

use super::Run;
use crate::stats::Summary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Statistics over the runs that had pictures.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageCost {
    /// The tokens that the pictures added to the prompt, including the marks around them.
    pub tokens: Summary,
    /// The time to encode the pictures. With `prefill_ms` it adds up to the time to the first
    /// token. Both are null where the engine does not report it.
    pub encode_ms: Option<Summary>,
    /// The rest of the time to the first token: unpacking and scaling the pictures, and the prefill
    /// of the whole prompt.
    pub prefill_ms: Option<Summary>,
}

impl ImageCost {
    pub fn of(runs: &[Run]) -> Option<Self> {
        let summary = |figure: fn(&Run) -> Option<f64>| {
            Summary::of(&runs.iter().filter_map(figure).collect::<Vec<_>>())
        };
        Some(Self {
            tokens: summary(|run| Some(run.image_tokens? as f64))?,
            encode_ms: summary(|run| run.encode_ms),
            prefill_ms: summary(|run| {
                let first_ms = run.ttft_ms.or_else(|| run.reply.as_ref()?.first_text_ms)?;
                Some(first_ms - run.encode_ms?)
            }),
        })
    }
}
