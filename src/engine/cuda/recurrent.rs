//! The operations that carry a state of fixed size: the short convolution and the delta net.

use super::driver::{Address, Grid};
use super::loader::{Loader, Norm};
use super::projection::{Epilogue, Input, Projection};
use super::{Operation, Pass};
use crate::engine::blueprint::{self, Linear, Weight};
use crate::engine::profile::Step;
use crate::engine::weights;
use anyhow::Result;

/// Projections, and a convolution over the start of their products.
struct Convolved {
    inputs: Projection,
    kernel: Address,
    history: Address,
    taps: usize,
    width: usize,
}

impl Convolved {
    fn load(inputs: &[(&Linear, Step)], kernel: &Weight, loader: &mut Loader) -> Result<Self> {
        let (taps, width) = (kernel.dims[0], kernel.dims[1]);
        Ok(Self {
            inputs: loader.projection(inputs)?,
            kernel: loader.gpu.upload(&weights::taps(loader.file, kernel)?)?,
            history: loader.gpu.zeros::<f32>((taps - 1) * width)?,
            taps,
            width,
        })
    }

    fn forward(
        &self,
        input: Input,
        is_gated: bool,
        output: Address,
        pass: &mut Pass,
    ) -> Result<()> {
        let (scratch, tokens) = (pass.scratch, pass.tokens);
        self.inputs.apply(input, Epilogue::Store, scratch.products, pass)?;
        let grid =
            Grid::of([self.width.div_ceil(128), 1 + tokens.saturating_sub(self.taps - 1)], 128);
        let (stride, is_gated) = (self.inputs.rows(), u32::from(is_gated));
        pass.gpu.launch(
            pass.kernels.convolve,
            grid,
            &[
                &scratch.pass,
                &scratch.products,
                &stride,
                &tokens,
                &self.width,
                &is_gated,
                &self.kernel,
                &self.taps,
                &self.history,
                &output,
            ],
        )?;
        pass.profiler.lap(Step::Conv, 0)
    }
}

pub struct ShortConv {
    convolved: Convolved,
    output: Projection,
}

impl ShortConv {
    pub fn load(plan: &blueprint::ShortConv, loader: &mut Loader) -> Result<Self> {
        Ok(Self {
            convolved: Convolved::load(&[(&plan.input, Step::ConvInput)], &plan.kernel, loader)?,
            output: loader.projection(&[(&plan.output, Step::ConvOutput)])?,
        })
    }
}

impl Operation for ShortConv {
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection> {
        self.convolved.forward(input, true, pass.scratch.hidden, pass)?;
        Ok(&self.output)
    }
}

pub struct DeltaNet {
    convolved: Convolved,
    output: Projection,
    step_biases: Address,
    rates: Address,
    norm: Norm,
    states: Address,
    key_heads: usize,
    value_heads: usize,
    size: usize,
}

impl DeltaNet {
    pub fn load(plan: &blueprint::DeltaNet, loader: &mut Loader) -> Result<Self> {
        Ok(Self {
            convolved: Convolved::load(&plan.inputs(), &plan.kernel, loader)?,
            output: loader.projection(&[(&plan.output, Step::DeltaOutput)])?,
            step_biases: loader.floats(Some(&plan.step_biases))?,
            rates: loader.floats(Some(&plan.rates))?,
            norm: loader.norm(Some(&plan.norm))?,
            states: loader.gpu.zeros::<f32>(plan.value_heads * plan.size * plan.size)?,
            key_heads: plan.key_heads,
            value_heads: plan.value_heads,
            size: plan.size,
        })
    }
}

impl Operation for DeltaNet {
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection> {
        let (gpu, scratch, tokens, inputs) =
            (pass.gpu, pass.scratch, pass.tokens, &self.convolved.inputs);
        let Self { key_heads, value_heads, size, norm, .. } = self;
        self.convolved.forward(input, false, scratch.partials, pass)?;
        let ([gates, betas], stride) =
            ([1, 2].map(|index| scratch.products.after::<f32>(inputs.start(index))), inputs.rows());
        gpu.launch(
            pass.kernels.delta_rule,
            Grid::of([value_heads * size / 4, 1], 128),
            &[
                &scratch.pass,
                &scratch.partials,
                &betas,
                &stride,
                &tokens,
                key_heads,
                value_heads,
                size,
                &self.step_biases,
                &self.rates,
                &norm.epsilon,
                &self.states,
                &scratch.hidden,
            ],
        )?;
        gpu.launch(
            pass.kernels.gate_heads,
            Grid::of([*value_heads, tokens], 32),
            &[&scratch.hidden, size, &norm.weights, &norm.epsilon, &gates, &stride],
        )?;
        pass.profiler.lap(Step::Delta, value_heads * size * size * size_of::<f32>())?;
        Ok(&self.output)
    }
}
