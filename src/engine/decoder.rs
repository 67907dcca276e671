//! The one forward pass. Each code path supplies its steps through [`Path`].

use super::blueprint::{
    Blueprint, Weight, {self},
};
use super::profile::Profiler;
use super::weights;
use crate::gguf::{Gguf, TensorInfo};
use anyhow::Result;

/// Tokens that go through the model together.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub ids: &'a [u32],
    /// The position of the first token. Position 0 starts from empty state.
    pub position: usize,
    /// Whether the last token's logits are needed, as they are only for a prompt's last chunk.
    pub wants_logits: bool,
}

impl Chunk<'_> {
    pub fn tokens(self) -> Tokens {
        Tokens { position: self.position, count: self.ids.len() }
    }
}

/// The tokens of a chunk that are still being computed.
#[derive(Clone, Copy)]
pub struct Tokens {
    /// The position of the first of these tokens.
    pub position: usize,
    pub count: usize,
}

/// `x = scale * (x + after(operation(before(x))))`, in one path's form.
pub struct Block<P: Path> {
    pub before: Option<P::Norm>,
    pub operation: P::Operation,
    pub after: Option<P::Norm>,
    pub scale: f32,
}

/// One way to compute a model. It holds the residual stream and the logits between the steps.
pub trait Path: Sized {
    /// A matrix with a row for each token id: the embedding, or the output layer.
    type Table;
    type Norm;
    type Operation;
    type LayerInputs;
    /// A copy of the state that a recurrent operation carries from token to token. It is empty for
    /// other operations.
    type State;

    /// Fails, with the cause and the remedy, if the path has no kernel for this matrix.
    fn check_matrix(_tensor: &TensorInfo) -> Result<()> {
        Ok(())
    }

    /// Fails, with the cause and the remedy, if the path has no kernel for this operation.
    fn check_operation(_operation: &blueprint::Operation) -> Result<()> {
        Ok(())
    }

    /// Runs `steps` for a chunk. A GPU path first uploads the ids, and may replay a recorded graph
    /// instead.
    fn submit(
        &mut self,
        _chunk: Chunk,
        profiler: &mut Profiler,
        steps: impl FnOnce(&mut Self, &mut Profiler) -> Result<()>,
    ) -> Result<()> {
        steps(self, profiler)
    }

