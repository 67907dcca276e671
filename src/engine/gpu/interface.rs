//! What the shared host code asks of a GPU, and the types that pass between the two.

use super::variants::{Choice, Phase, Variant};
use crate::engine::CacheLayout;
use crate::engine::blueprint::{
    Activation, Linear, {self},
};
use crate::engine::profile::{Profiler, Step};
use crate::gguf::Gguf;
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use std::time::{Duration, Instant};

/// An address in a GPU's memory, which only that GPU can interpret. The default is null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// The address `count` values of type `T` further on.
    pub fn after<T>(self, count: usize) -> Self {
        Self(self.0 + (count * size_of::<T>()) as u64)
    }

    pub fn is_null(self) -> bool {
        self == Self::default()
    }
}

/// How many groups of threads run a kernel: CUDA's blocks, or Metal's threadgroups.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub groups: [usize; 2],
    pub threads: usize,
    /// The memory that the threads of each group share.
    pub shared_bytes: usize,
}

impl Grid {
    pub fn of(groups: [usize; 2], threads: usize) -> Self {
        Self { groups, threads, shared_bytes: 0 }
    }

    pub fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// A kernel's last parameter: a struct of all its arguments other than buffers. Each such type
/// belongs to one kernel.
///
/// # Safety
/// The kernel's last parameter must have exactly this layout, in the sources for both GPUs. A
/// kernel takes its bounds from that parameter, and on Metal it writes to memory that the host
/// shares.
pub unsafe trait Arguments: Pod {
    const KERNEL: &'static str;
}

/// Declares the [`Arguments`] of a kernel, and a test that both its sources have the same struct.
macro_rules! arguments {
    ($name:ident for $kernel:literal { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        struct $name { $($(#[$doc])* $field: $type),* }

        // SAFETY: the test below checks the fields against the kernels' sources.
        unsafe impl $crate::engine::gpu::Arguments for $name {
            const KERNEL: &'static str = $kernel;
        }

        #[test]
        #[allow(non_snake_case, reason = "it has the name of the struct that it tests")]
        fn $name() {
            let fields = [$((stringify!($field), stringify!($type))),*];
            assert!(super::source_check::is_declared($kernel, stringify!($name), &fields));
        }
    };
}
pub(in crate::engine) use arguments;

/// RMS normalization. With null weights, it does nothing.
#[derive(Clone, Copy, Default)]
pub struct Norm {
    pub weights: Address,
    pub epsilon: f32,
}

impl Norm {
    /// 1 if the norm has weights and otherwise 0, for a kernel's flag.
    pub fn is_present(self) -> u32 {
        u32::from(!self.weights.is_null())
    }
}

/// The input of a matrix product: a row of f32 for each token, and the norm to apply to each row
/// first.
#[derive(Clone, Copy)]
pub struct Input {
    pub values: Address,
    pub norm: Norm,
}

impl Input {
    pub fn plain(values: Address) -> Self {
        Self { values, norm: Norm::default() }
    }
}

/// What a product does with its results.
#[derive(Clone, Copy)]
pub enum Epilogue {
    Store,
    /// Adds the results to the output, which is the residual stream.
    Add,
    /// The activation of the first matrix's results, times the second's.
    Gate(Activation),
    /// GELU of the results, times each token's values at this address in the layer inputs.
    TimesLayerInput(Address),
    /// `cap * tanh(result / cap)`
    Cap(f32),
    SquaredRelu,
}

impl Epilogue {
    /// The epilogue's number in the kernels' sources.
    pub fn number(self) -> u32 {
        match self {
            Self::Store => 0,
            Self::Add => 1,
            Self::Gate(Activation::Silu) => 2,
            Self::Gate(Activation::Gelu) => 3,
            Self::TimesLayerInput(_) => 4,
            Self::Cap(_) => 5,
            Self::SquaredRelu => 6,
        }
    }

    pub fn is_gate(self) -> bool {
        matches!(self, Self::Gate(_))
    }

    pub fn factors(self) -> Address {
        if let Self::TimesLayerInput(factors) = self { factors } else { Address::default() }
    }

    pub fn cap(self) -> f32 {
        if let Self::Cap(cap) = self { cap } else { 0.0 }
    }
}

/// One matrix of a projection.
#[derive(Clone, Copy)]
pub struct Part {
    pub step: Step,
    pub bytes: usize,
    /// Where this matrix's results start among the projection's results.
    pub first_row: usize,
    pub rows: usize,
}

/// Up to four matrices that share an input, stacked as if they were one matrix.
pub struct Projection<G: Gpu> {
    pub matrices: G::Matrices,
    pub parts: Vec<Part>,
}

impl<G: Gpu> Projection<G> {
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

/// The shape of an attention layer, as both GPUs' kernels take it. A token's *products* are its row
/// of [`Scratch::products`], which holds its projected queries, keys and values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HeadShape {
    pub query_heads: u32,
    pub key_value_heads: u32,
    pub size: u32,
    /// The distance in values from one query head to the next in a token's products. In gated
    /// attention, each head is followed by its gate.
    pub query_stride: u32,
    /// Where in a token's products the gates of whole heads start. 0 if there are none.
    pub head_gates: u32,
    /// The distance in values from one token's products to the next token's.
    pub token_stride: u32,
    pub slots: u32,
    /// The number of slots that are allocated, which is rounded up to whole tiles.
    pub padded_slots: u32,
    /// The positions that a rotating cache keeps. Like `window`, it equals the context where there
    /// is no limit.
    pub kept: u32,
    pub window: u32,
}

/// An attention layer between its two projections.
pub struct AttentionLayer {
    pub plan: blueprint::Attention,
    pub shape: HeadShape,
    pub layout: CacheLayout,
    /// The weights of the query and key norms, or null.
    pub query_norm: Address,
    pub key_norm: Address,
    pub norms_values: bool,
    /// A model has one epsilon for all its norms.
    pub epsilon: f32,
    /// The rope's cosines and sines, each `[context, pairs]`.
    pub cos_sin: [Address; 2],
    /// Keys and values in f16, each `[key heads, padded slots, size]`.
    pub cache: [Address; 2],
}

/// Buffers for a mixture of experts. Each buffer has an entry for each *choice*: a token and one of
/// its experts.
pub struct Routing {
    /// The number of the chosen expert. `scores` holds its score.
    pub experts: Address,
    pub scores: Address,
    /// For a chunk, the choice's index when all choices are sorted by expert.
    pub places: Address,
    /// A row as wide as the residual stream, which holds the expert's input and later its result.
    pub rows: Address,
}

/// Buffers that all operations share. Each has a row of f32 for each token, unless its comment says
/// otherwise.
pub struct Scratch {
    /// The chunk's position, and then its ids.
    pub chunk: Address,
    /// The residual stream.
    pub stream: Address,
    pub layer_inputs: Address,
    pub layer_input_length: usize,
    /// The results of an operation's first projection.
    pub products: Address,
    /// An operation's intermediate values between its two projections.
    pub partials: Address,
    /// The input of an operation's last projection.
    pub hidden: Address,
    pub routing: Routing,
    /// The last token's logits, in a single row.
    pub logits: Address,
    /// One byte for each token id.
    pub is_masked: Address,
    pub vocabulary: usize,
}

/// What all operations of one chunk share.
pub struct Pass<'a, G> {
    pub gpu: &'a G,
    pub scratch: &'a Scratch,
    /// The position of the first token that this pass computes.
    pub position: usize,
    /// How many of the chunk's tokens come before `position`. This is 0 until the remaining blocks
    /// need only the chunk's last token.
    pub skipped: usize,
    pub tokens: usize,
    pub profiler: &'a mut Profiler,
}

impl<G: Gpu> Pass<'_, G> {
    /// While profiling, waits for the GPU and charges the time to `step`.
    pub fn lap(&mut self, step: Step, bytes: usize) -> Result<()> {
        if self.profiler.is_on() {
            self.gpu.wait()?;
        }
        self.profiler.lap(step, bytes)
    }
}

/// A GPU with our kernels compiled for one model. Its allocations last until it is dropped.
pub trait Gpu: Sized + 'static {
    const NAME: &'static str;
    /// The most threads that the host may put in a group.
    const MOST_THREADS: usize;
    /// A projection's weights and biases.
    type Matrices;
    /// What distinguishes one variant of this GPU's matrix products from another.
    type Method: Copy + std::fmt::Debug;
    /// Every variant that this GPU has kernels for. The plain kernels are not listed.
    const VARIANTS: &'static [Variant<Self::Method>];

    /// The kernels' source, and whatever else in this build decides their speed.
    fn kernels_identity() -> String;
    /// The entries of [`Self::VARIANTS`] that this particular GPU has the features for.
    fn variants(&self) -> Vec<Variant<Self::Method>> {
        Self::VARIANTS.to_vec()
    }
    /// Makes later products run the variants in `choice`, and compiles them if needed.
    fn use_variants(&mut self, choice: Choice<Self::Method>) -> Result<()>;
    /// How long the GPU takes for the kernels that `queue` queues, when they are submitted as they
    /// would be in that phase.
    fn time(&self, _phase: Phase, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.wait()?;
        let start = Instant::now();
        queue()?;
        self.wait().map(|()| start.elapsed())
    }

    fn zeros<T>(&self, count: usize) -> Result<Address>;
    fn upload<T: Pod>(&self, values: &[T]) -> Result<Address>;
    /// The size of all that has been allocated.
    fn allocated_bytes(&self) -> usize;
    /// Copies `values` to the GPU. The copy takes effect after the work that is already queued.
    fn write<T: Pod>(&self, to: Address, values: &[T]) -> Result<()>;
    /// Waits for the queued work, and then copies from the GPU into `values`.
    fn read<T: Pod>(&self, from: Address, values: &mut [T]) -> Result<()>;
    fn wait(&self) -> Result<()>;
    fn load_matrices(&mut self, file: &Gguf, linears: &[&Linear]) -> Result<Self::Matrices>;
    /// The same projection of each expert, laid out for [`Self::multiply_chosen`].
    fn load_experts(&mut self, file: &Gguf, each: &[Vec<&Linear>]) -> Result<Vec<Self::Matrices>>;

    /// Starts a chunk. Returns true if it replayed a recorded graph, so that no kernel needs to be
    /// queued.
    fn begin_chunk(&mut self, is_decode_step: bool) -> Result<bool>;
    /// Submits the kernels queued since `begin_chunk`.
    fn end_chunk(&mut self) -> Result<()>;
    /// Ends a chunk whose kernels could not all be queued. No recording of it is kept.
    fn abandon_chunk(&mut self);

    /// Queues a kernel that both GPUs have, whose parameters are `inputs`, `outputs`, `arguments`.
    fn launch<A: Arguments>(
        &self,
        grid: Grid,
        inputs: &[Address],
        outputs: &[Address],
        arguments: &A,
    ) -> Result<()>;

    /// Fills the residual stream from the ids in the scratch memory.
    fn embed(table: &Projection<Self>, scale: f32, pass: &Pass<Self>) -> Result<()>;

    /// Multiplies each token's input by the projection.
    fn multiply(
        projection: &Projection<Self>,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &mut Pass<Self>,
    ) -> Result<()>;

    /// For one token, multiplies by each of the `count` experts that the scratch's routing names.
    /// `first` is expert 0's projection. With a gate epilogue all experts take the same input;
    /// otherwise each takes its own row.
    fn multiply_chosen(
        first: &Projection<Self>,
        count: usize,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &Pass<Self>,
    ) -> Result<()>;

    /// Takes queries, keys and values from the scratch's `products`, and fills its `hidden`.
    fn attend(layer: &AttentionLayer, pass: &Pass<Self>) -> Result<()>;

    /// Queues the argmax over the logits that are not masked.
    fn argmax(pass: &Pass<Self>) -> Result<()>;
    /// Waits for the argmax, and returns it. `None` if any logit is not finite.
    fn read_argmax(&self) -> Result<Option<u32>>;
}
