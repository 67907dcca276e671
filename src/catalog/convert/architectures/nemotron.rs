//! NVIDIA's Nemotron-H, without experts.

use super::mamba::{self, ATTENTION, MAMBA};
use crate::catalog::convert::config::{Config, count, positive};
use crate::catalog::convert::description::Description;
use crate::catalog::convert::form::Names;
use anyhow::Result;
use serde_json::{Value as Json, json};

const FEED_FORWARD: &str = "mlp";

const NAMES: Names = &[
    ("token_embd", "embeddings"),
    ("output_norm", "norm_f"),
    ("attn_norm", "norm"),
    ("attn_q", "mixer.q_proj"),
    ("attn_k", "mixer.k_proj"),
    ("attn_v", "mixer.v_proj"),
    ("attn_output", "mixer.o_proj"),
    ("ffn_up", "mixer.up_proj"),
    ("ffn_down", "mixer.down_proj"),
    ("ssm_in", "mixer.in_proj"),
    ("ssm_conv1d", "mixer.conv1d"),
    ("ssm_dt.bias", "mixer.dt_bias"),
    ("ssm_a", "mixer.A_log"),
    ("ssm_d", "mixer.D"),
    ("ssm_norm", "mixer.norm"),
    ("ssm_out", "mixer.out_proj"),
];

pub fn nemotron_h(mut config: Config) -> Result<Description> {
    for (own, shared) in [
        ("conv_kernel", "mamba_d_conv"),
        ("layers_block_type", "layer_types"),
        ("mamba_num_heads", "mamba_n_heads"),
        ("n_groups", "mamba_n_groups"),
        ("ssm_state_size", "mamba_d_state"),
        ("use_conv_bias", "mamba_conv_bias"),
    ] {
        config.rename(own, shared);
    }
    let of_pattern =
        config.optional("hybrid_override_pattern", Json::as_str)?.map(types_of_pattern);
    let mut config = config.with_defaults(json!({
        "head_dim": 128,
        "layer_norm_epsilon": 1e-5,
        "layer_types": of_pattern,
        "mamba_d_conv": 4,
        "mamba_d_state": 128,
        "mamba_head_dim": 64,
        "mamba_n_groups": 8,
        "mamba_n_heads": 128,
        "max_position_embeddings": 4096,
        "num_key_value_heads": 8,
    }));
    let layers = config.required("layer_types", Json::as_array)?.len();
    config.0.insert("num_hidden_layers".to_owned(), layers.into());
    for key in ["attention_bias", "mlp_bias", "use_bias"] {
        config.allow_only(key, &[json!(false)])?;
    }
    config.allow_only("mlp_hidden_act", &[json!("relu2")])?;
    config.allow_only("mamba_hidden_act", &[json!("silu")])?;
    config.allow_only("sliding_window", &[])?;

    let mut model = Description::new("nemotron_h", &config, "layer_norm_epsilon")?;
    model.form.names = NAMES;
    model.set_float(
        "attention.layer_norm_epsilon",
        config.required("layer_norm_epsilon", positive)?,
    );
    let known = [&ATTENTION[..], &MAMBA, &[FEED_FORWARD]].concat();
    let types = model.layer_types(&config, &known)?.unwrap_or_default();
    let hidden = config.required("intermediate_size", count)?;
    model.set_attention_layers(|layer| ATTENTION.contains(&types[layer]));
    model.set_by_layer("feed_forward_length", |layer| {
        if types[layer] == FEED_FORWARD { hidden } else { 0 }
    });
    let inner_size =
        config.required("mamba_n_heads", count)? * config.required("mamba_head_dim", count)?;
    mamba::set_keys(&mut model, &config, inner_size)?;
    Ok(model)
}

/// The layer types from an older config, which has one character for each layer.
fn types_of_pattern(pattern: &str) -> Vec<&'static str> {
    let type_of = |sign| match sign {
        'M' => MAMBA[0],
        '*' => ATTENTION[0],
        '-' => FEED_FORWARD,
        _ => "moe",
    };
    pattern.chars().map(type_of).collect()
}
