//! Attention over an f16 cache.

use super::driver::{Address, Grid, Kernel, Operand, Product};
use super::loader::Loader;
use super::projection::{Epilogue, Input, Projection};
use super::{Operation, Pass};
use crate::engine::CacheLayout;
use crate::engine::blueprint::{self, Pairing};
use crate::engine::profile::Step;
use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use half::f16;

/// Tensor cores want rows of a multiple of this many halves.
const ALIGNMENT: usize = 8;
/// A prompt's scores are worked out for so many tokens at a time that they stay within this.
const SCORE_VALUES: usize = 16 << 20;
/// Blocks that share one head's keys. A warp joins them, a lane for each.
const MOST_SPLITS: usize = 32;

/// These two are as in attention.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heads {
    queries: u32,
    keys: u32,
    size: u32,
    query_stride: u32,
    token_stride: u32,
    slots: u32,
    padded_slots: u32,
    kept: u32,
    window: u32,
}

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
}

impl Rotation {
    fn load(plan: &blueprint::Attention, loader: &mut Loader) -> Result<Self> {
        let (gpu, own) = (loader.gpu, plan.keys_values.as_ref());
        let (query_norm, value_epsilon) =
            (loader.norm(plan.query_norm.as_ref())?, own.and_then(|own| own.value_epsilon));
        Ok(Self {
            query_norm: query_norm.weights,
            key_norm: loader.norm(own.and_then(|own| own.key_norm.as_ref()))?.weights,
            cos_sin: loader.ropes.get(
                loader.file,
                &plan.rope,
                loader.layout.context,
                |cos, sin| Ok([gpu.upload(&cos)?, gpu.upload(&sin)?]),
            )?,
            pairs: plan.rope.size as u32 / 2,
            is_interleaved: u32::from(plan.rope.pairing == Pairing::Interleaved),
            has_keys: u32::from(own.is_some()),
            norms_values: u32::from(value_epsilon.is_some()),
            // A model has one epsilon for all its norms.
            epsilon: value_epsilon.unwrap_or(query_norm.epsilon),
            scale: plan.scale,
        })
    }
}

pub struct Attention {
    inputs: Projection,
    output: Projection,
    plan: blueprint::Attention,
    heads: Heads,
    rotation: Rotation,
    cache: [Address; 2],
    layout: CacheLayout,
    attend_decode: Kernel,
}

impl Attention {
    pub fn load(plan: &blueprint::Attention, loader: &mut Loader) -> Result<Self> {
        let (gpu, layout, heads) = (loader.gpu, loader.layout, plan.heads);
        let padded_slots = layout.slots.next_multiple_of(ALIGNMENT);
        if plan.keys_values.is_some() {
            let cache = || gpu.zeros::<f16>(heads.key_value * padded_slots * heads.size);
            loader.caches.insert(plan.cache, [cache()?, cache()?]);
        }
        let per_token = heads.query * padded_slots;
        let scores = (per_token * layout.chunk_tokens()).min(SCORE_VALUES.max(per_token));
        let needs = &mut loader.needs;
        needs.score_values =
            needs.score_values.max(scores).max(heads.query * MOST_SPLITS * (heads.size + 2));
        needs.heads = needs.heads.max(heads.query);

        let inputs = loader.projection(&plan.inputs())?;
        Ok(Self {
            heads: Heads {
                queries: heads.query as u32,
                keys: heads.key_value as u32,
                size: heads.size as u32,
                query_stride: plan.query_stride() as u32,
                token_stride: inputs.rows() as u32,
                slots: layout.slots as u32,
                padded_slots: padded_slots as u32,
                kept: layout.kept as u32,
                window: plan.window.unwrap_or(layout.context) as u32,
            },
            inputs,
            output: loader.projection(&[(&plan.output, Step::AttentionOutput)])?,
            rotation: Rotation::load(plan, loader)?,
            cache: *loader.caches.get(&plan.cache).context("no layer fills this one's cache")?,
            layout,
            attend_decode: gpu.kernel(&format!("attend_decode_{}", heads.size))?,
            plan: plan.clone(),
        })
    }

