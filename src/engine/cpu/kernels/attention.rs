//! Attention over an f16 cache, a span of keys at a time, with a running softmax.
//!
//! Scoring the keys and summing the values are both matrix products from `float_product`, which
//! reads a matrix in *strips* of rows. The keys' matrix has a row for each position, and the
//! values' matrix has a column for each position. Each span's values follow its keys, so that a
//! decode step reads the whole cache as one stream.

use super::elementwise::{add_scaled, exp, exp_in_range, larger, reduce, to_f16};
use super::float_product::{in_tiles, read_strip, tile, write_strip};
use super::format::Float;
use super::simd::{Isa, Simd, dispatch};
use super::{Pages, Pool, WIDEST_STRIP};
use anyhow::Result;
use half::f16;
use std::ops::Range;

/// The number of keys that are scored at once. Every span starts at a multiple of this number,
/// however the positions are divided among threads.
pub const SPAN: usize = 128;

/// The cached keys and values of one head.
pub struct HeadCache {
    isa: Isa,
    size: usize,
    pages: Pages<f16>,
}

impl HeadCache {
    pub fn for_heads(
        pool: &Pool,
        heads: usize,
        isa: Isa,
        size: usize,
        context: usize,
    ) -> Result<Vec<Self>> {
        let pages = Pages::several(pool, heads, context.div_ceil(SPAN) * span_length(size))?;
        Ok(pages.into_iter().map(|pages| Self { isa, size, pages }).collect())
    }

    pub fn store(&mut self, position: usize, key: &[f32], value: &[f32]) {
        let rows = self.isa.strip_rows();
        let length = span_length(self.size);
        let (span, position) =
            (&mut self.pages[position / SPAN * length..][..length], position % SPAN);
        let (keys, values) = span.split_at_mut(SPAN * self.size);
        let key_strip = &mut keys[position / rows * rows * self.size..][..rows * self.size];
        for (key, columns) in
            key.chunks(WIDEST_STRIP).zip(key_strip.chunks_mut(WIDEST_STRIP * rows))
        {
            let halves = &mut [f16::ZERO; WIDEST_STRIP][..key.len()];
            to_f16(self.isa, key, halves);
            halves
                .iter()
                .zip(columns.chunks_exact_mut(rows))
                .for_each(|(half, column)| column[position % rows] = *half);
        }
        for (value, strip) in value.chunks(rows).zip(values.chunks_exact_mut(SPAN * rows)) {
            to_f16(self.isa, value, &mut strip[position * rows..][..value.len()]);
        }
    }

    /// Fills each query's partial result from the positions that it may see.
    pub fn attend(&self, scale: f32, queries: &mut [Query]) {
        let cache = self;
        dispatch!(self.isa, attend(cache: &HeadCache, scale: f32, queries: &mut [Query]))
    }
}

/// The number of f16 elements that one span takes: its keys, and its values padded to whole strips.
#[inline(always)]
fn span_length(head_size: usize) -> usize {
    SPAN * (head_size + head_size.next_multiple_of(WIDEST_STRIP))
}

#[derive(Default)]
pub struct Query<'a> {
    pub head: &'a [f32],
    pub visible: Range<usize>,
    /// The query's partial result, which has [`partial_length`] elements: the weighted sum of
    /// values, padded to whole strips, then the largest score, and then the sum of weights.
    pub partial: &'a mut [f32],
}

pub fn partial_length(head_size: usize) -> usize {
    // The largest score and the sum of weights get a whole cache line, which keeps the next partial
    // result aligned.
    head_size.next_multiple_of(WIDEST_STRIP) + 16
}

/// Joins one query's partial results, over positions that do not overlap, into its output.
pub fn finish<'a>(isa: Isa, partials: impl Iterator<Item = &'a [f32]> + Clone, output: &mut [f32]) {
    let at = output.len().next_multiple_of(WIDEST_STRIP);
    let largest = partials.clone().map(|partial| partial[at]).fold(f32::MIN, f32::max);
    let weight =
        |partial: &[f32]| if partial[at] == largest { 1.0 } else { (partial[at] - largest).exp() };
    let total: f32 = partials.clone().map(|partial| weight(partial) * partial[at + 1]).sum();
    output.fill(0.0);
    partials.for_each(|partial| add_scaled(isa, output, partial, weight(partial) / total));
}

#[inline(always)]
fn attend<S: Simd>(cache: &HeadCache, scale: f32, queries: &mut [Query]) {
    for query in queries.iter_mut() {
        query.partial.fill(0.0);
        query.partial[cache.size.next_multiple_of(WIDEST_STRIP)] = f32::MIN;
    }
    let all = visible_to_any(queries);
    let mut scores = [[0.0; SPAN]; 8];
    // Spans are the outer loop, so that their keys and values stay cached for all the queries.
    for start in (all.start / SPAN * SPAN..all.end).step_by(SPAN) {
        in_tiles!(queries.len(), up_to S::FLOAT_TILE, of [8 6 4 3 2 1], |first, N| {
            attend_span::<S, N>(cache, scale, start, first == 0, &mut queries[first..first + N], &mut scores);
        });
    }
}

