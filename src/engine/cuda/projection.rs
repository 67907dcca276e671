//! Matrices that share an input, with the norm before them and what follows them fused in.

use super::driver::{Driver, Operand, Product};
use crate::engine::blueprint::Linear;
use crate::engine::gpu::{
    Address, Choice, Epilogue, Gpu, Grid, Input, Needs, Part, Pass, Phase, Variant,
};
use crate::engine::profile::Step;
use crate::engine::weights;
use crate::gguf::{Gguf, TensorType};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use half::f16;
use std::ops::Range;

/// How `gemv` is spread over the card.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// The lanes that share two rows. With none, as few as fill the card.
    lanes: Option<usize>,
    /// The most blocks for each multiprocessor, which holds three at once.
    blocks: usize,
}

const PLAIN: Method = Method { lanes: None, blocks: 3 };

const fn gemv_variant(name: &'static str, method: Method) -> Variant<Method> {
    Variant { name, phase: Phase::Decode, method }
}

/// Prefill has none, since cuBLAS chooses its own kernels.
pub const VARIANTS: &[Variant<Method>] = &[
    gemv_variant("lanes8", Method { lanes: Some(8), ..PLAIN }),
    gemv_variant("lanes16", Method { lanes: Some(16), ..PLAIN }),
    gemv_variant("lanes32", Method { lanes: Some(32), ..PLAIN }),
    gemv_variant("blocks1", Method { blocks: 1, ..PLAIN }),
    gemv_variant("blocks2", Method { blocks: 2, ..PLAIN }),
    gemv_variant("blocks6", Method { blocks: 6, ..PLAIN }),
];

/// The bytes of a block that go into a plane of their own, so that the rest is aligned.
fn scale_plane_range(kind: TensorType) -> Range<usize> {
    match kind {
        TensorType::Q4_0 | TensorType::Q4_1 | TensorType::Q5_0 | TensorType::Q5_1 => {
            0..kind.block_bytes - 16
        }
        TensorType::Q1_0 | TensorType::Q2_0 | TensorType::Q8_0 | TensorType::IQ4_NL => 0..2,
        TensorType::IQ4_XS => 0..8,
        TensorType::Q2_K => 80..84,
        TensorType::Q3_K => 96..110,
        TensorType::Q6_K => 208..210,
        _ => 0..0,
    }
}

/// `Matrix` of formats.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Matrix {
    body: Address,
    scale_plane: Address,
    bias: Address,
    format: u32,
    first_row: i32,
    body_bytes: u32,
    scale_plane_bytes: u32,
}

/// `Stack` of formats.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    matrices: [Matrix; 4],
    rows: i32,
    columns: i32,
}

impl Stack {
    fn empty(columns: i32) -> Self {
        Self { matrices: [Matrix { first_row: i32::MAX, ..Matrix::zeroed() }; 4], rows: 0, columns }
    }
}

pub struct Matrices {
    pub stack: Stack,
    /// Whether any matrix is not quantized, and so needs its input as floats.
    keeps_floats: bool,
    /// That of the first matrix, whose variant all run with.
    kind: TensorType,
}

impl Matrices {
    pub fn load(driver: &Driver, file: &Gguf, linears: &[&Linear]) -> Result<Self> {
        let mut stack = Stack::empty(linears[0].weight.dims[0] as i32);
        let mut keeps_floats = false;
        for (index, linear) in linears.iter().enumerate() {
            let tensor = &weights::locate(file, &linear.weight)?;
            let scale_range = scale_plane_range(tensor.kind);
            let (mut body, mut scale_plane) = (file.read(tensor)?, Vec::new());
            if !scale_range.is_empty() {
                let blocks = std::mem::replace(&mut body, Vec::with_capacity(tensor.bytes()));
                for block in blocks.chunks_exact(tensor.kind.block_bytes) {
                    body.extend_from_slice(&block[..scale_range.start]);
                    body.extend_from_slice(&block[scale_range.end..]);
                    scale_plane.extend_from_slice(&block[scale_range.clone()]);
                }
            }
            let rows = linear.weight.dims[1];
            let bias = linear.bias.as_ref().map(|bias| weights::floats(file, bias)).transpose()?;
            stack.matrices[index] = Matrix {
                body: driver.upload(&body)?,
                scale_plane: driver.upload(&scale_plane)?,
                bias: driver.upload(&bias.unwrap_or_default())?,
                format: tensor.kind.id,
                first_row: stack.rows,
                body_bytes: (body.len() / rows) as u32,
                scale_plane_bytes: (scale_plane.len() / rows) as u32,
            };
            stack.rows += rows as i32;
            keeps_floats |= tensor.kind.block_values == 1;
        }
        Ok(Self { stack, keeps_floats, kind: file.tensor(&linears[0].weight.name)?.kind })
    }

