//! Panels for AVX2 without VNNI, whose byte products saturate and sum in only 16 bits.
//!
//! Weights of up to 6 bits are *narrow*. They are held as signed bytes, and inputs as unsigned
//! ones, 128 too high. A sum starts at minus what that excess will add to it, and may wrap on the
//! way, since its true value fits in 16 bits.
//!
//! Weights of 8 bits are *wide*. They and the inputs are held in 16 bits, and multiplied by
//! Winograd's rule: `w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1`. The last two terms are
//! found once for a row and once for a token. That trades half of the multiplications for
//! additions, for which a core has more pipes.

#![allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]
#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics under its trait's contract")]

use super::panel_block::{PanelBlock, PanelInput};
use crate::engine::cpu::kernels::format::{Block, Quantized, STEPS, for_each_step};
use crate::engine::cpu::kernels::int_product::unpack;
use crate::engine::cpu::kernels::panel_product::locate_block;
use crate::engine::cpu::kernels::simd::Simd;
use crate::engine::cpu::kernels::simd::x86::Avx2 as S;
use bytemuck::{Pod, Zeroable};
use std::arch::asm;
use std::arch::x86_64::*;

const STRIP_ROWS: usize = 2 * S::LANES;

type Ints = [__m256i; 2];
type Floats = [__m256; 2];

