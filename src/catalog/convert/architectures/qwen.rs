//! Qwen's architectures.

use crate::catalog::convert::config::{Config, FULL, count, index};
use crate::catalog::convert::description::{Description, period_of_full_layers};
use crate::catalog::convert::form::{Names, ValueHeads};
use crate::catalog::convert::rope::Rope;
use crate::gguf::Value;
use anyhow::Result;
use serde_json::json;

fn qwen(architecture: &'static str, config: Config) -> Result<Description> {
    let config = config.with_defaults(json!({
        "max_position_embeddings": 32768,
        "max_window_layers": 28,
        "num_key_value_heads": 32,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
    }));
    let model = Description::like_llama(architecture, &config, 1e4)?;
    model.refuse_window(&config, config.optional("max_window_layers", index)?.unwrap_or(0))?;
    Ok(model)
}

pub fn qwen2(config: Config) -> Result<Description> {
    let mut model = qwen("qwen2", config)?;
    model.optional_tensors = vec!["attn_q.bias", "attn_k.bias", "attn_v.bias"];
    Ok(model)
}

pub fn qwen3(config: Config) -> Result<Description> {
    config.allow_only("attention_bias", &[json!(false)])?;
    qwen("qwen3", config.with_defaults(json!({ "head_dim": 128 })))
}

pub fn qwen35(config: Config) -> Result<Description> {
    const NAMES: Names = &[
        ("post_attention_norm", "post_attention_layernorm"),
        ("attn_qkv", "linear_attn.in_proj_qkv"),
        ("attn_gate", "linear_attn.in_proj_z"),
        ("ssm_alpha", "linear_attn.in_proj_a"),
        ("ssm_beta", "linear_attn.in_proj_b"),
        ("ssm_conv1d", "linear_attn.conv1d"),
        ("ssm_dt.bias", "linear_attn.dt_bias"),
        ("ssm_a", "linear_attn.A_log"),
        ("ssm_norm", "linear_attn.norm"),
        ("ssm_out", "linear_attn.out_proj"),
    ];
    let config = config.with_defaults(json!({
        "full_attention_interval": 4,
        "head_dim": 256,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_value_head_dim": 128,
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "partial_rotary_factor": 0.25,
        "rms_norm_eps": 1e-6,
    }));
    config.allow_only("hidden_act", &[json!("silu"), json!("swish")])?;
    config.allow_only("attention_bias", &[json!(false)])?;
    let mut model = Description::new("qwen35", &config, "rms_norm_eps")?;
    let rope = Rope::of(&config, 1e4)?;
    model.set_rope(&rope)?;
    // The pairs are shared out among a picture's axes, which for text all hold one position.
    let pairs = (model.head_size as f64 * rope.share) as usize / 2;
    let sections = [pairs.div_ceil(3), (pairs + 1) / 3, pairs / 3, 0];
    model.set("rope.dimension_sections", Value::List(sections.map(Value::from).into()));

    let interval = match model.layer_types(&config, &[FULL, "linear_attention"])? {
        Some(types) => {
            period_of_full_layers(&types).ok_or_else(|| config.unsupported("layer_types"))?
        }
        None => config.required("full_attention_interval", count)?,
    };
    model.set("full_attention_interval", interval);

    let heads = ValueHeads {
        keys: config.required("linear_num_key_heads", count)?,
        values: config.required("linear_num_value_heads", count)?,
        size: config.required("linear_key_head_dim", count)?,
    };
    config.allow_only("linear_value_head_dim", &[json!(heads.size)])?;
    if !heads.values.is_multiple_of(heads.keys) {
        return Err(config.unsupported("linear_num_value_heads"));
    }
    model.set("ssm.conv_kernel", config.required("linear_conv_kernel_dim", count)?);
    model.set("ssm.state_size", heads.size);
    model.set("ssm.group_count", heads.keys);
    model.set("ssm.time_step_rank", heads.values);
    model.set("ssm.inner_size", heads.values * heads.size);
    model.form.names = NAMES;
    model.form.stores_norms_minus_one = true;
    model.form.value_heads = Some(heads);
    Ok(model)
}
