//! The operations tuned for CUDA: a few fused kernels each, and a decode step as one graph.

mod attention;
mod driver;
mod feed_forward;
mod loader;
mod projection;
mod recurrent;

use super::blueprint::{self, Blueprint};
use super::profile::{Profiler, Step};
use super::{CacheLayout, Chunk, Model, NOT_FINITE, weights};
use crate::gguf::Gguf;
use anyhow::{Result, ensure};
use attention::Attention;
use driver::{Address, Gpu, Graph, Grid};
use feed_forward::{FeedForward, LayerInput, LayerInputs};
use loader::{Kernels, Loader, Norm, Scratch};
use projection::{Epilogue, Input, Projection};
use recurrent::{DeltaNet, ShortConv};

pub fn obstacle(file: &Gguf, blueprint: &Blueprint) -> Option<String> {
    let is_matrix = |tensor: &&crate::gguf::TensorInfo| {
        tensor.dims.len() > 1 && !tensor.name.contains("conv.w") && !tensor.name.contains("conv1d")
    };
    let odd_matrix = file.tensors.values().filter(is_matrix).find(|tensor| {
        projection::scale_plane_bytes(tensor.kind).is_none() || !tensor.dims[0].is_multiple_of(32)
    });
    let odd_size = blueprint
        .attentions()
        .map(|plan| plan.heads.size)
        .find(|size| !size.is_multiple_of(32) || *size > 512);
    let cause = odd_matrix.map(|tensor| format!("{} with rows of {}", tensor.kind, tensor.dims[0]));
    cause
        .or(odd_size.map(|size| format!("heads of size {size}")))
        .map(|cause| format!("there is no fused CUDA kernel for {cause}"))
}

/// What all operations of one chunk share.
struct Pass<'a> {
    gpu: &'a Gpu,
    kernels: &'a Kernels,
    scratch: &'a Scratch,
    /// Of the chunk's first token. Kernels for one token take it from the device instead.
    position: usize,
    /// The chunk's tokens that need no more work, and those that do.
    skipped: usize,
    tokens: usize,
    profiler: &'a mut Profiler,
}

trait Operation {
    /// Does all but the last projection, which it gives. That one's input is in `scratch.hidden`.
    fn forward(&self, input: Input, pass: &mut Pass) -> Result<&Projection>;
}

struct Block {
    before: Norm,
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
        let needs_own_kernel = block.after.is_some() || block.scale.is_some();
        Ok(Self {
            before: loader.norm(block.before.as_ref())?,
            operation,
            after: needs_own_kernel.then(|| loader.norm(block.after.as_ref())).transpose()?,
            scale: weights::scale(loader.file, block.scale.as_ref())?,
        })
    }

    fn forward(&self, stream: Address, width: usize, pass: &mut Pass) -> Result<()> {
        let last = self.operation.forward(Input { values: stream, norm: self.before }, pass)?;
        let (hidden, update) = (Input::plain(pass.scratch.hidden), pass.scratch.products);
        let Some(after) = self.after else {
            return last.apply(hidden, Epilogue::Add, stream, pass);
        };
        last.apply(hidden, Epilogue::Store, update, pass)?;
        let grid = Grid::of([pass.tokens, 1], if pass.tokens == 1 { 1024 } else { 512 });
        pass.gpu.launch(
            pass.kernels.add_update,
            grid,
            &[&update, &width, &after.weights, &after.epsilon, &self.scale, &stream],
        )?;
        pass.profiler.lap(Step::Norm, 0)
    }
}

pub struct Fused {
    /// One decode step.
    graph: Option<Graph>,
    gpu: Gpu,
    kernels: Kernels,
    scratch: Scratch,
    embedding: Projection,
    embedding_scale: f32,
    layer_inputs: Option<LayerInputs>,
    blocks: Vec<Block>,
    stateless_from: usize,
    output_norm: Norm,
    output: Projection,
    logit_cap: Option<f32>,
    width: usize,
    vocabulary: usize,
    logits: Address,
    /// A byte for each id.
    is_masked: Address,
    pick: Address,
}

