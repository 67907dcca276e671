//! Quantized weights times activations rounded to 8 bits.

use super::{Pages, Pool};
use super::elementwise::round;
use super::format::{BLOCK_VALUES, Quantized, STEPS, each, for_each_step};
use super::simd::{Isa, Simd, dispatch};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};

/// Far enough ahead of the reads to hide the memory's latency.
pub const PREFETCH_BYTES: usize = 2048;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    values: [i8; BLOCK_VALUES],
    scale: f32,
    /// `scale` times the sum of the values, which a weight's minimum multiplies.
    scaled_sum: f32,
    /// Minus the sums of each half and of the whole, which a weight's offset multiplies.
    negated_sums: [i32; 3],
}

/// One token's input to a product, in both precisions.
pub struct Activations {
    pub(super) floats: Pages<f32>,
    pub(super) blocks: Pages<Block>,
}

impl Activations {
    pub fn for_tokens(pool: &Pool, tokens: usize, longest: usize) -> Result<Vec<Self>> {
        let floats = Pages::several(pool, tokens, longest)?;
        let blocks = Pages::several(pool, tokens, longest / BLOCK_VALUES)?;
        Ok(floats.into_iter().zip(blocks).map(|(floats, blocks)| Self { floats, blocks }).collect())
    }

    pub fn floats(&self, length: usize) -> &[f32] {
        &self.floats[..length]
    }

    /// Has `write` give the first `length` values, and rounds them once for all products.
    pub fn fill(&mut self, isa: Isa, length: usize, write: impl FnOnce(&mut [f32])) {
        write(&mut self.floats[..length]);
        let (floats, blocks) = (&self.floats[..length], &mut self.blocks[..]);
        dispatch!(isa, quantize(floats: &[f32], blocks: &mut [Block]))
    }
}

#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "`dispatch` names the instruction set")]
fn quantize<S: Simd>(floats: &[f32], blocks: &mut [Block]) {
    let floats = floats.as_chunks::<BLOCK_VALUES>().0;
    let blocks = &mut blocks[..floats.len()];
    // Three short loops, since one would be a single long chain of dependent instructions.
    for (floats, block) in floats.iter().zip(&mut *blocks) {
        // Compared as bits, NaN is the largest magnitude, so it reaches the scale and the result.
        let largest = floats.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
        block.scale = f32::from_bits(largest) / 127.0;
    }
    for (floats, block) in floats.iter().zip(&mut *blocks) {
        let inverse = if block.scale >= f32::MIN_POSITIVE { 1.0 / block.scale } else { 0.0 };
        for (rounded, value) in block.values.iter_mut().zip(floats) {
            *rounded = round(value * inverse).1 as i8;
        }
    }
    for block in blocks {
        let whole: i16 = block.values.iter().map(|value| i16::from(*value)).sum();
        let first_half: i16 =
            block.values[..BLOCK_VALUES / 2].iter().map(|value| i16::from(*value)).sum();
        block.negated_sums = [-first_half, first_half - whole, -whole].map(i32::from);
        block.scaled_sum = block.scale * f32::from(whole);
    }
}

/// One step's weights for the rows of one vector, a byte each.
///
/// # Safety
/// `planes` points at those rows in a block's first plane.
#[inline(always)]
unsafe fn unpack<S: Simd>(format: Quantized, planes: *const u8, step: usize) -> S::Ints {
    let plane_bytes = 8 * S::LANES;
    // SAFETY: a block has `format.bits()` planes, and each index below is less than that.
    unsafe {
        if format.bits() == 8 {
            let signed = S::load_ints(planes.add(step * plane_bytes));
            return if S::UNSIGNED_BYTES {
                S::xor(signed, S::splat_int(each(128) as i32))
            } else {
                signed
            };
        }
        let nibbles =
            S::shift(S::load_ints(planes.add(step % 4 * plane_bytes)), step as i32 / 4 * -4);
        let low = S::and(nibbles, S::splat_int(each(15) as i32));
        if format.bits() == 4 {
            return low;
        }
        let (plane, place, mask) = format.high_bits(step);
        let high = S::shift(S::load_ints(planes.add(plane * plane_bytes)), 4 - place as i32);
        S::xor(low, S::and(high, S::splat_int((mask << 4) as i32)))
    }
}

