//! Quantized weights times activations rounded to 8 bits.

use super::CACHE_LINE_BYTES;
use super::format::{Block, Quantized, each, first_of_three_planes, for_each_step};
use super::simd::Simd;
use super::streams::prefetch_in_stream;
use crate::gguf::iq4::LEVELS;

/// The bytes of a strip's block, with its share of a header.
#[inline(always)]
fn bytes_to_prefetch<S: Simd>(format: Quantized) -> usize {
    2 * S::LANES * (format.block_bytes() + 2)
}

/// Asks for a block's worth of bytes, some way ahead of `block`.
#[inline(always)]
pub fn prefetch_block<S: Simd>(format: Quantized, block: *const u8) {
    let lines = bytes_to_prefetch::<S>(format).div_ceil(CACHE_LINE_BYTES);
    // SAFETY: any address may be prefetched, and `S` reaches code only through `dispatch`.
    unsafe { S::prefetch_ahead(block, lines) }
}

/// The header of the group that holds a strip's block `index`, and that block's start.
///
/// # Safety
/// `strip` holds that block in `format`.
#[inline(always)]
pub unsafe fn locate<S: Simd>(
    format: Quantized,
    strip: *const u8,
    index: usize,
) -> (Header<S>, *const u8) {
    let rows = 2 * S::LANES;
    let blocks = format.group_blocks();
    // SAFETY: the caller's promise. The offsets follow the layout in `format.rs`.
    unsafe {
        let group = strip.add(rows * (index / blocks) * format.group_bytes());
        let block =
            group.add(rows * (format.header_bytes() + index % blocks * format.block_bytes()));
        (Header::load(format, group), block)
    }
}

/// One step's weights for the rows of one vector, a byte each.
///
/// # Safety
/// `planes` points at those rows in a block's first plane.
#[inline(always)]
pub unsafe fn unpack<S: Simd>(format: Quantized, planes: *const u8, step: usize) -> S::Ints {
    let plane = |index: usize| planes.wrapping_add(index * 8 * S::LANES);
    // SAFETY: a block has `format.bits()` planes, and each index below is less than that.
    unsafe {
        match format.bits() {
            8 if S::UNSIGNED_BYTES => {
                S::xor(S::load_ints(plane(step)), S::splat_int(each(128) as i32))
            }
            8 => S::load_ints(plane(step)),
            6 => match (first_of_three_planes(step), step % 4) {
                (first, 3) => S::join_top_bits([
                    S::load_ints(plane(first)),
                    S::load_ints(plane(first + 1)),
                    S::load_ints(plane(first + 2)),
                ]),
                (first, own) => S::masked(S::load_ints(plane(first + own)), 63),
            },
            1 => S::masked(S::shift(S::load_ints(plane(0)), 1 - step as i32), 2),
            bits @ (2 | 3) => {
                let pairs = S::load_ints(plane(step / 4));
                let low = S::masked(S::shift(pairs, -2 * (step % 4) as i32), 3);
                if bits == 2 {
                    return low;
                }
                S::xor(low, S::masked(S::shift(S::load_ints(plane(2)), 2 - step as i32), 4))
            }
            bits => {
                let nibbles = S::load_ints(plane(step % 4));
                let low = if step < 4 { S::masked(nibbles, 15) } else { S::high_nibbles(nibbles) };
                if format.has_levels() {
                    let top_bit = if S::UNSIGNED_BYTES { 1 << 7 } else { 0 };
                    let levels: u128 = bytemuck::cast(LEVELS);
                    return S::look_up(levels ^ u128::from_le_bytes([top_bit; 16]), low);
                }
                if bits == 4 {
                    return low;
                }
                S::xor(low, S::masked(S::shift(S::load_ints(plane(4)), 4 - step as i32), 16))
            }
        }
    }
}

