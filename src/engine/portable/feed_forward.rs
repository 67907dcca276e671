//! The feed-forwards, with a gate and without.

use super::layers::{Linear, Loader};
use super::ops::{
    Unary, {self},
};
use super::pass::{Operation, Pass};
use crate::engine::blueprint::{
    Activation, {self},
};
use crate::engine::profile::Step;
use anyhow::Result;
use candle_core::Tensor;

pub struct FeedForward {
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl FeedForward {
    pub fn load(plan: &blueprint::FeedForward, loader: &Loader) -> Result<Self> {
        Ok(Self {
            gate: loader.linear(&plan.gate, Step::Gate)?,
            up: loader.linear(&plan.up, Step::Up)?,
            down: loader.linear(&plan.down, Step::Down)?,
            activation: plan.activation,
        })
    }
}

impl Operation for FeedForward {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let gate = self.gate.forward(input, pass)?;
        let up = self.up.forward(input, pass)?;
        let activation =
            if self.activation == Activation::Silu { Unary::Silu } else { Unary::Gelu };
        let hidden = ops::multiply(&ops::unary(activation, &gate)?, &up)?;
        pass.profiler.lap(Step::Activation, 0)?;
        self.down.forward(&hidden, pass)
    }
}

pub struct SquaredRelu {
    up: Linear,
    down: Linear,
}

impl SquaredRelu {
    pub fn load(plan: &blueprint::SquaredRelu, loader: &Loader) -> Result<Self> {
        Ok(Self {
            up: loader.linear(&plan.up, Step::Up)?,
            down: loader.linear(&plan.down, Step::Down)?,
        })
    }
}

impl Operation for SquaredRelu {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let up = self.up.forward(input, pass)?;
        let hidden = ops::multiply(&ops::unary(Unary::Relu, &up)?, &up)?;
        pass.profiler.lap(Step::Activation, 0)?;
        self.down.forward(&hidden, pass)
    }
}
