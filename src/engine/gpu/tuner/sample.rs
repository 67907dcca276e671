//! Some of a model's own products, on which variants are checked and timed.

use crate::engine::blueprint::{Activation, Blueprint, Linear, Operation};
use crate::engine::gpu::interface::{
    Address, Epilogue, Gpu, Input, Norm, Pass, Projection, Scratch,
};
use crate::engine::gpu::loader::Loader;
use crate::engine::gpu::variants::Phase;
use crate::engine::profile::{Profiler, Step};
use crate::gguf::{Gguf, TensorType};
use crate::support::lists::grouped;
use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// The number of tokens in a prefill check. It fills whole tiles of every variant, and a part of
/// one more tile.
pub const CHECKED_TOKENS: usize = 70;
/// A factor that takes inputs beyond the range of f16, as some models' activations go too.
const LARGE_INPUT: f32 = 1e5;
const FEWEST_OUTPUT_ROWS: usize = 256;

/// All that decides how long a product takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The type's id and the dimensions of each matrix.
    matrices: Vec<(u32, Vec<usize>)>,
    has_norm: bool,
    is_gated: bool,
    adds_to_stream: bool,
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Layer,
    /// In decoding, experts have a kernel of their own, which has no variants.
    Expert,
    /// The output layer, which takes only a prompt's last token.
    Output,
}

/// A product of the model, before it is loaded.
pub struct Planned {
    linears: Vec<(Linear, Step)>,
    /// The type of the product's first matrix.
    kind: TensorType,
    bytes: usize,
    pub shape: Shape,
}

/// The products that one token goes through.
pub fn plan(file: &Gguf, blueprint: &Blueprint) -> Result<Vec<Planned>> {
    let planned = |linears: &[(&Linear, Step)], has_norm, adds_to_stream, role| {
        let mut matrices = Vec::new();
        for (linear, _) in linears {
            matrices.push((file.tensor(&linear.weight.name)?.kind, linear.weight.dims.clone()));
        }
        anyhow::Ok(Planned {
            linears: linears.iter().map(|(linear, step)| ((*linear).clone(), *step)).collect(),
            kind: matrices[0].0,
            bytes: matrices.iter().map(|(kind, dims)| kind.bytes_for(dims[0] * dims[1])).sum(),
            shape: Shape {
                matrices: matrices.into_iter().map(|(kind, dims)| (kind.id, dims)).collect(),
                has_norm,
                is_gated: matches!(linears, [(_, Step::Gate), (_, Step::Up)]),
                adds_to_stream,
                role,
            },
        })
    };
    let mut all = Vec::new();
    for block in &blueprint.blocks {
        let (pairs, role) = match &block.operation {
            Operation::Experts(experts) => {
                let used = experts.each[..experts.used].iter();
                (used.flat_map(|expert| expert.projections()).collect(), Role::Expert)
            }
            other => (other.projections(), Role::Layer),
        };
        for pair in pairs.chunks(2) {
            all.push(planned(&pair[0], block.before.is_some(), false, role)?);
            all.push(planned(&pair[1], false, block.after.is_none() && role == Role::Layer, role)?);
        }
    }
    let output = Linear { weight: blueprint.output.clone(), bias: None };
    all.push(planned(&[(&output, Step::Output)], true, false, Role::Output)?);
    Ok(all)
}

/// A product on the GPU.
pub struct Product<G: Gpu> {
    projection: Projection<G>,
    pub kind: TensorType,
    shape: Shape,
    /// Whether this is the first product of its shape. Only the first is checked, and only the
    /// first is timed in prefill.
    pub is_first_of_shape: bool,
}

impl<G: Gpu> Product<G> {
    pub fn is_timed_in(&self, phase: Phase) -> bool {
        match phase {
            Phase::Decode => self.shape.role != Role::Expert,
            Phase::Prefill => self.shape.role != Role::Output && self.is_first_of_shape,
        }
    }

    pub fn bytes(&self) -> usize {
        self.projection.bytes()
    }

    pub fn weights(&self) -> usize {
        self.projection.rows() * self.shape.matrices[0].1[0]
    }

