//! Float weights times f32 values: unquantized matrices, and both halves of attention.

use super::format::Float;
use super::int_product::PREFETCH_BYTES;
use super::simd::Simd;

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
    let vector_bytes = S::LANES * format.bytes();
    // SAFETY: a column is two vectors, and `column` stays below `columns`.
    unsafe {
        for column in 0..columns {
            let at = strip.add(2 * vector_bytes * column);
            S::prefetch(at.wrapping_add(PREFETCH_BYTES));
            let weights = [load::<S>(format, at), load::<S>(format, at.add(vector_bytes))];
            for row in 0..N {
                let input = S::splat(inputs[row].add(column).read());
                for half in 0..2 {
                    totals[row][half] = S::mul_add(weights[half], input, totals[row][half]);
                }
            }
        }
    }
    totals
}

/// # Safety
/// `at` points at a vector of values in `format`.
#[inline(always)]
unsafe fn load<S: Simd>(format: Float, at: *const u8) -> S::Floats {
    // SAFETY: the caller's promise.
    unsafe {
        match format {
            Float::F32 => S::load(at.cast()),
            Float::F16 => S::load_f16(at),
            Float::BF16 => S::load_bf16(at),
        }
    }
}

/// Reads one strip's width of values.
#[inline(always)]
pub fn read_strip<S: Simd>(values: &[f32]) -> [S::Floats; 2] {
    let values = values[..2 * S::LANES].as_ptr();
    // SAFETY: the slice has two vectors, and `S` reaches code only through `dispatch`.
    unsafe { [S::load(values), S::load(values.add(S::LANES))] }
}

#[inline(always)]
pub fn write_strip<S: Simd>(values: &mut [f32], [first, second]: [S::Floats; 2]) {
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
