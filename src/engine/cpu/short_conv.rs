//! The short convolution.

use super::loader::Loader;
use super::projection::Projection;
use super::workspace::{Workspace, fill_inputs};
use super::{Operation, Pass};
use crate::engine::kernels::elementwise;
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::Result;

pub struct ShortConv {
    input: Projection,
    output: Projection,
    width: usize,
    /// `[taps, width]`
    kernel: Vec<f32>,
    /// The last `taps - 1` inputs of the convolution, oldest first.
    history: Vec<Vec<f32>>,
}

impl ShortConv {
    pub fn load(plan: &blueprint::ShortConv, loader: &mut Loader) -> Result<Self> {
        let (taps, width) = (plan.kernel.dims[0], plan.kernel.dims[1]);
        Ok(Self {
            input: loader.projection(&[(&plan.input, Step::ConvInput)])?,
            output: loader.projection(&[(&plan.output, Step::ConvOutput)])?,
            width,
            kernel: weights::taps(loader.file, &plan.kernel)?,
            history: vec![vec![0.0; width]; taps - 1],
        })
    }
}

impl Operation for ShortConv {
    fn forward(
        &mut self,
        Workspace { inputs, products, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        let (isa, width, kept) = (pass.isa, self.width, self.history.len());
        if pass.position == 0 {
            self.history.iter_mut().for_each(|signal| signal.fill(0.0));
        }
        self.input.apply(inputs, products, pass)?;
        // Each row is [b, c, v], and its b becomes the signal b * v.
        products.for_each_row(pass.tokens, |_, row| {
            let (b_and_c, v) = row.split_at_mut(2 * width);
            elementwise::multiply(isa, &mut b_and_c[..width], v);
        });
        fill_inputs(inputs, width, pass, |token, output| {
            output.fill(0.0);
            for (index, tap) in (token..).zip(self.kernel.chunks_exact(width)) {
                let signal = self
                    .history
                    .get(index)
                    .map_or_else(|| products.row(index - kept), Vec::as_slice);
                elementwise::add_product(isa, output, tap, signal);
            }
            elementwise::multiply(isa, output, &products.row(token)[width..]);
        });
        for token in pass.tokens.saturating_sub(kept)..pass.tokens {
            self.history.rotate_left(1);
            self.history[kept - 1].copy_from_slice(&products.row(token)[..width]);
        }
        pass.profiler.lap(Step::Conv, 0)?;
        self.output.apply(inputs, products, pass)
    }
}
