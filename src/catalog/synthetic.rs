//! Files with a real model's shapes and tensor types, and seeded random weights.

use super::family::Layout;
use crate::engine::blueprint::Blueprint;
use crate::gguf;
use crate::gguf::{Metadata, TensorInfo, Value};
use crate::tokenizer::{TokenKind, Vocabulary};
use anyhow::{Result, ensure};
use rand::{Rng, RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::io::Write;

/// Raise this when the same layout would give another file.
pub const VERSION: u32 = 2;

const MARK_KEY: &str = "bench.synthetic";
const MAX_BYTES: u64 = 64_000_000_000;
/// Matrices are drawn from this many really quantized values, which takes seconds, not minutes.
const POOL_VALUES: usize = 1 << 16;
const LOGIT_SPREAD: f32 = 4.0;
/// The ids of the bytes from 128 on, in the stand-in vocabulary.
const NON_ASCII_IDS: std::ops::Range<usize> = 131..259;
const CHAT_TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

pub fn is_marked(metadata: &Metadata) -> bool {
    metadata.0.contains_key(MARK_KEY)
}

pub fn write(out: &mut impl Write, layout: Layout) -> Result<()> {
    ensure!(
        layout.tensor_bytes() <= MAX_BYTES,
        "the model would be over the limit of 64 GB; check the catalog's shapes"
    );
    let Layout { mut metadata, tensors, blueprint } = layout;
    metadata.set(MARK_KEY, Value::Bool(true));
    // llama.cpp looks for Phi-3's own tokens in any model with that in its name.
    let phi_3 = regex::Regex::new("(?i)(phi)-?3")?;
    let title = phi_3.replace_all(metadata.required("general.name", Value::as_text)?, "$1 3");
    metadata.set("general.name", Value::Text(format!("{title} (synthetic weights)")));
    store_stand_in_tokenizer(&mut metadata, blueprint.vocabulary());

    let is_unscaled_query_norm = |name: &str| {
        blueprint.attentions().any(|plan| {
            plan.scale == 1.0
                && plan.query_norm.as_ref().is_some_and(|norm| norm.weight.name == name)
        })
    };
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let embedding_gain = embedding_gain(&blueprint);
    let gain_of = |name: &str| match name {
        _ if name == blueprint.embedding.name => embedding_gain,
        _ if name.ends_with(".ffn_down_exps.weight") => expert_gain(&blueprint),
        _ => 1.0,
    };
    gguf::write(out, &metadata, &tensors, |tensor| {
        // Some vectors are stored as a single column, and a norm of groups as a row for each.
        let is_vector = tensor.dims[0] == 1 || tensor.name.ends_with("_norm.weight");
        let length = if is_vector { tensor.elements() } else { tensor.dims[0] };
        let gain = gain_of(&tensor.name);
        let values: Vec<f32> = match tensor.name.as_str() {
            // A reply of broken characters would stop llama-server, so their bytes are never the likeliest.
            name if name == blueprint.output.name => {
                let mut data = matrix(tensor, gain, &mut random)?;
                let row_bytes = tensor.kind.bytes_for(length);
                data.chunks_mut(row_bytes)
                    .take(NON_ASCII_IDS.end)
                    .skip(NON_ASCII_IDS.start)
                    .for_each(|row| row.fill(0));
                return Ok(data);
            }
            _ if length < tensor.elements() => return matrix(tensor, gain, &mut random),
            // Rises from 1 to 32, as Llama 3's does.
            "rope_freqs.weight" | "rope_factors_long.weight" => (0..length)
                .map(|pair| (1.0 + 124.0 * (pair as f32 / length as f32 - 0.25)).clamp(1.0, 32.0))
                .collect(),
            // Without mixed signs, a model with tied embeddings only repeats its input.
            name if name == blueprint.output_norm.weight.name => {
                let gain = gain_of(&blueprint.output.name) * blueprint.output_norm.gain;
                let size = LOGIT_SPREAD / gain;
                (0..length).map(|_| if random.random() { size } else { -size }).collect()
            }
            // Decay rates, from a short memory to a long one.
            name if name.ends_with(".ssm_a") => {
                (0..length).map(|_| -random.random_range(-4.0f32..0.0).exp()).collect()
            }
            // Where attention has no scale of its own, trained weights stand in for it.
            name if is_unscaled_query_norm(name) => (0..length)
                .map(|_| random.random_range(0.8..1.2) / (length as f32).sqrt())
                .collect(),
            // Small, so that all experts get tokens.
            name if name.ends_with(".exp_probs_b.bias") => {
                (0..length).map(|_| random.random_range(-0.03..0.03)).collect()
            }
            name if name.ends_with(".bias") => {
                (0..length).map(|_| random.random_range(-0.3..0.3)).collect()
            }
            _ => (0..length).map(|_| random.random_range(0.8..1.2)).collect(),
        };
        tensor.kind.quantize(values)
    })
}

/// Random layers that multiply three signals amplify rounding so much that sound engines disagree.
/// An embedding that keeps a share of the stream to the last layer steadies them.
fn embedding_gain(blueprint: &Blueprint) -> f32 {
    if !blueprint.is_recurrent() {
        return 1.0;
    }
    ((blueprint.width() * blueprint.blocks.len()) as f32 / 8.0).sqrt() / blueprint.embedding_scale
}

/// Random experts have nothing in common. When rounding picks another expert, later layers do so
/// too, and two correct engines drift apart. So in a deep model each expert adds less.
fn expert_gain(blueprint: &Blueprint) -> f32 {
    const BLOCKS_AT_FULL_GAIN: f32 = 6.0;
    (BLOCKS_AT_FULL_GAIN / blueprint.blocks.len() as f32).min(1.0)
}

/// Values have a spread of `gain / sqrt(row length)`. A gain of 1 keeps activations near 1.
fn matrix(tensor: &TensorInfo, gain: f32, random: &mut Xoshiro256PlusPlus) -> Result<Vec<u8>> {
    let bound = gain * (3.0 / tensor.dims[0] as f32).sqrt();
    let pool_values = tensor.elements().next_multiple_of(256).min(POOL_VALUES);
    let values = (0..pool_values).map(|_| random.random_range(-bound..bound)).collect();
    let pool = tensor.kind.quantize(values)?;
    let pieces: Vec<&[u8]> =
        pool.chunks(tensor.kind.bytes_for(tensor.kind.block_values.max(16))).collect();
    let bytes = tensor.bytes();
    let mut data = Vec::with_capacity(bytes + pieces[0].len());
    while data.len() < bytes {
        data.extend(pieces[random.next_u32() as usize % pieces.len()]);
    }
    data.truncate(bytes);
    Ok(data)
}

/// A byte-level BPE of `size` tokens: three markers, every byte, then ever longer runs of letters.
pub fn store_stand_in_tokenizer(metadata: &mut Metadata, size: usize) {
    let mut vocabulary = Vocabulary::default();
    for marker in ["<|endoftext|>", "<|im_start|>", "<|im_end|>"] {
        vocabulary.push(marker, TokenKind::Control);
    }
    let alphabet = alphabet_by_byte();
    alphabet.iter().for_each(|byte| vocabulary.push(*byte, TokenKind::Normal));

    let mut stems: std::collections::VecDeque<String> =
        [alphabet[usize::from(b' ')]].into_iter().chain('a'..='z').map(String::from).collect();
    let mut merges = Vec::new();
    while let Some(stem) = stems.pop_front() {
        for letter in ('a'..='z').take(size - vocabulary.texts.len()) {
            merges.push(Value::Text(format!("{stem} {letter}")));
            vocabulary.push(format!("{stem}{letter}"), TokenKind::Normal);
            stems.push_back(format!("{stem}{letter}"));
        }
    }
    vocabulary.store(metadata);
    metadata.set("tokenizer.ggml.merges", Value::List(merges));
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "gpt-2");
    metadata.set("tokenizer.ggml.bos_token_id", 1);
    metadata.set("tokenizer.ggml.eos_token_id", 2);
    metadata.set("tokenizer.ggml.add_bos_token", Value::Bool(false));
    metadata.set("tokenizer.chat_template", CHAT_TEMPLATE);
}

/// The character that byte-level BPE writes for each byte: itself if it is in the alphabet, else the next spare one.
fn alphabet_by_byte() -> Vec<char> {
    let alphabet = tokenizers::pre_tokenizers::byte_level::ByteLevel::alphabet();
    let mut spare = '\u{100}'..;
    (0..=u8::MAX)
        .map(char::from)
        .filter_map(|own| if alphabet.contains(&own) { Some(own) } else { spare.next() })
        .collect()
}
