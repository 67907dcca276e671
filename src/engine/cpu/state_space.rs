//! A Mamba-2 layer.

use super::convolution::Convolution;
use super::kernels::elementwise;
use super::kernels::recurrence::{Token, additive_step, step_and_decay};
use super::loader::Loader;
use super::norm::Norm;
use super::operation::Operation;
use super::pass::Pass;
use super::projection::Projection;
use super::strips::Strips;
use super::workspace::{Grid, Workspace, fill_inputs};
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::Result;

pub struct StateSpace {
    /// Signals, gate and steps.
    inputs: Projection,
    output: Projection,
    convolution: Convolution,
    kernel_biases: Vec<f32>,
    step_biases: Vec<f32>,
    rates: Vec<f32>,
    skips: Vec<f32>,
    norm: Norm,
    head_size: usize,
    state_size: usize,
    state: Strips,
}

impl StateSpace {
    pub fn load(plan: &blueprint::StateSpace, loader: &mut Loader) -> Result<Self> {
        let convolution = Convolution::load(&plan.kernel, loader)?;
        let signal_values = loader.needs.tokens * (convolution.width + 2 * plan.heads);
        loader.needs.partial_values = loader.needs.partial_values.max(signal_values);
        Ok(Self {
            inputs: loader.projection(&plan.inputs())?,
            output: loader.projection(&[(&plan.output, Step::ScanOutput)])?,
            convolution,
            kernel_biases: weights::floats(loader.file, &plan.kernel_biases)?,
            step_biases: weights::floats(loader.file, &plan.step_biases)?,
            rates: weights::floats(loader.file, &plan.rates)?,
            skips: weights::floats(loader.file, &plan.skips)?,
            norm: loader.norm(&plan.norm)?,
            head_size: plan.head_size,
            state_size: plan.state_size,
            state: Strips::new(plan.state_size, plan.heads * plan.head_size),
        })
    }

    /// Makes each token's row `[v, b, c]`, followed by a step and a decay for each head.
    fn prepare(&self, products: &Grid, signals: &mut Grid, pass: &Pass) {
        let (isa, width) = (pass.isa, self.convolution.width);
        signals.reshape(pass.tokens, width + 2 * self.rates.len());
        signals.for_each_row(pass.pool, pass.tokens, |token, row| {
            let (signal, paces) = row.split_at_mut(width);
            self.convolution.apply(isa, products, token, signal);
            elementwise::add_scaled(isa, signal, &self.kernel_biases, 1.0);
            elementwise::times_sigmoid(isa, signal, None);
            let raw_steps = &products.row(token)[self.inputs.span(2)];
            for (head, [step, decay]) in paces.as_chunks_mut().0.iter_mut().enumerate() {
                let raw_step = raw_steps[head] + self.step_biases[head];
                (*step, *decay) = step_and_decay(raw_step, self.rates[head]);
            }
        });
    }
}

impl Operation for StateSpace {
    fn forward(
        &mut self,
        Workspace { inputs, products, partials: signals, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        self.convolution.begin(pass);
        self.inputs.apply(inputs, products, pass)?;
        self.prepare(products, signals, pass);
        self.convolution.remember(products, pass);

        let (isa, gate, head_size) = (pass.isa, self.inputs.span(1), self.head_size);
        // The answers go over the start of each row of products.
        self.state.advance(products, pass, |column, token, strip, answer| {
            let (row, head) = (signals.row(token), column / head_size);
            let (key, query) = row[gate.len()..self.convolution.width].split_at(self.state_size);
            let (value, paces) = (&row[column..], &row[self.convolution.width + 2 * head..]);
            let token = Token { query, key, value, strength: paces[0], decay: paces[1] };
            additive_step(isa, strip, &token, answer);
            elementwise::add_scaled(isa, answer, value, self.skips[head]);
        });
        fill_inputs(inputs, gate.len(), pass, |token, heads| {
            let row = products.row(token);
            elementwise::gate(isa, blueprint::Activation::Silu, &row[gate.clone()], row, heads);
            self.norm.apply(isa, heads);
        });
        pass.profiler.lap(Step::Scan, gate.len() * self.state_size * size_of::<f32>())?;
        self.output.apply(inputs, products, pass)
    }

    fn save_state(&self) -> Vec<Vec<f32>> {
        self.state.save_with(&self.convolution)
    }

    fn restore_state(&mut self, saved: &[Vec<f32>]) {
        self.state.restore_with(&mut self.convolution, saved);
    }
}
