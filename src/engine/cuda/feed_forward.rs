//! The operations that are two projections with a gate between them.

use super::driver::Grid;
use super::loader::{Loader, Norm};
use super::projection::{Epilogue, Input, Projection};
use super::{Operation, Pass};
use crate::engine::blueprint::{self, Activation};
use crate::engine::profile::Step;
use crate::engine::weights::LayerTable;
use anyhow::Result;

pub struct FeedForward {
    gate_and_up: Projection,
    down: Projection,
    activation: Activation,
}

impl FeedForward {
    pub fn load(plan: &blueprint::FeedForward, loader: &mut Loader) -> Result<Self> {
        let gate_and_up = loader.projection(&[(&plan.gate, Step::Gate), (&plan.up, Step::Up)])?;
        Ok(Self {
            gate_and_up,
            down: loader.projection(&[(&plan.down, Step::Down)])?,
            activation: plan.activation,
        })
    }
}

impl Operation for FeedForward {
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection> {
        self.gate_and_up.apply(
            input,
            Epilogue::Gate(self.activation),
            pass.scratch.hidden,
            pass,
        )?;
        Ok(&self.down)
    }
}

pub struct LayerInput {
    gate: Projection,
    output: Projection,
    layer: usize,
}

impl LayerInput {
    pub fn load(plan: &blueprint::LayerInput, loader: &mut Loader) -> Result<Self> {
        let mut projection = |linear| loader.projection(&[(linear, Step::LayerInput)]);
        Ok(Self {
            gate: projection(&plan.gate)?,
            output: projection(&plan.output)?,
            layer: plan.layer,
        })
    }
}

impl Operation for LayerInput {
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection> {
        let scratch = pass.scratch;
        let own = scratch.layer_inputs.after::<f32>(
            pass.skipped * scratch.layer_input_length + self.layer * self.gate.rows(),
        );
        self.gate.apply(input, Epilogue::TimesLayerInput(own), scratch.hidden, pass)?;
        Ok(&self.output)
    }
}

pub struct LayerInputs {
    pub table: LayerTable,
    projection: Projection,
    norm: Norm,
    size: usize,
}

impl LayerInputs {
    pub fn load(plan: &blueprint::LayerInputs, loader: &mut Loader) -> Result<Self> {
        loader.needs.layer_input_length = plan.table.dims[0];
        let projection = loader.projection(&[(&plan.projection, Step::LayerInput)])?;
        Ok(Self {
            table: LayerTable::open(loader.file, plan)?,
            projection,
            norm: loader.norm(Some(&plan.norm))?,
            size: plan.size(),
        })
    }

    /// The table's rows are already in place.
    pub fn prepare(&self, pass: &mut Pass) -> Result<()> {
        let (scratch, Norm { weights, epsilon }) = (pass.scratch, self.norm);
        self.projection.apply(
            Input::plain(scratch.stream),
            Epilogue::Store,
            scratch.products,
            pass,
        )?;
        let grid = Grid::of([self.projection.rows() / self.size, pass.tokens], 32);
        pass.gpu.launch(
            pass.kernels.mix_layer_inputs,
            grid,
            &[&scratch.products, &self.size, &weights, &epsilon, &scratch.layer_inputs],
        )
    }
}