    fn outputs(&self) -> usize {
        self.projection.rows() / if self.shape.is_gated { 2 } else { 1 }
    }
}

/// A GPU that holds a sample of the model's products, with inputs for them.
pub struct Sample<G: Gpu> {
    pub gpu: G,
    pub products: Vec<Product<G>>,
    scratch: Scratch,
    input: Address,
    /// The values of `input`, each times [`LARGE_INPUT`].
    large_input: Address,
    norm: Norm,
    output: Address,
}

impl<G: Gpu> Sample<G> {
    /// Loads the same share of the products of each shape, about `most_bytes` in all.
    pub fn load(
        mut loader: Loader<G>,
        blueprint: &Blueprint,
        planned: Vec<Planned>,
        most_bytes: usize,
    ) -> Result<Self> {
        let all_bytes: usize = planned.iter().map(|product| product.bytes).sum();
        let share_of = |count: usize| count.min((count * most_bytes).div_ceil(all_bytes));
        let mut products = Vec::new();
        for (shape, alike) in grouped(planned, |product| product.shape.clone()) {
            let count = share_of(alike.len());
            for (number, mut product) in alike.into_iter().take(count).enumerate() {
                if shape.role == Role::Output {
                    let weight = &mut product.linears[0].0.weight;
                    let rows = share_of(weight.dims[1]).next_multiple_of(FEWEST_OUTPUT_ROWS);
                    *weight = weight.rows(0, rows.min(weight.dims[1]));
                }
                let linears: Vec<_> =
                    product.linears.iter().map(|(linear, step)| (linear, *step)).collect();
                products.push(Product {
                    projection: loader.projection(&linears)?,
                    kind: product.kind,
                    shape: product.shape,
                    is_first_of_shape: number == 0,
                });
            }
        }

        let gpu = &loader.gpu;
        let needs = &loader.needs;
        let tokens = needs.layout.chunk_tokens();
        let columns = needs.most_columns();
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let values: Vec<f32> =
            (0..tokens * columns).map(|_| random.random_range(-1.0..1.0)).collect();
        let large: Vec<f32> = values.iter().map(|value| value * LARGE_INPUT).collect();
        Ok(Self {
            scratch: loader.scratch(blueprint)?,
            input: gpu.upload(&values)?,
            large_input: gpu.upload(&large)?,
            norm: Norm { weights: gpu.upload(&values[values.len() - columns..])?, epsilon: 1e-5 },
            output: gpu.zeros::<f32>(needs.vocabulary.max(tokens * needs.most_rows()))?,
            products,
            gpu: loader.gpu,
        })
    }

    pub fn queue(&self, product: &Product<G>, tokens: usize) -> Result<()> {
        self.queue_on(self.input, product, tokens)
    }

    fn queue_on(&self, values: Address, product: &Product<G>, tokens: usize) -> Result<()> {
        let Self { gpu, scratch, .. } = self;
        let input = match product.shape.has_norm {
            true => Input { values, norm: self.norm },
            false => Input::plain(values),
        };
        let epilogue = match product.shape {
            Shape { is_gated: true, .. } => Epilogue::Gate(Activation::Silu),
            Shape { adds_to_stream: true, .. } => Epilogue::Add,
            Shape { .. } => Epilogue::Store,
        };
        let profiler = &mut Profiler::default();
        let pass = &mut Pass { gpu, scratch, position: 0, skipped: 0, tokens, profiler };
        G::multiply(&product.projection, input, epilogue, self.output, pass)
    }

    /// What the product gives for ordinary inputs, and for very large ones.
    pub fn results(&self, product: &Product<G>, tokens: usize) -> Result<[Vec<f32>; 2]> {
        let results_of = |input| {
            let mut results = vec![1.0f32; tokens * product.outputs()];
            self.gpu.write(self.output, &results)?;
            self.queue_on(input, product, tokens)?;
            self.gpu.read(self.output, &mut results).map(|()| results)
        };
        Ok([results_of(self.input)?, results_of(self.large_input)?])
    }
}