/// One strip times `N` tokens.
///
/// # Safety
/// `strip` holds `groups` groups in `format`, and each input as many blocks as they do.
#[inline(always)]
pub unsafe fn tile<S: Simd, const N: usize>(
    format: Quantized,
    strip: *const u8,
    groups: usize,
    inputs: [*const Block; N],
) -> [[S::Floats; 2]; N] {
    let rows = 2 * S::LANES;
    let group_bytes = rows * format.group_bytes();
    // SAFETY: each group is visited once, with the inputs' blocks that go with it.
    unsafe {
        let mut totals = [[S::splat(0.0); 2]; N];
        let mut unrolled = 0;
        // For a group of one block, the loop and its prefetches would be a tenth of the instructions.
        while S::UNROLLS_BLOCKS && N == 1 && format.group_blocks() == 1 && groups - unrolled >= 4 {
            // Left to itself, the compiler may count from the end, with a subtraction for each load.
            let first = std::hint::black_box(strip.add(unrolled * group_bytes));
            S::prefetch_ahead(first, (4 * group_bytes).div_ceil(64));
            for_each_step!(place {
                let header = Header::<S>::load(format, first.add(place * group_bytes));
                let block = first.add(place * group_bytes + rows * format.header_bytes());
                add_block(format, &header, block, inputs, unrolled + place, &mut totals);
            } 0 1 2 3);
            unrolled += 4;
        }
        for group in unrolled..groups {
            let start = strip.add(group * group_bytes);
            let header = Header::<S>::load(format, start);
            for place in 0..format.group_blocks() {
                let block =
                    start.add(rows * (format.header_bytes() + place * format.block_bytes()));
                prefetch_block::<S>(format, block);
                add_block(
                    format,
                    &header,
                    block,
                    inputs,
                    group * format.group_blocks() + place,
                    &mut totals,
                );
            }
        }
        totals
    }
}

/// Adds a strip's block `index` times one token, for a reader of that many `streams`.
///
/// # Safety
/// `strip` holds that block in `format`, and so does the input.
#[inline(always)]
pub unsafe fn add_piece<S: Simd>(
    streams: usize,
    format: Quantized,
    strip: *const u8,
    index: usize,
    input: *const Block,
    totals: &mut [[S::Floats; 2]; 1],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (header, block) = locate::<S>(format, strip, index);
        prefetch_in_stream::<S>(streams, block, bytes_to_prefetch::<S>(format));
        add_block(format, &header, block, [input], index, totals);
    }
}

/// Adds one block of a strip times the inputs' block `index` to `totals`.
///
/// # Safety
/// `block` is in `format`, and each input has a block at `index`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]
unsafe fn add_block<S: Simd, const N: usize>(
    format: Quantized,
    header: &Header<S>,
    block: *const u8,
    inputs: [*const Block; N],
    index: usize,
    totals: &mut [[S::Floats; 2]; N],
) {
    let rows = 2 * S::LANES;
    let bits = format.value_bits();
    let offset = if bits == 8 && S::UNSIGNED_BYTES { 128 } else { format.offset() };
    // A pair of products reaches 2 * 127 * 2^bits, and a narrow sum holds 2^15.
    let narrow_steps = (128 >> bits).clamp(1, format.factor_steps());

    // SAFETY: the caller's promise. The offsets follow the layout in `format.rs`.
    unsafe {
        let planes = block.add(rows * format.factor_bytes());
        let mut sums = [[S::splat_int(0); 2]; N];
        let mut narrow = sums;
        let mut first_halves = [[S::splat(0.0); 2]; N];
        for_each_step!(step => {
            let part = step / format.factor_steps();
            if step.is_multiple_of(format.factor_steps()) {
                for token in 0..N {
                    let negated = (*inputs[token].add(index)).negated_sums[format.sum_index(part)];
                    sums[token] = [S::shift(S::splat_int(if offset > 0 { negated } else { 0 }), offset.max(1).ilog2() as i32); 2];
                }
            }

            let weights = [unpack::<S>(format, planes, step), unpack::<S>(format, planes.add(4 * S::LANES), step)];
            for token in 0..N {
                let input = S::load_step(inputs[token].add(index).cast(), step);
                for half in 0..2 {
                    let sum = &mut sums[token][half];
                    let narrow = &mut narrow[token][half];
                    if S::NARROW_SUMS {
                        *narrow = S::dot(*narrow, weights[half], input, step, bits == 8);
                        if (step + 1).is_multiple_of(narrow_steps) {
                            *sum = S::widen_into(*sum, *narrow);
                            *narrow = S::splat_int(0);
                        }
                    } else {
                        *sum = S::dot(*sum, weights[half], input, step, bits == 8);
                    }
                }
            }

            let ends_part = (step + 1).is_multiple_of(format.factor_steps());
            if ends_part && S::JOINS_HALVES && format.has_joinable_halves() {
                let factors = S::load_i8(block.add(part * rows));
                for token in 0..N {
                    for half in 0..2 {
                        // The joined sum stays below 2^24, so no bit is lost.
                        let sum = S::to_floats(sums[token][half]);
                        let factor = S::to_floats(factors[half]);
                        if part == 0 {
                            first_halves[token][half] = S::mul(sum, factor);
                        } else {
                            let scale = S::mul(header.scales[half], S::splat((*inputs[token].add(index)).scale));
                            totals[token][half] = S::mul_add(S::mul_add(sum, factor, first_halves[token][half]), scale, totals[token][half]);
                        }
                    }
                }
            } else if ends_part {
                let scales = header.scales_in(format, block, part);
                for token in 0..N {
                    let input_scale = S::splat((*inputs[token].add(index)).scale);
                    for half in 0..2 {
                        totals[token][half] = S::mul_add(S::to_floats(sums[token][half]), S::mul(scales[half], input_scale), totals[token][half]);
                    }
                }
                if format.has_minimum() {
                    let minimums = header.minimums_in(format, block, part);
                    for token in 0..N {
                        let scaled_sum = S::splat((*inputs[token].add(index)).scaled_sum_of(format.sum_index(part)));
                        for half in 0..2 {
                            totals[token][half] = S::mul_add(minimums[half], scaled_sum, totals[token][half]);
                        }
                    }
                }
            }
        });
    }
}

