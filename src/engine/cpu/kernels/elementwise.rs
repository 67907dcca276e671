//! Work on one row at a time, as plain loops that the compiler vectorizes for each instruction set.

#![allow(clippy::extra_unused_type_parameters, reason = "`dispatch` names the instruction set")]

use super::Pool;
use super::simd::{Isa, Simd, dispatch};
use crate::engine::blueprint::{Activation, Pairing};
use half::f16;

/// Reductions keep this many running values, since the compiler may not reorder float sums.
const WAYS: usize = 16;

/// The nearest whole number, as a float and as an integer, for magnitudes below 2^22.
#[inline(always)]
pub(super) fn round(value: f32) -> (f32, i32) {
    const SHIFTER: f32 = (3 << 22) as f32;
    let shifted = value + SHIFTER;
    (shifted - SHIFTER, (shifted.to_bits() as i32).wrapping_sub(SHIFTER.to_bits() as i32))
}

/// Within 3e-7 of the true value, relatively, from -87 to 87. It saturates beyond, and keeps NaN.
#[inline(always)]
pub(super) fn exp(value: f32) -> f32 {
    exp_in_range(value.clamp(-87.0, 87.0))
}

/// As [`exp`], for a value that is known to be from -87 to 87, or NaN.
#[inline(always)]
pub(super) fn exp_in_range(value: f32) -> f32 {
    // ln 2 in two parts, the first exact in few bits.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let (twos, exponent) = round(value * std::f32::consts::LOG2_E);
    let rest = twos.mul_add(-LN_2.1, twos.mul_add(-LN_2.0, value));
    let mut series = 1.0f32 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    series * f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// Folds each way with `step` from `start`, and the ways together with `join`.
#[inline(always)]
pub(super) fn reduce(
    values: &[f32],
    start: f32,
    step: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (chunks, rest) = values.as_chunks::<WAYS>();
    let mut ways = [start; WAYS];
    for chunk in chunks {
        for (way, value) in ways.iter_mut().zip(chunk) {
            *way = step(*way, *value);
        }
    }
    // Keeps the compiler from narrowing the loop above to suit the folding below.
    let mut ways = std::hint::black_box(ways);
    for width in [8, 4, 2, 1] {
        for way in 0..width {
            ways[way] = join(ways[way], ways[way + width]);
        }
    }
    rest.iter().fold(ways[0], |total, value| step(total, *value))
}

#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Divides by the root mean square, and multiplies by `weights`.
pub fn normalize(isa: Isa, values: &mut [f32], weights: &[f32], epsilon: f32) {
    #[inline(always)]
    fn on<S: Simd>(values: &mut [f32], weights: &[f32], epsilon: f32) {
        let squares = reduce(values, 0.0, |sum, value| value.mul_add(value, sum), |a, b| a + b);
        let inverse = 1.0 / (squares / values.len() as f32 + epsilon).sqrt();
        for (value, weight) in values.iter_mut().zip(weights) {
            *value *= inverse * weight;
        }
    }
    dispatch!(isa, on(values: &mut [f32], weights: &[f32], epsilon: f32))
}

pub(super) fn to_f16(isa: Isa, values: &[f32], halves: &mut [f16]) {
    #[inline(always)]
    fn on<S: Simd>(values: &[f32], halves: &mut [f16]) {
        let (mut values, mut halves) =
            (values.chunks_exact(S::LANES), halves[..values.len()].chunks_exact_mut(S::LANES));
        for (values, halves) in (&mut values).zip(&mut halves) {
            // SAFETY: each chunk is one vector, and `S` reaches code only through `dispatch`.
            unsafe { S::store_f16(halves.as_mut_ptr().cast(), S::load(values.as_ptr())) }
        }
        for (value, half) in values.remainder().iter().zip(halves.into_remainder()) {
            *half = f16::from_f32(*value);
        }
    }
    dispatch!(isa, on(values: &[f32], halves: &mut [f16]))
}

/// `sums += values * scale`
pub fn add_scaled(isa: Isa, sums: &mut [f32], values: &[f32], scale: f32) {
    #[inline(always)]
    fn on<S: Simd>(sums: &mut [f32], values: &[f32], scale: f32) {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = value.mul_add(scale, *sum);
        }
    }
    dispatch!(isa, on(sums: &mut [f32], values: &[f32], scale: f32))
}

/// `sums += a * b`
pub fn add_product(isa: Isa, sums: &mut [f32], a: &[f32], b: &[f32]) {
    #[inline(always)]
    fn on<S: Simd>(sums: &mut [f32], a: &[f32], b: &[f32]) {
        for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
            *sum = a.mul_add(*b, *sum);
        }
    }
    dispatch!(isa, on(sums: &mut [f32], a: &[f32], b: &[f32]))
}

/// `values *= factors`
pub fn multiply(isa: Isa, values: &mut [f32], factors: &[f32]) {
    #[inline(always)]
    fn on<S: Simd>(values: &mut [f32], factors: &[f32]) {
        for (value, factor) in values.iter_mut().zip(factors) {
            *value *= factor;
        }
    }
    dispatch!(isa, on(values: &mut [f32], factors: &[f32]))
}

