//! The steps of the forward pass, as kernels queued on a GPU.

use super::interface::*;
use super::layer_inputs::LayerInputs;
use super::loader::Loader;
use super::operation::Operation;
use super::variants::Choice;
use crate::engine::NotFinite;
use crate::engine::blueprint::{
    Blueprint, Linear, Weight, {self},
};
use crate::engine::decoder::{Block, Chunk, Load, Path, Tokens};
use crate::engine::profile::{Profiler, Step};
use crate::engine::weights::LayerTable;
use crate::gguf::{TensorInfo, TensorType};
use anyhow::{Context, Result, ensure};

/// The threads of a warp or simdgroup. Rows and heads are shared out among them.
const LANES: usize = 32;
const LARGEST_HEAD_SIZE: usize = 512;

arguments!(AddUpdate for "add_update" { width: u32, has_norm: u32, epsilon: f32, scale: f32 });

pub struct GpuPath<G> {
    gpu: G,
    scratch: Scratch,
    layer_table: Option<LayerTable>,
    width: usize,
    tensor_types: Vec<TensorType>,
    /// How many of the chunk's tokens the remaining blocks skip.
    skipped: usize,
}

impl<G: Gpu> Load<GpuPath<G>> for Loader<'_, G> {
    fn load_table(&mut self, weight: &Weight) -> Result<Projection<G>> {
        self.projection(&[(&Linear { weight: weight.clone(), bias: None }, Step::Output)])
    }

    fn load_norm(&mut self, norm: &blueprint::Norm) -> Result<Norm> {
        self.norm(Some(norm))
    }

    fn load_operation(&mut self, operation: &blueprint::Operation) -> Result<Operation<G>> {
        Operation::load(operation, self)
    }

    fn load_layer_inputs(&mut self, inputs: &blueprint::LayerInputs) -> Result<LayerInputs<G>> {
        LayerInputs::load(inputs, self)
    }

    fn finish(self, blueprint: &Blueprint) -> Result<GpuPath<G>> {
        let layer_inputs = blueprint.layer_inputs.as_ref();
        Ok(GpuPath {
            scratch: self.scratch(blueprint)?,
            layer_table: layer_inputs.map(|plan| LayerTable::open(self.file, plan)).transpose()?,
            width: blueprint.width(),
            tensor_types: self.needs.tensor_types,
            skipped: 0,
            gpu: self.gpu,
        })
    }
}

impl<G> GpuPath<G> {
    fn pass<'a>(&'a self, tokens: Tokens, profiler: &'a mut Profiler) -> Pass<'a, G> {
        let Self { gpu, scratch, skipped, .. } = self;
        let Tokens { position, count } = tokens;
        Pass { gpu, scratch, position, skipped: *skipped, tokens: count, profiler }
    }

    /// The residual stream's row for the first token that is still being computed.
    fn stream(&self) -> Address {
        self.scratch.stream.after::<f32>(self.skipped * self.width)
    }
}

impl<G: Gpu> Path for GpuPath<G> {
    type Table = Projection<G>;
    type Norm = Norm;
    type Operation = Operation<G>;
    type LayerInputs = LayerInputs<G>;
    /// A saved state is kept on the host, so that it adds nothing to the GPU's memory.
    type State = Vec<(Address, Vec<f32>)>;

    fn check_matrix(tensor: &TensorInfo) -> Result<()> {
        ensure!(
            tensor.dims[0].is_multiple_of(LANES),
            "there is no fused {} kernel for rows of {}",
            G::NAME,
            tensor.dims[0]
        );
        Ok(())
    }

    fn check_operation(operation: &blueprint::Operation) -> Result<()> {
        if let blueprint::Operation::Attention(plan) = operation {
            let size = plan.heads.size;
            ensure!(
                size.is_multiple_of(LANES) && size <= LARGEST_HEAD_SIZE,
                "there is no fused {} kernel for heads of size {size}",
                G::NAME
            );
        }
        Ok(())
    }

