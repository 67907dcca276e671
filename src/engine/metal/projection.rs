//! Matrices that share an input. Neighbouring matrices of the same type share a buffer, and run as
//! one product.

use super::library::Library;
use super::queue::Queue;
use super::variants::{self, MOST_GEMV_TOKENS, Method, ProductKernel};
use crate::engine::blueprint::Linear;
use crate::engine::gpu::{Address, Choice, Epilogue, Gpu, Grid, Input, Part, Pass, Phase, Variant};
use crate::engine::profile::Step;
use crate::engine::weights;
use crate::gguf::{Gguf, TensorType};
use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};

const NORM_THREADS: usize = 256;
/// A simdgroup of `embed` unpacks this many columns.
const EMBED_COLUMNS: usize = 512;

/// `Product`, `Embed` and `ApplyNorm` mirror the structs of the same names in products.metal and
/// stream.metal.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Product {
    first_row: u32,
    rows: u32,
    columns: u32,
    row_bytes: u32,
    tokens: u32,
    output_stride: u32,
    factor_stride: u32,
    epilogue: u32,
    has_norm: u32,
    has_bias: u32,
    epsilon: f32,
    cap: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Embed {
    columns: u32,
    row_bytes: u32,
    scale: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ApplyNorm {
    width: u32,
    epsilon: f32,
}

/// The variants in use, with the memory that they need.
pub struct Variants {
    choice: Choice<Method>,
    /// A buffer for inputs that a separate kernel has normalized, and its length in values.
    normed_inputs: (Address, usize),
}

impl Variants {
    pub fn plain() -> Self {
        Self { choice: Choice::plain(), normed_inputs: Default::default() }
    }

    /// Compiles the variants in `choice` and allocates what they need, for products of up to
    /// `most_tokens` and `most_columns`.
    pub fn switch_to(
        &mut self,
        choice: Choice<Method>,
        queue: &mut Queue,
        (most_tokens, most_columns): (usize, usize),
    ) -> Result<()> {
        for (kind, Variant { name, phase, method }) in choice.iter() {
            queue
                .compile(Library::with_product(kind, method.kernel))
                .with_context(|| format!("the kernel variant {name} does not compile here"))?;
            let tokens = if phase == Phase::Decode { MOST_GEMV_TOKENS } else { most_tokens };
            let values = tokens * most_columns;
            if method.has_norm_apart && values > self.normed_inputs.1 {
                self.normed_inputs = (queue.zeros::<f32>(values)?, values);
            }
        }
        self.choice = choice;
        Ok(())
    }
}

/// Rows of one type in a buffer, in the file's own layout.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub weights: Address,
    /// One bias for each row of the buffer, or null.
    pub biases: Address,
    pub kind: TensorType,
    /// The index of the matrix's first row in the buffer.
    pub first_row: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Where a product's results go, and how many tokens it has.
#[derive(Clone, Copy)]
pub struct Output {
    pub address: Address,
    pub epilogue: Epilogue,
    pub tokens: usize,
    /// The distance between tokens, in the output and in the epilogue's factors.
    pub stride: usize,
    pub factor_stride: usize,
}

impl Matrix {
    fn library(&self) -> Library {
        Library::Products { tensor_type_id: self.kind.id }
    }

    pub fn multiply(
        &self,
        queue: &Queue,
        variants: &Variants,
        mut input: Input,
        output: Output,
    ) -> Result<()> {
        let Output { epilogue, tokens, .. } = output;
        let phase = variants::phase_of(tokens);
        let Method { kernel, has_norm_apart } =
            variants.choice.method(self.kind, phase).unwrap_or(Method::plain(phase));
        if has_norm_apart && !input.norm.weights.is_null() {
            let (normed, _) = variants.normed_inputs;
            queue.dispatch(
                (Library::General, "apply_norm"),
                Grid::of([tokens, 1], NORM_THREADS).with_shared_bytes(32 * size_of::<f32>()),
                &[input.values, input.norm.weights],
                &[normed],
                &ApplyNorm { width: self.columns as u32, epsilon: input.norm.epsilon },
            )?;
            input = Input::plain(normed);
        }
        queue.dispatch(
            (Library::with_product(self.kind, kernel), kernel.name()),
            kernel.grid(self.kind, self.rows, tokens),
            &[self.weights, input.values, input.norm.weights, self.biases, epilogue.factors()],
            &[output.address],
            &self.product(input, output),
        )
    }

    fn product(&self, input: Input, output: Output) -> Product {
        Product {
            first_row: self.first_row as u32,
            rows: self.rows as u32,
            columns: self.columns as u32,
            row_bytes: self.kind.bytes_for(self.columns) as u32,
            tokens: output.tokens as u32,
            output_stride: output.stride as u32,
            factor_stride: output.factor_stride as u32,
            epilogue: output.epilogue.number(),
            has_norm: input.norm.is_present(),
            has_bias: u32::from(!self.biases.is_null()),
            epsilon: input.norm.epsilon,
            cap: output.epilogue.cap(),
        }
    }
}

pub struct Matrices {
    /// One matrix for each of the projection's parts.
    apart: Vec<Matrix>,
    /// One matrix for each buffer, which covers all the parts in it.
    joined: Vec<Matrix>,
}

impl Matrices {
    /// The file is read straight into the buffers, so the weights are held once.
    pub fn load(queue: &Queue, file: &Gguf, linears: &[&Linear]) -> Result<Self> {
        let tensors =
            linears.iter().map(|linear| Ok((*linear, weights::locate(file, &linear.weight)?)));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let mut matrices = Self { apart: Vec::new(), joined: Vec::new() };
        for alike in tensors.chunk_by(|(_, a), (_, b)| a.kind == b.kind) {
            let bytes = alike.iter().map(|(_, tensor)| tensor.bytes()).sum();
            let weights = queue.new_buffer(bytes, &mut |mut rest| {
                for (_, tensor) in alike {
                    let part;
                    (part, rest) = rest.split_at_mut(tensor.bytes());
                    file.reader(tensor).read(0, part)?;
                }
                Ok(())
            })?;
            let mut whole = Matrix {
                weights,
                biases: queue.upload(&biases(file, alike.iter().map(|(linear, _)| *linear))?)?,
                kind: alike[0].1.kind,
                first_row: 0,
                rows: 0,
                columns: linears[0].weight.dims[0],
            };
            for (linear, _) in alike {
                let rows = linear.weight.dims[1];
                matrices.apart.push(Matrix { first_row: whole.rows, rows, ..whole });
                whole.rows += rows;
            }
            matrices.joined.push(whole);
        }
        Ok(matrices)
    }

    /// Loads all experts into one buffer, in which each expert's matrices lie together.
    pub fn load_experts(queue: &Queue, file: &Gguf, each: &[Vec<&Linear>]) -> Result<Vec<Self>> {
        let kinds = each[0].iter().map(|linear| Ok(file.tensor(&linear.weight.name)?.kind));
        let kinds = kinds.collect::<Result<Vec<_>>>()?;
        ensure!(
            kinds.iter().all(|kind| *kind == kinds[0]),
            "there is no fused Metal kernel for experts whose gate and up differ in type"
        );
        let of_expert = |apart: &[Matrix]| {
            let rows = apart.iter().map(|matrix| matrix.rows).sum();
            Self { apart: apart.to_vec(), joined: vec![Matrix { rows, ..apart[0] }] }
        };
        let all = Self::load(queue, file, &each.concat())?;
        Ok(all.apart.chunks(kinds.len()).map(of_expert).collect())
    }

    /// Multiplies by the `count` experts whose numbers are at `experts`. `self` must be the first
    /// expert's matrices.
    pub fn multiply_chosen(
        &self,
        queue: &Queue,
        (experts, count): (Address, usize),
        (input, epilogue, address): (Input, Epilogue, Address),
    ) -> Result<()> {
        let matrix = self.joined[0];
        let stride = matrix.rows / if epilogue.is_gate() { 2 } else { 1 };
        let output = Output { address, epilogue, tokens: count, stride, factor_stride: 0 };
        queue.dispatch(
            (matrix.library(), "gemv_chosen"),
            ProductKernel::PLAIN_GEMV.grid(matrix.kind, matrix.rows, count),
            &[matrix.weights, input.values, input.norm.weights, experts],
            &[address],
            &matrix.product(input, output),
        )
    }

    pub fn embed<G>(&self, queue: &Queue, scale: f32, pass: &Pass<G>) -> Result<()> {
        let table = self.joined[0];
        queue.dispatch(
            (table.library(), "embed"),
            Grid::of([table.columns.div_ceil(EMBED_COLUMNS), pass.tokens], 32),
            &[table.weights, pass.scratch.chunk],
            &[pass.scratch.stream],
            &Embed {
                columns: table.columns as u32,
                row_bytes: table.kind.bytes_for(table.columns) as u32,
                scale,
            },
        )
    }

    pub fn multiply(
        &self,
        queue: &Queue,
        variants: &Variants,
        parts: &[Part],
        (input, epilogue, address): (Input, Epilogue, Address),
        pass: &mut Pass<impl Gpu>,
    ) -> Result<()> {
        let is_profiled = pass.profiler.is_on();
        let matrices = if is_profiled { &self.apart } else { &self.joined };
        let rows: usize = parts.iter().map(|part| part.rows).sum();
        let tokens = pass.tokens;
        let factor_stride = pass.scratch.layer_input_length;
        let mut output = Output { address, epilogue, tokens, stride: rows, factor_stride };
        let gates_afterwards = epilogue.is_gate() && matrices.len() > 1;
        if gates_afterwards {
            output.address = pass.scratch.partials;
            output.epilogue = Epilogue::Store;
        } else if epilogue.is_gate() {
            output.stride = rows / 2;
        }

        for (matrix, part) in matrices.iter().zip(parts) {
            matrix.multiply(queue, variants, input, output)?;
            output.address = output.address.after::<f32>(matrix.rows);
            // Matrices and parts correspond only while profiling, and only then does a lap count.
            pass.lap(part.step, part.bytes)?;
        }
        if gates_afterwards {
            queue.dispatch(
                (Library::General, "apply_gate"),
                Grid::of([(rows / 2).div_ceil(128), tokens], 128),
                &[pass.scratch.partials],
                &[address],
                &[rows as u32 / 2, epilogue.number()],
            )?;
            pass.lap(Step::Activation, 0)?;
        }
        Ok(())
    }
}

/// The biases of all rows, with zeros for a matrix that has none. Empty if none has any.
fn biases<'a>(file: &Gguf, linears: impl Iterator<Item = &'a Linear> + Clone) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    if linears.clone().any(|linear| linear.bias.is_some()) {
        for linear in linears {
            match &linear.bias {
                Some(bias) => all.extend(weights::floats(file, bias)?),
                None => all.resize(all.len() + linear.weight.dims[1], 0.0),
            }
        }
    }
    Ok(all)
}
