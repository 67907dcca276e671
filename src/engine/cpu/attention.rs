//! Attention. A prompt is shared among threads by tokens, and a single token by spans of keys.

use super::loader::{Loader, Norm};
use super::projection::Projection;
use super::workspace::{Grid, Workspace, fill_inputs};
use super::{Operation, Pass};
use crate::engine::blueprint::{self, Heads, Pairing, first_visible};
use crate::engine::kernels::attention::{self, HeadCache, Query, SPAN, partial_length};
use crate::engine::kernels::{elementwise, parallel};
use crate::engine::profile::Step;
use anyhow::Result;
use std::ops::Range;
use std::sync::Arc;

/// Queries that go over the cache together.
const BATCH: usize = 48;

pub struct Attention {
    query_key_value: Projection,
    output: Projection,
    head_norms: [Option<Norm>; 2],
    heads: Heads,
    scale: f32,
    window: Option<usize>,
    pairing: Pairing,
    /// Each `[context, size / 2]`.
    cos_sin: Arc<[Vec<f32>; 2]>,
    caches: Vec<HeadCache>,
}

impl Attention {
    pub fn load(plan: &blueprint::Attention, loader: &mut Loader) -> Result<Self> {
        let (heads, context) = (plan.heads, loader.context);
        let partial_rows = loader.needs.tokens.max(context.div_ceil(SPAN));
        loader.needs.partial_values = loader
            .needs
            .partial_values
            .max(partial_rows * heads.query * partial_length(heads.size));
        Ok(Self {
            query_key_value: loader.projection(&[
                (&plan.query, Step::Query),
                (&plan.key, Step::Key),
                (&plan.value, Step::Value),
            ])?,
            output: loader.projection(&[(&plan.output, Step::AttentionOutput)])?,
            head_norms: match &plan.head_norms {
                Some([query, key]) => [Some(loader.norm(query)?), Some(loader.norm(key)?)],
                None => [None, None],
            },
            heads,
            scale: plan.scale,
            window: plan.window,
            pairing: plan.rope.pairing,
            cos_sin: loader
                .ropes
                .get(loader.file, &plan.rope, context, |cos, sin| Ok(Arc::new([cos, sin])))?,
            caches: (0..heads.key_value)
                .map(|_| HeadCache::new(loader.isa, heads.size, context))
                .collect::<Result<_>>()?,
        })
    }

    fn rotate(&self, products: &mut Grid, pass: &Pass) {
        let (isa, position, pairs) = (pass.isa, pass.position, self.heads.size / 2);
        products.for_each_row(pass.tokens, |token, row| {
            let [cos, sin] =
                self.cos_sin.each_ref().map(|table| &table[(position + token) * pairs..][..pairs]);
            for (index, norm) in self.head_norms.iter().enumerate() {
                for head in row[self.query_key_value.span(index)].chunks_exact_mut(self.heads.size)
                {
                    norm.iter().for_each(|norm| norm.apply(isa, head));
                    elementwise::rotate(isa, self.pairing, head, cos, sin);
                }
            }
        });
    }

    fn store(&mut self, products: &Grid, pass: &Pass) {
        let (position, tokens, size) = (pass.position, pass.tokens, self.heads.size);
        let starts = [1, 2].map(|index| self.query_key_value.span(index).start);
        // Each key touches a cache line for every value, so even one token is worth sharing out.
        parallel::for_each(&mut self.caches, |head, cache| {
            for token in 0..tokens {
                let [key, value] =
                    starts.map(|start| &products.row(token)[start + head * size..][..size]);
                cache.store(position + token, key, value);
            }
        });
    }

    fn visible(&self, position: usize) -> Range<usize> {
        first_visible(position, self.window)..position + 1
    }

    /// Fills `rows` rows of partial results. `query_of` gives a row's token and what it looks at.
    fn attend(
        &self,
        products: &Grid,
        partials: &mut Grid,
        rows: usize,
        height: usize,
        query_of: impl Fn(usize) -> (usize, Range<usize>) + Sync,
    ) {
        let (size, length) = (self.heads.size, partial_length(self.heads.size));
        partials.reshape(rows, self.heads.query * length).for_each_piece(
            height,
            self.heads.group() * length,
            |piece| {
                let first_head = piece.columns.start / length;
                let mut queries =
                    piece.rows.clone().zip(piece.into_rows()).flat_map(|(row, partials)| {
                        let (token, visible) = query_of(row);
                        let heads = products.row(token)[first_head * size..].chunks_exact(size);
                        heads.zip(partials.chunks_exact_mut(length)).map(move |(head, partial)| {
                            Query { head, visible: visible.clone(), partial }
                        })
                    });
                let mut batch: [Query; BATCH] = std::array::from_fn(|_| Query::default());
                while let count @ 1.. =
                    batch.iter_mut().zip(&mut queries).map(|(slot, query)| *slot = query).count()
                {
                    self.caches[first_head / self.heads.group()]
                        .attend(self.scale, &mut batch[..count]);
                }
            },
        );
    }
}

impl Operation for Attention {
    fn forward(
        &mut self,
        Workspace { inputs, products, partials, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        self.query_key_value.apply(inputs, products, pass)?;
        self.rotate(products, pass);
        self.store(products, pass);

        let (isa, position, Heads { query: heads, key_value, size }) =
            (pass.isa, pass.position, self.heads);
        let seen = self.visible(position).start..position + pass.tokens;
        let spans = seen.start / SPAN..seen.end.div_ceil(SPAN);
        let rows_per_token = if pass.tokens == 1 {
            let in_span =
                |span: usize| (span * SPAN).max(seen.start)..((span + 1) * SPAN).min(seen.end);
            self.attend(products, partials, spans.len(), 1, |row| (0, in_span(spans.start + row)));
            spans.len()
        } else {
            self.attend(
                products,
                partials,
                pass.tokens,
                (BATCH / self.heads.group()).max(1),
                |token| (token, self.visible(position + token)),
            );
            1
        };
        fill_inputs(inputs, heads * size, pass, |token, mixed| {
            let rows = token * rows_per_token..(token + 1) * rows_per_token;
            for (head, output) in mixed.chunks_exact_mut(size).enumerate() {
                attention::finish(
                    isa,
                    rows.clone().map(|row| &partials.row(row)[head * partial_length(size)..]),
                    output,
                );
            }
        });
        pass.profiler
            .lap(Step::Attention, 2 * key_value * size * seen.len() * size_of::<half::f16>())?;
        self.output.apply(inputs, products, pass)
    }
}