    /// Each of the file's stacks of experts is loaded whole, and each expert gets its rows of them.
    pub fn load_experts(driver: &Driver, file: &Gguf, each: &[Vec<&Linear>]) -> Result<Vec<Self>> {
        let rows = each[0][0].weight.dims[1];
        let stacked = |first: &&Linear| Linear {
            weight: first.weight.rows(0, each.len() * rows),
            bias: None,
        };
        let stacks: Vec<_> = each[0].iter().map(stacked).collect();
        let all = Self::load(driver, file, &stacks.iter().collect::<Vec<_>>())?;
        let of_expert = |expert: usize| {
            let mut stack = Stack { rows: (stacks.len() * rows) as i32, ..all.stack };
            for (index, matrix) in stack.matrices[..stacks.len()].iter_mut().enumerate() {
                let before = |row_bytes: u32| expert * rows * row_bytes as usize;
                matrix.body = matrix.body.after::<u8>(before(matrix.body_bytes));
                matrix.scale_plane =
                    matrix.scale_plane.after::<u8>(before(matrix.scale_plane_bytes));
                matrix.first_row = (index * rows) as i32;
            }
            Self { stack, ..all }
        };
        Ok((0..each.len()).map(of_expert).collect())
    }

    /// What `gemv` needs for one token's input: each 32 values take as many bytes and four floats.
    pub fn shared_bytes(&self) -> usize {
        let columns = self.stack.columns as usize;
        columns / 32 * 48 + usize::from(self.keeps_floats) * columns * size_of::<f32>()
    }

    /// The `index`th matrix alone.
    fn only(&self, index: usize, rows: usize) -> Self {
        let mut stack = Stack { rows: rows as i32, ..Stack::empty(self.stack.columns) };
        stack.matrices[0] = Matrix { first_row: 0, ..self.stack.matrices[index] };
        Self { stack, ..*self }
    }
}

/// What cuBLAS multiplies, and its results.
pub struct ProductScratch {
    /// Each token's input in f16, and the scale that undoes its scaling.
    pub halves: Address,
    scales: Address,
    weight_halves: Address,
    /// Results before their epilogue.
    raw: Address,
}

impl ProductScratch {
    pub fn new(driver: &Driver, needs: &Needs) -> Result<Self> {
        let tokens = needs.layout.chunk_tokens();
        let most_weights = needs.shapes.iter().map(|(rows, columns)| rows * columns).max();
        Ok(Self {
            halves: driver.zeros::<f16>(tokens * needs.most_columns())?,
            scales: driver.zeros::<f32>(tokens)?,
            weight_halves: driver.zeros::<f16>(most_weights.unwrap_or(0))?,
            raw: driver.zeros::<f32>(tokens * needs.most_rows())?,
        })
    }
}

/// One product, from its input to its output.
#[derive(Clone, Copy)]
pub struct Multiplication<'a> {
    pub driver: &'a Driver,
    pub scratch: &'a ProductScratch,
    pub variants: &'a Choice<Method>,
    pub input: Input,
    pub epilogue: Epilogue,
    pub output: Address,
}