/// One strip times `N` tokens.
///
/// # Safety
/// `strip` holds `groups` groups in `format`, and each input as many blocks as they do.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]
pub unsafe fn tile<S: Simd, const N: usize>(
    format: Quantized,
    strip: *const u8,
    groups: usize,
    inputs: [*const Block; N],
) -> [[S::Floats; 2]; N] {
    let (lanes, rows, bits) = (S::LANES, 2 * S::LANES, format.bits());
    let has_offset = format.has_offset() || (bits == 8 && S::UNSIGNED_BYTES);
    // A pair of products reaches 2 * 127 * 2^bits, and a narrow sum holds 2^15.
    let narrow_steps = (128 >> bits).max(1);

    // SAFETY: `at` walks the layout in `format.rs` once, and `index` counts the blocks passed.
    unsafe {
        let zeros = [[S::splat_int(0); 2]; N];
        let mut totals = [[S::splat(0.0); 2]; N];
        let (mut at, mut index) = (strip, 0);
        for _ in 0..groups {
            let header = at;
            at = at.add(rows * format.header_bytes());
            for _ in 0..format.group_blocks() {
                for line in (0..rows * (format.block_bytes() + 2)).step_by(64) {
                    S::prefetch(at.wrapping_add(PREFETCH_BYTES + line));
                }
                let (factors, planes) = (at, at.add(rows * format.factor_bytes()));
                let (mut sums, mut narrow) = (zeros, zeros);

                for_each_step!(step => {
                    let part = step / format.factor_steps();
                    if step.is_multiple_of(format.factor_steps()) {
                        for token in 0..N {
                            let negated = (*inputs[token].add(index)).negated_sums[if format.factor_steps() == STEPS { 2 } else { part }];
                            sums[token] = [S::shift(S::splat_int(if has_offset { negated } else { 0 }), bits as i32 - 1); 2];
                        }
                    }

                    let weights = [unpack::<S>(format, planes, step), unpack::<S>(format, planes.add(4 * lanes), step)];
                    for token in 0..N {
                        let input = S::splat_int(inputs[token].add(index).cast::<i32>().add(step).read());
                        for half in 0..2 {
                            let (sum, narrow) = (&mut sums[token][half], &mut narrow[token][half]);
                            if S::NARROW_SUMS {
                                *narrow = S::dot(*narrow, weights[half], input, bits == 8);
                                if (step + 1).is_multiple_of(narrow_steps) {
                                    (*sum, *narrow) = (S::widen_into(*sum, *narrow), S::splat_int(0));
                                }
                            } else {
                                *sum = S::dot(*sum, weights[half], input, bits == 8);
                            }
                        }
                    }

                    if (step + 1).is_multiple_of(format.factor_steps()) {
                        let scales = row_scales::<S>(format, header, factors.add(part * rows));
                        for token in 0..N {
                            let input_scale = S::splat((*inputs[token].add(index)).scale);
                            for half in 0..2 {
                                totals[token][half] = S::mul_add(S::to_floats(sums[token][half]), S::mul(scales[half], input_scale), totals[token][half]);
                            }
                        }
                    }
                });

                if format.has_minimum() {
                    let minimums = row_scales::<S>(format, header.add(2 * rows), factors.add(rows));
                    for token in 0..N {
                        let scaled_sum = S::splat((*inputs[token].add(index)).scaled_sum);
                        for half in 0..2 {
                            totals[token][half] =
                                S::mul_add(minimums[half], scaled_sum, totals[token][half]);
                        }
                    }
                }
                (at, index) = (at.add(rows * format.block_bytes()), index + 1);
            }
        }
        totals
    }
}

/// Each row's f16 value, times its factor if the format has them.
///
/// # Safety
/// `halves`, and `factors` if it is used, have a value for each row of a strip.
#[inline(always)]
unsafe fn row_scales<S: Simd>(
    format: Quantized,
    halves: *const u8,
    factors: *const u8,
) -> [S::Floats; 2] {
    // SAFETY: a strip has two vectors of rows.
    unsafe {
        let [first, second] = [S::load_f16(halves), S::load_f16(halves.add(2 * S::LANES))];
        if format.has_factors() {
            [S::mul(first, S::load_i8(factors)), S::mul(second, S::load_i8(factors.add(S::LANES)))]
        } else {
            [first, second]
        }
    }
}
