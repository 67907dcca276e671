//! The rotary position embedding.

use super::weight::Weight;
use std::ops::Range;

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    /// `2i` and `2i + 1`
    Interleaved,
    /// `i` and `i + size / 2`
    Halves,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub pairing: Pairing,
    pub size: usize,
    pub base: f32,
    /// Positions are divided by this. With YaRN that holds only for the slow pairs.
    pub linear_scale: f32,
    /// YaRN: pairs before this range are not scaled, those after it are, and those in it partly.
    pub ramp: Option<Range<f32>>,
    /// A factor on the rotated values.
    pub magnitude: f32,
    /// A divisor for each pair's frequency.
    pub divisors: Option<Weight>,
    /// A length, and the divisors that apply to a context longer than that.
    pub long_divisors: Option<(usize, Weight)>,
}

impl Rope {
    pub fn unscaled(pairing: Pairing, size: usize, base: f32) -> Self {
        Self {
            pairing,
            size,
            base,
            linear_scale: 1.0,
            ramp: None,
            magnitude: 1.0,
            divisors: None,
            long_divisors: None,
        }
    }

    /// The rope of a layer without position embeddings. It rotates one pair by an angle of zero, so
    /// no code path needs a special case.
    pub fn none() -> Self {
        Self { linear_scale: f32::INFINITY, ..Self::unscaled(Pairing::Interleaved, 2, 1.0) }
    }

    pub fn divisors_for(&self, context: usize) -> Option<&Weight> {
        let long = self.long_divisors.as_ref().filter(|(beyond, _)| context > *beyond);
        long.map(|(_, divisors)| divisors).or(self.divisors.as_ref())
    }

    /// Cosines and sines, each `[positions, size / 2]`.
    pub fn tables(&self, positions: usize, divisors: Option<&[f32]>) -> (Vec<f32>, Vec<f32>) {
        let frequency = |pair: usize| {
            let scaled_share = self.ramp.as_ref().map_or(1.0, |Range { start, end }| {
                f64::from((pair as f32 - start) / (end - start).max(1e-3)).clamp(0.0, 1.0)
            });
            let scale = 1.0 - scaled_share + scaled_share / f64::from(self.linear_scale);
            let divisor = f64::from(divisors.map_or(1.0, |divisors| divisors[pair]));
            f64::from(self.base).powf(-2.0 * pair as f64 / self.size as f64) * scale / divisor
        };
        let frequencies: Vec<f64> = (0..self.size / 2).map(frequency).collect();
        (0..positions)
            .flat_map(|position| {
                frequencies.iter().map(move |frequency| (position as f64 * frequency).sin_cos())
            })
            .map(|(sin, cos)| (cos as f32 * self.magnitude, sin as f32 * self.magnitude))
            .unzip()
    }
}
