//! A causal convolution for each channel, as one product and sum per tap over all channels at once.

use super::layers::Loader;
use super::ops;
use super::pass::Pass;
use crate::engine::blueprint::Weight;
use crate::engine::weights;
use anyhow::Result;
use candle_core::{DType, Tensor};

pub struct Convolution {
    /// `[taps, width]`
    kernel: Tensor,
    /// The input rows of the last `taps - 1` tokens.
    pub history: Tensor,
    /// Zeros, which stand in for the history at position 0.
    silence: Tensor,
}

impl Convolution {
    pub fn load(kernel: &Weight, loader: &Loader) -> Result<Self> {
        let taps = kernel.dims[0];
        let width = kernel.dims[1];
        let silence = Tensor::zeros((taps - 1, width), DType::F32, loader.device)?;
        let kernel =
            Tensor::from_vec(weights::taps(loader.file, kernel)?, (taps, width), loader.device)?;
        Ok(Self { kernel, history: silence.clone(), silence })
    }

    /// `[tokens, width]` in and out.
    pub fn forward(&mut self, signals: Tensor, pass: &Pass) -> Result<Tensor> {
        let tokens = signals.dim(0)?;
        let taps = self.kernel.dim(0)?;
        let history = if pass.position == 0 { &self.silence } else { &self.history };
        let signals = ops::join(&[history.clone(), signals], 0)?;
        self.history = signals.narrow(0, tokens, taps - 1)?;
        if tokens == 1 {
            return ops::sum(&ops::multiply(&signals, &self.kernel)?);
        }
        let term =
            |tap| ops::multiply(&signals.narrow(0, tap, tokens)?, &self.kernel.narrow(0, tap, 1)?);
        (1..taps).try_fold(term(0)?, |sum, tap| ops::add(&sum, &term(tap)?))
    }
}
