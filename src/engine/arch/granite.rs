//! Granite: Llama with constant scales on the embedding, on each block's update, on the attention
//! scores and on the logits.

use super::Parts;
use crate::engine::blueprint::{Activation, Blueprint, Operation, Pairing, Rope};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    with_mixer(parts, |layer| attention(parts, layer))
}

pub fn attention(parts: &Parts, layer: usize) -> Result<Operation> {
    let mut attention = parts.attention(layer, Pairing::Interleaved)?;
    attention.scale = parts.keys.float("attention.scale")?.unwrap_or(attention.scale);
    // Granite's converter uses this key to say whether the model has position embeddings at all.
    if parts.keys.flag("rope.scaling.finetuned")? == Some(false) {
        attention.rope = Rope::none();
    }
    Ok(Operation::Attention(attention.into()))
}

pub fn with_mixer(parts: &Parts, mixer: impl Fn(usize) -> Result<Operation>) -> Result<Blueprint> {
    let mut decoder = parts.decoder("output_norm", |layer| {
        Ok([parts.mixer(layer, mixer(layer)?), parts.feed_forward(layer, Activation::Silu)?])
    })?;
    let scale = |key: &str| anyhow::Ok(parts.keys.float(key)?.unwrap_or(1.0));
    // The residual stream is kept divided by `residual_scale`, so that updates can be added without
    // scaling. Only norms read the stream, and a norm's result is unchanged if its epsilon is
    // scaled too.
    let residual_scale = scale("residual_scale")?;
    decoder.embedding_scale = scale("embedding_scale")? / residual_scale;
    let norms = decoder.blocks.iter_mut().flat_map(|block| &mut block.before);
    for norm in norms.chain([&mut decoder.output_norm]) {
        norm.epsilon /= residual_scale.powi(2);
    }
    decoder.output_norm.gain = scale("logit_scale")?.recip();
    Ok(decoder)
}
