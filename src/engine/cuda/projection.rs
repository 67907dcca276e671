//! Matrices that share an input, with the norm before them and what follows them fused in.

use super::Pass;
use super::driver::{Address, Grid, Operand, Product};
use super::loader::{Loader, Norm};
use crate::engine::blueprint::{Activation, Linear};
use crate::engine::profile::Step;
use crate::gguf::TensorType;
use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// Blocks of `gemv` that a multiprocessor holds at once.
const RESIDENT_BLOCKS: usize = 3;

/// The bytes of a block that go into a plane of their own. `None` where there is no kernel.
pub fn scale_plane_bytes(kind: TensorType) -> Option<Range<usize>> {
    Some(match kind {
        TensorType::F32
        | TensorType::F16
        | TensorType::BF16
        | TensorType::Q4_K
        | TensorType::Q5_K => 0..0,
        TensorType::Q4_0 | TensorType::Q4_1 | TensorType::Q5_0 | TensorType::Q5_1 => {
            0..kind.block_bytes - 16
        }
        TensorType::Q8_0 => 0..2,
        TensorType::Q6_K => 208..210,
        _ => return None,
    })
}

/// These two are as in formats.cu.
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

/// What becomes of the products.
#[derive(Clone, Copy)]
pub enum Epilogue {
    Store,
    Add,
    /// The activation of the upper half, times the lower.
    Gate(Activation),
    /// GELU, times each token's values from this place in the layer inputs.
    TimesLayerInput(Address),
    Cap(f32),
}

impl Epilogue {
    /// Its number in products.cu, its factors and its cap.
    fn arguments(self) -> (u32, Address, f32) {
        let none = Address::default();
        match self {
            Self::Store => (0, none, 0.0),
            Self::Add => (1, none, 0.0),
            Self::Gate(Activation::Silu) => (2, none, 0.0),
            Self::Gate(Activation::Gelu) => (3, none, 0.0),
            Self::TimesLayerInput(factors) => (4, factors, 0.0),
            Self::Cap(cap) => (5, none, cap),
        }
    }
}

#[derive(Clone)]
struct Part {
    step: Step,
    bytes: usize,
    rows: i32,
}

#[derive(Clone)]
pub struct Projection {
    pub stack: Stack,
    parts: Vec<Part>,
    /// Whether any matrix is not quantized, and so needs its input as floats.
    keeps_floats: bool,
}

impl Projection {
    pub fn load(linears: &[(&Linear, Step)], loader: &Loader) -> Result<Self> {
        let mut projection = Self {
            stack: Stack::empty(linears[0].0.weight.dims[0] as i32),
            parts: Vec::new(),
            keeps_floats: false,
        };
        for (index, (linear, step)) in linears.iter().enumerate() {
            let tensor = loader.file.tensor(&linear.weight.name)?;
            let scale_range =
                scale_plane_bytes(tensor.kind).context("the weights' type has no fused kernel")?;
            let (mut body, mut scale_plane) = (loader.file.read(tensor)?, Vec::new());
            if !scale_range.is_empty() {
                for block in std::mem::replace(&mut body, Vec::with_capacity(tensor.bytes()))
                    .chunks_exact(tensor.kind.block_bytes)
                {
                    body.extend_from_slice(if scale_range.start == 0 {
                        &block[scale_range.end..]
                    } else {
                        &block[..scale_range.start]
                    });
                    scale_plane.extend_from_slice(&block[scale_range.clone()]);
                }
            }
            let rows = linear.weight.dims[1] as i32;
            projection.stack.matrices[index] = Matrix {
                body: loader.gpu.upload(&body)?,
                scale_plane: loader.gpu.upload(&scale_plane)?,
                bias: loader.floats(linear.bias.as_ref())?,
                format: tensor.kind.id,
                first_row: projection.stack.rows,
                body_bytes: (body.len() / rows as usize) as u32,
                scale_plane_bytes: (scale_plane.len() / rows as usize) as u32,
            };
            projection.stack.rows += rows;
            projection.keeps_floats |= tensor.kind.block_values == 1;
            projection.parts.push(Part { step: *step, bytes: tensor.bytes(), rows });
        }
        Ok(projection)
    }

    pub fn rows(&self) -> usize {
        self.stack.rows as usize
    }

