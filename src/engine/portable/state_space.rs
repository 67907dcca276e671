//! A Mamba-2 layer, all heads at once.

use super::convolution::Convolution;
use super::delta_rule::{DeltaRule, Signals};
use super::layers::{Linear, Loader, Norm};
use super::ops;
use super::ops::Unary;
use super::pass::{Operation, Pass};
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::Result;
use candle_core::Tensor;

pub struct StateSpace {
    /// Signals, gate and steps.
    inputs: Vec<Linear>,
    output: Linear,
    convolution: Convolution,
    kernel_biases: Tensor,
    step_biases: Tensor,
    rates: Tensor,
    /// `[heads, 1]`
    skips: Tensor,
    /// Over one group, with no weights.
    norm: Norm,
    norm_weights: Tensor,
    groups: usize,
    rule: DeltaRule,
}

impl StateSpace {
    pub fn load(plan: &blueprint::StateSpace, loader: &Loader) -> Result<Self> {
        let inputs = plan.inputs().into_iter().map(|(linear, step)| loader.linear(linear, step));
        let state_shape = [plan.heads, plan.state_size, plan.head_size];
        Ok(Self {
            inputs: inputs.collect::<Result<_>>()?,
            output: loader.linear(&plan.output, Step::ScanOutput)?,
            convolution: Convolution::load(&plan.kernel, loader)?,
            kernel_biases: loader.vector(&plan.kernel_biases)?,
            step_biases: loader.vector(&plan.step_biases)?,
            rates: loader.vector(&plan.rates)?,
            skips: loader.vector(&plan.skips)?.unsqueeze(1)?,
            norm: loader.uniform_norm(
                plan.norm.weight.dims[0],
                plan.norm.gain,
                plan.norm.epsilon,
            )?,
            norm_weights: loader.vector(&plan.norm.weight)?,
            groups: plan.groups,
            rule: DeltaRule::new(state_shape, false, loader.device)?,
        })
    }
}

impl Operation for StateSpace {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let tokens = input.dim(0)?;
        let (heads, state_size, head_size) = self.rule.state.dims3()?;
        let mut project = |index: usize| self.inputs[index].forward(input, pass);
        let signals = project(0)?;
        let gates = project(1)?;
        let steps = project(2)?;
        let signals = ops::add(&self.convolution.forward(signals, pass)?, &self.kernel_biases)?;
        let signals = ops::unary(Unary::Silu, &signals)?;
        let steps = ops::softplus(&ops::add(&steps, &self.step_biases)?)?;

        let inner = heads * head_size;
        let groups = self.groups;
        let for_each_head = |start: usize| {
            let shared = signals.narrow(1, start, groups * state_size)?.unsqueeze(1)?;
            if groups == 1 {
                return anyhow::Ok(shared.broadcast_as((tokens, heads, state_size))?);
            }
            let shared = ops::contiguous(&shared)?.reshape((tokens * groups, 1, state_size))?;
            let repeated = shared.broadcast_as((tokens * groups, heads / groups, state_size))?;
            Ok(ops::contiguous(&repeated)?.reshape((tokens, heads, state_size))?)
        };
        let values = ops::contiguous(&signals.narrow(1, 0, inner)?)?;
        let signals = Signals {
            keys: for_each_head(inner)?,
            queries: for_each_head(inner + groups * state_size)?,
            values: values.reshape((tokens, heads, head_size))?,
            log_decays: ops::multiply(&steps, &self.rates)?.unsqueeze(2)?,
            strengths: steps.unsqueeze(2)?,
        };
        if pass.position == 0 {
            self.rule.reset();
        }
        let skipped = ops::multiply(&signals.values, &self.skips)?;
        let answers = ops::add(&self.rule.answers(&signals)?, &skipped)?.reshape((tokens, ()))?;
        let gated = ops::multiply(&answers, &ops::unary(Unary::Silu, &gates)?)?;
        let normalized = self.norm.forward(&gated.reshape((tokens * groups, ()))?)?;
        let gated = ops::multiply(&normalized.reshape((tokens, ()))?, &self.norm_weights)?;
        pass.profiler.lap(Step::Scan, self.rule.state_bytes())?;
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
