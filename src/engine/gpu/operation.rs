//! An operation on a GPU: a projection, what follows it, and a second projection.

use super::interface::{Address, AttentionLayer, Epilogue, Gpu, Input, Pass, Projection};
use super::loader::Loader;
use super::recurrent::{Convolution, DeltaNet};
use crate::engine::blueprint::{
    Activation, {self},
};
use anyhow::Result;

pub struct Operation<G: Gpu> {
    first: Projection<G>,
    middle: Middle,
    pub last: Projection<G>,
}

/// What lies between the two projections.
enum Middle {
    Gate(Activation),
    LayerInput { layer: usize },
    Attention(Box<AttentionLayer>),
    ShortConv(Convolution),
    DeltaNet(DeltaNet),
}

impl<G: Gpu> Operation<G> {
    pub fn load(plan: &blueprint::Operation, loader: &mut Loader<G>) -> Result<Self> {
        let [first, last] = plan.projections();
        let (first, last) = (loader.projection(&first)?, loader.projection(&last)?);
        let middle = match plan {
            blueprint::Operation::FeedForward(plan) => Middle::Gate(plan.activation),
            blueprint::Operation::LayerInput(plan) => Middle::LayerInput { layer: plan.layer },
            blueprint::Operation::Attention(plan) => {
                Middle::Attention(AttentionLayer::load(plan, first.rows(), loader)?.into())
            }
            blueprint::Operation::ShortConv(plan) => {
                Middle::ShortConv(Convolution::load(&plan.kernel, true, loader)?)
            }
            blueprint::Operation::DeltaNet(plan) => Middle::DeltaNet(DeltaNet::load(plan, loader)?),
        };
        Ok(Self { first, middle, last })
    }

    /// Where a recurrent operation keeps its state, and how many f32 each place holds.
    pub fn state_buffers(&self) -> Vec<(Address, usize)> {
        match &self.middle {
            Middle::ShortConv(convolution) => vec![convolution.state_buffer()],
            Middle::DeltaNet(net) => net.state_buffers().into(),
            Middle::Gate(_) | Middle::LayerInput { .. } | Middle::Attention(_) => Vec::new(),
        }
    }

    /// Does all but the last projection, whose input it leaves in the scratch's `hidden`.
    pub fn fill_hidden(&self, input: Input, pass: &mut Pass<G>) -> Result<()> {
        let (first, scratch) = (&self.first, pass.scratch);
        match &self.middle {
            Middle::Gate(activation) => {
                G::multiply(first, input, Epilogue::Gate(*activation), scratch.hidden, pass)
            }
            Middle::LayerInput { layer } => {
                let start = pass.skipped * scratch.layer_input_length + layer * first.rows();
                let epilogue = Epilogue::TimesLayerInput(scratch.layer_inputs.after::<f32>(start));
                G::multiply(first, input, epilogue, scratch.hidden, pass)
            }
            Middle::Attention(layer) => layer.forward(first, input, pass),
            Middle::ShortConv(convolution) => {
                convolution.forward(first, input, scratch.hidden, pass)
            }
            Middle::DeltaNet(net) => net.forward(first, input, pass),
        }
    }
}
