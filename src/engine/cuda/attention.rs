//! Attention over an f16 cache.

use super::driver::{Driver, Operand, Product};
use crate::engine::blueprint::{Heads, Pairing};
use crate::engine::gpu::{Address, AttentionLayer, Grid, Needs, Pass, padded_slots};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use half::f16;

/// Tensor cores want rows of a multiple of this many halves.
const ALIGNMENT: usize = 8;
/// A prompt's scores are worked out for so many tokens at a time that they stay within this.
const SCORE_VALUES: usize = 16 << 20;
/// Blocks that share one head's keys. A warp joins them, a lane for each.
const MOST_SPLITS: usize = 32;

/// `Rotation` of attention.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rotation {
    query_norm: Address,
    key_norm: Address,
    cos_sin: [Address; 2],
    pairs: u32,
    is_interleaved: u32,
    has_keys: u32,
    norms_values: u32,
    epsilon: f32,
    scale: f32,
    temperature_strength: f32,
    temperature_period: u32,
}

impl Rotation {
    fn of(layer: &AttentionLayer) -> Self {
        let plan = &layer.plan;
        Self {
            query_norm: layer.query_norm,
            key_norm: layer.key_norm,
            cos_sin: layer.cos_sin,
            pairs: plan.rope.size as u32 / 2,
            is_interleaved: u32::from(plan.rope.pairing == Pairing::Interleaved),
            has_keys: u32::from(plan.keys_values.is_some()),
            norms_values: u32::from(layer.norms_values),
            epsilon: layer.epsilon,
            scale: plan.scale,
            temperature_strength: plan.temperature.strength,
            temperature_period: plan.temperature.period as u32,
        }
    }
}

pub struct AttentionScratch {
    /// A prompt's scores in f32, or a single token's partial results.
    scores: Address,
    /// The scores as weights, in f16.
    score_halves: Address,
    score_values: usize,
    /// A counter for each head.
    finished: Address,
}

impl AttentionScratch {
    pub fn new(driver: &Driver, needs: &Needs) -> Result<Self> {
        let values_for = |heads: &Heads| {
            let per_token = heads.query * padded_slots(needs.layout);
            let scores = (per_token * needs.layout.chunk_tokens()).min(SCORE_VALUES.max(per_token));
            scores.max(heads.query * MOST_SPLITS * (heads.size + 2))
        };
        let score_values = needs.heads.iter().map(values_for).max().unwrap_or(0);
        let most_heads = needs.heads.iter().map(|heads| heads.query).max().unwrap_or(0);
        Ok(Self {
            scores: driver.zeros::<f32>(score_values)?,
            score_halves: driver.zeros::<f16>(score_values)?,
            score_values,
            finished: driver.zeros::<u32>(most_heads)?,
        })
    }
}

pub struct Attention<'a> {
    pub driver: &'a Driver,
    pub layer: &'a AttentionLayer,
    pub own: &'a AttentionScratch,
    /// Room for a prompt's queries in f16.
    pub queries: Address,
}

impl Attention<'_> {
    pub fn decode<G>(&self, pass: &Pass<G>) -> Result<()> {
        let (layer, scratch, heads) = (self.layer, pass.scratch, self.layer.plan.heads);
        let splits = (3 * self.driver.multiprocessors / heads.query).clamp(1, MOST_SPLITS);
        self.driver.launch(
            &format!("attend_decode_{}", heads.size),
            Grid::of([heads.query, splits], 256),
            &[
                &layer.shape,
                &Rotation::of(layer),
                &scratch.chunk,
                &(pass.skipped as u32),
                &layer.cache[0],
                &layer.cache[1],
                &scratch.products,
                &self.own.scores,
                &self.own.finished,
                &scratch.hidden,
            ],
        )
    }

    pub fn prefill<G>(&self, pass: &Pass<G>) -> Result<()> {
        let Self { driver, layer, own, queries } = *self;
        let (scratch, heads, size) = (pass.scratch, layer.plan.heads, layer.plan.heads.size);
        driver.launch(
            "rotate_and_store",
            Grid::of([(heads.query + 2 * heads.key_value).div_ceil(4), pass.tokens], 128),
            &[
                &layer.shape,
                &Rotation::of(layer),
                &scratch.chunk,
                &scratch.products,
                &queries,
                &layer.cache[0],
                &layer.cache[1],
            ],
        )?;

        let aligned_hull = |first: usize, tokens: usize| {
            let hull = layer
                .layout
                .hull(pass.position + first..pass.position + first + tokens, layer.plan.window);
            hull.start / ALIGNMENT * ALIGNMENT..hull.end.next_multiple_of(ALIGNMENT)
        };
        let at_once = own.score_values / (heads.query * aligned_hull(0, pass.tokens).len());
        for first in (0..pass.tokens).step_by(at_once) {
            let tokens = at_once.min(pass.tokens - first);
            let (slots, rows) = (aligned_hull(first, tokens), tokens * heads.group());
            let by_head = |address, step| Operand { address, row_length: size, step: step * size };
            let cache = |address: Address| {
                by_head(address.after::<f16>(slots.start * size), layer.shape.padded_slots as usize)
            };
            let scores =
                |address| Operand { address, row_length: slots.len(), step: rows * slots.len() };
            let (start, all_rows, batch) =
                (first * heads.group() * size, pass.tokens * heads.group(), heads.key_value);
            driver.multiply(&Product {
                left: by_head(queries.after::<f16>(start), all_rows),
                right: cache(layer.cache[0]),
                right_is_by_depth: false,
                output: scores(own.scores),
                rows,
                columns: slots.len(),
                depth: size,
                batch,
            })?;
            let grid = Grid::of([(heads.query * tokens).div_ceil(8), 1], 256);
            driver.launch(
                "softmax",
                grid,
                &[
                    &layer.shape,
                    &((pass.position + first) as u32),
                    &(tokens as u32),
                    &(slots.start as u32),
                    &(slots.len() as u32),
                    &own.scores,
                    &own.score_halves,
                ],
            )?;
            driver.multiply(&Product {
                left: scores(own.score_halves),
                right: cache(layer.cache[1]),
                right_is_by_depth: true,
                output: by_head(scratch.partials.after::<f32>(start), all_rows),
                rows,
                columns: size,
                depth: slots.len(),
                batch,
            })?;
        }
        driver.launch(
            "join_heads",
            Grid::of([pass.tokens, 1], 512),
            &[&layer.shape, &scratch.partials, &scratch.products, &scratch.hidden],
        )
    }
}