#[derive(Clone, Copy)]
pub struct Narrow {
    weights: [Ints; STEPS],
    /// What each run of [`narrow_steps`] starts its sums at.
    starts: [Ints; 2],
    /// What joinable halves are multiplied by, in both 16 bits of each lane.
    factors: [Ints; 2],
    /// These have a value for each part of the block that is scaled by itself.
    scales: [Floats; 2],
    minimums: [Floats; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NarrowInput {
    /// Unsigned bytes, each 128 too high.
    pub values: [i32; STEPS],
    pub scale: f32,
    /// The scale times the sum of the values in each half, and in the whole block.
    pub scaled_sums: [f32; 3],
}

/// How many steps a sum of 16 bits holds. Each adds two products with inputs of up to 127.
#[inline(always)]
const fn narrow_steps(format: Quantized) -> usize {
    let largest = if format.offset() > 0 { format.offset() as usize } else { 1 << format.bits() };
    if largest * STEPS <= 128 { format.factor_steps() } else { STEPS / 2 }
}

impl PanelInput for NarrowInput {
    #[inline(always)]
    unsafe fn of(block: &Block) -> Self {
        let values = S::xor(S::load_ints(block.values.as_ptr().cast()), _mm256_set1_epi8(i8::MIN));
        Self {
            values: std::mem::transmute::<__m256i, [i32; STEPS]>(values),
            scale: block.scale,
            scaled_sums: [0, 1, 2].map(|index| block.scaled_sum_of(index)),
        }
    }
}

impl PanelBlock for Narrow {
    type Vectors = S;
    type Input = NarrowInput;

    #[inline(always)]
    unsafe fn unpack(format: Quantized, strip: *const u8, index: usize) -> Self {
        let (header, factors, planes) = locate_block::<S>(format, strip, index);
        let mut block: Self = std::mem::zeroed();
        for_each_step!(step => {
            for half in 0..2 {
                let stored = unpack::<S>(format, planes.add(half * 4 * S::LANES), step);
                let signed = _mm256_sub_epi8(stored, _mm256_set1_epi8(format.offset() as i8));
                let start = &mut block.starts[step / narrow_steps(format)][half];
                *start = _mm256_sub_epi16(*start, _mm256_maddubs_epi16(_mm256_set1_epi8(i8::MIN), signed));
                block.weights[step][half] = signed;
            }
        });
        for part in 0..STEPS / format.factor_steps() {
            if format.has_joinable_halves() {
                block.scales[part] = header.scales;
                for (to, factor) in
                    block.factors[part].iter_mut().zip(S::load_i8(factors.add(part * STRIP_ROWS)))
                {
                    *to = _mm256_blend_epi16::<0b1010_1010>(factor, S::shift(factor, 16));
                }
                continue;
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
        let joins = format.has_joinable_halves();
        let mut narrow = [self.starts[0]; N];
        let mut sums = [[S::splat_int(0); 2]; N];
        for_each_step!(step => {
            if step.is_multiple_of(narrow_steps(format)) {
                narrow = [self.starts[step / narrow_steps(format)]; N];
            }
            for token in 0..N {
                let input = S::splat_int(inputs[token].values[step]);
                for half in 0..2 {
                    let pairs = _mm256_maddubs_epi16(input, self.weights[step][half]);
                    narrow[token][half] = in_order(_mm256_add_epi16(narrow[token][half], pairs));
                }
            }
            if (step + 1).is_multiple_of(narrow_steps(format)) {
                let part = step / format.factor_steps();
                for token in 0..N {
                    for half in 0..2 {
                        let factor = if joins { self.factors[part][half] } else { _mm256_set1_epi16(1) };
                        sums[token][half] = _mm256_add_epi32(sums[token][half], _mm256_madd_epi16(narrow[token][half], factor));
                        if (step + 1).is_multiple_of(if joins { STEPS } else { format.factor_steps() }) {
                            let at = totals[token].add(half * S::LANES);
                            let scale = S::mul(self.scales[part][half], S::splat(inputs[token].scale));
                            let mut total = S::mul_add(S::to_floats(sums[token][half]), scale, S::load(at));
                            if format.has_minimum() {
                                total = S::mul_add(self.minimums[part][half], S::splat(inputs[token].scaled_sums[format.sum_index(part)]), total);
                            }
                            S::store(at, total);
                            sums[token][half] = S::splat_int(0);
                        }
                    }
                }
            }
        });
    }
}

#[derive(Clone, Copy)]
pub struct Wide {
    /// Each step's even columns, and its odd ones.
    weights: [[Ints; 2]; STEPS],
    /// Minus the sum of each even weight times its odd neighbour.
    starts: Ints,
    scales: Floats,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WideInput {
    /// The even columns of each step, and the odd ones.
    values: [[i32; STEPS]; 2],
    /// The sum of each even value times its odd neighbour.
    excess: i32,
    scale: f32,
}

impl PanelInput for WideInput {
    #[inline(always)]
    unsafe fn of(block: &Block) -> Self {
        let [even, odd] = widen(S::load_ints(block.values.as_ptr().cast()));
        let products = std::mem::transmute::<__m256i, [i32; STEPS]>(_mm256_madd_epi16(even, odd));
        Self {
            values: std::mem::transmute::<Ints, [[i32; STEPS]; 2]>([even, odd]),
            excess: products.iter().sum(),
            scale: block.scale,
        }
    }
}

impl PanelBlock for Wide {
    type Vectors = S;
    type Input = WideInput;

    #[inline(always)]
    unsafe fn unpack(format: Quantized, strip: *const u8, index: usize) -> Self {
        let (header, factors, planes) = locate_block::<S>(format, strip, index);
        let mut block: Self = std::mem::zeroed();
        for_each_step!(step => {
            for half in 0..2 {
                let [even, odd] = widen(unpack::<S>(format, planes.add(half * 4 * S::LANES), step));
                block.starts[half] = _mm256_sub_epi32(block.starts[half], _mm256_madd_epi16(even, odd));
                block.weights[step][half] = [even, odd];
            }
        });
        block.scales = header.scales_in(format, factors, 0);
        block
    }

    #[inline(always)]
    unsafe fn add_products<const N: usize>(
        &self,
        _: Quantized,
        inputs: &[WideInput; N],
        totals: [*mut f32; N],
    ) {
        let mut sums = [self.starts; N];
        for_each_step!(step => {
            for token in 0..N {
                let [even, odd] = &inputs[token].values;
                let (even, odd) = (S::splat_int(even[step]), S::splat_int(odd[step]));
                for half in 0..2 {
                    let weights = self.weights[step][half];
                    let products = _mm256_madd_epi16(_mm256_add_epi16(weights[0], odd), _mm256_add_epi16(weights[1], even));
                    sums[token][half] = in_order(_mm256_add_epi32(sums[token][half], products));
                }
            }
        });
        for token in 0..N {
            for half in 0..2 {
                let at = totals[token].add(half * S::LANES);
                let sum = _mm256_sub_epi32(sums[token][half], S::splat_int(inputs[token].excess));
                let scale = S::mul(self.scales[half], S::splat(inputs[token].scale));
                S::store(at, S::mul_add(S::to_floats(sum), scale, S::load(at)));
            }
        }
    }
}

/// The even bytes and the odd ones, in 16 bits each.
#[inline]
#[target_feature(enable = "avx2")]
fn widen(bytes: __m256i) -> Ints {
    [_mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(bytes)), _mm256_srai_epi16::<8>(bytes)]
}

/// Keeps the compiler from regrouping a chain of additions, which would spill the products.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
