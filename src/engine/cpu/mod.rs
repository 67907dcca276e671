//! The operations tuned for CPUs: packed weights, 8-bit activations, and no allocation per token.

mod attention;
mod convolution;
mod delta_net;
mod feed_forward;
pub mod kernels;
mod layer_input;
mod loader;
mod projection;
mod short_conv;
mod workspace;

use super::blueprint::{self, Blueprint};
use super::profile::{Profiler, Step};
use super::weights;
use super::{CacheLayout, Chunk, Model, NOT_FINITE};
use crate::gguf::Gguf;
use anyhow::{Context, Result};
use attention::Attention;
use delta_net::DeltaNet;
use feed_forward::FeedForward;
use kernels::{Isa, Pages, elementwise, parallel};
use layer_input::{LayerInput, LayerInputs};
use loader::{Loader, Norm};
use projection::{Matrix, Projection};
use short_conv::ShortConv;
use workspace::{Grid, Workspace};

/// What all operations of one chunk share.
struct Pass<'a> {
    isa: Isa,
    weights: &'a [u8],
    position: usize,
    tokens: usize,
    profiler: &'a mut Profiler,
}

trait Operation {
    /// Takes the workspace's inputs, and leaves its result in the rows of `products`.
    fn forward(&mut self, workspace: &mut Workspace, pass: &mut Pass) -> Result<()>;
}

struct Block {
    before: Option<Norm>,
    operation: Box<dyn Operation>,
    after: Option<Norm>,
    scale: f32,
}

impl Block {
    fn load(block: &blueprint::Block, loader: &mut Loader) -> Result<Self> {
        let operation: Box<dyn Operation> = match &block.operation {
            blueprint::Operation::Attention(plan) => Box::new(Attention::load(plan, loader)?),
            blueprint::Operation::FeedForward(plan) => Box::new(FeedForward::load(plan, loader)?),
            blueprint::Operation::ShortConv(plan) => Box::new(ShortConv::load(plan, loader)?),
            blueprint::Operation::DeltaNet(plan) => Box::new(DeltaNet::load(plan, loader)?),
            blueprint::Operation::LayerInput(plan) => Box::new(LayerInput::load(plan, loader)?),
        };
        Ok(Self {
            before: loader.optional_norm(&block.before)?,
            operation,
            after: loader.optional_norm(&block.after)?,
            scale: weights::scale(loader.file, block.scale.as_ref())?,
        })
    }

    fn forward(&mut self, workspace: &mut Workspace, pass: &mut Pass) -> Result<()> {
        let isa = pass.isa;
        workspace.normalize_stream(self.before.as_ref(), pass)?;
        self.operation.forward(workspace, pass)?;
        let Workspace { stream, products, .. } = workspace;
        if let Some(after) = &self.after {
            products.for_each_row(pass.tokens, |_, update| after.apply(isa, update));
        }
        stream.for_each_row(pass.tokens, |token, stream| {
            elementwise::add_scaled(isa, stream, products.row(token), 1.0);
            if self.scale != 1.0 {
                stream.iter_mut().for_each(|value| *value *= self.scale);
            }
        });
        Ok(())
    }
}

pub struct Tuned {
    isa: Isa,
    weights: Pages<u8>,
    workspace: Workspace,
    embedding: Matrix,
    embedding_scale: f32,
    layer_inputs: Option<LayerInputs>,
    blocks: Vec<Block>,
    stateless_from: usize,
    output_norm: Norm,
    output: Projection,
    logit_cap: Option<f32>,
    logits: Grid,
    vocabulary: usize,
    masked_ids: Vec<u32>,
}

impl Tuned {
    pub fn load(file: &Gguf, blueprint: &Blueprint, layout: CacheLayout, isa: Isa) -> Result<Self> {
        let mut loader = Loader::new(file, isa, layout);
        let layer_inputs = blueprint
            .layer_inputs
            .as_ref()
            .map(|plan| LayerInputs::load(plan, &mut loader))
            .transpose()?;
        let blocks = blueprint
            .blocks
            .iter()
            .map(|block| Block::load(block, &mut loader))
            .collect::<Result<_>>()?;
        let output = loader.matrix(&blueprint.output)?;
        let embedding = if blueprint.output == blueprint.embedding {
            output.clone()
        } else {
            loader.matrix(&blueprint.embedding)?
        };
        let output = Projection::of(output, Step::Output);
        Ok(Self {
            isa,
            blocks,
            stateless_from: blueprint.stateless_from(),
            embedding,
            embedding_scale: blueprint.embedding_scale,
            layer_inputs,
            output_norm: loader.norm(&blueprint.output_norm)?,
            logits: Grid::new(output.width())?,
            output,
            logit_cap: blueprint.logit_cap,
            vocabulary: blueprint.vocabulary(),
            masked_ids: Vec::new(),
            weights: loader.read_packed()?,
            workspace: Workspace::new(blueprint.width(), &loader.needs, loader.caches)?,
        })
    }
}

impl Model for Tuned {
    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.masked_ids = masked_ids.to_vec();
        Ok(())
    }

    fn forward(&mut self, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        let mut pass = Pass {
            isa: self.isa,
            weights: &self.weights,
            position: chunk.position,
            tokens: chunk.ids.len(),
            profiler,
        };
        let workspace = &mut self.workspace;
        self.embedding.look_up(chunk.ids, &mut workspace.stream, &pass)?;
        if self.embedding_scale != 1.0 {
            workspace.stream.for_each_row(pass.tokens, |_, row| {
                row.iter_mut().for_each(|value| *value *= self.embedding_scale)
            });
        }
        pass.profiler.lap(Step::Embed, 0)?;
        if let Some(inputs) = &self.layer_inputs {
            inputs.prepare(chunk.ids, workspace, &mut pass)?;
        }

        let (stateful, stateless) = self.blocks.split_at_mut(self.stateless_from);
        stateful.iter_mut().try_for_each(|block| block.forward(workspace, &mut pass))?;
        if !chunk.wants_logits {
            return Ok(());
        }
        let last = std::mem::replace(&mut pass.tokens, 1) - 1;
        pass.position += last;
        workspace.stream.move_to_top(last);
        workspace.layer_inputs.move_to_top(last);
        stateless.iter_mut().try_for_each(|block| block.forward(workspace, &mut pass))?;

        workspace.normalize_stream(Some(&self.output_norm), &mut pass)?;
        self.output.apply(&workspace.inputs, &mut self.logits, &mut pass)?;
        if let Some(cap) = self.logit_cap {
            parallel::for_each_chunk(self.logits.row_mut(0), 4096, |_, logits| {
                elementwise::cap(self.isa, logits, cap)
            });
        }
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        // A product that candle makes would turn a broken stream into finite logits.
        let is_sound = self.workspace.stream.row(0).iter().all(|value| value.is_finite());
        let best = elementwise::masked_argmax(
            self.isa,
            &self.logits.row(0)[..self.vocabulary],
            &self.masked_ids,
        );
        best.filter(|_| is_sound).context(NOT_FINITE)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.logits.row(0)[..self.vocabulary].to_vec())
    }
}
