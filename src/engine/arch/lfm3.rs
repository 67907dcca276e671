//! LFM3: LFM2's convolution, attention with a gate for each head and a window in some layers,
//! and norms on both sides of each block.

use super::attention::Form;
use super::{Parts, lfm2, rope};
use crate::engine::blueprint::{Activation, Attention, Block, Blueprint, Operation, Pairing};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    parts.decoder("output_norm", |layer| {
        let operation = match parts.keys.layer_count("attention.head_count_kv", layer)? {
            0 => Operation::ShortConv(lfm2::short_conv(parts, layer)?.into()),
            _ => Operation::Attention(attention(parts, layer)?.into()),
        };
        let has_norms_after = parts.has(&format!("blk.{layer}.post_attention_norm.weight"));
        let then_norm = |block, name| Block {
            after: has_norms_after.then(|| parts.norm(layer, name)),
            ..block
        };
        Ok([
            then_norm(parts.mixer(layer, operation), "post_attention_norm"),
            then_norm(parts.feed_forward(layer, Activation::Silu)?, "post_ffw_norm"),
        ])
    })
}

fn attention(parts: &Parts, layer: usize) -> Result<Attention> {
    let heads = parts.heads(layer, "attention.key_length")?;
    let window = parts.keys.size("attention.sliding_window")?;
    // LFM3's files list the layers that slide. Without that list, a period of 1 means that no layer
    // slides.
    let (rope, window) = match parts.slides(layer, 1)? {
        true => (rope::of_sliding_layers(&parts.keys, heads)?, Some(window)),
        false => (rope::of_model(parts, Pairing::Halves, heads)?, None),
    };
    let attention =
        parts.attention_of(layer, heads, rope, Form { norms_heads: true, ..Form::default() });
    let head_gates = Some(parts.linear(layer, "attn_gate", parts.width, heads.query));
    Ok(Attention { window, head_gates, ..attention })
}
