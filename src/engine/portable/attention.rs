//! Attention over a cache that is allocated once and written in place.

use super::layers::{Linear, Loader, Norm, normalized};
use super::ops::{
    Unary, {self},
};
use super::pass::{Operation, Pass};
use super::views::View;
use crate::engine::CacheLayout;
use crate::engine::blueprint::{
    Heads, Pairing, Temperature, {self},
};
use crate::engine::profile::Step;
use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

pub struct Attention {
    query: Linear,
    query_norm: Option<Norm>,
    is_gated: bool,
    head_gates: Option<Linear>,
    /// The key and value projections, each with its norm. `None` in a layer that reads another
    /// layer's cache.
    own: Option<[(Linear, Option<Norm>); 2]>,
    output: Linear,
    heads: Heads,
    scale: f32,
    temperature: Temperature,
    window: Option<usize>,
    pairing: Pairing,
    /// The rope's cosines and sines, each `[context, pairs]`.
    cos_sin: (Tensor, Tensor),
    /// Keys and values, each `[key heads, slots, size]`.
    cache: [Tensor; 2],
    layout: CacheLayout,
    /// Whether Metal's fused attention kernel is used for the chunks that need no mask.
    fuses: bool,
}

impl Attention {
    pub fn load(plan: &blueprint::Attention, loader: &mut Loader) -> Result<Self> {
        let device = loader.device;
        let layout = loader.layout;
        let heads = plan.heads;
        let mut own = None;
        if let Some(plan_own) = &plan.keys_values {
            // The cache starts as ones, which unlike zeros are really written, so no run pays for
            // its page faults.
            let cache =
                || Tensor::ones((heads.key_value, layout.slots, heads.size), DType::F32, device);
            loader.caches.insert(plan.cache, [cache()?, cache()?]);
            let value_norm =
                plan_own.value_epsilon.map(|epsilon| loader.uniform_norm(heads.size, 1.0, epsilon));
            own = Some([
                (
                    loader.linear(&plan_own.key, Step::Key)?,
                    loader.optional_norm(&plan_own.key_norm)?,
                ),
                (loader.linear(&plan_own.value, Step::Value)?, value_norm.transpose()?),
            ]);
        }
        let table = |values| Tensor::from_vec(values, (layout.context, plan.rope.size / 2), device);
        Ok(Self {
            query: loader.linear(&plan.query, Step::Query)?,
            query_norm: loader.optional_norm(&plan.query_norm)?,
            is_gated: plan.is_gated,
            head_gates: plan
                .head_gates
                .as_ref()
                .map(|gates| loader.linear(gates, Step::Query))
                .transpose()?,
            own,
            output: loader.linear(&plan.output, Step::AttentionOutput)?,
            heads,
            scale: plan.scale,
            temperature: plan.temperature,
            window: plan.window,
            pairing: plan.rope.pairing,
            cos_sin: loader.ropes.get(loader.file, &plan.rope, layout.context, |cos, sin| {
                Ok((table(cos)?, table(sin)?))
            })?,
            cache: loader
                .caches
                .get(&plan.cache)
                .context("no layer fills this one's cache")?
                .clone(),
            layout,
            fuses: loader.as_metal
                && ops::FUSED_HEAD_SIZES.contains(&heads.size)
                && super::candle_metal::attention_fault(device).is_none(),
        })
    }

    /// `[tokens, heads * size]` to a view as `[heads, tokens, size]`, which is contiguous for one token.
    fn split_heads(projected: &Tensor, size: usize) -> Result<Tensor> {
        Ok(match projected.dim(0)? {
            1 => projected.reshape(((), 1, size))?,
            tokens => projected.reshape((tokens, (), size))?.transpose(0, 1)?,
        })
    }

    fn rotate(&self, heads: &Tensor, position: usize) -> Result<Tensor> {
        let (_, tokens, size) = heads.dims3()?;
        let cos = self.cos_sin.0.narrow(0, position, tokens)?;
        let sin = self.cos_sin.1.narrow(0, position, tokens)?;
        let turning = 2 * cos.dim(1)?;
        let rotated =
            ops::rope(self.pairing, &ops::contiguous(&heads.narrow(2, 0, turning)?)?, &cos, &sin)?;
        if turning == size {
            return Ok(rotated);
        }
        ops::join(&[rotated, ops::contiguous(&heads.narrow(2, turning, size - turning)?)?], 2)
    }