    fn submit(
        &mut self,
        chunk: Chunk,
        profiler: &mut Profiler,
        steps: impl FnOnce(&mut Self, &mut Profiler) -> Result<()>,
    ) -> Result<()> {
        self.skipped = 0;
        self.gpu.write(self.scratch.chunk, &[&[chunk.position as u32], chunk.ids].concat())?;
        if let Some(table) = &self.layer_table {
            // All of a prompt's rows at once would take fresh memory, whose page faults outlast the GPU's work.
            const ROWS_AT_ONCE: usize = 8;
            let mut to = self.scratch.layer_inputs;
            for ids in chunk.ids.chunks(ROWS_AT_ONCE) {
                let rows = table.rows(ids)?;
                self.gpu.write(to, &rows)?;
                to = to.after::<f32>(rows.len());
            }
        }
        let is_decode_step = chunk.ids.len() == 1 && chunk.wants_logits && !profiler.is_on();
        if self.gpu.begin_chunk(is_decode_step)? {
            return Ok(());
        }
        steps(self, profiler).inspect_err(|_| self.gpu.abandon_chunk())?;
        self.gpu.end_chunk()
    }

    fn embed(
        &mut self,
        table: &Projection<G>,
        scale: f32,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let pass = &mut self.pass(chunk.tokens(), profiler);
        G::embed(table, scale, pass)?;
        pass.lap(Step::Embed, 0)
    }

    fn prepare_layer_inputs(
        &mut self,
        inputs: &LayerInputs<G>,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()> {
        inputs.prepare(&mut self.pass(chunk.tokens(), profiler))
    }

    fn apply_block(
        &mut self,
        block: &mut Block<Self>,
        tokens: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let stream = self.stream();
        let pass = &mut self.pass(tokens, profiler);
        let Block { before, operation, after, scale } = block;
        let input = Input { values: stream, norm: before.unwrap_or_default() };
        if after.is_none() && *scale == 1.0 {
            return operation.forward(input, Epilogue::Add, stream, pass);
        }

        // A norm after the product needs the product's whole output, so the two cannot be fused.
        let update = self.scratch.products;
        let after = after.unwrap_or_default();
        operation.forward(input, Epilogue::Store, update, pass)?;
        let threads = G::MOST_THREADS.min(if tokens.count == 1 { 1024 } else { 512 });
        self.gpu.launch(
            Grid::of([tokens.count, 1], threads).with_shared_bytes(LANES * size_of::<f32>()),
            &[update, after.weights],
            &[stream],
            &AddUpdate {
                width: self.width as u32,
                has_norm: after.is_present(),
                epsilon: after.epsilon,
                scale: *scale,
            },
        )?;
        pass.lap(Step::Norm, 0)
    }

    fn keep_last_token(&mut self, tokens: Tokens) -> Result<()> {
        self.skipped = tokens.count - 1;
        Ok(())
    }

    fn compute_logits(
        &mut self,
        norm: &Norm,
        output: &Projection<G>,
        cap: Option<f32>,
        last: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let input = Input { values: self.stream(), norm: *norm };
        let epilogue = cap.map_or(Epilogue::Store, Epilogue::Cap);
        // The output product and the argmax are profiled as one step.
        let unprofiled = &mut Profiler::default();
        let pass = &mut self.pass(last, unprofiled);
        G::multiply(output, input, epilogue, self.scratch.logits, pass)?;
        G::argmax(pass)?;
        self.pass(last, profiler).lap(Step::Output, output.bytes())
    }

    fn save_state(&self, operation: &Operation<G>) -> Result<Self::State> {
        let copy = |(address, count)| {
            let mut values = vec![0.0; count];
            self.gpu.read(address, &mut values).map(|()| (address, values))
        };
        operation.state_buffers().into_iter().map(copy).collect()
    }

    fn restore_state(&self, _operation: &mut Operation<G>, state: &Self::State) -> Result<()> {
        state.iter().try_for_each(|(address, values)| self.gpu.write(*address, values))
    }

    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        let mut is_masked = vec![0u8; self.scratch.vocabulary];
        for id in masked_ids {
            if let Some(flag) = is_masked.get_mut(*id as usize) {
                *flag = 1;
            }
        }
        self.gpu.write(self.scratch.is_masked, &is_masked)
    }

    fn pick(&mut self) -> Result<u32> {
        self.gpu.read_argmax()?.context(NotFinite)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        let mut logits = vec![0.0; self.scratch.vocabulary];
        self.gpu.read(self.scratch.logits, &mut logits)?;
        Ok(logits)
    }

    fn use_variants(&mut self, variants: &str) -> Result<Option<String>> {
        let choice = Choice::parse(variants, &self.gpu.variants(), &self.tensor_types)?;
        let in_full = choice.to_string();
        self.gpu.use_variants(choice).map(|()| Some(in_full))
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        Some(self.gpu.allocated_bytes() as u64)
    }
}
