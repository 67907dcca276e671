//! Matrices and norms on any device.

use super::Pass;
use crate::engine::blueprint::{self, Weight};
use crate::engine::profile::Step;
use crate::engine::weights::{self, RopeTables};
use crate::gguf::{Gguf, TensorType};
use anyhow::Result;
use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Module, Tensor};

pub struct Loader<'a> {
    pub file: &'a Gguf,
    pub device: &'a Device,
    pub context: usize,
    pub ropes: RopeTables<(Tensor, Tensor)>,
}

impl Loader<'_> {
    pub fn matrix(&self, weight: &Weight) -> Result<Matrix> {
        let tensor = self.file.tensor(&weight.name)?;
        let half = match tensor.kind {
            TensorType::F16 => Some(DType::F16),
            TensorType::BF16 => Some(DType::BF16),
            _ => None,
        };
        let form = match half {
            // candle would widen these to f32, doubling what a GPU reads for each token.
            Some(dtype) if !self.device.is_cpu() => {
                let shape = [weight.dims[1], weight.dims[0]];
                Form::Half(Tensor::from_raw_buffer(
                    &self.file.read(tensor)?,
                    dtype,
                    &shape,
                    self.device,
                )?)
            }
            _ => Form::Candle(QMatMul::from_qtensor(weights::quantized(
                self.file,
                weight,
                self.device,
            )?)?),
        };
        Ok(Matrix { form, bytes: tensor.bytes() })
    }

    pub fn linear(&self, linear: &blueprint::Linear, step: Step) -> Result<Linear> {
        let bias = linear.bias.as_ref().map(|bias| self.vector(bias)).transpose()?;
        Ok(Linear { matrix: self.matrix(&linear.weight)?, bias, step })
    }

    pub fn norm(&self, norm: &blueprint::Norm) -> Result<Norm> {
        Ok(Norm { weight: self.vector(&norm.weight)?, epsilon: norm.epsilon })
    }

    fn vector(&self, weight: &Weight) -> Result<Tensor> {
        Ok(Tensor::new(weights::floats(self.file, weight)?, self.device)?)
    }
}

#[derive(Clone)]
enum Form {
    Candle(QMatMul),
    Half(Tensor),
}

#[derive(Clone)]
pub struct Matrix {
    form: Form,
    pub bytes: usize,
}

impl Matrix {
    /// `[tokens, inputs]` to `[tokens, outputs]`.
    pub fn multiply(&self, input: &Tensor) -> Result<Tensor> {
        Ok(match &self.form {
            Form::Candle(matrix) => matrix.forward(input)?,
            Form::Half(matrix) => {
                input.to_dtype(matrix.dtype())?.matmul(&matrix.t()?)?.to_dtype(DType::F32)?
            }
        })
    }

    /// Dequantizes only the rows asked for.
    pub fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        Ok(match &self.form {
            Form::Candle(matrix) => matrix.embedding(ids)?,
            Form::Half(matrix) => matrix.index_select(ids, 0)?.to_dtype(DType::F32)?,
        })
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
            output = output.broadcast_add(bias)?;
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
        Ok(candle_nn::ops::rms_norm(input, &self.weight, self.epsilon)?)
    }
}
