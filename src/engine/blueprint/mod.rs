//! A model as a list of coarse operations. Architectures write it; each code path builds from it.

mod operation;
mod rope;
mod weight;

pub use operation::*;
pub use rope::*;
pub use weight::*;

use super::profile::Step;
use crate::gguf::{Gguf, TensorInfo};

/// `x = scale * (x + after(operation(before(x))))`
#[derive(Clone, Debug)]
pub struct Block {
    pub before: Option<Norm>,
    pub operation: Operation,
    pub after: Option<Norm>,
    /// The factor `scale`, as a tensor with a single value.
    pub scale: Option<Weight>,
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    /// `[width, vocabulary]`
    pub embedding: Weight,
    pub embedding_scale: f32,
    pub layer_inputs: Option<LayerInputs>,
    pub blocks: Vec<Block>,
    pub output_norm: Norm,
    /// The output layer. It is the embedding again, where the two are tied.
    pub output: Weight,
    /// Logits become `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    /// The name prefixes of tensors that a file may hold but that no token needs.
    pub spare_tensors: Vec<String>,
}

impl Blueprint {
    pub fn width(&self) -> usize {
        self.embedding.dims[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.embedding.dims[1]
    }

    /// Every projection except the output layer. Projections that share an input are grouped.
    pub fn projections(&self) -> impl Iterator<Item = Vec<(&Linear, Step)>> {
        let for_layers =
            self.layer_inputs.iter().map(|inputs| vec![(&inputs.projection, Step::LayerInput)]);
        for_layers.chain(self.blocks.iter().flat_map(|block| block.operation.projections()))
    }

    /// Every matrix that a path multiplies by or looks up.
    pub fn matrices(&self) -> impl Iterator<Item = &Weight> {
        let projections = self.projections().flatten().map(|(linear, _)| &linear.weight);
        projections.chain([&self.embedding, &self.output])
    }

    /// The index of the first block from which no block keeps state. From there on, only a prompt's
    /// last token needs computing.
    pub fn stateless_from(&self) -> usize {
        let stateful = |block: &Block| match &block.operation {
            Operation::Attention(attention) => attention.keys_values.is_some(),
            other => other.is_recurrent(),
        };
        self.blocks.iter().rposition(stateful).map_or(0, |index| index + 1)
    }

    pub fn is_recurrent(&self) -> bool {
        self.blocks.iter().any(|block| block.operation.is_recurrent())
    }

    pub fn mixtures(&self) -> impl Iterator<Item = &Experts> {
        self.blocks.iter().filter_map(|block| match &block.operation {
            Operation::Experts(experts) => Some(&**experts),
            _ => None,
        })
    }

    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.blocks.iter().filter_map(|block| match &block.operation {
            Operation::Attention(attention) => Some(&**attention),
            _ => None,
        })
    }

    /// The number of values that the KV cache stores for `positions` tokens.
    pub fn cache_values(&self, positions: usize) -> usize {
        let owners = self.attentions().filter(|attention| attention.keys_values.is_some());
        owners
            .map(|attention| 2 * attention.heads.key_value * attention.heads.size * positions)
            .sum()
    }

    /// The number of cached values that a token reads after `positions` earlier tokens.
    pub fn cache_values_read(&self, positions: usize) -> usize {
        let read = |Attention { heads, window, .. }: &Attention| {
            2 * heads.key_value * heads.size * positions.min(window.unwrap_or(usize::MAX))
        };
        self.attentions().map(read).sum()
    }

    /// The size of the weights that each token reads. In a mixture of experts, only the experts
    /// that run are counted. An embedding table is not counted, since a token reads only one of its
    /// rows.
    pub fn bytes_read(&self, file: &Gguf) -> u64 {
        let is_table = |name: &str| {
            (name == self.embedding.name && self.embedding != self.output)
                || self.layer_inputs.as_ref().is_some_and(|inputs| inputs.table.name == name)
        };
        let tensors = file.tensors.values();
        let read = tensors.filter(|tensor| !is_table(&tensor.name) && !self.is_spare(&tensor.name));
        let bytes = |tensor: &TensorInfo| {
            let holds = |FeedForward { gate, up, down, .. }: &FeedForward| {
                [gate, up, down].iter().any(|linear| linear.weight.name == tensor.name)
            };
            match self.mixtures().find(|experts| holds(&experts.each[0])) {
                Some(experts) => tensor.bytes() / experts.each.len() * experts.used,
                None => tensor.bytes(),
            }
        };
        read.map(|tensor| bytes(tensor) as u64).sum()
    }

    pub fn is_spare(&self, tensor: &str) -> bool {
        self.spare_tensors.iter().any(|start| tensor.starts_with(start))
    }
}
