//! Liquid AI's architectures.

use crate::catalog::convert::config::{Config, FULL, SLIDING, count, index, positive};
use crate::catalog::convert::description::Description;
use crate::catalog::convert::form::Names;
use crate::catalog::convert::rope::Rope;
use crate::gguf::Value;
use anyhow::Result;
use serde_json::json;

const CONVOLUTION: &str = "conv";
/// GGUF's number for experts whose scores come from a sigmoid.
const SIGMOID_GATING: usize = 2;

const LFM2_NAMES: Names = &[
    ("token_embd_norm", "embedding_norm"),
    ("attn_norm", "operator_norm"),
    ("attn_q_norm", "self_attn.q_layernorm"),
    ("attn_k_norm", "self_attn.k_layernorm"),
    ("attn_output", "self_attn.out_proj"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.conv", "conv.conv"),
    ("shortconv.out_proj", "conv.out_proj"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_up", "feed_forward.w3"),
    ("ffn_down", "feed_forward.w2"),
    ("ffn_gate_inp", "feed_forward.gate"),
    ("exp_probs_b.bias", "feed_forward.expert_bias"),
    ("ffn_gate_exps", "feed_forward.experts.*.w1"),
    ("ffn_up_exps", "feed_forward.experts.*.w3"),
    ("ffn_down_exps", "feed_forward.experts.*.w2"),
];

const LFM3_NAMES: Names = &[
    ("output_norm", "embedding_norm"),
    ("attn_norm", "operator_norm"),
    ("attn_gate", "self_attn.gate_proj"),
    ("post_attention_norm", "post_operator_norm"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.conv", "conv.conv"),
    ("shortconv.out_proj", "conv.out_proj"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_up", "feed_forward.w3"),
    ("ffn_down", "feed_forward.w2"),
    ("post_ffw_norm", "post_ffn_norm"),
];

/// The keys that all LFM architectures share.
fn with_convolutions(
    architecture: &'static str,
    mut config: Config,
) -> Result<(Description, Config)> {
    config.rename("tie_embedding", "tie_word_embeddings");
    let config = config.with_defaults(json!({
        "conv_L_cache": 3,
        "max_position_embeddings": 128_000,
        "norm_eps": 1e-5,
        "num_key_value_heads": 8,
        "tie_word_embeddings": true,
    }));
    config.allow_only("conv_bias", &[json!(false)])?;
    let mut model = Description::new(architecture, &config, "norm_eps")?;
    model.set("shortconv.l_cache", config.required("conv_L_cache", count)?);
    Ok((model, config))
}

fn like_lfm2(architecture: &'static str, config: Config) -> Result<(Description, Config)> {
    let (mut model, config) = with_convolutions(architecture, config)?;
    model.form.names = LFM2_NAMES;
    model.set_rope(&Rope::of(&config, 1e6)?)?;
    let types = model.layer_types(&config, &[FULL, CONVOLUTION])?;
    let listed = config.list("full_attn_idxs", index)?;
    model.set_attention_layers(|layer| match (&types, &listed) {
        (Some(types), _) => types[layer] == FULL,
        (None, listed) => listed.as_ref().is_none_or(|listed| listed.contains(&layer)),
    });
    Ok((model, config))
}

pub fn lfm2(mut config: Config) -> Result<Description> {
    config.rename("block_ff_dim", "intermediate_size");
    let config = config.with_defaults(json!({
        "block_auto_adjust_ff_dim": true,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    }));
    let (mut model, config) = like_lfm2("lfm2", config)?;
    if config.flag("block_auto_adjust_ff_dim")? {
        let mut hidden = 2 * config.required("intermediate_size", count)? / 3;
        if let Some(multiplier) = config.optional("block_ffn_dim_multiplier", positive)? {
            let multiple = config.required("block_multiple_of", count)?;
            hidden = ((multiplier * hidden as f64) as u32 as usize).next_multiple_of(multiple);
        }
        model.set("feed_forward_length", hidden);
    }
    Ok(model)
}

pub fn lfm2_moe(config: Config) -> Result<Description> {
    let config = config.with_defaults(json!({
        "moe_intermediate_size": 1792,
        "num_dense_layers": 2,
        "num_experts": 32,
        "num_experts_per_tok": 4,
    }));
    config.allow_only("use_expert_bias", &[json!(true)])?;
    config.allow_only("norm_topk_prob", &[json!(true)])?;
    config.allow_only("routed_scaling_factor", &[json!(1)])?;
    let (mut model, config) = like_lfm2("lfm2moe", config)?;
    model.set("leading_dense_block_count", config.required("num_dense_layers", index)?);
    model.set("expert_count", config.required("num_experts", count)?);
    model.set("expert_used_count", config.required("num_experts_per_tok", count)?);
    model.set("expert_feed_forward_length", config.required("moe_intermediate_size", count)?);
    model.set("expert_gating_func", SIGMOID_GATING);
    Ok(model)
}

pub fn lfm3(config: Config) -> Result<Description> {
    let config = config.with_defaults(json!({
        "conv_L_cache": 7,
        "head_dim": 128,
        "num_key_value_heads": 4,
        "rope_parameters": { FULL: { "rope_type": "proportional", "partial_rotary_factor": 0.5 } },
        "sliding_window": 256,
        "use_sandwich_norm": true,
    }));
    config.allow_only("attention_bias", &[json!(false)])?;
    config.allow_only("use_attention_gate", &[json!(true)])?;
    let (mut model, config) = with_convolutions("lfm3", config)?;
    model.form.names = LFM3_NAMES;
    if config.flag("use_sandwich_norm")? {
        model.optional_tensors.push("post_attention_norm.weight");
    }
    model.set_ropes_of_layer_types(&config)?;
    let types = model.layer_types(&config, &[FULL, SLIDING, CONVOLUTION])?;
    let type_of = |layer: usize| match (&types, layer % 4) {
        (Some(types), _) => types[layer],
        (None, 2) => FULL,
        (None, 0) if layer > 0 => SLIDING,
        (None, _) => CONVOLUTION,
    };
    model.set_attention_layers(|layer| type_of(layer) != CONVOLUTION);
    model.set_by_layer("attention.sliding_window_pattern", |layer| {
        Value::Bool(type_of(layer) == SLIDING)
    });
    model.set("attention.sliding_window", config.required("sliding_window", count)?);
    Ok(model)
}
