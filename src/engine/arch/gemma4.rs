//! Gemma 4's E models. They differ from Gemma 3 in three ways: each layer has an input of its own,
//! sliding layers have smaller heads, and the last layers read the caches of earlier layers.

use super::attention::Form;
use super::unsupported::Unsupported;
use super::{Parts, rope};
use crate::engine::blueprint::*;
use anyhow::{Result, ensure};

const PERIOD: usize = 5;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let input_size = parts.keys.count("embedding_length_per_layer_input")?.ok_or_else(|| {
        Unsupported("Gemma 4 without the per-layer inputs of its E models".to_owned())
    })?;
    let own_caches =
        parts.layers.saturating_sub(parts.keys.count("attention.shared_kv_layers")?.unwrap_or(0));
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
        logit_cap: parts.keys.float("final_logit_softcapping")?,
        spare_tensors: (own_caches..parts.layers)
            .flat_map(unused)
            .chain(decoder.spare_tensors)
            .collect(),
        ..decoder
    })
}

fn attention(parts: &Parts, layer: usize, own_caches: usize) -> Result<Attention> {
    let slides = parts.slides(layer, PERIOD)?;
    let size_key = if slides { "attention.key_length_swa" } else { "attention.key_length" };
    let heads = parts.heads(layer, size_key)?;
    let (rope, window) = if slides {
        let rope = rope::of_sliding_layers(&parts.keys, heads)?;
        (rope, Some(parts.keys.size("attention.sliding_window")?))
    } else {
        (rope::of_model(parts, Pairing::Halves, heads)?, None)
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
