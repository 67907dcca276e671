//! Gemma's architectures.

use crate::catalog::convert::config::{Config, FULL, SLIDING, count, index, positive};
use crate::catalog::convert::description::{Description, period_of_full_layers};
use crate::catalog::convert::form::{Form, Names};
use crate::gguf::Value;
use anyhow::Result;
use serde_json::json;

pub fn gemma3(config: Config) -> Result<Description> {
    const NAMES: Names = &[
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
    ];
    /// GGUF's readers know this one model's different scale of attention by its depth.
    const LAYERS_OF_27B: usize = 62;
    let config = config.with_defaults(json!({
        "head_dim": 256,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "max_position_embeddings": 131_072,
        "num_attention_heads": 8,
        "num_hidden_layers": 26,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": true,
        "vocab_size": 262_208,
    }));
    config.allow_only("hidden_activation", &[json!("gelu_pytorch_tanh")])?;
    config.allow_only("attention_bias", &[json!(false)])?;
    config.allow_only("attn_logit_softcapping", &[])?;
    let mut model = Description::new("gemma3", &config, "rms_norm_eps")?;
    let assumed =
        if model.layers == LAYERS_OF_27B { model.width / model.heads } else { model.head_size };
    let scale = (assumed as f64 / config.required("query_pre_attn_scalar", positive)?).sqrt();
    model.form = Form {
        names: NAMES,
        stores_norms_minus_one: true,
        query_scale: Some(scale as f32),
        ..Form::default()
    };
    if let Some(cap) = config.optional("final_logit_softcapping", positive)? {
        model.set_float("final_logit_softcapping", cap);
    }
    model.set_ropes_of_layer_types(&config)?;
    set_gemma3_window(&mut model, &config)?;
    Ok(model)
}

/// GGUF gives the layers without a window as a period.
fn set_gemma3_window(model: &mut Description, config: &Config) -> Result<()> {
    let period = match model.layer_types(config, &[FULL, SLIDING])? {
        None => config.required("sliding_window_pattern", count)?,
        Some(types) => {
            period_of_full_layers(&types).ok_or_else(|| config.unsupported("layer_types"))?
        }
    };
    if period > 1 {
        model.set("attention.sliding_window", config.required("sliding_window", count)?);
        model.set("attention.sliding_window_pattern", period);
    }
    Ok(())
}

pub fn gemma4(config: Config) -> Result<Description> {
    const NAMES: Names = &[
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
        ("inp_gate", "per_layer_input_gate"),
        ("proj", "per_layer_projection"),
        ("post_norm", "post_per_layer_input_norm"),
        ("layer_output_scale.weight", "layer_scalar"),
        ("per_layer_token_embd", "embed_tokens_per_layer"),
        ("per_layer_model_proj", "per_layer_model_projection"),
        ("per_layer_proj_norm", "per_layer_projection_norm"),
    ];
    let mut config = config.with_defaults(json!({
        "global_head_dim": 512,
        "head_dim": 256,
        "hidden_size_per_layer_input": 256,
        "max_position_embeddings": 131_072,
        "num_key_value_heads": 4,
        "rms_norm_eps": 1e-6,
        "rope_parameters": { FULL: { "rope_type": "proportional", "partial_rotary_factor": 0.25 } },
        "sliding_window": 512,
        "tie_word_embeddings": true,
    }));
    config.allow_only("hidden_activation", &[json!("gelu_pytorch_tanh")])?;
    for key in ["attention_bias", "attention_k_eq_v", "enable_moe_block"] {
        config.allow_only(key, &[json!(false)])?;
    }
    // With "vision", only the tokens of a picture look both ways.
    config.0.retain(|key, value| key != "use_bidirectional_attention" || value != "vision");
    let by_layer = config.section("per_layer_config")?;
    let mut for_all_layers = config.clone();
    for_all_layers.0.remove("per_layer_config");
    let mut model = Description::new("gemma4", &for_all_layers, "rms_norm_eps")?;
    model.form.names = NAMES;
    model.optional_tensors.push("layer_output_scale.weight");

    let layers = model.layers;
    let types = model.layer_types(&config, &[FULL, SLIDING])?;
    let slides = |layer: usize| {
        layer + 1 < layers && types.as_ref().map_or(layer % 6 != 5, |types| types[layer] == SLIDING)
    };
    model.set_by_layer("attention.sliding_window_pattern", |layer| Value::Bool(slides(layer)));
    model.set("attention.sliding_window", config.required("sliding_window", count)?);
    for key in
        ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"]
    {
        model.set(key, model.head_size);
    }
    model.head_size = match by_layer {
        Some(by_layer) => size_of_full_heads(&by_layer, layers, slides, model.head_size)
            .ok_or_else(|| config.unsupported("per_layer_config"))?,
        None => config.required("global_head_dim", count)?,
    };
    for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
        model.set(key, model.head_size);
    }
    model.set_ropes_of_layer_types(&config)?;

    let borrowing = config.optional("num_kv_shared_layers", index)?.unwrap_or(0);
    let first_borrowing = layers.saturating_sub(borrowing);
    let hidden = config.required("intermediate_size", count)?;
    let late_hidden = if config.flag("use_double_wide_mlp")? { 2 * hidden } else { hidden };
    model.set_by_layer("feed_forward_length", |layer| {
        if layer < first_borrowing { hidden } else { late_hidden }
    });
    model.set("attention.shared_kv_layers", borrowing);
    let own_keys_values =
        |layer| ["k_", "v_"].map(|start| format!("layers.{layer}.self_attn.{start}"));
    model.form.unused = (first_borrowing..layers).flat_map(own_keys_values).collect();

    model.set(
        "embedding_length_per_layer_input",
        config.required("hidden_size_per_layer_input", index)?,
    );
    if let Some(cap) = config.optional("final_logit_softcapping", positive)? {
        model.set_float("final_logit_softcapping", cap);
    }
    Ok(model)
}

/// `None` unless `by_layer` changes nothing but that size, and gives all full layers the same.
fn size_of_full_heads(
    by_layer: &Config,
    layers: usize,
    slides: impl Fn(usize) -> bool,
    usual: usize,
) -> Option<usize> {
    let mut sizes = vec![usual; layers];
    for (layer, changes) in &by_layer.0 {
        let only_one = changes.as_object().filter(|changes| changes.len() == 1)?;
        *sizes.get_mut(layer.parse::<usize>().ok()?)? = count(only_one.get("head_dim")?)?;
    }
    let full = sizes[layers - 1];
    (0..layers)
        .all(|layer| sizes[layer] == if slides(layer) { usual } else { full })
        .then_some(full)
}