/// `output = activation(gate) * up`
pub fn gate(isa: Isa, activation: Activation, gate: &[f32], up: &[f32], output: &mut [f32]) {
    #[inline(always)]
    fn on<S: Simd>(activation: Activation, gate: &[f32], up: &[f32], output: &mut [f32]) {
        // Both are x * sigmoid(a x + b x^3), since (1 + tanh(y)) / 2 = sigmoid(2 y).
        let (linear, cubic) = match activation {
            Activation::Silu => (1.0, 0.0f32),
            Activation::Gelu => (1.595_769, 1.595_769 * 0.044_715),
        };
        for ((output, gate), up) in output.iter_mut().zip(gate).zip(up) {
            // The floor keeps the quotient clear of subnormal numbers, which are slow.
            let exponent = (-gate * (cubic * gate).mul_add(*gate, linear)).min(60.0);
            *output = gate * up / (1.0 + exp(exponent));
        }
    }
    dispatch!(isa, on(activation: Activation, gate: &[f32], up: &[f32], output: &mut [f32]))
}

/// `values *= sigmoid(gates)`, or `values *= sigmoid(values)` without gates, which is SiLU.
pub fn times_sigmoid(isa: Isa, values: &mut [f32], gates: Option<&[f32]>) {
    #[inline(always)]
    fn on<S: Simd>(values: &mut [f32], gates: Option<&[f32]>) {
        match gates {
            Some(gates) => {
                for (value, gate) in values.iter_mut().zip(gates) {
                    *value /= 1.0 + exp((-gate).min(60.0));
                }
            }
            None => {
                for value in values {
                    *value /= 1.0 + exp((-*value).min(60.0));
                }
            }
        }
    }
    dispatch!(isa, on(values: &mut [f32], gates: Option<&[f32]>))
}

/// `values = limit * tanh(values / limit)`
pub fn cap(isa: Isa, values: &mut [f32], limit: f32) {
    #[inline(always)]
    fn on<S: Simd>(values: &mut [f32], limit: f32) {
        for value in values {
            *value = limit - 2.0 * limit / (1.0 + exp(*value * (2.0 / limit)));
        }
    }
    dispatch!(isa, on(values: &mut [f32], limit: f32))
}

pub fn rotate(isa: Isa, pairing: Pairing, head: &mut [f32], cos: &[f32], sin: &[f32]) {
    #[inline(always)]
    fn on<S: Simd>(pairing: Pairing, head: &mut [f32], cos: &[f32], sin: &[f32]) {
        match pairing {
            Pairing::Interleaved => {
                for (([x, y], cos), sin) in head.as_chunks_mut().0.iter_mut().zip(cos).zip(sin) {
                    (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
                }
            }
            Pairing::Halves => {
                let (firsts, seconds) = head.split_at_mut(cos.len());
                for (((x, y), cos), sin) in firsts.iter_mut().zip(seconds).zip(cos).zip(sin) {
                    (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
                }
            }
        }
    }
    dispatch!(isa, on(pairing: Pairing, head: &mut [f32], cos: &[f32], sin: &[f32]))
}

/// The first of the largest values whose index is not masked. `None` if any value is not finite.
pub fn masked_argmax(isa: Isa, pool: &Pool, values: &[f32], masked: &[u32]) -> Option<u32> {
    // The pool's threads have just written the values, so each finds its part in its own cache.
    const PARTS: usize = 16;
    let length = values.len().div_ceil(PARTS).max(1);
    let bests = &mut [None; PARTS][..values.len().div_ceil(length)];
    pool.for_each(bests, |number, best| {
        let (first, values) = (number * length, &values[number * length..]);
        let values = &values[..length.min(values.len())];
        *best = dispatch!(isa, best_in(values: &[f32], first: usize, masked: &[u32]) -> Option<(f32, u32)>);
    });
    let (value, index) = bests.iter().try_fold((f32::NEG_INFINITY, 0), |best, other| {
        other.map(|other| if other.0 > best.0 { other } else { best })
    })?;
    value.is_finite().then_some(index)
}

/// The largest value that is not masked, or else minus infinity, and its first index, counting from
/// `first`. `None` if any value is not finite.
#[inline(always)]
fn best_in<S: Simd>(values: &[f32], first: usize, masked: &[u32]) -> Option<(f32, u32)> {
    const STRETCH: usize = 1024;
    let (mut best, mut best_index) = (f32::NEG_INFINITY, 0);
    for (number, stretch) in values.chunks(STRETCH).enumerate() {
        if stretch.iter().fold(0, |largest, value| value.abs().to_bits().max(largest))
            >= f32::INFINITY.to_bits()
        {
            return None;
        }
        // Few stretches hold a new best, so few are looked at value by value.
        if reduce(stretch, best, larger, larger) > best {
            for (index, value) in ((first + number * STRETCH) as u32..).zip(stretch) {
                if *value > best && !masked.contains(&index) {
                    (best, best_index) = (*value, index);
                }
            }
        }
    }
    Some((best, best_index))
}
