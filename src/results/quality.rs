//! What `bench quality` measures.

use super::case_key::{marked_if_emulated, with_engine};
use super::{Case, Model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: Option<f64>,
}

/// How well a model predicts a text, and how near it stays to a reference.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quality {
    pub model: Model,
    pub backend: String,
    /// Whether this model or its reference ran on an emulated device. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    pub reference: Option<Model>,
    /// The name of the text that was predicted.
    pub text: String,
    /// How many tokens were predicted.
    pub tokens: usize,
    pub perplexity: Estimate,
    /// The KL divergence from the reference, in nats a token.
    pub kl: Option<Estimate>,
    /// The share of positions at which the model and its reference find the same token likeliest.
    pub top1_agreement: Option<Estimate>,
}

impl Quality {
    /// The backend's name for any view.
    pub fn backend_label(&self) -> String {
        marked_if_emulated(&with_engine(self.backend.clone()), self.emulated)
    }

    /// Whether this quality was measured on the weights of `case`. Emulated and real figures never
    /// share a row.
    pub fn describes(&self, case: &Case) -> bool {
        self.model.sha256.is_some()
            && self.model.sha256 == case.model.sha256
            && self.emulated == case.is_emulated()
    }
}
