//! Inputs for each layer: made once from the embedding, and then gated in by each.

use super::kernels::elementwise;
use super::loader::Loader;
use super::norm::Norm;
use super::operation::Operation;
use super::pass::Pass;
use super::projection::Projection;
use super::workspace::{Workspace, fill_inputs};
use crate::engine::blueprint::{
    Activation, {self},
};
use crate::engine::profile::Step;
use crate::engine::weights::LayerTable;
use anyhow::Result;
use std::f32::consts::FRAC_1_SQRT_2;

pub struct LayerInputs {
    table: LayerTable,
    projection: Projection,
    norm: Norm,
    size: usize,
}

impl LayerInputs {
    pub fn load(plan: &blueprint::LayerInputs, loader: &mut Loader) -> Result<Self> {
        loader.needs.layer_input_length = plan.table.dims[0];
        Ok(Self {
            table: LayerTable::open(loader.file, plan)?,
            projection: loader.projection(&[(&plan.projection, Step::LayerInput)])?,
            norm: loader.norm(&plan.norm)?,
            size: plan.size(),
        })
    }

    pub fn prepare(&self, ids: &[u32], workspace: &mut Workspace, pass: &mut Pass) -> Result<()> {
        let (isa, rows) = (pass.isa, self.table.rows(ids)?);
        workspace.normalize_stream(None, pass)?;
        let Workspace { inputs, products, layer_inputs, .. } = workspace;
        self.projection.apply(inputs, products, pass)?;
        layer_inputs.for_each_row(pass.pool, pass.tokens, |token, row| {
            let length = row.len();
            row.copy_from_slice(&products.row(token)[..length]);
            row.chunks_exact_mut(self.size).for_each(|input| self.norm.apply(isa, input));
            elementwise::add_scaled(isa, row, &rows[token * length..], 1.0);
            row.iter_mut().for_each(|value| *value *= FRAC_1_SQRT_2);
        });
        pass.profiler.lap(Step::LayerInput, 0)
    }
}

pub struct LayerInput {
    gate: Projection,
    output: Projection,
    layer: usize,
}

impl LayerInput {
    pub fn load(plan: &blueprint::LayerInput, loader: &mut Loader) -> Result<Self> {
        Ok(Self {
            gate: loader.projection(&[(&plan.gate, Step::LayerInput)])?,
            output: loader.projection(&[(&plan.output, Step::LayerInput)])?,
            layer: plan.layer,
        })
    }
}

impl Operation for LayerInput {
    fn forward(
        &mut self,
        Workspace { inputs, products, layer_inputs, .. }: &mut Workspace,
        pass: &mut Pass,
    ) -> Result<()> {
        self.gate.apply(inputs, products, pass)?;
        let (isa, size) = (pass.isa, self.gate.span(0).len());
        fill_inputs(inputs, size, pass, |token, gated| {
            let input = &layer_inputs.row(token)[self.layer * size..];
            elementwise::gate(isa, Activation::Gelu, products.row(token), input, gated);
        });
        self.output.apply(inputs, products, pass)
    }
}
