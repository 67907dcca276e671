//! Float weights times f32 values: unquantized matrices, and both halves of attention.

use super::format::Float;
use super::simd::{FLOAT_RUN, Simd};
use super::streams::{PIECE_COLUMNS, prefetch_in_stream};
use std::ops::Range;

/// Adds one strip times `N` inputs to `totals`.
///
/// # Safety
/// `strip` holds `columns` columns in `format`, and each input as many values.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]
pub unsafe fn tile<S: Simd, const N: usize>(
    format: Float,
    strip: *const u8,
    columns: usize,
    inputs: [*const f32; N],
    mut totals: [[S::Floats; 2]; N],
) -> [[S::Floats; 2]; N] {
    let run_lines = (FLOAT_RUN * 2 * S::LANES * format.bytes()).div_ceil(64);
    let in_runs = columns - columns % FLOAT_RUN;
    // SAFETY: `column` stays below `columns`, and so does each run's last column.
    unsafe {
        for first in (0..in_runs).step_by(FLOAT_RUN) {
            S::prefetch_ahead(column_at::<S>(format, strip, first), run_lines);
            for place in 0..FLOAT_RUN {
                let weights = load::<S>(format, column_at::<S>(format, strip, first + place));
                for row in 0..N {
                    let input = S::splat_from_run(inputs[row].add(first), place);
                    add_product::<S>(&mut totals[row], weights, input);
                }
            }
        }
        let rest = column_at::<S>(format, strip, in_runs);
        add_columns::<S, N>(format, rest, in_runs, columns - in_runs, inputs, &mut totals);
    }
    totals
}

/// As [`tile`], for a reader of that many `streams`: adds the few `columns` that start at `piece`.
///
/// # Safety
/// `piece` holds that many columns in `format`, and each input has a value for each of `columns`.
#[inline(always)]
pub unsafe fn add_piece<S: Simd, const N: usize>(
    streams: usize,
    format: Float,
    piece: *const u8,
    columns: Range<usize>,
    inputs: [*const f32; N],
    totals: &mut [[S::Floats; 2]; N],
) {
    prefetch_in_stream::<S>(streams, piece, PIECE_COLUMNS * 2 * S::LANES * format.bytes());
    // Knowing the length, the compiler would unroll the loop and spill the totals of many inputs.
    let count = std::hint::black_box(columns.len());
    // SAFETY: the caller's promise.
    unsafe { add_columns::<S, N>(format, piece, columns.start, count, inputs, totals) }
}

/// # Safety
/// `at` holds `count` columns in `format`, and each input as many values from `first` on.
#[inline(always)]
unsafe fn add_columns<S: Simd, const N: usize>(
    format: Float,
    at: *const u8,
    first: usize,
    count: usize,
    inputs: [*const f32; N],
    totals: &mut [[S::Floats; 2]; N],
) {
    for column in 0..count {
        // SAFETY: the caller's promise.
        unsafe {
            let weights = load::<S>(format, column_at::<S>(format, at, column));
            for (totals, input) in totals.iter_mut().zip(inputs) {
                add_product::<S>(totals, weights, S::splat(input.add(first + column).read()));
            }
        }
    }
}

#[inline(always)]
pub fn column_at<S: Simd>(format: Float, strip: *const u8, column: usize) -> *const u8 {
    strip.wrapping_add(2 * S::LANES * format.bytes() * column)
}

#[inline(always)]
fn add_product<S: Simd>(totals: &mut [S::Floats; 2], weights: [S::Floats; 2], input: S::Floats) {
    // SAFETY: `S` reaches code only through `dispatch`.
    *totals = unsafe {
        [S::mul_add(weights[0], input, totals[0]), S::mul_add(weights[1], input, totals[1])]
    };
}

/// # Safety
/// `at` points at two vectors of values in `format`.
#[inline(always)]
unsafe fn load<S: Simd>(format: Float, at: *const u8) -> [S::Floats; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        match format {
            Float::F32 => [S::load(at.cast()), S::load(at.cast::<f32>().add(S::LANES))],
            Float::F16 => S::load_f16(at),
            Float::BF16 => [S::load_bf16(at), S::load_bf16(at.add(2 * S::LANES))],
        }
    }
}

/// Reads one strip's width of values.
///
/// # Safety
/// The CPU has the instructions of `S`.
#[inline(always)]
pub unsafe fn read_strip<S: Simd>(values: &[f32]) -> [S::Floats; 2] {
    let values = values[..2 * S::LANES].as_ptr();
    // SAFETY: the slice has two vectors, and the rest is the caller's promise.
    unsafe { [S::load(values), S::load(values.add(S::LANES))] }
}

/// Writes one strip's width of values.
///
/// # Safety
/// As for [`read_strip`].
#[inline(always)]
pub unsafe fn write_strip<S: Simd>(values: &mut [f32], [first, second]: [S::Floats; 2]) {
    let values = values[..2 * S::LANES].as_mut_ptr();
    // SAFETY: as in `read_strip`.
    unsafe {
        S::store(values, first);
        S::store(values.add(S::LANES), second);
    }
}

/// Covers `0..count` with calls of `body`, in which the constant `N` is as large as fits.
macro_rules! in_tiles {
    ($count:expr, up_to $largest:expr, of [$($size:literal)*], |$first:ident, $N:ident| $body:expr) => {{
        let mut $first = 0;
        $(
            while $size <= $largest && $count - $first >= $size {
                const $N: usize = $size;
                $body;
                $first += $size;
            }
        )*
    }};
}
pub(super) use in_tiles;
