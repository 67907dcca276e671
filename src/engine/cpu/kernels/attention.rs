//! Attention over an f16 cache, a span of keys at a time, with a running softmax.
//!
//! Scoring the keys and summing the values are both matrix products from `float_product`, which
//! reads a matrix in *strips* of rows. The keys' matrix has a row for each position, and the
//! values' matrix has a column for each position. Each span's values follow its keys, so that a
//! decode step reads the cache's columns in order. In memory they are dealt out among streams.

use super::elementwise::{add_scaled, exp, exp_in_range, larger, reduce, to_f16};
use super::float_product::{add_piece, column_at, in_tiles, read_strip, tile, write_strip};
use super::format::Float;
use super::simd::{Isa, Simd, dispatch};
use super::streams::DealtColumns;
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
    /// How many it has room for, in whole spans.
    positions: usize,
    columns: DealtColumns,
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
        let rows = isa.strip_rows();
        let positions = context.next_multiple_of(SPAN);
        let count = positions / SPAN * span_columns(size, rows);
        let (columns, room) = DealtColumns::new(count, isa.streams());
        let pages = Pages::several(pool, heads, room * rows)?;
        Ok(pages.into_iter().map(|pages| Self { isa, size, positions, columns, pages }).collect())
    }

    pub fn store(&mut self, position: usize, key: &[f32], value: &[f32]) {
        assert!(position < self.positions);
        let cache = self;
        dispatch!(cache.isa, store(cache: &mut HeadCache, position: usize, key: &[f32], value: &[f32]))
    }

    /// The first column of the strip that holds a position's key.
    #[inline(always)]
    fn key_column(&self, rows: usize, position: usize) -> usize {
        position / SPAN * span_columns(self.size, rows) + position % SPAN / rows * self.size
    }

    /// The column that holds a position's value, from its element `offset` on.
    #[inline(always)]
    fn value_column(&self, rows: usize, position: usize, offset: usize) -> usize {
        let first = position / SPAN * span_columns(self.size, rows) + SPAN / rows * self.size;
        first + offset / rows * SPAN + position % SPAN
    }

    /// Adds `count` columns from `first` on, times `N` inputs, to `totals`.
    ///
    /// # Safety
    /// The cache has those columns, and each input as many values.
    #[inline(always)]
    unsafe fn multiply<S: Simd, const N: usize>(
        &self,
        first: usize,
        count: usize,
        inputs: [*const f32; N],
        mut totals: [[S::Floats; 2]; N],
    ) -> [[S::Floats; 2]; N] {
        let start_of = |place| column_at::<S>(Float::F16, self.pages.as_ptr().cast(), place);
        // SAFETY: the caller's promise, and each part is unbroken.
        unsafe {
            if !S::READS_IN_PIECES {
                return tile::<S, N>(Float::F16, start_of(first), count, inputs, totals);
            }
            for (place, part) in self.columns.parts(first..first + count) {
                add_piece::<S, N>(
                    self.columns.streams(),
                    Float::F16,
                    start_of(place),
                    part,
                    inputs,
                    &mut totals,
                );
            }
        }
        totals
    }

    /// Fills each query's partial result from the positions that it may see.
    pub fn attend(&self, scale: f32, queries: &mut [Query]) {
        let cache = self;
        dispatch!(self.isa, attend(cache: &HeadCache, scale: f32, queries: &mut [Query]))
    }
}

/// The columns of `rows` elements that one span takes: its keys, and its values padded to whole strips.
#[inline(always)]
fn span_columns(head_size: usize, rows: usize) -> usize {
    SPAN / rows * (head_size + head_size.next_multiple_of(WIDEST_STRIP))
}

#[inline(always)]
fn store<S: Simd>(cache: &mut HeadCache, position: usize, key: &[f32], value: &[f32]) {
    let rows = 2 * S::LANES;
    let parts = |first: usize, count: usize| cache.columns.parts(first..first + count);
    let firsts = (cache.key_column(rows, position)..).step_by(WIDEST_STRIP);
    for (first, key) in firsts.zip(key.chunks(WIDEST_STRIP)) {
        let halves = &mut [f16::ZERO; WIDEST_STRIP][..key.len()];
        to_f16(cache.isa, key, halves);
        for (place, part) in parts(first, key.len()) {
            let columns = cache.pages[place * rows..].chunks_exact_mut(rows);
            halves[part]
                .iter()
                .zip(columns)
                .for_each(|(half, column)| column[position % rows] = *half);
        }
    }
    for (offset, value) in (0..).step_by(rows).zip(value.chunks(rows)) {
        for (place, _) in parts(cache.value_column(rows, position, offset), 1) {
            to_f16(cache.isa, value, &mut cache.pages[place * rows..][..value.len()]);
        }
    }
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
    assert!(start < cache.positions);

    // A span that is not full breaks a lone stream, and each strip's own prefetch would start too late.
    if cache.columns.streams() == 1 && is_first_pass && used.len() < SPAN {
        const FIRST_LINES: usize = 32;
        let of_values =
            (0..size).step_by(rows).map(|offset| cache.value_column(rows, start, offset));
        for column in [cache.key_column(rows, start)].into_iter().chain(of_values) {
            // SAFETY: any address may be prefetched.
            unsafe { S::prefetch(cache.pages[column * rows..].as_ptr().cast(), FIRST_LINES) }
        }
    }

    let heads: [_; N] = std::array::from_fn(|query| queries[query].head[..size].as_ptr());
    for offset in (used.start / rows * rows..used.end).step_by(rows) {
        let strip = cache.key_column(rows, start + offset);
        // SAFETY: the strip has `size` columns, and each head as many values.
        let products =
            unsafe { cache.multiply::<S, N>(strip, size, heads, [[S::splat(0.0); 2]; N]) };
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
        let strip = cache.value_column(rows, start + used.start, offset);
        // SAFETY: `S` reaches code only through `dispatch`.
        let mut sums = [unsafe { read_strip::<S>(&queries[0].partial[offset..]) }; N];
        for (sums, query) in sums.iter_mut().zip(queries.iter()) {
            // SAFETY: `S` reaches code only through `dispatch`.
            *sums = unsafe { read_strip::<S>(&query.partial[offset..]) };
        }
        // SAFETY: the strip has a column for each used position, and each query as many weights.
        let sums = unsafe { cache.multiply::<S, N>(strip, used.len(), weights, sums) };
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
