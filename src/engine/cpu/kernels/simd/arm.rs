//! NEON, with and without the dot product instruction.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics under the contract of `Simd`")]

use super::Simd;
use std::arch::aarch64::*;
use std::arch::asm;

pub struct Neon<const DOTPROD: bool>;
pub type WithDotprod = Neon<true>;
pub type WithoutDotprod = Neon<false>;

/// `sdot` by lane, for which stable Rust has no intrinsic: adds each lane of `weights` times the
/// four bytes in one lane of `inputs`.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_by_constant_lane<const LANE: usize>(
    mut sums: int32x4_t,
    weights: int32x4_t,
    inputs: int32x4_t,
) -> int32x4_t {
    // SAFETY: the instruction touches only these registers, and the feature is enabled.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]", inout(vreg) sums, in(vreg) weights, in(vreg) inputs, const LANE, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

/// `smmla`: adds the 2 x 2 products of two rows of eight bytes in `left` with two in `right`.
#[inline]
#[target_feature(enable = "i8mm")]
pub fn matrix_multiply(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers, and the feature is enabled.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) left, in(vreg) right, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

/// One lane in all four. Followed by a multiplication, it costs no instruction of its own.
#[inline(always)]
pub unsafe fn splat_lane(values: float32x4_t, lane: usize) -> float32x4_t {
    match lane {
        0 => vdupq_laneq_f32::<0>(values),
        1 => vdupq_laneq_f32::<1>(values),
        2 => vdupq_laneq_f32::<2>(values),
        _ => vdupq_laneq_f32::<3>(values),
    }
}

impl<const DOTPROD: bool> Simd for Neon<DOTPROD> {
    const LANES: usize = 4;
    // With `dotprod`, more tokens than a few go through `panel_product`.
    const INT_TILE: usize = if DOTPROD { 2 } else { 4 };
    const FLOAT_TILE: usize = 8;
    const NARROW_SUMS: bool = !DOTPROD;
    const UNROLLS_BLOCKS: bool = DOTPROD;
    type Floats = float32x4_t;
    type Ints = int32x4_t;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        vdupq_n_f32(value)
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        vld1q_f32(at)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> [Self::Floats; 2] {
        let (low, high);
        let halves = vld1q_u8(at);
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) low, in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
        asm!("fcvtl2 {0:v}.4s, {1:v}.8h", lateout(vreg) high, in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
        [low, high]
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(at))))
    }

    #[inline(always)]
    unsafe fn load_i8(at: *const u8) -> [Self::Ints; 2] {
        let shorts = vmovl_s8(vld1_s8(at.cast()));
        [vmovl_s16(vget_low_s16(shorts)), vmovl_high_s16(shorts)]
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        vst1q_f32(at, values)
    }

    #[inline(always)]
    unsafe fn store_f16(at: *mut u8, values: Self::Floats) {
        let halves: uint8x8_t;
        asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) values, options(pure, nomem, nostack, preserves_flags));
        vst1_u8(at, halves)
    }

    #[inline(always)]
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
        vmulq_f32(a, b)
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        vfmaq_f32(sum, a, b)
    }

    #[inline(always)]
    unsafe fn to_floats(values: Self::Ints) -> Self::Floats {
        vcvtq_f32_s32(values)
    }

    #[inline(always)]
    unsafe fn splat_from_run(run: *const f32, place: usize) -> Self::Floats {
        splat_lane(vld1q_f32(run), place)
    }

    #[inline(always)]
    unsafe fn splat_int(value: i32) -> Self::Ints {
        vdupq_n_s32(value)
    }

    #[inline(always)]
    unsafe fn load_ints(at: *const u8) -> Self::Ints {
        vreinterpretq_s32_u8(vld1q_u8(at))
    }

    #[inline(always)]
    unsafe fn load_columns(at: *const u8, stride: usize) -> [Self::Ints; 4] {
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| Self::load_ints(at.add(row * stride)));
        let (even, odd) = (vzipq_s32(a, c), vzipq_s32(b, d));
        let (first, second) = (vzipq_s32(even.0, odd.0), vzipq_s32(even.1, odd.1));
        [first.0, first.1, second.0, second.1]
    }

    #[inline(always)]
    unsafe fn store_ints(at: *mut u8, values: Self::Ints) {
        vst1q_u8(at, vreinterpretq_u8_s32(values))
    }

    #[inline(always)]
    unsafe fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        vandq_s32(a, b)
    }

    #[inline(always)]
    unsafe fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        veorq_s32(a, b)
    }

    #[inline(always)]
    unsafe fn look_up(table: u128, places: Self::Ints) -> Self::Ints {
        let table = vcombine_u8(vcreate_u8(table as u64), vcreate_u8((table >> 64) as u64));
        vreinterpretq_s32_u8(vqtbl1q_u8(table, vreinterpretq_u8_s32(places)))
    }

    #[inline(always)]
    unsafe fn shift(values: Self::Ints, bits: i32) -> Self::Ints {
        vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(values), vdupq_n_s32(bits)))
    }

    #[inline(always)]
    unsafe fn high_nibbles(bytes: Self::Ints) -> Self::Ints {
        vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(bytes)))
    }

    #[inline(always)]
    unsafe fn join_top_bits([low, middle, high]: [Self::Ints; 3]) -> Self::Ints {
        let four = vsriq_n_u8::<2>(vreinterpretq_u8_s32(middle), vreinterpretq_u8_s32(low));
        vreinterpretq_s32_u8(vshrq_n_u8::<2>(vsriq_n_u8::<2>(vreinterpretq_u8_s32(high), four)))
    }

    #[inline(always)]
    unsafe fn load_step(words: *const i32, step: usize) -> Self::Ints {
        // The compiler keeps one load for the four steps that share it.
        if DOTPROD { vld1q_s32(words.add(step / 4 * 4)) } else { vld1q_dup_s32(words.add(step)) }
    }

    #[inline(always)]
    unsafe fn dot(
        partial: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        step: usize,
        _full_bytes: bool,
    ) -> Self::Ints {
        if DOTPROD {
            return match step % 4 {
                0 => dot_by_constant_lane::<0>(partial, weights, inputs),
                1 => dot_by_constant_lane::<1>(partial, weights, inputs),
                2 => dot_by_constant_lane::<2>(partial, weights, inputs),
                _ => dot_by_constant_lane::<3>(partial, weights, inputs),
            };
        }
        let (weights, inputs) = (vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
        let pairs = vpaddq_s16(
            vmull_s8(vget_low_s8(weights), vget_low_s8(inputs)),
            vmull_high_s8(weights, inputs),
        );
        vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(partial), pairs))
    }

    #[inline(always)]
    unsafe fn widen_into(sums: Self::Ints, partial: Self::Ints) -> Self::Ints {
        vpadalq_s16(sums, vreinterpretq_s16_s32(partial))
    }

    #[inline(always)]
    unsafe fn prefetch(at: *const u8, lines: usize) {
        for line in 0..lines {
            asm!("prfm pldl1keep, [{0}]", in(reg) at.wrapping_add(64 * line), options(readonly, nostack, preserves_flags));
        }
    }

    #[inline(always)]
    unsafe fn prefetch_ahead(at: *const u8, lines: usize) {
        const AHEAD_BYTES: usize = 2048;
        // With the whole offset in the instruction, one register serves the prefetches and the loads.
        macro_rules! each_line {
            ($($line:literal)*) => {$(
                if $line < lines {
                    asm!("prfm pldl1keep, [{0}, #{1}]", in(reg) at, const AHEAD_BYTES + 64 * $line, options(readonly, nostack, preserves_flags));
                }
            )*};
        }
        each_line!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    }
}