#[inline(always)]
fn visible_to_any(queries: &[Query]) -> Range<usize> {
    queries
        .iter()
        .map(|query| query.visible.clone())
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        .unwrap_or_default()
}

#[inline(always)]
fn attend_span<S: Simd, const N: usize>(
    cache: &HeadCache,
    scale: f32,
    start: usize,
    is_first_pass: bool,
    queries: &mut [Query],
    scores: &mut [[f32; SPAN]; 8],
) {
    let (rows, size) = (2 * S::LANES, cache.size);
    let in_span = |range: &Range<usize>| {
        range.start.clamp(start, start + SPAN) - start..range.end.clamp(start, start + SPAN) - start
    };
    let used = in_span(&visible_to_any(queries));
    if used.is_empty() {
        return;
    }
    let (keys, values) = cache.pages[start / SPAN * span_length(size)..].split_at(SPAN * size);

    // A span that is not full breaks the stream, and each strip's own prefetch would start too late.
    if is_first_pass && used.len() < SPAN {
        const FIRST_LINES: usize = 32;
        let value_strips = (0..size).step_by(rows).map(|offset| &values[offset * SPAN..]);
        for strip in [keys].into_iter().chain(value_strips) {
            // SAFETY: any address may be prefetched.
            unsafe { S::prefetch(strip.as_ptr().cast(), FIRST_LINES) }
        }
    }

    let heads: [_; N] = std::array::from_fn(|query| queries[query].head[..size].as_ptr());
    for offset in (used.start / rows * rows..used.end).step_by(rows) {
        let strip = &keys[offset * size..][..rows * size];
        // SAFETY: the strip has `size` columns, and each head as many values.
        let products = unsafe {
            tile::<S, N>(Float::F16, strip.as_ptr().cast(), size, heads, [[S::splat(0.0); 2]; N])
        };
        for (scores, products) in scores.iter_mut().zip(products) {
            // SAFETY: `S` reaches code only through `dispatch`.
            unsafe { write_strip::<S>(&mut scores[offset..], products) };
        }
    }

    for (query, scores) in queries.iter_mut().zip(scores.iter_mut()) {
        let (sums, state) = query.partial.split_at_mut(size.next_multiple_of(WIDEST_STRIP));
        let visible = in_span(&query.visible);
        if visible.len() == SPAN {
            online_softmax(scores, |_| true, scale, sums, state);
        } else {
            let is_visible = |index: usize| {
                (index as u32).wrapping_sub(visible.start as u32) < visible.len() as u32
            };
            online_softmax(scores, is_visible, scale, sums, state);
        }
    }

    let weights: [_; N] = std::array::from_fn(|query| scores[query][used.clone()].as_ptr());
    for offset in (0..size).step_by(rows) {
        let strip = &values[offset * SPAN + used.start * rows..][..used.len() * rows];
        // SAFETY: `S` reaches code only through `dispatch`.
        let mut sums = [unsafe { read_strip::<S>(&queries[0].partial[offset..]) }; N];
        for (sums, query) in sums.iter_mut().zip(queries.iter()) {
            // SAFETY: `S` reaches code only through `dispatch`.
            *sums = unsafe { read_strip::<S>(&query.partial[offset..]) };
        }
        // SAFETY: the strip has a column for each used position, and each query as many weights.
        let sums =
            unsafe { tile::<S, N>(Float::F16, strip.as_ptr().cast(), used.len(), weights, sums) };
        for (query, sums) in queries.iter_mut().zip(sums) {
            // SAFETY: `S` reaches code only through `dispatch`.
            unsafe { write_strip::<S>(&mut query.partial[offset..], sums) };
        }
    }
}

/// Turns a span's products into weights, and rescales the partial result to its new largest score.
/// `state` holds the largest score so far, and then the sum of weights.
#[inline(always)]
fn online_softmax(
    scores: &mut [f32; SPAN],
    is_visible: impl Fn(usize) -> bool,
    scale: f32,
    sums: &mut [f32],
    state: &mut [f32],
) {
    // Weights below e^-60 are raised to e^-60, which keeps products clear of slow subnormal
    // numbers.
    const FLOOR: f32 = -60.0;
    // A hidden position may hold an earlier run's key, whose score could be NaN or infinite. Adding
    // a mask would not remove such a score, so the score is replaced.
    for (index, score) in scores.iter_mut().enumerate() {
        *score = if is_visible(index) { *score * scale } else { f32::MIN };
    }
    let largest = reduce(scores, state[0], larger, larger);
    for (index, score) in scores.iter_mut().enumerate() {
        *score =
            if is_visible(index) { exp_in_range(larger(FLOOR, *score - largest)) } else { 0.0 };
    }
    if largest > state[0] {
        let shrink = exp(larger(FLOOR, state[0] - largest));
        sums.iter_mut().for_each(|sum| *sum *= shrink);
        (state[0], state[1]) = (largest, state[1] * shrink);
    }
    state[1] += reduce(scores, 0.0, |a, b| a + b, |a, b| a + b);
}