    /// Starts the residual stream from each id's row of `table`, times `scale`.
    fn embed(
        &mut self,
        table: &Self::Table,
        scale: f32,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()>;

    /// Works out each layer's own input from the ids and their embeddings.
    fn prepare_layer_inputs(
        &mut self,
        inputs: &Self::LayerInputs,
        chunk: Chunk,
        profiler: &mut Profiler,
    ) -> Result<()>;

    fn apply_block(
        &mut self,
        block: &mut Block<Self>,
        tokens: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()>;

    /// Drops all tokens but the last from the residual stream and the layer inputs.
    fn keep_last_token(&mut self, tokens: Tokens) -> Result<()>;

    /// Computes the logits of the one token that is left. With a `cap`, each becomes
    /// `cap * tanh(logit / cap)`.
    fn compute_logits(
        &mut self,
        norm: &Self::Norm,
        output: &Self::Table,
        cap: Option<f32>,
        last: Tokens,
        profiler: &mut Profiler,
    ) -> Result<()>;

    fn save_state(&self, operation: &Self::Operation) -> Result<Self::State>;

    fn restore_state(&self, operation: &mut Self::Operation, state: &Self::State) -> Result<()>;

    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()>;

    /// The argmax of the logits that are not masked. Fails if any logit is not finite.
    fn pick(&mut self) -> Result<u32>;

    fn logits(&mut self) -> Result<Vec<f32>>;

    /// Switches to these kernel variants, and returns their full names. `None` for a path that has
    /// no variants.
    fn use_variants(&mut self, _variants: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The size of all the path's buffers on a GPU, if it allocates them itself.
    fn gpu_memory_bytes(&self) -> Option<u64> {
        None
    }
}

/// Loads the parts of a blueprint into one path's own types.
pub trait Load<P: Path> {
    fn load_table(&mut self, weight: &Weight) -> Result<P::Table>;
    fn load_norm(&mut self, norm: &blueprint::Norm) -> Result<P::Norm>;
    fn load_operation(&mut self, operation: &blueprint::Operation) -> Result<P::Operation>;
    fn load_layer_inputs(&mut self, inputs: &blueprint::LayerInputs) -> Result<P::LayerInputs>;
    /// Called once every part is loaded.
    fn finish(self, blueprint: &Blueprint) -> Result<P>;
}

/// A [`Decoder`] on any path. The caller has checked ids and positions.
pub trait Model {
    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()>;
    fn forward(&mut self, chunk: Chunk, profiler: &mut Profiler) -> Result<()>;
    fn pick(&mut self) -> Result<u32>;
    fn logits(&mut self) -> Result<Vec<f32>>;
    /// Copies the recurrent layers' state. Keys and values need no copy, since each position has its slot.
    fn save_state(&mut self) -> Result<()>;
    fn restore_state(&mut self) -> Result<()>;
    fn use_variants(&mut self, variants: &str) -> Result<Option<String>>;
    fn gpu_memory_bytes(&self) -> Option<u64>;
}

/// Fails, with the cause and the remedy, unless the path has kernels for the whole model.
pub fn check_support<P: Path>(file: &Gguf, blueprint: &Blueprint) -> Result<()> {
    for matrix in blueprint.matrices() {
        P::check_matrix(file.tensor(&matrix.name)?)?;
    }
    blueprint.blocks.iter().try_for_each(|block| P::check_operation(&block.operation))
}

/// A blueprint, loaded by one path.
pub struct Decoder<P: Path> {
    layers: Layers<P>,
    path: P,
    /// The saved state of each block. Empty until a state has been saved.
    saved_states: Vec<P::State>,
}

struct Layers<P: Path> {
    /// `None` where the output layer serves as the embedding too.
    embedding: Option<P::Table>,
    embedding_scale: f32,
    layer_inputs: Option<P::LayerInputs>,
    blocks: Vec<Block<P>>,
    stateless_from: usize,
    output_norm: P::Norm,
    output: P::Table,
    logit_cap: Option<f32>,
}

impl<P: Path> Decoder<P> {
    /// Loads the model. `open_loader` is called only if the path supports the whole model.
    pub fn load<L: Load<P>>(
        file: &Gguf,
        blueprint: &Blueprint,
        open_loader: impl FnOnce() -> Result<L>,
    ) -> Result<Self> {
        check_support::<P>(file, blueprint)?;

        // Parts are loaded in the order of their use, which the CPU keeps as their order in memory.
        let mut loader = open_loader()?;
        let layer_inputs = blueprint.layer_inputs.as_ref();
        let layer_inputs = layer_inputs.map(|plan| loader.load_layer_inputs(plan)).transpose()?;
        let blocks = blueprint.blocks.iter().map(|plan| Block::load(plan, file, &mut loader));
        let blocks = blocks.collect::<Result<_>>()?;
        let output = loader.load_table(&blueprint.output)?;
        let is_tied = blueprint.output == blueprint.embedding;
        let layers = Layers {
            embedding: (!is_tied).then(|| loader.load_table(&blueprint.embedding)).transpose()?,
            embedding_scale: blueprint.embedding_scale,
            layer_inputs,
            blocks,
            stateless_from: blueprint.stateless_from(),
            output_norm: loader.load_norm(&blueprint.output_norm)?,
            output,
            logit_cap: blueprint.logit_cap,
        };
        Ok(Self { layers, path: loader.finish(blueprint)?, saved_states: Vec::new() })
    }
}

impl<P: Path> Block<P> {
    fn load(plan: &blueprint::Block, file: &Gguf, loader: &mut impl Load<P>) -> Result<Self> {
        Ok(Self {
            before: plan.before.as_ref().map(|norm| loader.load_norm(norm)).transpose()?,
            operation: loader.load_operation(&plan.operation)?,
            after: plan.after.as_ref().map(|norm| loader.load_norm(norm)).transpose()?,
            scale: weights::scale(file, plan.scale.as_ref())?,
        })
    }
}

impl<P: Path> Layers<P> {
    fn forward(&mut self, path: &mut P, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        let embedding = self.embedding.as_ref().unwrap_or(&self.output);
        path.embed(embedding, self.embedding_scale, chunk, profiler)?;
        if let Some(inputs) = &self.layer_inputs {
            path.prepare_layer_inputs(inputs, chunk, profiler)?;
        }

        let all = chunk.tokens();
        let (stateful, stateless) = self.blocks.split_at_mut(self.stateless_from);
        for block in stateful {
            path.apply_block(block, all, profiler)?;
        }
        if !chunk.wants_logits {
            return Ok(());
        }

        // The remaining blocks keep no state for later tokens, so only the last token goes through
        // them.
        path.keep_last_token(all)?;
        let last = Tokens { position: all.position + all.count - 1, count: 1 };
        for block in stateless {
            path.apply_block(block, last, profiler)?;
        }
        path.compute_logits(&self.output_norm, &self.output, self.logit_cap, last, profiler)
    }
}

impl<P: Path> Model for Decoder<P> {
    fn set_mask(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.path.set_mask(masked_ids)
    }

    fn forward(&mut self, chunk: Chunk, profiler: &mut Profiler) -> Result<()> {
        let layers = &mut self.layers;
        self.path.submit(chunk, profiler, |path, profiler| layers.forward(path, chunk, profiler))
    }

    fn pick(&mut self) -> Result<u32> {
        self.path.pick()
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        self.path.logits()
    }

    fn save_state(&mut self) -> Result<()> {
        self.saved_states.clear();
        for block in &self.layers.blocks {
            self.saved_states.push(self.path.save_state(&block.operation)?);
        }
        Ok(())
    }

    fn restore_state(&mut self) -> Result<()> {
        let mut saved = self.layers.blocks.iter_mut().zip(&self.saved_states);
        saved.try_for_each(|(block, state)| self.path.restore_state(&mut block.operation, state))
    }

    fn use_variants(&mut self, variants: &str) -> Result<Option<String>> {
        self.path.use_variants(variants)
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.path.gpu_memory_bytes()
    }
}
