//! The operations that carry a state of fixed size: convolutions, the delta net and Mamba-2.

use super::interface::{Address, Epilogue, Gpu, Grid, Input, Norm, Pass, Projection, arguments};
use super::loader::Loader;
use crate::engine::blueprint::{
    Weight, {self},
};
use crate::engine::profile::Step;
use crate::engine::weights;
use anyhow::Result;

arguments!(Convolve for "convolve" {
    /// The distance in values from one token's products to the next token's.
    stride: u32,
    tokens: u32,
    width: u32,
    is_gated: u32,
    taps: u32,
    has_biases: u32,
});

arguments!(DeltaRule for "delta_rule" {
    gate_stride: u32,
    tokens: u32,
    key_heads: u32,
    value_heads: u32,
    size: u32,
    epsilon: f32,
});

arguments!(GateHeads for "gate_heads" { size: u32, heads: u32, gate_stride: u32, epsilon: f32 });

arguments!(SelectiveScan for "selective_scan" {
    gate_stride: u32,
    tokens: u32,
    heads: u32,
    head_size: u32,
    groups: u32,
    state_size: u32,
});

arguments!(NormGroups for "norm_groups" { size: u32, groups: u32, epsilon: f32 });

/// A causal convolution over the start of each token's products.
pub struct Convolution {
    weights: Address,
    /// The biases to add to the sums, or null.
    biases: Address,
    history: Address,
    taps: usize,
    width: usize,
    /// If set, the products are `[b, c, v]` and the output is `c * convolve(b * v)`. Otherwise the
    /// output is `silu(convolve(products))`.
    is_gated: bool,
}

impl Convolution {
    pub fn load<G: Gpu>(kernel: &Weight, is_gated: bool, loader: &Loader<G>) -> Result<Self> {
        let taps = kernel.dims[0];
        let width = kernel.dims[1];
        Ok(Self {
            weights: loader.gpu.upload(&weights::taps(loader.file, kernel)?)?,
            biases: Address::default(),
            history: loader.gpu.zeros::<f32>((taps - 1) * width)?,
            taps,
            width,
            is_gated,
        })
    }

    pub fn state_buffer(&self) -> (Address, usize) {
        (self.history, (self.taps - 1) * self.width)
    }

    pub fn forward<G: Gpu>(
        &self,
        projection: &Projection<G>,
        input: Input,
        output: Address,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        let scratch = pass.scratch;
        let tokens = pass.tokens;
        G::multiply(projection, input, Epilogue::Store, scratch.products, pass)?;
        pass.gpu.launch(
            Grid::of([self.width.div_ceil(128), 1 + tokens.saturating_sub(self.taps - 1)], 128),
            &[scratch.chunk, scratch.products, self.weights, self.biases],
            &[self.history, output],
            &Convolve {
                stride: projection.rows() as u32,
                tokens: tokens as u32,
                width: self.width as u32,
                is_gated: u32::from(self.is_gated),
                taps: self.taps as u32,
                has_biases: u32::from(!self.biases.is_null()),
            },
        )?;
        pass.lap(Step::Conv, 0)
    }
}

pub struct DeltaNet {
    convolution: Convolution,
    step_biases: Address,
    rates: Address,
    norm: Norm,
    states: Address,
    key_heads: usize,
    value_heads: usize,
    size: usize,
}

impl DeltaNet {
    pub fn load<G: Gpu>(plan: &blueprint::DeltaNet, loader: &Loader<G>) -> Result<Self> {
        Ok(Self {
            convolution: Convolution::load(&plan.kernel, false, loader)?,
            step_biases: loader.floats(&plan.step_biases)?,
            rates: loader.floats(&plan.rates)?,
            norm: loader.norm(Some(&plan.norm))?,
            states: loader.gpu.zeros::<f32>(plan.value_heads * plan.size * plan.size)?,
            key_heads: plan.key_heads,
            value_heads: plan.value_heads,
            size: plan.size,
        })
    }

    pub fn state_buffers(&self) -> [(Address, usize); 2] {
        [self.convolution.state_buffer(), (self.states, self.value_heads * self.size * self.size)]
    }

