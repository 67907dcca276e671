//! The gated delta net. Threads share it by strips of the state, each over all tokens.

use super::convolution::Convolution;
use super::kernels::delta_rule::{
    STRIP, Token, {self},
};
use super::kernels::elementwise;
use super::loader::Loader;
use super::norm::Norm;
use super::operation::Operation;
use super::pass::Pass;
use super::projection::Projection;
use super::workspace::{Grid, Workspace, fill_inputs};
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::Result;
use std::sync::{Mutex, PoisonError};

pub struct DeltaNet {
    /// Signals, gate, beta and alpha.
    inputs: Projection,
    output: Projection,
    convolution: Convolution,
    step_biases: Vec<f32>,
    rates: Vec<f32>,
    /// Norms that scale a key to unit length, and a query to `1 / sqrt(size)`.
    query_key_norms: [Norm; 2],
    norm: Norm,
    key_heads: usize,
    size: usize,
    /// Each is used by one job at a time, so no lock is ever waited for.
    strips: Vec<Mutex<Vec<[f32; STRIP]>>>,
}

impl DeltaNet {
    pub fn load(plan: &blueprint::DeltaNet, loader: &mut Loader) -> Result<Self> {
        let (size, convolution) = (plan.size as f32, Convolution::load(&plan.kernel, loader)?);
        let signal_values = loader.needs.tokens * (convolution.width + 2 * plan.value_heads);
        loader.needs.partial_values = loader.needs.partial_values.max(signal_values);
        Ok(Self {
            inputs: loader.projection(&plan.inputs())?,
            output: loader.projection(&[(&plan.output, Step::DeltaOutput)])?,
            convolution,
            step_biases: weights::floats(loader.file, &plan.step_biases)?,
            rates: weights::floats(loader.file, &plan.rates)?,
            query_key_norms: [size, size.sqrt()]
                .map(|divisor| Norm::uniform(plan.size, 1.0 / divisor, plan.norm.epsilon / size)),
            norm: loader.norm(&plan.norm)?,
            key_heads: plan.key_heads,
            size: plan.size,
            strips: (0..plan.value_heads * plan.size / STRIP)
                .map(|_| Mutex::new(vec![[0.0; STRIP]; plan.size]))
                .collect(),
        })
    }

    /// Makes each token's row `[q, k, v]`, followed by a decay and a strength for each head.
    fn prepare(&self, products: &Grid, signals: &mut Grid, pass: &Pass) {
        let (isa, width) = (pass.isa, self.convolution.width);
        signals.reshape(pass.tokens, width + 2 * self.rates.len());
        signals.for_each_row(pass.pool, pass.tokens, |token, row| {
            let (signal, gates) = row.split_at_mut(width);
            self.convolution.apply(isa, products, token, signal);
            elementwise::times_sigmoid(isa, signal, None);
            for (heads, norm) in
                signal.chunks_mut(self.key_heads * self.size).zip(&self.query_key_norms)
            {
                heads.chunks_exact_mut(self.size).for_each(|head| norm.apply(isa, head));
            }
            let [betas, alphas] = [2, 3].map(|index| &products.row(token)[self.inputs.span(index)]);
            for (head, [decay, strength]) in gates.as_chunks_mut().0.iter_mut().enumerate() {
                let step = alphas[head] + self.step_biases[head];
                let softplus = step.max(0.0) + (-step.abs()).exp().ln_1p();
                // The floor keeps the state clear of subnormal numbers, which are slow.
                *decay = (self.rates[head] * softplus).max(-40.0).exp();
                *strength = 1.0 / (1.0 + (-betas[head]).exp());
            }
        });
    }

    /// Writes each token's answers over the start of its row of products.
    fn recur(&self, signals: &Grid, products: &mut Grid, pass: &Pass) {
        let (isa, is_fresh, size) = (pass.isa, pass.position == 0, self.size);
        let keys = self.key_heads * size;
        let mut answers = products.reshape(pass.tokens, self.inputs.width());
        answers.within(0..self.strips.len() * STRIP).for_each_piece(
            pass.pool,
            pass.tokens,
            STRIP,
            |piece| {
                let (column, head) = (piece.columns.start, piece.columns.start / size);
                let mut state =
                    self.strips[column / STRIP].lock().unwrap_or_else(PoisonError::into_inner);
                if is_fresh {
                    state.fill([0.0; STRIP]);
                }
                for (token, answer) in piece.into_rows().enumerate() {
                    let row = signals.row(token);
                    let [query, key] =
                        [0, keys].map(|start| &row[start + head % self.key_heads * size..][..size]);
                    let gates = &row[self.convolution.width + 2 * head..];
                    let token = Token {
                        query,
                        key,
                        value: &row[2 * keys + column..],
                        decay: gates[0],
                        strength: gates[1],
                    };
                    delta_rule::step(isa, &mut state, &token, answer);
                }
            },
        );
    }
}

impl Operation for DeltaNet {
    fn forward(
        &mut self,
        Workspace { inputs, products, partials, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        self.convolution.begin(pass);
        self.inputs.apply(inputs, products, pass)?;
        self.prepare(products, partials, pass);
        self.convolution.remember(products, pass);
        self.recur(partials, products, pass);

        let (isa, gate) = (pass.isa, self.inputs.span(1));
        fill_inputs(inputs, gate.len(), pass, |token, heads| {
            let row = products.row(token);
            heads.copy_from_slice(&row[..gate.len()]);
            heads.chunks_exact_mut(self.size).for_each(|head| self.norm.apply(isa, head));
            elementwise::multiply(isa, heads, &row[gate.clone()]);
            elementwise::times_sigmoid(isa, heads, Some(&row[gate.clone()]));
        });
        pass.profiler.lap(Step::Delta, gate.len() * self.size * size_of::<f32>())?;
        self.output.apply(inputs, products, pass)
    }

    fn save_state(&self) -> Vec<Vec<f32>> {
        let strips = self.strips.iter().map(|strip| {
            strip.lock().unwrap_or_else(PoisonError::into_inner).as_flattened().to_vec()
        });
        strips.chain(self.convolution.history.iter().cloned()).collect()
    }

    fn restore_state(&mut self, state: &[Vec<f32>]) {
        let (strips, history) = state.split_at(self.strips.len());
        for (strip, saved) in self.strips.iter_mut().zip(strips) {
            let strip = strip.get_mut().unwrap_or_else(PoisonError::into_inner);
            strip.as_flattened_mut().copy_from_slice(saved);
        }
        self.convolution.history.clone_from_slice(history);
    }
}
