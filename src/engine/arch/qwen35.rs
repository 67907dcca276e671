//! Qwen3.5: three gated delta-net layers, then one of gated attention with partial rope.
//! For text, its rope sections all hold the same position, which makes them plain rope.

use super::parts::{Form, Parts};
use crate::engine::blueprint::{Activation, Blueprint, DeltaNet, Operation, Pairing};
use anyhow::{Result, ensure};

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let interval = parts.count("full_attention_interval")?.unwrap_or(4);
    parts.decoder("output_norm", |layer| {
        let operation = if (layer + 1).is_multiple_of(interval) {
            let heads = parts.heads(layer, "attention.key_length")?;
            let form = Form { norms_heads: true, is_gated: true, ..Form::default() };
            Operation::Attention(
                parts.attention_of(layer, heads, parts.rope(Pairing::Halves, heads)?, form).into(),
            )
        } else {
            Operation::DeltaNet(delta_net(parts, layer)?.into())
        };
        Ok([
            parts.mixer(layer, operation),
            parts.feed_forward_after("post_attention_norm", layer, Activation::Silu)?,
        ])
    })
}

fn delta_net(parts: &Parts, layer: usize) -> Result<DeltaNet> {
    let (size, taps) = (parts.size("ssm.state_size")?, parts.size("ssm.conv_kernel")?);
    let (key_heads, value_heads) =
        (parts.size("ssm.group_count")?, parts.size("ssm.time_step_rank")?);
    ensure!(
        size.is_multiple_of(32) && size <= 256 && taps >= 2,
        "an ssm.state_size of {size} with an ssm.conv_kernel of {taps} is not supported; try --backend llama.cpp"
    );
    let (values, signals) = (value_heads * size, (2 * key_heads + value_heads) * size);
    let weight = |name: &str, dims: &[usize]| parts.weight(&format!("blk.{layer}.{name}"), dims);
    Ok(DeltaNet {
        signals: parts.linear(layer, "attn_qkv", parts.width, signals),
        gate: parts.linear(layer, "attn_gate", parts.width, values),
        beta: parts.linear(layer, "ssm_beta", parts.width, value_heads),
        alpha: parts.linear(layer, "ssm_alpha", parts.width, value_heads),
        kernel: weight("ssm_conv1d.weight", &[taps, signals]),
        step_biases: weight("ssm_dt.bias", &[value_heads]),
        rates: weight("ssm_a", &[value_heads]),
        norm: parts.norm_named(&format!("blk.{layer}.ssm_norm"), size),
        output: parts.linear(layer, "ssm_out", values, parts.width),
        key_heads,
        value_heads,
        size,
    })
}
