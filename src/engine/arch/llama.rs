//! Llama and SmolLM2. Llama 3's rope scaling comes as the tensor `rope_freqs`.

use super::Parts;
use crate::engine::blueprint::{Activation, Blueprint, Operation, Pairing};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    parts.decoder("output_norm", |layer| {
        let attention = Operation::Attention(parts.attention(layer, Pairing::Interleaved)?.into());
        Ok([parts.mixer(layer, attention), parts.feed_forward(layer, Activation::Silu)?])
    })
}
