//! The fused path on Metal: our own kernels, and what their host code does not share with CUDA's.

#[cfg(target_vendor = "apple")]
mod apple;
mod attention;
mod driver;
#[cfg(feature = "metal-emulator")]
pub mod emulator;
mod library;
mod projection;
mod queue;
#[cfg(all(test, feature = "metal-emulator"))]
mod tests;
pub mod timing;
mod variants;

#[cfg(target_vendor = "apple")]
pub use apple::open_driver;
#[cfg(feature = "metal-emulator")]
pub use emulator::open_driver;

use super::blueprint::Linear;
use super::gpu::{
    Address, Arguments, AttentionLayer, Choice, Epilogue, Gpu, Grid, Input, Needs, Pass,
    Projection, Variant,
};
use crate::gguf::{Gguf, TensorType};
use anyhow::Result;
use bytemuck::Pod;
use driver::Driver;
use library::Library;
use projection::{Matrices, Variants};
use queue::Queue;
use variants::{Method, ProductKernel};

/// The number of logits among which one simdgroup finds the largest.
const ARGMAX_SPAN: usize = 512;
/// The rank of a logit that is not finite, as stream.metal describes it.
const NOT_FINITE_RANK: u32 = u32::MAX;

pub struct Metal {
    queue: Queue,
    variants: Variants,
    /// The most tokens and columns of any product.
    largest_input: (usize, usize),
    /// A single token's partial results of attention.
    attention_partials: Address,
    /// A rank and an id for each span of logits. `best` holds the same for the largest logit of
    /// all.
    candidates: Address,
    best: Address,
}

impl Metal {
    pub fn open(driver: Box<dyn Driver>, needs: &Needs) -> Result<Self> {
        let queue = Queue::open(driver, &Library::for_model(needs))?;
        Ok(Self {
            attention_partials: queue.zeros::<f32>(attention::partial_values(needs))?,
            candidates: queue.zeros::<[u32; 2]>(needs.vocabulary.div_ceil(ARGMAX_SPAN))?,
            best: queue.zeros::<[u32; 2]>(1)?,
            variants: Variants::plain(),
            largest_input: (needs.layout.chunk_tokens(), needs.most_columns()),
            queue,
        })
    }
}

impl Gpu for Metal {
    const NAME: &'static str = "Metal";
    /// Low enough for a pipeline that uses many registers, on any of Apple's GPUs.
    const MOST_THREADS: usize = 256;
    type Matrices = Matrices;
    type Method = Method;
    const VARIANTS: &'static [Variant<Method>] = variants::VARIANTS;

    fn kernels_identity() -> String {
        // One tensor type is enough, since the sources of all types differ only in one number.
        let of_variant = |variant: &Variant<Method>| {
            Library::with_product(TensorType::F32, variant.method.kernel)
        };
        let libraries = Self::VARIANTS.iter().map(of_variant).chain([Library::General]);
        libraries.map(Library::source).collect()
    }

    fn variants(&self) -> Vec<Variant<Method>> {
        let is_possible = |variant: &Variant<Method>| {
            variant.method.kernel != ProductKernel::TensorGemm || self.queue.has_tensor_operations()
        };
        Self::VARIANTS.iter().copied().filter(is_possible).collect()
    }

    fn use_variants(&mut self, choice: Choice<Method>) -> Result<()> {
        self.variants.switch_to(choice, &mut self.queue, self.largest_input)
    }

    fn zeros<T>(&self, count: usize) -> Result<Address> {
        self.queue.zeros::<T>(count)
    }

    fn upload<T: Pod>(&self, values: &[T]) -> Result<Address> {
        self.queue.upload(values)
    }

    fn allocated_bytes(&self) -> usize {
        self.queue.allocated_bytes()
    }

    fn write<T: Pod>(&self, to: Address, values: &[T]) -> Result<()> {
        self.queue.write(to, values)
    }

    fn read<T: Pod>(&self, from: Address, values: &mut [T]) -> Result<()> {
        self.queue.read(from, values)
    }

    fn wait(&self) -> Result<()> {
        self.queue.wait()
    }

    fn load_matrices(&mut self, file: &Gguf, linears: &[&Linear]) -> Result<Matrices> {
        Matrices::load(&self.queue, file, linears)
    }

    fn load_experts(&mut self, file: &Gguf, each: &[Vec<&Linear>]) -> Result<Vec<Matrices>> {
        Matrices::load_experts(&self.queue, file, each)
    }

    fn begin_chunk(&mut self, is_decode_step: bool) -> Result<bool> {
        self.queue.commits_often = !is_decode_step;
        Ok(false)
    }

    fn end_chunk(&mut self) -> Result<()> {
        self.queue.commit()
    }

    fn abandon_chunk(&mut self) {
        // An encoder must be ended. If that fails too, the first failure is the one to report.
        self.queue.commit().ok();
    }

    fn launch<A: Arguments>(
        &self,
        grid: Grid,
        inputs: &[Address],
        outputs: &[Address],
        arguments: &A,
    ) -> Result<()> {
        self.queue.dispatch((Library::General, A::KERNEL), grid, inputs, outputs, arguments)
    }

    fn embed(table: &Projection<Self>, scale: f32, pass: &Pass<Self>) -> Result<()> {
        table.matrices.embed(&pass.gpu.queue, scale, pass)
    }

    fn multiply(
        projection: &Projection<Self>,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &mut Pass<Self>,
    ) -> Result<()> {
        let Projection { matrices, parts, .. } = projection;
        let Self { queue, variants, .. } = pass.gpu;
        matrices.multiply(queue, variants, parts, (input, epilogue, output), pass)
    }

    fn multiply_chosen(
        first: &Projection<Self>,
        count: usize,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &Pass<Self>,
    ) -> Result<()> {
        let chosen = (pass.scratch.routing.experts, count);
        first.matrices.multiply_chosen(&pass.gpu.queue, chosen, (input, epilogue, output))
    }

    fn attend(layer: &AttentionLayer, pass: &Pass<Self>) -> Result<()> {
        let Self { queue, attention_partials, .. } = pass.gpu;
        match pass.tokens {
            1 => attention::decode(queue, layer, *attention_partials, pass),
            _ => attention::prefill(queue, layer, pass),
        }
    }

    fn argmax(pass: &Pass<Self>) -> Result<()> {
        let Self { queue, candidates, best, .. } = pass.gpu;
        let scratch = pass.scratch;
        let spans = scratch.vocabulary.div_ceil(ARGMAX_SPAN);
        queue.dispatch(
            (Library::General, "argmax_of_spans"),
            Grid::of([spans, 1], 32),
            &[scratch.logits, scratch.is_masked],
            &[*candidates],
            &[scratch.vocabulary as u32, ARGMAX_SPAN as u32],
        )?;
        queue.dispatch(
            (Library::General, "argmax_of_candidates"),
            Grid::of([1, 1], 32),
            &[*candidates],
            &[*best],
            &[spans as u32; 2],
        )
    }

    fn read_argmax(&self) -> Result<Option<u32>> {
        let mut best = [0u32; 2];
        self.queue.read(self.best, &mut best)?;
        let [rank, id] = best;
        Ok((rank != NOT_FINITE_RANK).then_some(id))
    }
}
