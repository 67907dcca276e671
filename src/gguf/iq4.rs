//! IQ4_NL and IQ4_XS, which candle lacks. Each weight is a 4-bit code for one of 16 uneven levels.
//!
//! A *run* of 32 weights takes 16 bytes, with the first 16 weights in the low nibbles. An IQ4_NL
//! block is an f16 scale and one run. An IQ4_XS block is an f16 scale, a 6-bit factor for each of
//! eight runs, and those runs. The factors' top two bits come first, then their low four bits, and
//! each factor is stored with 32 added.

use super::TensorType;
use super::tensor::{RUN_VALUES, Run};
use half::f16;

pub const LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const RUN_BYTES: usize = 16;
const FACTOR_OFFSET: f32 = 32.0;

pub(super) fn runs(kind: TensorType, data: &[u8]) -> impl Iterator<Item = Run> {
    data.chunks_exact(kind.block_bytes).flat_map(move |block| {
        let (header, codes) = block.split_at(kind.block_bytes - kind.block_values / 2);
        let scale = f16::from_le_bytes([header[0], header[1]]).to_f32();
        codes.chunks_exact(RUN_BYTES).enumerate().map(move |(run, codes)| {
            let factor = match kind {
                TensorType::IQ4_XS => {
                    let high = header[2 + run / 4] >> (run % 4 * 2) & 3;
                    let low = header[4 + run / 2] >> (run % 2 * 4) & 15;
                    f32::from(high << 4 | low) - FACTOR_OFFSET
                }
                _ => 1.0,
            };
            let code = |at: usize| codes[at % RUN_BYTES] >> (at / RUN_BYTES * 4) & 15;
            (scale * factor, std::array::from_fn(|at| LEVELS[usize::from(code(at))]))
        })
    })
}

/// Quantizes by rounding to the nearest level, with no search for better scales. That is good
/// enough for synthetic weights.
pub(super) fn quantize(kind: TensorType, values: &[f32]) -> Vec<u8> {
    let extreme = |a: f32, b: f32| if b.abs() > a.abs() { b } else { a };
    let best_scale = |run: &[f32]| run.iter().copied().fold(0.0, extreme) / f32::from(LEVELS[0]);
    let mut data = Vec::with_capacity(kind.bytes_for(values.len()));
    for block in values.chunks_exact(kind.block_values) {
        let has_factors = kind == TensorType::IQ4_XS;
        let scale =
            f16::from_f32(best_scale(block) / if has_factors { -FACTOR_OFFSET } else { 1.0 });
        let factor = |run: &[f32]| match has_factors {
            true => (best_scale(run) / scale.to_f32()).round().clamp(-FACTOR_OFFSET, 31.0),
            false => 1.0,
        };
        data.extend(scale.to_le_bytes());
        if has_factors {
            let mut high = 0u16;
            let mut low = 0u32;
            for (index, run) in block.chunks_exact(RUN_VALUES).enumerate() {
                let stored = (factor(run) + FACTOR_OFFSET) as u16;
                high |= stored >> 4 << (2 * index);
                low |= u32::from(stored & 15) << (4 * index);
            }
            data.extend(high.to_le_bytes());
            data.extend(low.to_le_bytes());
        }
        for run in block.chunks_exact(RUN_VALUES) {
            let unit = scale.to_f32() * factor(run);
            let code = |value: f32| {
                let error =
                    |code: &u8| (unit * f32::from(LEVELS[usize::from(*code)]) - value).abs();
                (0..16).min_by(|a, b| error(a).total_cmp(&error(b))).unwrap_or(0)
            };
            data.extend((0..RUN_BYTES).map(|at| code(run[at]) | code(run[RUN_BYTES + at]) << 4));
        }
    }
    data
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use candle_core::Device::Cpu;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(16))]
        #[test]
        fn values_come_back_within_half_a_level_and_q8_0_holds_the_same(
            values in prop::collection::vec(-3.0..3.0f32, 512),
            kind in prop_oneof![Just(TensorType::IQ4_NL), Just(TensorType::IQ4_XS)],
        ) {
            let data = quantize(kind, &values);
            let exact = kind.dequantize(&data).unwrap();
            let wide = kind.load(&data, vec![512], &Cpu).unwrap().dequantize(&Cpu).unwrap().to_vec1::<f32>().unwrap();
            prop_assert_eq!((data.len(), wide.len()), (kind.bytes_for(512), 512));
            for ((value, exact), wide) in values.iter().zip(exact).zip(wide) {
                // At worst a value mirrors its run's extreme, and the run's factor is cut to 31.
                prop_assert!((value - exact).abs() < 0.42 && (exact - wide).abs() < 2e-3);
            }
        }
    }
}
