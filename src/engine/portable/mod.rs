//! The operations made of candle's own. Metal runs these, and tuned forms are tested against them.

mod attention;
mod feed_forward;
mod layers;
mod picker;
mod short_conv;

pub use picker::Picker;

use super::blueprint::{self, Blueprint};
use super::profile::{Profiler, Step};
use super::weights::RopeTables;
use super::{Chunk, Model};
use crate::gguf::Gguf;
use anyhow::{Context, Result};
use attention::{Attention, Masks};
use candle_core::{Device, Tensor};
use feed_forward::FeedForward;
use layers::{Loader, Matrix, Norm};
use short_conv::ShortConv;

/// What all operations of one chunk share.
struct Pass<'a> {
    position: usize,
    masks: Masks,
    profiler: &'a mut Profiler,
}

trait Operation {
    /// `[tokens, width]` in and out. Position 0 starts from empty state.
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor>;
}

struct Block {
    before: Norm,
    operation: Box<dyn Operation>,
    after: Option<Norm>,
}

impl Block {
    fn load(block: &blueprint::Block, loader: &mut Loader) -> Result<Self> {
        let operation: Box<dyn Operation> = match &block.operation {
            blueprint::Operation::Attention(plan) => Box::new(Attention::load(plan, loader)?),
            blueprint::Operation::FeedForward(plan) => Box::new(FeedForward::load(plan, loader)?),
            blueprint::Operation::ShortConv(plan) => Box::new(ShortConv::load(plan, loader)?),
        };
        let after = block.after.as_ref().map(|norm| loader.norm(norm)).transpose()?;
        Ok(Self { before: loader.norm(&block.before)?, operation, after })
    }

    fn forward(&mut self, stream: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let input = self.before.forward(stream)?;
        pass.profiler.lap(Step::Norm, 0)?;
        let mut update = self.operation.forward(&input, pass)?;
        if let Some(after) = &self.after {
            update = after.forward(&update)?;
        }
        Ok((stream + update)?)
    }
}

pub struct Portable {
    device: Device,
    embedding: Matrix,
    embedding_scale: f32,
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
        context: usize,
        device: &Device,
    ) -> Result<Self> {
        let mut loader = Loader { file, device, context, ropes: RopeTables::new() };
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
        let mut pass = Pass { position: chunk.position, masks: Masks::default(), profiler };
        let mut stream = self.embedding.rows(&Tensor::new(chunk.ids, &self.device)?)?;
        if self.embedding_scale != 1.0 {
            stream = (stream * f64::from(self.embedding_scale))?;
        }
        pass.profiler.lap(Step::Embed, 0)?;

        let (stateful, stateless) = self.blocks.split_at_mut(self.stateless_from);
        for block in stateful {
            stream = block.forward(&stream, &mut pass)?;
        }
        if !chunk.wants_logits {
            return Ok(());
        }
        stream = stream.narrow(0, chunk.ids.len() - 1, 1)?;
        for block in stateless {
            stream = block.forward(&stream, &mut pass)?;
        }
        let mut logits = self.output.multiply(&self.output_norm.forward(&stream)?)?.squeeze(0)?;
        if let Some(cap) = self.logit_cap.map(f64::from) {
            logits = ((logits / cap)?.tanh()? * cap)?;
        }
        // candle's 8-bit rounding turns NaN into 0, so a broken stream would give finite logits.
        self.logits = Some(logits.broadcast_add(&(stream.sum(1)? * 0.0)?)?);
        pass.profiler.lap(Step::Output, self.output.bytes)
    }

    fn pick(&mut self) -> Result<u32> {
        self.picker.pick(self.last_logits()?)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.last_logits()?.to_vec1()?)
    }
}