    /// Leaves the queries in `scratch.halves`.
    fn rotate_and_store(&self, pass: &Pass) -> Result<()> {
        let (heads, scratch) = (self.plan.heads, pass.scratch);
        let grid = Grid::of([(heads.query + 2 * heads.key_value).div_ceil(4), pass.tokens], 128);
        pass.gpu.launch(
            pass.kernels.rotate_and_store,
            grid,
            &[
                &self.heads,
                &self.rotation,
                &scratch.pass,
                &scratch.products,
                &scratch.halves,
                &self.cache[0],
                &self.cache[1],
            ],
        )
    }

    fn attend_decode(&self, pass: &Pass) -> Result<()> {
        let (scratch, heads) = (pass.scratch, self.plan.heads.query);
        let grid =
            Grid::of([heads, (3 * pass.gpu.multiprocessors / heads).clamp(1, MOST_SPLITS)], 256);
        pass.gpu.launch(
            self.attend_decode,
            grid,
            &[
                &self.heads,
                &self.rotation,
                &scratch.pass,
                &pass.skipped,
                &self.cache[0],
                &self.cache[1],
                &scratch.products,
                &scratch.scores,
                &scratch.finished,
                &scratch.hidden,
            ],
        )
    }

    fn attend_prefill(&self, pass: &Pass) -> Result<()> {
        let (gpu, scratch, heads, size) =
            (pass.gpu, pass.scratch, self.plan.heads, self.plan.heads.size);
        let aligned_hull = |first: usize, tokens: usize| {
            let hull = self
                .layout
                .hull(pass.position + first..pass.position + first + tokens, self.plan.window);
            hull.start / ALIGNMENT * ALIGNMENT..hull.end.next_multiple_of(ALIGNMENT)
        };
        let at_once = scratch.score_values / (heads.query * aligned_hull(0, pass.tokens).len());
        for first in (0..pass.tokens).step_by(at_once) {
            let tokens = at_once.min(pass.tokens - first);
            let (slots, rows) = (aligned_hull(first, tokens), tokens * heads.group());
            let by_head = |address, step| Operand { address, row_length: size, step: step * size };
            let cache = |address: Address| {
                by_head(address.after::<f16>(slots.start * size), self.heads.padded_slots as usize)
            };
            let scores =
                |address| Operand { address, row_length: slots.len(), step: rows * slots.len() };
            let (start, all_rows, batch) =
                (first * heads.group() * size, pass.tokens * heads.group(), heads.key_value);
            gpu.multiply(&Product {
                left: by_head(scratch.halves.after::<f16>(start), all_rows),
                right: cache(self.cache[0]),
                right_is_by_depth: false,
                output: scores(scratch.scores),
                rows,
                columns: slots.len(),
                depth: size,
                batch,
            })?;
            let grid = Grid::of([(heads.query * tokens).div_ceil(8), 1], 256);
            gpu.launch(
                pass.kernels.softmax,
                grid,
                &[
                    &self.heads,
                    &(pass.position + first),
                    &tokens,
                    &slots.start,
                    &slots.len(),
                    &scratch.scores,
                    &scratch.score_halves,
                ],
            )?;
            gpu.multiply(&Product {
                left: scores(scratch.score_halves),
                right: cache(self.cache[1]),
                right_is_by_depth: true,
                output: by_head(scratch.partials.after::<f32>(start), all_rows),
                rows,
                columns: size,
                depth: slots.len(),
                batch,
            })?;
        }
        gpu.launch(
            pass.kernels.join_heads,
            Grid::of([pass.tokens, 1], 512),
            &[&self.heads, &scratch.partials, &scratch.products, &scratch.hidden],
        )
    }
}

impl Operation for Attention {
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection> {
        self.inputs.apply(input, Epilogue::Store, pass.scratch.products, pass)?;
        if pass.tokens == 1 {
            self.attend_decode(pass)?
        } else {
            self.rotate_and_store(pass)?;
            self.attend_prefill(pass)?
        }
        let last = pass.position + pass.skipped + pass.tokens - 1;
        let seen: usize =
            self.layout.visible(last, self.plan.window).iter().map(|slots| slots.len()).sum();
        pass.profiler.lap(
            Step::Attention,
            2 * self.plan.heads.key_value * self.plan.heads.size * seen * size_of::<f16>(),
        )?;
        Ok(&self.output)
    }
}
