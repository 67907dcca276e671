//! Qwen2 and Qwen2.5, whose query, key and value projections have biases.

use super::Parts;
use crate::engine::blueprint::{Activation, Blueprint, Operation, Pairing};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    parts.decoder("output_norm", |layer| {
        let attention = Operation::Attention(parts.attention(layer, Pairing::Halves)?.into());
        Ok([parts.mixer(layer, attention), parts.feed_forward(layer, Activation::Silu)?])
    })
}
