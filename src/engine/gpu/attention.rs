//! Attention over an f16 cache.

use super::interface::{AttentionLayer, Epilogue, Gpu, HeadShape, Input, Pass, Projection};
use super::loader::Loader;
use super::needs::padded_slots;
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::{Context, Result};
use half::f16;

impl AttentionLayer {
    /// `token_stride` is the length of a token's queries, keys, values and gates together.
    pub fn load<G: Gpu>(
        plan: &blueprint::Attention,
        token_stride: usize,
        loader: &mut Loader<G>,
    ) -> Result<Self> {
        let layout = loader.needs.layout;
        let heads = plan.heads;
        let own = plan.keys_values.as_ref();
        if own.is_some() {
            let values = heads.key_value * padded_slots(layout) * heads.size;
            let cache = [loader.gpu.zeros::<f16>(values)?, loader.gpu.zeros::<f16>(values)?];
            loader.caches.insert(plan.cache, cache);
        }
        let query_norm = loader.norm(plan.query_norm.as_ref())?;
        let value_epsilon = own.and_then(|own| own.value_epsilon);
        Ok(Self {
            plan: plan.clone(),
            shape: HeadShape {
                query_heads: heads.query as u32,
                key_value_heads: heads.key_value as u32,
                size: heads.size as u32,
                query_stride: plan.query_stride() as u32,
                head_gates: plan.head_gates.as_ref().map_or(0, |_| token_stride - heads.query)
                    as u32,
                token_stride: token_stride as u32,
                slots: layout.slots as u32,
                padded_slots: padded_slots(layout) as u32,
                kept: layout.kept as u32,
                window: plan.window.unwrap_or(layout.context) as u32,
            },
            layout,
            query_norm: query_norm.weights,
            key_norm: loader.norm(own.and_then(|own| own.key_norm.as_ref()))?.weights,
            norms_values: value_epsilon.is_some(),
            epsilon: value_epsilon.unwrap_or(query_norm.epsilon),
            cos_sin: loader.ropes.get(loader.file, &plan.rope, layout.context, |cos, sin| {
                Ok([loader.gpu.upload(&cos)?, loader.gpu.upload(&sin)?])
            })?,
            cache: *loader.caches.get(&plan.cache).context("no layer fills this one's cache")?,
        })
    }

    pub fn forward<G: Gpu>(
        &self,
        projection: &Projection<G>,
        input: Input,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        G::multiply(projection, input, Epilogue::Store, pass.scratch.products, pass)?;
        G::attend(self, pass)?;
        let visible = self.layout.visible(pass.position + pass.tokens - 1, self.plan.window);
        let seen: usize = visible.iter().map(|slots| slots.len()).sum();
        let heads = self.plan.heads;
        pass.lap(Step::Attention, 2 * heads.key_value * heads.size * seen * size_of::<f16>())
    }
}
