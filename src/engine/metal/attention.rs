//! The dispatches of attention: two for a single token, and two for a chunk.

use super::library::Library;
use super::queue::Queue;
use crate::engine::blueprint::Pairing;
use crate::engine::gpu::{Address, AttentionLayer, Grid, HeadShape, Needs, Pass};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};

/// The tile sizes of attention.metal.
const DECODE_KEYS: usize = 32;
const MOST_SPLITS: usize = 32;
const TILE_QUERIES: usize = 8;
const TILE_KEYS: usize = 64;

/// `Layer` and `Decode` mirror the structs of the same names in attention.metal.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layer {
    shape: HeadShape,
    pairs: u32,
    is_interleaved: u32,
    has_query_norm: u32,
    has_key_norm: u32,
    norms_values: u32,
    has_keys: u32,
    epsilon: f32,
    scale: f32,
    temperature_strength: f32,
    temperature_period: u32,
    position: u32,
    slot: u32,
    tokens: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Decode {
    layer: Layer,
    starts: [u32; 3],
    lengths: [u32; 3],
    splits: u32,
}

impl Layer {
    fn of<G>(layer: &AttentionLayer, pass: &Pass<G>) -> Self {
        let plan = &layer.plan;
        Self {
            shape: layer.shape,
            pairs: plan.rope.size as u32 / 2,
            is_interleaved: u32::from(plan.rope.pairing == Pairing::Interleaved),
            has_query_norm: u32::from(!layer.query_norm.is_null()),
            has_key_norm: u32::from(!layer.key_norm.is_null()),
            norms_values: u32::from(layer.norms_values),
            has_keys: u32::from(plan.keys_values.is_some()),
            epsilon: layer.epsilon,
            scale: plan.scale,
            temperature_strength: plan.temperature.strength,
            temperature_period: plan.temperature.period as u32,
            position: pass.position as u32,
            slot: layer.layout.slot(pass.position) as u32,
            tokens: pass.tokens as u32,
        }
    }
}

/// How many floats a single token's partial results take.
pub fn partial_values(needs: &Needs) -> usize {
    needs.heads.iter().map(|heads| heads.query * MOST_SPLITS * (heads.size + 2)).max().unwrap_or(0)
}

pub fn decode<G>(
    queue: &Queue,
    layer: &AttentionLayer,
    partials: Address,
    pass: &Pass<G>,
) -> Result<()> {
    let heads = layer.plan.heads;
    let scratch = pass.scratch;
    let mut cached = layer.layout.visible(pass.position, layer.plan.window);
    if layer.plan.keys_values.is_some() {
        // The token's own slot is not in the cache yet. It is the last of its range, so that range
        // is shortened.
        let own_slot = layer.layout.slot(pass.position);
        cached
            .iter_mut()
            .filter(|slots| slots.contains(&own_slot))
            .for_each(|slots| slots.end -= 1);
    }
    let keys: usize = cached.iter().map(|slots| slots.len()).sum();
    let splits = keys.div_ceil(DECODE_KEYS).clamp(1, MOST_SPLITS);
    let arguments = Decode {
        layer: Layer::of(layer, pass),
        starts: cached.each_ref().map(|slots| slots.start as u32),
        lengths: cached.each_ref().map(|slots| slots.len() as u32),
        splits: splits as u32,
    };
    let library = Library::Attention { head_size: heads.size };
    let [cos, sin] = layer.cos_sin;
    queue.dispatch(
        (library, "attend_decode"),
        Grid::of([heads.query, splits], 32),
        &[scratch.products, layer.query_norm, layer.key_norm, cos, sin],
        &[layer.cache[0], layer.cache[1], partials],
        &arguments,
    )?;
    queue.dispatch(
        (library, "join_splits"),
        Grid::of([heads.query, heads.size / 32], 32),
        &[scratch.products, partials],
        &[scratch.hidden],
        &arguments,
    )
}

pub fn prefill<G>(queue: &Queue, layer: &AttentionLayer, pass: &Pass<G>) -> Result<()> {
    let heads = layer.plan.heads;
    let scratch = pass.scratch;
    let arguments = Layer::of(layer, pass);
    let library = Library::Attention { head_size: heads.size };
    let [cos, sin] = layer.cos_sin;
    if layer.plan.keys_values.is_some() {
        queue.dispatch(
            (library, "store_keys_values"),
            Grid::of([heads.key_value, pass.tokens], 32),
            &[scratch.products, layer.key_norm, cos, sin],
            &layer.cache,
            &arguments,
        )?;
    }
    // For each query: its results, its scores, their weights, and its row of the diagonal.
    let shared_floats = TILE_QUERIES * (heads.size + 2 * TILE_KEYS + TILE_QUERIES);
    queue.dispatch(
        (library, "attend_prefill"),
        Grid::of([pass.tokens.div_ceil(TILE_QUERIES), heads.query], 128)
            .with_shared_bytes(shared_floats * size_of::<f32>()),
        &[scratch.products, layer.query_norm, cos, sin, layer.cache[0], layer.cache[1]],
        &[scratch.hidden],
        &arguments,
    )
}