    pub fn forward<G: Gpu>(
        &self,
        projection: &Projection<G>,
        input: Input,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        let gpu = pass.gpu;
        let scratch = pass.scratch;
        let Self { key_heads, value_heads, size, norm, .. } = *self;
        self.convolution.forward(projection, input, scratch.partials, pass)?;
        let [gates, betas] =
            [1, 2].map(|index| scratch.products.after::<f32>(projection.parts[index].first_row));
        let gate_stride = projection.rows() as u32;
        gpu.launch(
            Grid::of([value_heads * size / 4, 1], 128),
            &[scratch.chunk, scratch.partials, betas, self.step_biases, self.rates],
            &[self.states, scratch.hidden],
            &DeltaRule {
                gate_stride,
                tokens: pass.tokens as u32,
                key_heads: key_heads as u32,
                value_heads: value_heads as u32,
                size: size as u32,
                epsilon: norm.epsilon,
            },
        )?;
        gpu.launch(
            Grid::of([value_heads, pass.tokens], 32),
            &[norm.weights, gates],
            &[scratch.hidden],
            &GateHeads {
                size: size as u32,
                heads: value_heads as u32,
                gate_stride,
                epsilon: norm.epsilon,
            },
        )?;
        pass.lap(Step::Delta, value_heads * size * size * size_of::<f32>())
    }
}

pub struct StateSpace {
    convolution: Convolution,
    /// The step biases, then the rates, then the skips.
    constants: Address,
    norm: Norm,
    states: Address,
    heads: usize,
    head_size: usize,
    groups: usize,
    state_size: usize,
}

impl StateSpace {
    pub fn load<G: Gpu>(plan: &blueprint::StateSpace, loader: &Loader<G>) -> Result<Self> {
        let blueprint::StateSpace { heads, head_size, groups, state_size, .. } = *plan;
        let constants = [&plan.step_biases, &plan.rates, &plan.skips].into_iter();
        let constants = constants.map(|weight| weights::floats(loader.file, weight));
        let biases = loader.floats(&plan.kernel_biases)?;
        Ok(Self {
            convolution: Convolution { biases, ..Convolution::load(&plan.kernel, false, loader)? },
            constants: loader.gpu.upload(&constants.collect::<Result<Vec<_>>>()?.concat())?,
            norm: loader.norm(Some(&plan.norm))?,
            states: loader.gpu.zeros::<f32>(heads * head_size * state_size)?,
            heads,
            head_size,
            groups,
            state_size,
        })
    }

    fn state_values(&self) -> usize {
        self.heads * self.head_size * self.state_size
    }

    pub fn state_buffers(&self) -> [(Address, usize); 2] {
        [self.convolution.state_buffer(), (self.states, self.state_values())]
    }

    /// The norm that is left for the next projection to apply. A projection can only normalize over
    /// all its inputs, so that works only with a single group.
    pub fn last_norm(&self) -> Norm {
        if self.groups == 1 { self.norm } else { Norm::default() }
    }

    pub fn forward<G: Gpu>(
        &self,
        projection: &Projection<G>,
        input: Input,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        let scratch = pass.scratch;
        self.convolution.forward(projection, input, scratch.partials, pass)?;
        let gates = scratch.products.after::<f32>(projection.parts[1].first_row);
        pass.gpu.launch(
            Grid::of([self.heads * self.head_size / 4, 1], 128),
            &[scratch.chunk, scratch.partials, gates, self.constants],
            &[self.states, scratch.hidden],
            &SelectiveScan {
                gate_stride: projection.rows() as u32,
                tokens: pass.tokens as u32,
                heads: self.heads as u32,
                head_size: self.head_size as u32,
                groups: self.groups as u32,
                state_size: self.state_size as u32,
            },
        )?;
        if self.groups > 1 {
            let size = (self.heads * self.head_size / self.groups) as u32;
            pass.gpu.launch(
                Grid::of([self.groups, pass.tokens], 32),
                &[self.norm.weights],
                &[scratch.hidden],
                &NormGroups { size, groups: self.groups as u32, epsilon: self.norm.epsilon },
            )?;
        }
        pass.lap(Step::Scan, self.state_values() * size_of::<f32>())
    }
}
