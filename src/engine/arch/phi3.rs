//! Phi-3 and Phi-4: merged matrices, and a rope whose divisors depend on the allocated context.

use super::Parts;
use crate::engine::blueprint::{Activation, Attention, Blueprint, FeedForward, Operation, Pairing};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    // transformers applies this window, although llama.cpp does not.
    let window = parts.keys.count("attention.sliding_window")?;
    parts.decoder("output_norm", |layer| {
        let attention = Attention { window, ..parts.attention(layer, Pairing::Halves)? };
        let hidden = parts.keys.layer_count("feed_forward_length", layer)?;
        let [gate, up] = parts.linear(layer, "ffn_up", parts.width, 2 * hidden).split([hidden; 2]);
        let down = parts.linear(layer, "ffn_down", hidden, parts.width);
        let feed_forward = FeedForward { gate, up, down, activation: Activation::Silu };
        Ok([
            parts.mixer(layer, Operation::Attention(attention.into())),
            parts.block("ffn_norm", layer, Operation::FeedForward(feed_forward.into())),
        ])
    })
}
