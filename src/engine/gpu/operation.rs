//! An operation on a GPU. Most operations are a projection, an inner step, and a second projection.

use super::experts::Experts;
use super::interface::{Address, AttentionLayer, Epilogue, Gpu, Input, Norm, Pass, Projection};
use super::loader::Loader;
use super::recurrent::{Convolution, DeltaNet, StateSpace};
use crate::engine::blueprint;
use crate::engine::blueprint::Operation as Plan;
use anyhow::Result;

pub enum Operation<G: Gpu> {
    Projected { first: Projection<G>, inner: InnerStep, last: Projection<G> },
    Experts(Experts<G>),
}

/// The step between an operation's two projections.
pub enum InnerStep {
    /// Nothing but the first projection's epilogue.
    Activation(Epilogue),
    LayerInput {
        layer: usize,
    },
    Attention(Box<AttentionLayer>),
    ShortConv(Convolution),
    DeltaNet(DeltaNet),
    StateSpace(StateSpace),
}

impl<G: Gpu> Operation<G> {
    pub fn load(plan: &blueprint::Operation, loader: &mut Loader<G>) -> Result<Self> {
        let projections = plan.projections();
        let inner = match plan {
            Plan::Experts(plan) => return Ok(Self::Experts(Experts::load(plan, loader)?)),
            Plan::FeedForward(plan) => InnerStep::Activation(Epilogue::Gate(plan.activation)),
            Plan::SquaredRelu(_) => InnerStep::Activation(Epilogue::SquaredRelu),
            Plan::LayerInput(plan) => InnerStep::LayerInput { layer: plan.layer },
            Plan::Attention(plan) => {
                let outputs = projections[0].iter().map(|(linear, _)| linear.weight.dims[1]);
                InnerStep::Attention(AttentionLayer::load(plan, outputs.sum(), loader)?.into())
            }
            Plan::ShortConv(plan) => {
                InnerStep::ShortConv(Convolution::load(&plan.kernel, true, loader)?)
            }
            Plan::DeltaNet(plan) => InnerStep::DeltaNet(DeltaNet::load(plan, loader)?),
            Plan::StateSpace(plan) => InnerStep::StateSpace(StateSpace::load(plan, loader)?),
        };
        let first = loader.projection(&projections[0])?;
        Ok(Self::Projected { first, inner, last: loader.projection(&projections[1])? })
    }

    /// The buffers in which a recurrent operation keeps its state, each with its length in f32
    /// values.
    pub fn state_buffers(&self) -> Vec<(Address, usize)> {
        let Self::Projected { inner, .. } = self else { return Vec::new() };
        match inner {
            InnerStep::ShortConv(convolution) => vec![convolution.state_buffer()],
            InnerStep::DeltaNet(net) => net.state_buffers().into(),
            InnerStep::StateSpace(layer) => layer.state_buffers().into(),
            InnerStep::Activation(_) | InnerStep::LayerInput { .. } | InnerStep::Attention(_) => {
                Vec::new()
            }
        }
    }

    /// Runs the operation. `epilogue` must be `Store` or `Add`.
    pub fn forward(
        &self,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        match self {
            Self::Experts(experts) => experts.forward(input, epilogue, output, pass),
            Self::Projected { first, inner, last } => {
                inner.fill_hidden(first, input, pass)?;
                let hidden = Input { values: pass.scratch.hidden, norm: inner.last_norm() };
                G::multiply(last, hidden, epilogue, output, pass)
            }
        }
    }
}

impl InnerStep {
    /// The norm that is left for the last projection to apply.
    fn last_norm(&self) -> Norm {
        if let Self::StateSpace(layer) = self { layer.last_norm() } else { Norm::default() }
    }

    /// Runs everything before the last projection, and leaves that projection's input in the
    /// scratch's `hidden`.
    fn fill_hidden<G: Gpu>(
        &self,
        first: &Projection<G>,
        input: Input,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        let scratch = pass.scratch;
        match self {
            Self::Activation(epilogue) => {
                G::multiply(first, input, *epilogue, scratch.hidden, pass)
            }
            Self::LayerInput { layer } => {
                let start = pass.skipped * scratch.layer_input_length + layer * first.rows();
                let epilogue = Epilogue::TimesLayerInput(scratch.layer_inputs.after::<f32>(start));
                G::multiply(first, input, epilogue, scratch.hidden, pass)
            }
            Self::Attention(layer) => layer.forward(first, input, pass),
            Self::ShortConv(convolution) => convolution.forward(first, input, scratch.hidden, pass),
            Self::DeltaNet(net) => net.forward(first, input, pass),
            Self::StateSpace(layer) => layer.forward(first, input, pass),
        }
    }
}
