//! RMS normalization with its weights.

use super::kernels::{Isa, elementwise};

pub struct Norm {
    pub weights: Vec<f32>,
    pub epsilon: f32,
}

impl Norm {
    /// A norm with the same weight for all `size` values.
    pub fn uniform(size: usize, weight: f32, epsilon: f32) -> Self {
        Self { weights: vec![weight; size], epsilon }
    }

    /// Normalizes the first `weights.len()` values in place.
    pub fn apply(&self, isa: Isa, values: &mut [f32]) {
        elementwise::normalize(isa, &mut values[..self.weights.len()], &self.weights, self.epsilon);
    }
}
