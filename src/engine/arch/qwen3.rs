//! Qwen3, which normalizes each query and key head.

use super::Parts;
use crate::engine::blueprint::{Activation, Blueprint, Operation};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    parts.decoder("output_norm", |layer| {
        let attention = Operation::Attention(parts.normed_attention(layer)?.into());
        Ok([parts.mixer(layer, attention), parts.feed_forward(layer, Activation::Silu)?])
    })
}