    pub fn columns(&self) -> usize {
        self.stack.columns as usize
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// Where the `index`th matrix's outputs start in a row.
    pub fn start(&self, index: usize) -> usize {
        self.stack.matrices[index].first_row as usize
    }

    /// Each 32 inputs take as many bytes and four floats.
    pub fn shared_bytes(&self) -> usize {
        self.columns() / 32 * 48
            + usize::from(self.keeps_floats) * self.columns() * size_of::<f32>()
    }

    pub fn apply(
        &self,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &mut Pass,
    ) -> Result<()> {
        let (gpu, scratch, tokens) = (pass.gpu, pass.scratch, pass.tokens);
        if tokens == 1 && !pass.profiler.is_on() {
            return self.gemv(&self.stack, input, epilogue, output, pass);
        }
        let mut scales = Address::default();
        if tokens > 1 {
            scales = scratch.scales;
            let Input { values, norm } = input;
            gpu.launch(
                pass.kernels.inputs_to_f16,
                Grid::of([tokens, 1], 256),
                &[&values, &norm.weights, &norm.epsilon, &self.columns(), &scratch.halves, &scales],
            )?;
        }
        if pass.profiler.is_on() {
            for (index, part) in self.parts.iter().enumerate() {
                let mut alone = Stack { rows: part.rows, ..Stack::empty(self.stack.columns) };
                alone.matrices[0] = Matrix { first_row: 0, ..self.stack.matrices[index] };
                let raw = scratch.raw.after::<f32>(self.start(index));
                match tokens {
                    1 => self.gemv(&alone, input, Epilogue::Store, raw, pass)?,
                    _ => self.gemm(&alone, raw, pass)?,
                }
                pass.profiler.lap(part.step, part.bytes)?;
            }
        } else {
            self.gemm(&self.stack, scratch.raw, pass)?;
        }

        let is_gate = matches!(epilogue, Epilogue::Gate(_));
        let (kind, factors, cap) = epilogue.arguments();
        let grid = Grid::of([(self.rows() >> usize::from(is_gate)).div_ceil(256), tokens], 256);
        gpu.launch(
            pass.kernels.apply_epilogue,
            grid,
            &[
                &self.stack,
                &scratch.raw,
                &scales,
                &kind,
                &factors,
                &scratch.layer_input_length,
                &cap,
                &output,
            ],
        )?;
        pass.profiler.lap(if is_gate { Step::Activation } else { self.parts[0].step }, 0)
    }

    pub fn gemv(
        &self,
        stack: &Stack,
        Input { values, norm }: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &Pass,
    ) -> Result<()> {
        // Small teams waste the fewest instructions, so they are only as large as filling the card takes.
        let (pairs, resident) =
            ((stack.rows as usize).div_ceil(2), RESIDENT_BLOCKS * pass.gpu.multiprocessors);
        let lanes =
            [32usize, 16].into_iter().find(|lanes| pairs * lanes <= 256 * resident).unwrap_or(8);
        let blocks = (pairs * lanes).div_ceil(256);
        let rounds = blocks.div_ceil(resident);
        let grid = Grid {
            shared_bytes: self.shared_bytes(),
            ..Grid::of([blocks.div_ceil(rounds), 1], 256)
        };
        let ((kind, factors, cap), keeps_floats) =
            (epilogue.arguments(), u32::from(self.keeps_floats));
        pass.gpu.launch(
            pass.kernels.gemv,
            grid,
            &[
                stack,
                &values,
                &norm.weights,
                &norm.epsilon,
                &keeps_floats,
                &kind,
                &factors,
                &cap,
                &lanes,
                &output,
            ],
        )
    }

    /// Takes the inputs that `inputs_to_f16` left.
    fn gemm(&self, stack: &Stack, raw: Address, pass: &Pass) -> Result<()> {
        let (scratch, columns, depth) = (pass.scratch, stack.rows as usize, self.columns());
        pass.gpu.launch(
            pass.kernels.weights_to_f16,
            Grid::of([columns, 1], 128),
            &[stack, &scratch.weight_halves],
        )?;
        let operand = |address, row_length| Operand { address, row_length, step: 0 };
        pass.gpu.multiply(&Product {
            left: operand(scratch.halves, depth),
            right: operand(scratch.weight_halves, depth),
            right_is_by_depth: false,
            output: operand(raw, self.rows()),
            rows: pass.tokens,
            columns,
            depth,
            batch: 1,
        })
    }
}