/// What the blocks of a group share: each row's scale, and its minimum if the format has one.
pub struct Header<S: Simd> {
    pub scales: [S::Floats; 2],
    minimums: [S::Floats; 2],
}

impl<S: Simd> Header<S> {
    /// # Safety
    /// `group` is the start of a group in `format`.
    #[inline(always)]
    pub unsafe fn load(format: Quantized, group: *const u8) -> Self {
        // SAFETY: a group starts with an f16 for each row, and a second if it has minimums.
        unsafe {
            let scales = S::load_f16(group);
            let minimums =
                if format.has_minimum() { S::load_f16(group.add(4 * S::LANES)) } else { scales };
            Self { scales, minimums }
        }
    }

    /// Each row's scale in one part of a block, times its factor if the format has them.
    ///
    /// # Safety
    /// `block` is the start of one of the group's blocks.
    #[inline(always)]
    pub unsafe fn scales_in(
        &self,
        format: Quantized,
        block: *const u8,
        part: usize,
    ) -> [S::Floats; 2] {
        // SAFETY: a block has a factor for each row and part, or none.
        unsafe { times_factors::<S>(format, self.scales, block.add(part * 2 * S::LANES), 0) }
    }

    /// Each row's minimum in one part of a block, times its factor if the format has them.
    ///
    /// # Safety
    /// `block` is the start of one of the group's blocks.
    #[inline(always)]
    pub unsafe fn minimums_in(
        &self,
        format: Quantized,
        block: *const u8,
        part: usize,
    ) -> [S::Floats; 2] {
        let which = if format.has_nibble_factors() { part } else { 1 };
        // SAFETY: a format with a minimum has two factors for each row, or none.
        unsafe { times_factors::<S>(format, self.minimums, block.add(which * 2 * S::LANES), 4) }
    }
}

/// Where factors are nibbles, `lowest_bit` says which of a byte's two is meant.
///
/// # Safety
/// If the format has factors, `factors` has one for each row of a strip.
#[inline(always)]
unsafe fn times_factors<S: Simd>(
    format: Quantized,
    mut values: [S::Floats; 2],
    factors: *const u8,
    lowest_bit: i32,
) -> [S::Floats; 2] {
    if !format.has_factors() {
        return values;
    }
    // SAFETY: a strip has two vectors of rows.
    unsafe {
        for (value, mut factor) in values.iter_mut().zip(S::load_i8(factors)) {
            if format.has_nibble_factors() {
                factor = S::and(S::shift(factor, -lowest_bit), S::splat_int(15));
            }
            *value = S::mul(*value, S::to_floats(factor));
        }
    }
    values
}
