//! The operations tuned for CPUs: packed weights, 8-bit activations, and no allocation per token.

mod attention;
mod convolution;
mod delta_net;
mod experts;
mod feed_forward;
pub mod kernels;
mod layer_input;
mod loader;
mod norm;
mod operation;
mod pass;
mod projection;
mod short_conv;
mod state_space;
mod strips;
mod workspace;

use super::blueprint::{
    Blueprint, Weight, {self},
};
use super::decoder::{Block, Chunk, Load, Path, Tokens};
use super::profile::{Profiler, Step};
use super::{NotFinite, Schedule};
use anyhow::{Context, Result};
use attention::Attention;
use delta_net::DeltaNet;
use experts::Experts;
use feed_forward::{FeedForward, SquaredRelu};
use kernels::{Isa, Pages, Pool, StepReads, elementwise};
use layer_input::{LayerInput, LayerInputs};
pub use loader::Loader;
use norm::Norm;
use operation::Operation;
use pass::Pass;
use projection::Projection;
use short_conv::ShortConv;
use state_space::StateSpace;
use workspace::{Grid, Workspace};

pub struct CpuPath {
    machine: Machine,
    workspace: Workspace,
    logits: Grid,
    vocabulary: usize,
    masked_ids: Vec<u32>,
}

/// What stays the same from one chunk to the next.
struct Machine {
    isa: Isa,
    pool: Pool,
    schedule: Schedule,
    weights: Pages<u8>,
    steps: Vec<StepReads>,
}

impl Machine {
    fn pass<'a>(&'a self, tokens: Tokens, profiler: &'a mut Profiler) -> Pass<'a> {
        let Self { isa, pool, schedule, weights, steps } = self;
        Pass {
            isa: *isa,
            pool,
            schedule: *schedule,
            weights,
            steps,
            position: tokens.position,
            tokens: tokens.count,
            profiler,
        }
    }
}

impl Load<CpuPath> for Loader<'_> {
    fn load_table(&mut self, weight: &Weight) -> Result<Projection> {
        Ok(Projection::of(self.matrix(weight)?, Step::Output))
    }

    fn load_norm(&mut self, norm: &blueprint::Norm) -> Result<Norm> {
        self.norm(norm)
    }

    fn load_operation(&mut self, operation: &blueprint::Operation) -> Result<Box<dyn Operation>> {
        Ok(match operation {
            blueprint::Operation::Attention(plan) => Box::new(Attention::load(plan, self)?),
            blueprint::Operation::FeedForward(plan) => Box::new(FeedForward::load(plan, self)?),
            blueprint::Operation::SquaredRelu(plan) => Box::new(SquaredRelu::load(plan, self)?),
            blueprint::Operation::ShortConv(plan) => Box::new(ShortConv::load(plan, self)?),
            blueprint::Operation::DeltaNet(plan) => Box::new(DeltaNet::load(plan, self)?),
            blueprint::Operation::Experts(plan) => Box::new(Experts::load(plan, self)?),
            blueprint::Operation::StateSpace(plan) => Box::new(StateSpace::load(plan, self)?),
            blueprint::Operation::LayerInput(plan) => Box::new(LayerInput::load(plan, self)?),
        })
    }

    fn load_layer_inputs(&mut self, inputs: &blueprint::LayerInputs) -> Result<LayerInputs> {
        LayerInputs::load(inputs, self)
    }

    fn finish(self, blueprint: &Blueprint) -> Result<CpuPath> {
        let weights = self.read_packed()?;
        Ok(CpuPath {
            logits: Grid::new(&self.pool, Projection::width_for(blueprint.vocabulary()))?,
            vocabulary: blueprint.vocabulary(),
            masked_ids: Vec::new(),
            workspace: Workspace::new(
                self.isa,
                &self.pool,
                blueprint.width(),
                &self.needs,
                self.caches,
            )?,
            machine: Machine {
                isa: self.isa,
                pool: self.pool,
                schedule: self.schedule,
                weights,
                steps: self.steps,
            },
        })
    }
}

impl Path for CpuPath {
    type Table = Projection;
    type Norm = Norm;
    type Operation = Box<dyn Operation>;
    type LayerInputs = LayerInputs;
    type State = Vec<Vec<f32>>;

    fn embed(
        &mut self,
        table: &Projection,
        scale: f32,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let (stream, Machine { pool, weights, .. }) = (&mut self.workspace.stream, &self.machine);
        table.look_up(pool, chunk.ids, weights, stream);
        if scale != 1.0 {
            stream.for_each_row(pool, chunk.ids.len(), |_, row| {
                row.iter_mut().for_each(|value| *value *= scale)
            });
        }
        profiler.lap(Step::Embed, 0)
    }

    fn prepare_layer_inputs(
        &mut self,
        inputs: &LayerInputs,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let pass = &mut self.machine.pass(chunk.tokens(), profiler);
        inputs.prepare(chunk.ids, &mut self.workspace, pass)
    }

    fn apply_block(
        &mut self,
        block: &mut Block<Self>,
        tokens: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let (isa, scale) = (self.machine.isa, block.scale);
        let pass = &mut self.machine.pass(tokens, profiler);
        self.workspace.normalize_stream(block.before.as_ref(), pass)?;
        block.operation.forward(&mut self.workspace, pass)?;
        let Workspace { stream, products, .. } = &mut self.workspace;
        if let Some(after) = &block.after {
            products.for_each_row(pass.pool, tokens.count, |_, update| after.apply(isa, update));
        }
        stream.for_each_row(pass.pool, tokens.count, |token, stream| {
            elementwise::add_scaled(isa, stream, products.row(token), 1.0);
            if scale != 1.0 {
                stream.iter_mut().for_each(|value| *value *= scale);
            }
        });
        Ok(())
    }

    fn keep_last_token(&mut self, tokens: Tokens) -> Result<()> {
        self.workspace.stream.move_to_top(tokens.count - 1);
        self.workspace.layer_inputs.move_to_top(tokens.count - 1);
        Ok(())
    }

    fn compute_logits(
        &mut self,
        norm: &Norm,
        output: &Projection,
        cap: Option<f32>,
        last: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let isa = self.machine.isa;
        let pass = &mut self.machine.pass(last, profiler);
        self.workspace.normalize_stream(Some(norm), pass)?;
        output.apply(&self.workspace.inputs, &mut self.logits, pass)?;
        if let Some(cap) = cap {
            pass.pool.for_each_chunk(self.logits.row_mut(0), 4096, |_, logits| {
                elementwise::cap(isa, logits, cap)
            });
        }
        Ok(())
    }

    fn save_state(&self, operation: &Self::Operation) -> Result<Self::State> {
        Ok(operation.save_state())
    }

    fn restore_state(&self, operation: &mut Self::Operation, state: &Self::State) -> Result<()> {
        operation.restore_state(state);
        Ok(())
    }

    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.masked_ids = masked_ids.to_vec();
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        // A product that candle makes would turn a broken stream into finite logits.
        let is_sound = self.workspace.stream.row(0).iter().all(|value| value.is_finite());
        let best = elementwise::masked_argmax(
            self.machine.isa,
            &self.machine.pool,
            &self.logits.row(0)[..self.vocabulary],
            &self.masked_ids,
        );
        best.filter(|_| is_sound).context(NotFinite)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.logits.row(0)[..self.vocabulary].to_vec())
    }
}
