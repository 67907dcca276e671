//! Qwen3.5: three gated delta-net layers, then one of gated attention with partial rope.
//! For text, its rope sections all hold the same position, which makes them plain rope.

use super::attention::Form;
use super::unsupported::support_only_if;
use super::{Parts, rope};
use crate::engine::blueprint::{Activation, Blueprint, DeltaNet, Operation, Pairing};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let interval = parts.keys.count("full_attention_interval")?.unwrap_or(4);
    parts.decoder("output_norm", |layer| {
        let operation = if parts.keys.layer_flag("attention.recurrent_layers", layer, interval)? {
            Operation::DeltaNet(delta_net(parts, layer)?.into())
        } else {
            let heads = parts.heads(layer, "attention.key_length")?;
            let form = Form { norms_heads: true, is_gated: true, ..Form::default() };
            let rope = rope::of_model(parts, Pairing::Halves, heads)?;
            Operation::Attention(parts.attention_of(layer, heads, rope, form).into())
        };
        Ok([
            parts.mixer(layer, operation),
            parts.feed_forward_after("post_attention_norm", layer, Activation::Silu)?,
        ])
    })
}

fn delta_net(parts: &Parts, layer: usize) -> Result<DeltaNet> {
    let size = parts.keys.size("ssm.state_size")?;
    let taps = parts.keys.size("ssm.conv_kernel")?;
    let key_heads = parts.keys.size("ssm.group_count")?;
    let value_heads = parts.keys.size("ssm.time_step_rank")?;
    support_only_if!(
        size.is_multiple_of(32) && size <= 256 && taps >= 2,
        "an ssm.state_size of {size} with an ssm.conv_kernel of {taps}"
    );
    let values = value_heads * size;
    let signals = (2 * key_heads + value_heads) * size;
    let weight = |name: &str, dims: &[usize]| parts.weight(&format!("blk.{layer}.{name}"), dims);
    let kernel_dims = [taps, signals];
    let [signals, gate] =
        parts.linears(layer, "attn_qkv_gate", [("attn_qkv", signals), ("attn_gate", values)]);
    let apart = [("ssm_beta", value_heads), ("ssm_alpha", value_heads)];
    let [beta, alpha] = parts.linears(layer, "ssm_beta_alpha", apart);
    // Ollama leaves `.bias` out of this tensor's name.
    let is_bare = parts.has(&format!("blk.{layer}.ssm_dt"));
    Ok(DeltaNet {
        signals,
        gate,
        beta,
        alpha,
        kernel: weight("ssm_conv1d.weight", &kernel_dims),
        step_biases: weight(if is_bare { "ssm_dt" } else { "ssm_dt.bias" }, &[value_heads]),
        rates: weight("ssm_a", &[value_heads]),
        norm: parts.norm_named(&format!("blk.{layer}.ssm_norm"), size),
        output: parts.linear(layer, "ssm_out", values, parts.width),
        key_heads,
        value_heads,
        size,
    })
}