    /// Multiplies each token's queries by the [`Temperature`] factor of that token's position.
    fn sharpen(&self, queries: Tensor, position: usize) -> Result<Tensor> {
        let tokens = queries.dim(1)?;
        let factor = |token: usize| self.temperature.factor(position + token);
        if factor(0) == factor(tokens - 1) {
            return ops::affine(&queries, factor(0), 0.0);
        }
        let factors = (0..tokens).map(factor).collect();
        ops::multiply(&queries, &Tensor::from_vec(factors, (tokens, 1), queries.device())?)
    }

    /// Returns the attention's result, and the number of cache bytes read, which the profiler
    /// records. The queries and the result are both `[heads, tokens, size]`.
    fn attend(&self, queries: &Tensor, pass: &mut Pass) -> Result<(Tensor, usize)> {
        let (heads, tokens, size) = queries.dims3()?;
        let positions = pass.position..pass.position + tokens;
        let View { slots, mask } =
            pass.views.get(self.layout, positions, self.window, queries.device())?;
        let [keys, values] =
            self.cache.each_ref().map(|cache| cache.narrow(1, slots.start, slots.len()));
        let keys = keys?;
        let values = values?;
        let bytes = 2 * keys.elem_count() * size_of::<f32>();
        if self.fuses && mask.is_none() {
            return Ok((ops::fused_attention(queries, &keys, &values, self.scale)?, bytes));
        }
        // The query heads that share a key head become rows of one matrix product, so that keys and
        // values need not be copied for each query head.
        let queries =
            ops::affine(queries, self.scale, 0.0)?.reshape((self.heads.key_value, (), size))?;
        let mut scores = ops::matmul(&queries, &keys.t()?)?;
        if let Some(mask) = mask {
            scores =
                ops::add(&scores.reshape((heads, tokens, ()))?, &mask)?.reshape(scores.shape())?;
        }
        Ok((ops::matmul(&ops::softmax(&scores)?, &values)?.reshape((heads, tokens, size))?, bytes))
    }
}

impl Operation for Attention {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let tokens = input.dim(0)?;
        let size = self.heads.size;
        let position = pass.position;
        let stride = size * (1 + usize::from(self.is_gated));
        let queries_and_gates = Self::split_heads(&self.query.forward(input, pass)?, stride)?;
        let normalized = |heads: Tensor, norm| normalized(norm, &ops::contiguous(&heads)?);
        if let Some([(key, key_norm), (value, value_norm)]) = &self.own {
            let keys = key.forward(input, pass)?;
            let values = value.forward(input, pass)?;
            let keys =
                self.rotate(&normalized(Self::split_heads(&keys, size)?, key_norm)?, position)?;
            let slot = self.layout.slot(position);
            ops::store(&self.cache[0], &keys, slot)?;
            ops::store(
                &self.cache[1],
                &normalized(Self::split_heads(&values, size)?, value_norm)?,
                slot,
            )?;
        }
        let head_gates =
            self.head_gates.as_ref().map(|gates| gates.forward(input, pass)).transpose()?;
        let queries = normalized(queries_and_gates.narrow(2, 0, size)?, &self.query_norm)?;
        let queries = self.sharpen(self.rotate(&queries, position)?, position)?;

        let (mut mixed, bytes) = self.attend(&queries, pass)?;
        if self.is_gated {
            mixed = ops::multiply(
                &mixed,
                &ops::unary(Unary::Sigmoid, &queries_and_gates.narrow(2, size, size)?)?,
            )?;
        }
        if let Some(gates) = head_gates {
            let shares = ops::unary(Unary::Sigmoid, &gates)?;
            mixed = ops::multiply(&mixed, &Self::split_heads(&shares, 1)?)?;
        }
        if tokens > 1 {
            mixed = ops::contiguous(&mixed.transpose(0, 1)?)?;
        }
        pass.profiler.lap(Step::Attention, bytes)?;
        self.output.forward(&mixed.reshape((tokens, ()))?, pass)
    }
}
