//! The short convolution.

use super::convolution::Convolution;
use super::kernels::elementwise;
use super::loader::Loader;
use super::operation::Operation;
use super::pass::Pass;
use super::projection::Projection;
use super::workspace::{Workspace, fill_inputs};
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::Result;

pub struct ShortConv {
    input: Projection,
    output: Projection,
    convolution: Convolution,
}

impl ShortConv {
    pub fn load(plan: &blueprint::ShortConv, loader: &mut Loader) -> Result<Self> {
        Ok(Self {
            input: loader.projection(&[(&plan.input, Step::ConvInput)])?,
            output: loader.projection(&[(&plan.output, Step::ConvOutput)])?,
            convolution: Convolution::load(&plan.kernel, loader)?,
        })
    }
}

impl Operation for ShortConv {
    fn forward(
        &mut self,
        Workspace { inputs, products, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        let (isa, width) = (pass.isa, self.convolution.width);
        self.convolution.begin(pass);
        self.input.apply(inputs, products, pass)?;
        // Each row is [b, c, v], and its b becomes the signal b * v.
        products.for_each_row(pass.pool, pass.tokens, |_, row| {
            let (b_and_c, v) = row.split_at_mut(2 * width);
            elementwise::multiply(isa, &mut b_and_c[..width], v);
        });
        fill_inputs(inputs, width, pass, |token, output| {
            self.convolution.apply(isa, products, token, output);
            elementwise::multiply(isa, output, &products.row(token)[width..]);
        });
        self.convolution.remember(products, pass);
        pass.profiler.lap(Step::Conv, 0)?;
        self.output.apply(inputs, products, pass)
    }

    fn save_state(&self) -> Vec<Vec<f32>> {
        self.convolution.history.clone()
    }

    fn restore_state(&mut self, state: &[Vec<f32>]) {
        self.convolution.history.clone_from_slice(state);
    }
}
