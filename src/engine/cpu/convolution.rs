//! A causal convolution for each channel, over the start of each row of products.

use super::kernels::{Isa, elementwise};
use super::loader::Loader;
use super::pass::Pass;
use super::workspace::Grid;
use crate::engine::blueprint::Weight;
use crate::engine::weights;
use anyhow::Result;

pub struct Convolution {
    pub width: usize,
    /// `[taps, width]`
    kernel: Vec<f32>,
    /// The last `taps - 1` signals, oldest first.
    pub history: Vec<Vec<f32>>,
}

impl Convolution {
    pub fn load(kernel: &Weight, loader: &Loader) -> Result<Self> {
        let (taps, width) = (kernel.dims[0], kernel.dims[1]);
        Ok(Self {
            width,
            kernel: weights::taps(loader.file, kernel)?,
            history: vec![vec![0.0; width]; taps - 1],
        })
    }

    pub fn begin(&mut self, pass: &Pass) {
        if pass.position == 0 {
            self.history.iter_mut().for_each(|signal| signal.fill(0.0));
        }
    }

    pub fn apply(&self, isa: Isa, signals: &Grid, token: usize, output: &mut [f32]) {
        output.fill(0.0);
        for (index, tap) in (token..).zip(self.kernel.chunks_exact(self.width)) {
            let signal = self
                .history
                .get(index)
                .map_or_else(|| signals.row(index - self.history.len()), Vec::as_slice);
            elementwise::add_product(isa, output, tap, signal);
        }
    }

    pub fn remember(&mut self, signals: &Grid, pass: &Pass) {
        let kept = self.history.len();
        for token in pass.tokens.saturating_sub(kept)..pass.tokens {
            self.history.rotate_left(1);
            self.history[kept - 1].copy_from_slice(&signals.row(token)[..self.width]);
        }
    }
}
