//! Inputs for each layer, which are made once from the embedding. Each layer then gates its own
//! input in.

use super::layers::{Linear, Loader, Norm};
use super::ops::{
    Unary, {self},
};
use super::pass::{Operation, Pass};
use crate::engine::blueprint;
use crate::engine::profile::Step;
use crate::engine::weights::LayerTable;
use anyhow::{Context, Result};
use candle_core::Tensor;

pub struct LayerInputs {
    table: LayerTable,
    projection: Linear,
    norm: Norm,
    size: usize,
}

impl LayerInputs {
    pub fn load(plan: &blueprint::LayerInputs, loader: &Loader) -> Result<Self> {
        Ok(Self {
            table: LayerTable::open(loader.file, plan)?,
            projection: loader.linear(&plan.projection, Step::LayerInput)?,
            norm: loader.norm(&plan.norm)?,
            size: plan.size(),
        })
    }

    /// Gives `[tokens, layers, size]`.
    pub fn prepare(&self, ids: &[u32], embedded: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let projected =
            self.projection.forward(embedded, pass)?.reshape((ids.len(), (), self.size))?;
        let rows = Tensor::from_vec(self.table.rows(ids)?, projected.shape(), embedded.device())?;
        ops::affine(
            &ops::add(&self.norm.forward(&projected)?, &rows)?,
            std::f32::consts::FRAC_1_SQRT_2,
            0.0,
        )
    }
}

pub struct LayerInput {
    gate: Linear,
    output: Linear,
    layer: usize,
}

impl LayerInput {
    pub fn load(plan: &blueprint::LayerInput, loader: &Loader) -> Result<Self> {
        Ok(Self {
            gate: loader.linear(&plan.gate, Step::LayerInput)?,
            output: loader.linear(&plan.output, Step::LayerInput)?,
            layer: plan.layer,
        })
    }
}

impl Operation for LayerInput {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let all = pass.layer_inputs.context("the model has no inputs for its layers")?;
        let own = all.narrow(1, self.layer, 1)?.squeeze(1)?;
        let gate = ops::unary(Unary::Gelu, &self.gate.forward(input, pass)?)?;
        self.output.forward(&ops::multiply(&gate, &own)?, pass)
    }
}