impl Multiplication<'_> {
    pub fn queue(
        self,
        matrices: &Matrices,
        parts: &[Part],
        pass: &mut Pass<impl Gpu>,
    ) -> Result<()> {
        let Self { driver, scratch, input: Input { values, norm }, epilogue, output, .. } = self;
        let (stack, tokens) = (&matrices.stack, pass.tokens);
        if tokens == 1 && !pass.profiler.is_on() {
            return self.gemv(matrices);
        }
        let mut scales = Address::default();
        if tokens > 1 {
            scales = scratch.scales;
            driver.launch(
                "inputs_to_f16",
                Grid::of([tokens, 1], 256),
                &[&values, &norm.weights, &norm.epsilon, &stack.columns, &scratch.halves, &scales],
            )?;
        }
        if pass.profiler.is_on() {
            for (index, part) in parts.iter().enumerate() {
                let alone = matrices.only(index, part.rows);
                let raw = scratch.raw.after::<f32>(part.first_row);
                match tokens {
                    1 => Self { epilogue: Epilogue::Store, output: raw, ..self }.gemv(&alone)?,
                    _ => self.gemm(&alone.stack, tokens, raw, stack.rows as usize)?,
                }
                pass.lap(part.step, part.bytes)?;
            }
        } else {
            self.gemm(stack, tokens, scratch.raw, stack.rows as usize)?;
        }

        let outputs = stack.rows as usize / if epilogue.is_gate() { 2 } else { 1 };
        driver.launch(
            "apply_epilogue",
            Grid::of([outputs.div_ceil(256), tokens], 256),
            &[
                stack,
                &scratch.raw,
                &scales,
                &epilogue.number(),
                &epilogue.factors(),
                &(pass.scratch.layer_input_length as u32),
                &epilogue.cap(),
                &output,
            ],
        )?;
        pass.lap(if epilogue.is_gate() { Step::Activation } else { parts[0].step }, 0)
    }

    /// The lanes of a team, and the grid, for `copies` products with these matrices at once.
    fn gemv_shape(self, matrices: &Matrices, copies: usize, method: Method) -> (usize, Grid) {
        // Small teams waste the fewest instructions, so they are only as large as filling the card takes.
        let pairs = (matrices.stack.rows as usize).div_ceil(2);
        let resident = (method.blocks * self.driver.multiprocessors / copies).max(1);
        let filling = [32usize, 16, 8].into_iter().find(|lanes| pairs * lanes <= 256 * resident);
        // Where each team takes many pairs, large teams keep the prefetched rows within the second cache.
        let lanes = method.lanes.or(filling).unwrap_or(32);
        let blocks = (pairs * lanes).div_ceil(256);
        let grid = Grid::of([blocks.div_ceil(blocks.div_ceil(resident)), copies], 256);
        (lanes, grid.with_shared_bytes(matrices.shared_bytes()))
    }

    fn gemv(self, matrices: &Matrices) -> Result<()> {
        let Self { driver, input: Input { values, norm }, epilogue, output, .. } = self;
        let method = self.variants.method(matrices.kind, Phase::Decode).unwrap_or(PLAIN);
        let (lanes, grid) = self.gemv_shape(matrices, 1, method);
        driver.launch(
            "gemv",
            grid,
            &[
                &matrices.stack,
                &values,
                &norm.weights,
                &norm.epsilon,
                &u32::from(matrices.keeps_floats),
                &epilogue.number(),
                &epilogue.factors(),
                &epilogue.cap(),
                &(lanes as u32),
                &output,
            ],
        )
    }

    /// `first` is expert 0's, and `experts` holds the numbers of the `count` that run.
    pub fn gemv_chosen(self, first: &Matrices, experts: Address, count: usize) -> Result<()> {
        let Self { driver, input: Input { values, norm }, epilogue, output, .. } = self;
        let (lanes, grid) = self.gemv_shape(first, count, PLAIN);
        driver.launch(
            "gemv_chosen",
            grid,
            &[
                &first.stack,
                &experts,
                &values,
                &norm.weights,
                &norm.epsilon,
                &u32::from(first.keeps_floats),
                &epilogue.number(),
                &(lanes as u32),
                &output,
            ],
        )
    }

    /// Takes the inputs that `inputs_to_f16` left. Tokens lie `raw_stride` apart in `raw`.
    fn gemm(self, stack: &Stack, tokens: usize, raw: Address, raw_stride: usize) -> Result<()> {
        let (scratch, columns, depth) = (self.scratch, stack.rows as usize, stack.columns as usize);
        self.driver.launch(
            "weights_to_f16",
            Grid::of([columns, 1], 128),
            &[stack, &scratch.weight_halves],
        )?;
        let operand = |address, row_length| Operand { address, row_length, step: 0 };
        self.driver.multiply(&Product {
            left: operand(scratch.halves, depth),
            right: operand(scratch.weight_halves, depth),
            right_is_by_depth: false,
            output: operand(raw, raw_stride),
            rows: tokens,
            columns,
            depth,
            batch: 1,
        })
    }
}
