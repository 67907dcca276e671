//! SmolLM3: Llama, but every fourth layer has no positions. No key records that interval.

use super::Parts;
use crate::engine::blueprint::{Activation, Blueprint, Operation, Pairing, Rope};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    parts.decoder("output_norm", |layer| {
        let mut attention = parts.attention(layer, Pairing::Interleaved)?;
        if layer % 4 == 3 {
            attention.rope = Rope::none();
        }
        let attention = Operation::Attention(attention.into());
        Ok([parts.mixer(layer, attention), parts.feed_forward(layer, Activation::Silu)?])
    })
}
