//! Gemma 4's E models. Beyond Gemma 3, each layer has an input of its own, sliding layers have
//! smaller heads, and the last layers read the caches of earlier ones.

use super::parts::{Form, Parts};
use crate::engine::blueprint::*;
use anyhow::{Context, Result, ensure};

const PERIOD: usize = 5;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let input_size = parts
        .size("embedding_length_per_layer_input")
        .context("only the Gemma 4 models with per-layer inputs (E2B, E4B) are supported; try --backend llama.cpp")?;
    let own_caches =
        parts.layers.saturating_sub(parts.count("attention.shared_kv_layers")?.unwrap_or(0));
    let decoder = parts.decoder("output_norm", |layer| {
        let then_norm = |block, name| Block { after: Some(parts.norm(layer, name)), ..block };
        let attention = Operation::Attention(attention(parts, layer, own_caches)?.into());
        let layer_input = LayerInput {
            gate: parts.linear(layer, "inp_gate", parts.width, input_size),
            output: parts.linear(layer, "proj", input_size, parts.width),
            layer,
        };
        Ok([
            then_norm(parts.mixer(layer, attention), "post_attention_norm"),
            then_norm(parts.feed_forward(layer, Activation::Gelu)?, "post_ffw_norm"),
            Block {
                before: None,
                operation: Operation::LayerInput(layer_input.into()),
                after: Some(parts.norm(layer, "post_norm")),
                scale: parts
                    .optional_weight(&format!("blk.{layer}.layer_output_scale.weight"), &[1]),
            },
        ])
    })?;

    let inputs = parts.layers * input_size;
    let layer_inputs = LayerInputs {
        table: parts.weight("per_layer_token_embd.weight", &[inputs, parts.vocabulary]),
        projection: Linear {
            weight: parts.weight("per_layer_model_proj.weight", &[parts.width, inputs]),
            bias: None,
        },
        norm: Norm {
            epsilon: parts.epsilon * parts.width as f32,
            ..parts.norm_named("per_layer_proj_norm", input_size)
        },
    };
    // Some files keep key and value weights for the layers that borrow a cache.
    let unused = |layer| ["k", "v"].map(|kind| format!("blk.{layer}.attn_{kind}"));
    Ok(Blueprint {
        embedding_scale: (parts.width as f32).sqrt(),
        layer_inputs: Some(layer_inputs),
        logit_cap: parts.float("final_logit_softcapping")?,
        spare_tensors: (own_caches..parts.layers).flat_map(unused).collect(),
        ..decoder
    })
}

fn attention(parts: &Parts, layer: usize, own_caches: usize) -> Result<Attention> {
    let slides = parts.slides(layer, PERIOD)?;
    let size_key = if slides { "attention.key_length_swa" } else { "attention.key_length" };
    let heads = parts.heads(layer, size_key)?;
    let (rope, window) = if slides {
        let base = parts.float("rope.freq_base_swa")?.unwrap_or(10_000.0);
        let rope = Rope {
            pairing: Pairing::Halves,
            size: heads.size,
            base,
            linear_scale: 1.0,
            divisors: None,
        };
        (rope, Some(parts.size("attention.sliding_window")?))
    } else {
        (parts.rope(Pairing::Halves, heads)?, None)
    };

    let mut form = Form { norms_heads: true, norms_values: true, ..Form::default() };
    if layer >= own_caches {
        let lender = own_caches.saturating_sub(1 + usize::from(slides));
        ensure!(
            own_caches >= 2
                && parts.slides(lender, PERIOD)? == slides
                && parts.heads(lender, size_key)?.key_value == heads.key_value,
            "the model's attention.shared_kv_layers leaves layer {layer} no cache to read; convert it again"
        );
        form.borrowed_cache = Some(lender);
    }
    Ok(Attention { scale: 1.0, window, ..parts.attention_of(layer, heads, rope, form) })
}
