//! Panels for VNNI, which adds four products of an unsigned and a signed byte into each lane.
//!
//! Weights are held as signed bytes, and inputs as unsigned ones, 128 too high. A row's sum starts
//! at minus what that excess will add to it.

#![allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]
#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics under its trait's contract")]

use super::avx2::NarrowInput;
use super::panel_block::PanelBlock;
use crate::engine::cpu::kernels::format::{Quantized, STEPS, each, for_each_step};
use crate::engine::cpu::kernels::int_product::unpack;
use crate::engine::cpu::kernels::panel_product::locate_block;
use crate::engine::cpu::kernels::simd::Simd;
use crate::engine::cpu::kernels::simd::x86::{Avx512Vnni, AvxVnni};
use std::arch::x86_64::*;

/// What these panels need beyond [`Simd`], under the same contract.
pub trait Vnni: Simd + Copy {
    unsafe fn subtract_bytes(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn negate(values: Self::Ints) -> Self::Ints;
}

impl Vnni for AvxVnni {
    #[inline(always)]
    unsafe fn subtract_bytes(a: __m256i, b: __m256i) -> __m256i {
        _mm256_sub_epi8(a, b)
    }

    #[inline(always)]
    unsafe fn negate(values: __m256i) -> __m256i {
        _mm256_sub_epi32(_mm256_setzero_si256(), values)
    }
}

impl Vnni for Avx512Vnni {
    #[inline(always)]
    unsafe fn subtract_bytes(a: __m512i, b: __m512i) -> __m512i {
        _mm512_sub_epi8(a, b)
    }

    #[inline(always)]
    unsafe fn negate(values: __m512i) -> __m512i {
        _mm512_sub_epi32(_mm512_setzero_si512(), values)
    }
}

/// One block of a strip. Each field but the weights has a value for each part of the block that is
/// scaled by itself, and each value has a vector for each half of the strip.
#[derive(Clone, Copy)]
pub struct SignedBytes<S: Vnni> {
    weights: [[S::Ints; 2]; STEPS],
    starts: [[S::Ints; 2]; 2],
    scales: [[S::Floats; 2]; 2],
    minimums: [[S::Floats; 2]; 2],
}

/// One step's weights for the rows of one vector, as signed bytes.
///
/// # Safety
/// As for [`unpack`].
#[inline(always)]
pub unsafe fn unpack_signed<S: Vnni>(format: Quantized, planes: *const u8, step: usize) -> S::Ints {
    let excess = if format.value_bits() == 8 { 128 } else { format.offset() };
    S::subtract_bytes(unpack::<S>(format, planes, step), S::splat_int(each(excess) as i32))
}

/// Adds to each lane the products of its four unsigned bytes and its four signed ones.
///
/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn add_dot<S: Vnni>(sums: S::Ints, unsigned: S::Ints, signed: S::Ints) -> S::Ints {
    S::dot(sums, unsigned, signed, 0, true)
}

impl<S: Vnni> PanelBlock for SignedBytes<S> {
    type Vectors = S;
    type Input = NarrowInput;

    #[inline(always)]
    unsafe fn unpack(format: Quantized, strip: *const u8, index: usize) -> Self {
        let (header, factors, planes) = locate_block::<S>(format, strip, index);
        let mut block: Self = std::mem::zeroed();
        for_each_step!(step => {
            for half in 0..2 {
                let signed = unpack_signed::<S>(format, planes.add(half * 4 * S::LANES), step);
                let excess = &mut block.starts[step / format.factor_steps()][half];
                *excess = add_dot::<S>(*excess, S::splat_int(each(128) as i32), signed);
                block.weights[step][half] = signed;
            }
        });
        for part in 0..STEPS / format.factor_steps() {
            for start in &mut block.starts[part] {
                *start = S::negate(*start);
            }
            block.scales[part] = header.scales_in(format, factors, part);
            if format.has_minimum() {
                block.minimums[part] = header.minimums_in(format, factors, part);
            }
        }
        block
    }

    #[inline(always)]
    unsafe fn add_products<const N: usize>(
        &self,
        format: Quantized,
        inputs: &[NarrowInput; N],
        totals: [*mut f32; N],
    ) {
        let mut sums = [self.starts[0]; N];
        for_each_step!(step => {
            let part = step / format.factor_steps();
            if step.is_multiple_of(format.factor_steps()) {
                sums = [self.starts[part]; N];
            }
            for token in 0..N {
                let input = S::splat_int(inputs[token].values[step]);
                for half in 0..2 {
                    sums[token][half] = add_dot::<S>(sums[token][half], input, self.weights[step][half]);
                }
            }
            if (step + 1).is_multiple_of(format.factor_steps()) {
                for token in 0..N {
                    for half in 0..2 {
                        let at = totals[token].add(half * S::LANES);
                        let scale = S::mul(self.scales[part][half], S::splat(inputs[token].scale));
                        let mut total = S::mul_add(S::to_floats(sums[token][half]), scale, S::load(at));
                        if format.has_minimum() {
                            let scaled_sum = S::splat(inputs[token].scaled_sums[format.sum_index(part)]);
                            total = S::mul_add(self.minimums[part][half], scaled_sum, total);
                        }
                        S::store(at, total);
                    }
                }
            }
        });
    }
}
