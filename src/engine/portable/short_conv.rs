//! The short convolution.

use super::convolution::Convolution;
use super::layers::{Linear, Loader};
use super::ops;
use super::pass::{Operation, Pass};
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::Result;
use candle_core::Tensor;

pub struct ShortConv {
    input: Linear,
    output: Linear,
    convolution: Convolution,
}

impl ShortConv {
    pub fn load(plan: &blueprint::ShortConv, loader: &Loader) -> Result<Self> {
        Ok(Self {
            input: loader.linear(&plan.input, Step::ConvInput)?,
            output: loader.linear(&plan.output, Step::ConvOutput)?,
            convolution: Convolution::load(&plan.kernel, loader)?,
        })
    }
}

impl Operation for ShortConv {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let width = input.dim(1)?;
        let projected = self.input.forward(input, pass)?;
        let third = |index: usize| projected.narrow(1, index * width, width);
        let convolved = self.convolution.forward(ops::multiply(&third(0)?, &third(2)?)?, pass)?;
        let gated = ops::multiply(&convolved, &third(1)?)?;
        pass.profiler.lap(Step::Conv, 0)?;
        self.output.forward(&gated, pass)
    }

    fn save_state(&self) -> Vec<Tensor> {
        vec![self.convolution.history.clone()]
    }

    fn restore_state(&mut self, state: &[Tensor]) {
        self.convolution.history = state[0].clone();
    }
}
