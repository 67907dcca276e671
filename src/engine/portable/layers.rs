//! Matrices and norms on any device.

use super::ops;
use super::pass::Pass;
use crate::engine::CacheLayout;
use crate::engine::blueprint::{
    Weight, {self},
};
use crate::engine::profile::Step;
use crate::engine::weights::{
    RopeTables, {self},
};
use crate::gguf::{Gguf, TensorType};
use anyhow::{Result, ensure};
use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Tensor};
use std::collections::BTreeMap;

pub struct Loader<'a> {
    pub file: &'a Gguf,
    pub device: &'a Device,
    /// Whether to use Metal's forms of the operations, which tests can ask for on a CPU.
    pub as_metal: bool,
    pub layout: CacheLayout,
    /// Keys and values, each `[key heads, slots, size]`, by the layer that fills them.
    pub caches: BTreeMap<usize, [Tensor; 2]>,
    pub ropes: RopeTables<(Tensor, Tensor)>,
}

impl<'a> Loader<'a> {
    pub fn new(file: &'a Gguf, device: &'a Device, layout: CacheLayout, as_metal: bool) -> Self {
        Self { file, device, as_metal, layout, caches: BTreeMap::new(), ropes: RopeTables::new() }
    }

    pub fn matrix(&self, weight: &Weight) -> Result<Matrix> {
        let tensor = &weights::locate(self.file, weight)?;
        // candle dispatches twice the groups that its kernel for this type needs, and they write out of bounds.
        ensure!(
            !(self.as_metal && tensor.kind == TensorType::Q2_K),
            "tensor {} has the type Q2_K, which candle cannot run on Metal; use --kernels fused, or --backend cpu",
            tensor.name
        );
        #[cfg(target_vendor = "apple")]
        if let Device::Metal(metal) = self.device {
            super::candle_metal::check_buffer_size(metal.metal_device(), tensor.bytes())?;
        }
        let columns = weight.dims[0];
        let rows = weight.dims[1];
        let mut data = self.file.read(tensor)?;
        let half = match tensor.kind {
            TensorType::F16 if self.as_metal || !self.device.is_cpu() => Some(DType::F16),
            TensorType::BF16 if !self.device.is_cpu() => Some(DType::BF16),
            _ => None,
        };
        let product = if let Some(dtype) = half {
            // candle would widen these to f32, doubling what a GPU reads for each token.
            QMatMul::Tensor(Tensor::from_raw_buffer(&data, dtype, &[rows, columns], self.device)?)
        } else {
            // Only Metal needs this. It is done everywhere, so that tests on any device reach it.
            let padded_rows = rows.next_multiple_of(ops::ROW_MULTIPLE);
            data.resize(tensor.kind.bytes_for(padded_rows * columns), 0);
            QMatMul::from_qtensor(tensor.kind.load(
                &data,
                vec![padded_rows, columns],
                self.device,
            )?)?
        };
        Ok(Matrix { product, rows, bytes: tensor.bytes() })
    }

    pub fn linear(&self, linear: &blueprint::Linear, step: Step) -> Result<Linear> {
        let bias = linear.bias.as_ref().map(|bias| self.vector(bias)).transpose()?;
        Ok(Linear { matrix: self.matrix(&linear.weight)?, bias, step })
    }

    pub fn norm(&self, norm: &blueprint::Norm) -> Result<Norm> {
        let weight = Tensor::new(weights::of_norm(self.file, norm)?, self.device)?;
        Ok(Norm { weight, epsilon: norm.epsilon })
    }

    pub fn optional_norm(&self, norm: &Option<blueprint::Norm>) -> Result<Option<Norm>> {
        norm.as_ref().map(|norm| self.norm(norm)).transpose()
    }

    /// A norm with the same weight for all `size` values.
    pub fn uniform_norm(&self, size: usize, weight: f32, epsilon: f32) -> Result<Norm> {
        Ok(Norm { weight: Tensor::new(vec![weight; size], self.device)?, epsilon })
    }

    pub fn vector(&self, weight: &Weight) -> Result<Tensor> {
        Ok(Tensor::new(weights::floats(self.file, weight)?, self.device)?)
    }
}

pub struct Matrix {
    product: QMatMul,
    /// The number of rows, without any padding.
    rows: usize,
    pub bytes: usize,
}

impl Matrix {
    /// `[tokens, inputs]` to `[tokens, outputs]`.
    pub fn multiply(&self, input: &Tensor) -> Result<Tensor> {
        match &self.product {
            QMatMul::Tensor(matrix) if matrix.dtype() != DType::F32 => ops::cast(
                &ops::matmul(&ops::cast(input, matrix.dtype())?, &matrix.t()?)?,
                DType::F32,
            ),
            product => {
                ops::contiguous(&ops::quantized_product(product, input)?.narrow(1, 0, self.rows)?)
            }
        }
    }

    /// Dequantizes only the rows asked for.
    pub fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        let rows = ops::look_up(&self.product, ids)?;
        if rows.dtype() == DType::F32 { Ok(rows) } else { ops::cast(&rows, DType::F32) }
    }
}

pub struct Linear {
    matrix: Matrix,
    bias: Option<Tensor>,
    step: Step,
}

impl Linear {
    pub fn forward(&self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let mut output = self.matrix.multiply(input)?;
        if let Some(bias) = &self.bias {
            output = ops::add(&output, bias)?;
        }
        pass.profiler.lap(self.step, self.matrix.bytes)?;
        Ok(output)
    }
}

pub struct Norm {
    weight: Tensor,
    epsilon: f32,
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        ops::rms_norm(input, &self.weight, self.epsilon)
    }
}

pub fn normalized(norm: &Option<Norm>, input: &Tensor) -> Result<Tensor> {
    norm.as_ref().map_or_else(|| Ok(input.clone()), |norm| norm.forward(input))
}
