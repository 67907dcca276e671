//! Reading memory as several streams at once.
//!
//! The prefetcher of most x86 cores runs only so far ahead of each stream that it sees, so a thread
//! reads up to a third more from four streams than from one. A single token is bound by that rate.
//! Its product therefore reads several strips side by side, and a cache is dealt out among streams.
//! [`Isa::streams`](super::Isa::streams) says how many suit this CPU.

use super::CACHE_LINE_BYTES;
use super::simd::{MOST_STREAMS, Simd};
use std::ops::Range;

/// How many columns of floats are read from one stream before the next has its turn.
pub const PIECE_COLUMNS: usize = 8;

/// For a reader of that many `streams` that is about to read `bytes` from `at`.
#[inline(always)]
pub fn prefetch_in_stream<S: Simd>(streams: usize, at: *const u8, bytes: usize) {
    // A lone stream is read faster, and must keep the memory busy by itself.
    let lead_bytes = if streams == 1 { 8192 } else { 1024 };
    // SAFETY: any address may be prefetched, and `S` reaches code only through `dispatch`.
    unsafe { S::prefetch(at.wrapping_add(lead_bytes), bytes.div_ceil(CACHE_LINE_BYTES)) }
}

/// Fills `output` with one token's products. Each stream is a stretch of neighbouring strips.
///
/// `add_piece` gets a strip, a piece's number and the strip's totals so far. It sees the pieces of
/// each strip in order, so the results do not depend on the streams.
#[inline(always)]
pub fn multiply_side_by_side<S: Simd>(
    streams: usize,
    strips: &[u8],
    strip_bytes: usize,
    pieces: usize,
    output: &mut [f32],
    add_piece: impl Fn(*const u8, usize, &mut [[S::Floats; 2]; 1]),
) {
    let count = strips.len() / strip_bytes;
    let in_each_stream = count.div_ceil(streams);
    for first in 0..in_each_stream {
        // SAFETY: `S` reaches code only through `dispatch`.
        let mut totals = [[[unsafe { S::splat(0.0) }; 2]]; MOST_STREAMS];
        let totals = &mut totals[..(count - first).div_ceil(in_each_stream)];
        let strip_of = |stream: usize| first + stream * in_each_stream;
        for piece in 0..pieces {
            for (stream, totals) in totals.iter_mut().enumerate() {
                add_piece(
                    strips.as_ptr().wrapping_add(strip_of(stream) * strip_bytes),
                    piece,
                    totals,
                );
            }
        }
        for (stream, [totals]) in totals.iter().enumerate() {
            let rows = output[strip_of(stream) * 2 * S::LANES..].chunks_exact_mut(S::LANES);
            for (rows, total) in rows.zip(totals) {
                // SAFETY: the chunk is one vector, and `S` reaches code only through `dispatch`.
                unsafe { S::store(rows.as_mut_ptr(), *total) };
            }
        }
    }
}

/// A sequence of columns whose pieces go to the streams in turn. Each stream is a stretch of one buffer.
#[derive(Clone, Copy)]
pub struct DealtColumns {
    /// A power of two, so that finding a piece takes no division.
    streams: usize,
    stream_columns: usize,
}

impl DealtColumns {
    /// The layout for `columns`, and how many columns its buffer must hold.
    pub fn new(columns: usize, streams: usize) -> (Self, usize) {
        assert!(streams.is_power_of_two());
        // An odd number of pieces keeps the streams from sharing cache sets.
        let stream_columns = (columns.div_ceil(streams * PIECE_COLUMNS) | 1) * PIECE_COLUMNS;
        (Self { streams, stream_columns }, streams * stream_columns)
    }

    #[inline(always)]
    pub fn streams(self) -> usize {
        self.streams
    }

    /// Cuts `columns` at the end of each piece. Gives each part's first column in the buffer, and
    /// its columns as counted from `columns.start`.
    #[inline(always)]
    pub fn parts(self, columns: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut next = columns.start;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let first = (next < columns.end).then_some(next)?;
                let piece = first / PIECE_COLUMNS;
                next = columns.end.min((piece + 1) * PIECE_COLUMNS);
                let turn = piece >> self.streams.trailing_zeros();
                let stream = piece & (self.streams - 1);
                let in_stream = turn * PIECE_COLUMNS + first % PIECE_COLUMNS;
                let place = stream * self.stream_columns + in_stream;
                Some((place, first - columns.start..next - columns.start))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn each_column_has_one_place_of_its_own_however_it_is_reached(streams in prop::sample::select(&[1, MOST_STREAMS][..]), start in 0..300usize, count in 0..300usize) {
            let end = start + count;
            let (dealt, room) = DealtColumns::new(end, streams);
            let places = |columns| -> Vec<_> {
                dealt.parts(columns).flat_map(|(place, part)| place..place + part.len()).collect()
            };
            let all = places(0..end);
            prop_assert!(all.iter().all(|place| *place < room));
            prop_assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), end);
            prop_assert_eq!(&places(start..end), &all[start..]);
            prop_assert!(dealt.parts(start..end).flat_map(|(_, part)| part).eq(0..count));
        }
    }
}
