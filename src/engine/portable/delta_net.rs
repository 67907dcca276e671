//! The gated delta net, all heads at once.

use super::convolution::Convolution;
use super::delta_rule::{DeltaRule, Signals};
use super::layers::{Linear, Loader, Norm};
use super::ops::{
    Unary, {self},
};
use super::pass::{Operation, Pass};
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::Result;
use candle_core::Tensor;

pub struct DeltaNet {
    /// Signals, gate, beta and alpha.
    inputs: Vec<Linear>,
    output: Linear,
    convolution: Convolution,
    step_biases: Tensor,
    rates: Tensor,
    /// Like the next field, a norm that only scales: a query to a length of `1 / sqrt(size)`, and a
    /// key to unit length.
    query_norm: Norm,
    key_norm: Norm,
    norm: Norm,
    key_heads: usize,
    value_heads: usize,
    size: usize,
    rule: DeltaRule,
}

impl DeltaNet {
    pub fn load(plan: &blueprint::DeltaNet, loader: &Loader) -> Result<Self> {
        let size = plan.size as f32;

        Ok(Self {
            inputs: plan
                .inputs()
                .into_iter()
                .map(|(linear, step)| loader.linear(linear, step))
                .collect::<Result<_>>()?,
            output: loader.linear(&plan.output, Step::DeltaOutput)?,
            convolution: Convolution::load(&plan.kernel, loader)?,
            step_biases: loader.vector(&plan.step_biases)?,
            rates: loader.vector(&plan.rates)?,
            query_norm: loader.uniform_norm(plan.size, 1.0 / size, plan.norm.epsilon / size)?,
            key_norm: loader.uniform_norm(
                plan.size,
                1.0 / size.sqrt(),
                plan.norm.epsilon / size,
            )?,
            norm: loader.norm(&plan.norm)?,
            key_heads: plan.key_heads,
            value_heads: plan.value_heads,
            size: plan.size,
            rule: DeltaRule::new([plan.value_heads, plan.size, plan.size], true, loader.device)?,
        })
    }
}

impl Operation for DeltaNet {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let tokens = input.dim(0)?;
        let heads = self.value_heads;
        let size = self.size;
        let mut project = |index: usize| self.inputs[index].forward(input, pass);
        let signals = project(0)?;
        let gates = project(1)?;
        let betas = project(2)?;
        let alphas = project(3)?;
        let signals = ops::unary(Unary::Silu, &self.convolution.forward(signals, pass)?)?
            .reshape((tokens, (), size))?;

        let for_each_value_head = |first: usize, norm: &Norm| {
            let own =
                norm.forward(&ops::contiguous(&signals.narrow(1, first, self.key_heads)?)?)?;
            anyhow::Ok(
                ops::join(&vec![own; heads.div_ceil(self.key_heads)], 1)?.narrow(1, 0, heads)?,
            )
        };
        let steps = ops::softplus(&ops::add(&alphas, &self.step_biases)?)?;
        let signals = Signals {
            queries: for_each_value_head(0, &self.query_norm)?,
            keys: for_each_value_head(self.key_heads, &self.key_norm)?,
            values: signals.narrow(1, 2 * self.key_heads, heads)?,
            strengths: ops::unary(Unary::Sigmoid, &betas)?.unsqueeze(2)?,
            log_decays: ops::multiply(&steps, &self.rates)?.unsqueeze(2)?,
        };
        if pass.position == 0 {
            self.rule.reset();
        }
        let answers = self.rule.answers(&signals)?;
        let gated = ops::multiply(
            &self.norm.forward(&answers)?.reshape((tokens, ()))?,
            &ops::unary(Unary::Silu, &gates)?,
        )?;
        pass.profiler.lap(Step::Delta, self.rule.state_bytes())?;
        self.output.forward(&gated, pass)
    }

    fn save_state(&self) -> Vec<Tensor> {
        vec![self.convolution.history.clone(), self.rule.state.clone()]
    }

    fn restore_state(&mut self, state: &[Tensor]) {
        self.convolution.history = state[0].clone();
        self.rule.state = state[1].clone();
    }
}
