//! The rotary position embedding.

use super::weight::Weight;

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
    /// Linear scaling: positions are divided by this.
    pub linear_scale: f32,
    /// Divides each pair's frequency.
    pub divisors: Option<Weight>,
}

impl Rope {
    /// Cosines and sines, each `[positions, size / 2]`.
    pub fn tables(&self, positions: usize, divisors: Option<&[f32]>) -> (Vec<f32>, Vec<f32>) {
        let frequency = |pair: usize| {
            let divisor = self.linear_scale * divisors.map_or(1.0, |divisors| divisors[pair]);
            f64::from(self.base).powf(-2.0 * pair as f64 / self.size as f64) / f64::from(divisor)
        };
        let frequencies: Vec<f64> = (0..self.size / 2).map(frequency).collect();
        (0..positions)
            .flat_map(|position| {
                frequencies.iter().map(move |frequency| (position as f64 * frequency).sin_cos())
            })
            .map(|(sin, cos)| (cos as f32, sin as f32))
            .unzip()
    }
}
