//! The operations made of candle's own. Metal runs these, and tuned forms are tested against them.

mod attention;
mod convolution;
mod delta_net;
mod delta_rule;
mod feed_forward;
mod layer_input;
mod layers;
mod ops;
mod picker;
mod short_conv;

pub use picker::Picker;

use super::blueprint::{self, Blueprint};
use super::profile::{Profiler, Step};
use super::weights::{self, RopeTables};
use super::{CacheLayout, Chunk, Model};
use crate::gguf::Gguf;
use anyhow::{Context, Result};
use attention::{Attention, Views};
use candle_core::{Device, Tensor};
use delta_net::DeltaNet;
use feed_forward::FeedForward;
use layer_input::{LayerInput, LayerInputs};
use layers::{Loader, Matrix, Norm, normalized};
use ops::Unary;
use short_conv::ShortConv;

/// What all operations of one chunk share.
struct Pass<'a> {
    position: usize,
    views: Views,
    /// `[tokens, layers, size]`
    layer_inputs: Option<Tensor>,
    profiler: &'a mut Profiler,
}

trait Operation {
    /// `[tokens, width]` in and out. Position 0 starts from empty state.
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor>;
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

    fn forward(&mut self, stream: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let input = normalized(&self.before, stream)?;
        pass.profiler.lap(Step::Norm, 0)?;
        let update = normalized(&self.after, &self.operation.forward(&input, pass)?)?;
        ops::affine(&ops::add(stream, &update)?, self.scale, 0.0)
    }
}

pub struct Portable {
    device: Device,
    embedding: Matrix,
    embedding_scale: f32,
    layer_inputs: Option<LayerInputs>,
    blocks: Vec<Block>,
    stateless_from: usize,
    output_norm: Norm,
    output: Matrix,
    logit_cap: Option<f32>,
    logits: Option<Tensor>,
    picker: Picker,
}

impl Portable {
    pub fn load(
        file: &Gguf,
        blueprint: &Blueprint,
        layout: CacheLayout,
        device: &Device,
        as_metal: bool,
    ) -> Result<Self> {
        let mut loader = Loader {
            file,
            device,
            as_metal,
            layout,
            caches: Default::default(),
            ropes: RopeTables::new(),
        };
        let embedding = loader.matrix(&blueprint.embedding)?;
        let tied = blueprint.output == blueprint.embedding;
        Ok(Self {
            device: device.clone(),
            blocks: blueprint
                .blocks
                .iter()
                .map(|block| Block::load(block, &mut loader))
                .collect::<Result<_>>()?,
            stateless_from: blueprint.stateless_from(),
            output_norm: loader.norm(&blueprint.output_norm)?,
            output: if tied { embedding.clone() } else { loader.matrix(&blueprint.output)? },
            embedding,
            embedding_scale: blueprint.embedding_scale,
            layer_inputs: blueprint
                .layer_inputs
                .as_ref()
                .map(|plan| LayerInputs::load(plan, &loader))
                .transpose()?,
            logit_cap: blueprint.logit_cap,
            logits: None,
            picker: Picker::new(&[], blueprint.vocabulary(), device)?,
        })
    }

    fn last_logits(&self) -> Result<&Tensor> {
        self.logits.as_ref().context("no token has been fed")
    }
}

impl Model for Portable {
    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.picker = Picker::new(masked_ids, self.picker.vocabulary(), &self.device)?;
        Ok(())
    }

    fn forward(&mut self, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        let mut pass = Pass {
            position: chunk.position,
            views: Views::default(),
            layer_inputs: None,
            profiler,
        };
        let embedded = self.embedding.rows(&Tensor::new(chunk.ids, &self.device)?)?;
        let mut stream = ops::affine(&embedded, self.embedding_scale, 0.0)?;
        pass.profiler.lap(Step::Embed, 0)?;
        if let Some(inputs) = &self.layer_inputs {
            pass.layer_inputs = Some(inputs.prepare(chunk.ids, &stream, &mut pass)?);
        }

        let (stateful, stateless) = self.blocks.split_at_mut(self.stateless_from);
        for block in stateful {
            stream = block.forward(&stream, &mut pass)?;
        }
        if !chunk.wants_logits {
            return Ok(());
        }
        if let last @ 1.. = chunk.ids.len() - 1 {
            stream = stream.narrow(0, last, 1)?;
            pass.layer_inputs =
                pass.layer_inputs.map(|inputs| inputs.narrow(0, last, 1)).transpose()?;
            (pass.position, pass.views) = (pass.position + last, Views::default());
        }
        for block in stateless {
            stream = block.forward(&stream, &mut pass)?;
        }
        let mut logits = self.output.multiply(&self.output_norm.forward(&stream)?)?.squeeze(0)?;
        if let Some(cap) = self.logit_cap {
            logits = ops::affine(
                &ops::unary(Unary::Tanh, &ops::affine(&logits, 1.0 / cap, 0.0)?)?,
                cap,
                0.0,
            )?;
        }
        // candle's 8-bit rounding turns NaN into 0, so a broken stream would give finite logits.
        self.logits =
            Some(ops::add(&logits, &ops::affine(&ops::sum(&stream.squeeze(0)?)?, 0.0, 0.0)?)?);
        pass.profiler.lap(Step::Output, self.output.bytes)
    }

    fn pick(&mut self) -> Result<u32> {
        self.picker.pick(self.last_logits()?)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.last_logits()?.to_vec1()?)
    }
}
