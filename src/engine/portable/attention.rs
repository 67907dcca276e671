//! Attention over a cache that is allocated once and written in place.

use super::layers::{Linear, Loader, Norm};
use super::{Operation, Pass};
use crate::engine::blueprint::{self, Heads, Pairing, first_visible};
use crate::engine::profile::Step;
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::{ops, rotary_emb};

/// The head sizes for which candle's Metal `sdpa` has a single-token f32 kernel.
const FUSED_HEAD_SIZES: [usize; 5] = [32, 64, 96, 128, 256];

pub struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    head_norms: [Option<Norm>; 2],
    heads: Heads,
    scale: f32,
    window: Option<usize>,
    pairing: Pairing,
    /// Each `[context, size / 2]`.
    cos_sin: (Tensor, Tensor),
    /// Each `[key heads, context, size]`.
    keys: Tensor,
    values: Tensor,
}

impl Attention {
    pub fn load(plan: &blueprint::Attention, loader: &mut Loader) -> Result<Self> {
        let (device, context) = (loader.device, loader.context);
        let table = |values| Tensor::from_vec(values, (context, plan.rope.size / 2), device);
        // Ones are really written, unlike zeros, so no run pays for the cache's page faults.
        let cache =
            || Tensor::ones((plan.heads.key_value, context, plan.heads.size), DType::F32, device);
        Ok(Self {
            query: loader.linear(&plan.query, Step::Query)?,
            key: loader.linear(&plan.key, Step::Key)?,
            value: loader.linear(&plan.value, Step::Value)?,
            output: loader.linear(&plan.output, Step::AttentionOutput)?,
            head_norms: match &plan.head_norms {
                Some([query, key]) => [Some(loader.norm(query)?), Some(loader.norm(key)?)],
                None => [None, None],
            },
            heads: plan.heads,
            scale: plan.scale,
            window: plan.window,
            pairing: plan.rope.pairing,
            cos_sin: loader
                .ropes
                .get(loader.file, &plan.rope, context, |cos, sin| Ok((table(cos)?, table(sin)?)))?,
            keys: cache()?,
            values: cache()?,
        })
    }

    /// `[tokens, heads * size]` to `[heads, tokens, size]`, which is free for one token.
    fn split_heads(&self, projected: &Tensor) -> Result<Tensor> {
        let (tokens, width) = projected.dims2()?;
        let (heads, size) = (width / self.heads.size, self.heads.size);
        Ok(match tokens {
            1 => projected.reshape((heads, 1, size))?,
            _ => projected.reshape((tokens, heads, size))?.transpose(0, 1)?.contiguous()?,
        })
    }

    fn rotated_heads(
        &self,
        projected: &Tensor,
        norm: Option<&Norm>,
        position: usize,
    ) -> Result<Tensor> {
        let mut heads = self.split_heads(projected)?.unsqueeze(0)?;
        if let Some(norm) = norm {
            heads = norm.forward(&heads)?;
        }
        let tokens = projected.dim(0)?;
        let (cos, sin) = (
            self.cos_sin.0.narrow(0, position, tokens)?,
            self.cos_sin.1.narrow(0, position, tokens)?,
        );
        let rotated = match self.pairing {
            Pairing::Neighbours => rotary_emb::rope_i(&heads, &cos, &sin)?,
            Pairing::Halves => rotary_emb::rope(&heads, &cos, &sin)?,
        };
        Ok(rotated.squeeze(0)?)
    }

    /// Gives `[tokens, heads * size]`.
    fn attend(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        pass: &mut Pass,
    ) -> Result<Tensor> {
        let (heads, tokens, size) = queries.dims3()?;
        if tokens == 1 && queries.device().is_metal() && FUSED_HEAD_SIZES.contains(&size) {
            let (queries, keys, values) =
                (queries.unsqueeze(0)?, keys.unsqueeze(0)?, values.unsqueeze(0)?);
            return Ok(ops::sdpa(&queries, &keys, &values, None, false, self.scale, 1.0)?
                .reshape((1, heads * size))?);
        }
        // A group's queries are rows of one product, so keys and values are never repeated.
        let (groups, seen, _) = keys.dims3()?;
        let rows = self.heads.group() * tokens;
        let queries = (queries * f64::from(self.scale))?.reshape((groups, rows, size))?;
        let mut scores = queries.matmul(&keys.t()?)?;
        if tokens > 1 {
            let mask = pass.masks.get(pass.position, tokens, self.window, queries.device())?;
            scores = scores
                .reshape((heads, tokens, seen))?
                .broadcast_add(&mask)?
                .reshape((groups, rows, seen))?;
        }
        let mut mixed = ops::softmax_last_dim(&scores)?.matmul(values)?;
        if tokens > 1 {
            mixed = mixed.reshape((heads, tokens, size))?.transpose(0, 1)?;
        }
        Ok(mixed.reshape((tokens, heads * size))?)
    }
}

impl Operation for Attention {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let queries = self.query.forward(input, pass)?;
        let keys = self.key.forward(input, pass)?;
        let values = self.value.forward(input, pass)?;

        let (position, [query_norm, key_norm]) = (pass.position, &self.head_norms);
        let queries = self.rotated_heads(&queries, query_norm.as_ref(), position)?;
        self.keys.slice_set(
            &self.rotated_heads(&keys, key_norm.as_ref(), position)?,
            1,
            position,
        )?;
        self.values.slice_set(&self.split_heads(&values)?, 1, position)?;

        let first = first_visible(position, self.window);
        let seen = position + input.dim(0)? - first;
        let (keys, values) =
            (self.keys.narrow(1, first, seen)?, self.values.narrow(1, first, seen)?);
        let mixed = self.attend(&queries, &keys, &values, pass)?;
        pass.profiler.lap(Step::Attention, 2 * keys.elem_count() * size_of::<f32>())?;
        self.output.forward(&mixed, pass)
    }
}

/// One chunk's causal masks, by window, shared among layers.
#[derive(Default)]
pub struct Masks(Vec<(Option<usize>, Tensor)>);

impl Masks {
    fn get(
        &mut self,
        position: usize,
        tokens: usize,
        window: Option<usize>,
        device: &Device,
    ) -> Result<Tensor> {
        if let Some((_, mask)) = self.0.iter().find(|(known, _)| *known == window) {
            return Ok(mask.clone());
        }
        let seen = first_visible(position, window)..position + tokens;
        let penalties = (position..position + tokens).flat_map(|query| {
            let visible = first_visible(query, window)..=query;
            seen.clone()
                .map(move |key| if visible.contains(&key) { 0.0 } else { f32::NEG_INFINITY })
        });
        let mask = Tensor::from_vec(penalties.collect(), (tokens, seen.len()), device)?;
        self.0.push((window, mask.clone()));
        Ok(mask)
    }
}
