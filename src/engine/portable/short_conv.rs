//! The short convolution, as one product and sum per tap over all channels at once.

use super::layers::{Linear, Loader};
use super::{Operation, Pass};
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::Result;
use candle_core::{DType, Tensor};

pub struct ShortConv {
    input: Linear,
    output: Linear,
    /// `[taps, width]`
    kernel: Tensor,
    /// The last `taps - 1` inputs of the convolution.
    history: Tensor,
    silence: Tensor,
}

impl ShortConv {
    pub fn load(plan: &blueprint::ShortConv, loader: &Loader) -> Result<Self> {
        let (taps, width) = (plan.kernel.dims[0], plan.kernel.dims[1]);
        let silence = Tensor::zeros((taps - 1, width), DType::F32, loader.device)?;
        Ok(Self {
            input: loader.linear(&plan.input, Step::ConvInput)?,
            output: loader.linear(&plan.output, Step::ConvOutput)?,
            kernel: Tensor::from_vec(
                weights::taps(loader.file, &plan.kernel)?,
                (taps, width),
                loader.device,
            )?,
            history: silence.clone(),
            silence,
        })
    }
}

impl Operation for ShortConv {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let ((tokens, width), taps) = (input.dims2()?, self.kernel.dim(0)?);
        let projected = self.input.forward(input, pass)?;
        let third = |index: usize| projected.narrow(1, index * width, width);

        let history = if pass.position == 0 { &self.silence } else { &self.history };
        let signal = Tensor::cat(&[history, &(third(0)? * third(2)?)?], 0)?;
        self.history = signal.narrow(0, tokens, taps - 1)?;

        let term =
            |tap| signal.narrow(0, tap, tokens)?.broadcast_mul(&self.kernel.narrow(0, tap, 1)?);
        let convolved = (1..taps).try_fold(term(0)?, |sum, tap| sum + term(tap)?)?;
        let gated = (convolved * third(1)?)?;
        pass.profiler.lap(Step::Conv, 0)?;
        self.output.forward(&gated, pass)
    }
}
