//! Gemma 3: norms on both sides of each block, GELU, and five sliding-window layers in six.
//! The converter has already added Gemma's 1 to every norm weight.

use super::{Parts, rope};
use crate::engine::blueprint::{Activation, Block, Blueprint, Operation};
use anyhow::Result;

const LAYERS_OF_27B: usize = 62;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let window = parts.keys.count("attention.sliding_window")?;
    let decoder = parts.decoder("output_norm", |layer| {
        let mut attention = parts.normed_attention(layer)?;
        if window.is_some() && parts.slides(layer, 6)? {
            attention.window = window;
            attention.rope = rope::of_sliding_layers(&parts.keys, attention.heads)?;
        }
        // The 27B model scales attention differently, and no key records that.
        if parts.layers == LAYERS_OF_27B {
            attention.scale = ((parts.width / attention.heads.query) as f32).powf(-0.5);
        }
        let then_norm = |block, name| Block { after: Some(parts.norm(layer, name)), ..block };
        Ok([
            then_norm(
                parts.mixer(layer, Operation::Attention(attention.into())),
                "post_attention_norm",
            ),
            then_norm(parts.feed_forward(layer, Activation::Gelu)?, "post_ffw_norm"),
        ])
    })?;
    Ok(Blueprint {
        embedding_scale: (parts.width as f32).sqrt(),
        logit_cap: parts.keys.float("final_logit_softcapping")?,
        ..decoder
    })
}