impl Fused {
    pub fn load(
        file: &Gguf,
        blueprint: &Blueprint,
        layout: CacheLayout,
        device: &candle_core::Device,
    ) -> Result<Self> {
        let head_sizes = blueprint.attentions().map(|plan| plan.heads.size).collect();
        let gpu = Gpu::open(device, file.tensors.values().map(|tensor| tensor.kind), &head_sizes)?;
        let mut loader = Loader::new(file, &gpu, layout);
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
        let output = loader.table(&blueprint.output)?;
        let is_tied = blueprint.output == blueprint.embedding;
        let embedding =
            if is_tied { output.clone() } else { loader.table(&blueprint.embedding)? };
        let output_norm = loader.norm(Some(&blueprint.output_norm))?;
        let (width, vocabulary) = (blueprint.width(), blueprint.vocabulary());
        let (kernels, scratch) = loader.finish(width)?;
        let mut model = Self {
            graph: None,
            kernels,
            scratch,
            embedding,
            embedding_scale: blueprint.embedding_scale,
            layer_inputs,
            blocks,
            stateless_from: blueprint.stateless_from(),
            output_norm,
            output,
            logit_cap: blueprint.logit_cap,
            width,
            vocabulary,
            logits: gpu.zeros::<f32>(vocabulary)?,
            is_masked: gpu.zeros::<u8>(vocabulary)?,
            pick: gpu.zeros::<u64>(1)?,
            gpu,
        };
        let step = Chunk { ids: &[0], position: 0, wants_logits: true };
        model.graph = Some(model.gpu.capture(|| model.launch_all(step, &mut Profiler::default()))?);
        Ok(model)
    }

    /// The ids and the position are already on the device.
    fn launch_all(&self, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        let (gpu, kernels, scratch, tokens) =
            (&self.gpu, &self.kernels, &self.scratch, chunk.ids.len());
        let mut pass =
            Pass { gpu, kernels, scratch, position: chunk.position, skipped: 0, tokens, profiler };
        let table = &self.embedding.stack;
        gpu.launch(
            kernels.embed,
            Grid::of([tokens, 1], 256),
            &[table, &scratch.pass, &self.embedding_scale, &scratch.stream, &self.pick],
        )?;
        pass.profiler.lap(Step::Embed, 0)?;
        if let Some(inputs) = &self.layer_inputs {
            inputs.prepare(&mut pass)?;
        }

        let (stateful, stateless) = self.blocks.split_at(self.stateless_from);
        stateful
            .iter()
            .try_for_each(|block| block.forward(scratch.stream, self.width, &mut pass))?;
        if !chunk.wants_logits {
            return Ok(());
        }
        (pass.skipped, pass.tokens) = (tokens - 1, 1);
        let stream = scratch.stream.after::<f32>(pass.skipped * self.width);
        stateless.iter().try_for_each(|block| block.forward(stream, self.width, &mut pass))?;

        let epilogue = self.logit_cap.map_or(Epilogue::Store, Epilogue::Cap);
        self.output.gemv(
            &self.output.stack,
            Input { values: stream, norm: self.output_norm },
            epilogue,
            self.logits,
            &pass,
        )?;
        let grid = Grid::of([self.vocabulary.div_ceil(1024), 1], 256);
        gpu.launch(
            kernels.argmax,
            grid,
            &[&self.logits, &self.is_masked, &self.vocabulary, &self.pick],
        )?;
        pass.profiler.lap(Step::Output, self.output.bytes())
    }
}

impl Model for Fused {
    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        let mut is_masked = vec![0u8; self.vocabulary];
        masked_ids
            .iter()
            .filter(|id| (**id as usize) < self.vocabulary)
            .for_each(|id| is_masked[*id as usize] = 1);
        self.gpu.write(self.is_masked, &is_masked)
    }

    fn forward(&mut self, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        self.gpu.write(self.scratch.pass, &[&[chunk.position as u32], chunk.ids].concat())?;
        if let Some(inputs) = &self.layer_inputs {
            self.gpu.write(self.scratch.layer_inputs, &inputs.table.rows(chunk.ids)?)?;
        }
        match &self.graph {
            Some(graph) if chunk.ids.len() == 1 && !profiler.is_on() => graph.launch(),
            _ => self.launch_all(chunk, profiler),
        }
    }

    fn pick(&mut self) -> Result<u32> {
        let mut pick = [0u64];
        self.gpu.read(self.pick, &mut pick)?;
        ensure!(pick[0] != u64::MAX, NOT_FINITE);
        Ok(!(pick[0] as u32))
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        let mut logits = vec![0.0; self.vocabulary];
        self.gpu.read(self.logits, &mut logits)?;
        Ok(logits)
    }
}
