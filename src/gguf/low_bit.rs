//! Q1_0 and Q2_0, which candle lacks. A block is an f16 scale and 16 bytes of codes, lowest bits first.
//!
//! Q1_0's codes stand for -1 and 1, and Q2_0's for -1, 0, 1 and 2.

use super::TensorType;
use super::tensor::{RUN_VALUES, Run};
use half::f16;

const CODE_BYTES: usize = 16;

/// The bits of a code, and the distance between neighbouring levels.
fn bits_and_step(kind: TensorType) -> (usize, i8) {
    if kind == TensorType::Q1_0 { (1, 2) } else { (2, 1) }
}

pub(super) fn runs(kind: TensorType, data: &[u8]) -> impl Iterator<Item = Run> {
    let (bits, step) = bits_and_step(kind);
    data.chunks_exact(kind.block_bytes).flat_map(move |block| {
        let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
        block[2..].chunks_exact(RUN_VALUES * bits / 8).map(move |codes| {
            let code = |at: usize| codes[at * bits / 8] >> (at * bits % 8) & ((1 << bits) - 1);
            (scale, std::array::from_fn(|at| code(at) as i8 * step - 1))
        })
    })
}

/// Quantizes with the mean magnitude as the scale, and leaves the level 2 unused, as ternary models
/// do. That is good enough for synthetic weights.
pub(super) fn quantize(kind: TensorType, values: &[f32]) -> Vec<u8> {
    let (bits, step) = bits_and_step(kind);
    let mut data = Vec::with_capacity(kind.bytes_for(values.len()));
    for block in values.chunks_exact(kind.block_values) {
        let scale = block.iter().map(|value| value.abs()).sum::<f32>() / block.len() as f32;
        let mut codes = [0; CODE_BYTES];
        for (at, value) in block.iter().enumerate() {
            let code = (((value / scale).clamp(-1.0, 1.0) + 1.0) / f32::from(step)).round() as u8;
            codes[at * bits / 8] |= code << (at * bits % 8);
        }
        data.extend(f16::from_f32(scale).to_le_bytes());
        data.extend(codes);
    }
    data
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_read_from_the_lowest_bits_on() {
        let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[0b1110_0100; CODE_BYTES]].concat();
        let first = |kind: TensorType| kind.dequantize(&block).unwrap()[..4].to_vec();
        assert_eq!(first(TensorType::Q1_0), [-0.5, -0.5, 0.5, -0.5]);
        assert_eq!(first(TensorType::Q2_0), [-0.5, 0.0, 0.5, 1.0]);
    }

    #[test]
    fn values_come_back_as_the_nearest_multiple_of_their_mean_magnitude() {
        let values = [3.0, -0.25, 0.25, -0.5].repeat(32);
        for (kind, levels) in
            [(TensorType::Q1_0, [1.0, -1.0, 1.0, -1.0]), (TensorType::Q2_0, [1.0, 0.0, 0.0, 0.0])]
        {
            assert_eq!(kind.dequantize(&quantize(kind, &values)).unwrap(), levels.repeat(32));
        }
    }
}
