//! NEON, with and without the dot product instruction.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics under the contract of `Simd`")]

use super::Simd;
use std::arch::{aarch64::*, asm};

pub struct Neon<const DOTPROD: bool>;
pub type WithDotprod = Neon<true>;
pub type WithoutDotprod = Neon<false>;

/// Stable Rust has no intrinsic for `sdot`.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers, and the feature is enabled.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack))
    };
    sums
}

impl<const DOTPROD: bool> Simd for Neon<DOTPROD> {
    const LANES: usize = 4;
    const INT_TILE: usize = if DOTPROD { 6 } else { 4 };
    const FLOAT_TILE: usize = 8;
    const NARROW_SUMS: bool = !DOTPROD;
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
    unsafe fn load_f16(at: *const u8) -> Self::Floats {
        let floats;
        asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) floats, in(vreg) vld1_u8(at), options(pure, nomem, nostack));
        floats
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(at))))
    }

    #[inline(always)]
    unsafe fn load_i8(at: *const u8) -> Self::Floats {
        let bytes = vreinterpret_s8_s32(vdup_n_s32(at.cast::<i32>().read_unaligned()));
        vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        vst1q_f32(at, values)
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
    unsafe fn shift(values: Self::Ints, bits: i32) -> Self::Ints {
        vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(values), vdupq_n_s32(bits)))
    }

    #[inline(always)]
    unsafe fn dot(
        partial: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        _full_bytes: bool,
    ) -> Self::Ints {
        if DOTPROD {
            return signed_dot(partial, weights, inputs);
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
    unsafe fn prefetch(at: *const u8) {
        asm!("prfm pldl1keep, [{0}]", in(reg) at, options(readonly, nostack, preserves_flags));
    }
}
