//! LFM2 and LFM2.5, where most layers have a gated short convolution in place of attention.

use super::Parts;
use crate::engine::blueprint::{Activation, Attention, Block, Blueprint, Operation, ShortConv};
use anyhow::{Result, ensure};

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    with_feed_forward(parts, |layer| parts.feed_forward(layer, Activation::Silu))
}

pub fn with_feed_forward(
    parts: &Parts,
    feed_forward: impl Fn(usize) -> Result<Block>,
) -> Result<Blueprint> {
    let window = parts.keys.count("attention.sliding_window")?;
    // Ollama gives the final norm the name that it has in other architectures.
    let is_ollamas = parts.has("output_norm.weight");
    parts.decoder(if is_ollamas { "output_norm" } else { "token_embd_norm" }, |layer| {
        let operation = match parts.keys.layer_count("attention.head_count_kv", layer)? {
            0 => Operation::ShortConv(short_conv(parts, layer)?.into()),
            _ => {
                Operation::Attention(Attention { window, ..parts.normed_attention(layer)? }.into())
            }
        };
        Ok([parts.mixer(layer, operation), feed_forward(layer)?])
    })
}

pub fn short_conv(parts: &Parts, layer: usize) -> Result<ShortConv> {
    let width = parts.width;
    let taps = parts.keys.layer_count("shortconv.l_cache", layer)?;
    ensure!(taps >= 2, "the model's shortconv.l_cache of {taps} is impossible; convert it again");
    Ok(ShortConv {
        input: parts.linear(layer, "shortconv.in_proj", width, 3 * width),
        kernel: parts.weight(&format!("blk.{layer}.shortconv.conv.weight"), &[taps, width]),
        output: parts.linear(layer, "shortconv.out_proj", width, width),
    })
}
