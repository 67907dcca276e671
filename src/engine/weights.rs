//! A file's tensors, in candle's forms.

use super::blueprint::{Rope, Weight};
use crate::gguf::Gguf;
use anyhow::{Context, Result};
use candle_core::Device;
use candle_core::quantized::{QStorage, QTensor};

pub fn quantized(file: &Gguf, weight: &Weight, device: &Device) -> Result<QTensor> {
    let tensor = file.tensor(&weight.name)?;
    let dtype =
        tensor.kind.candle.with_context(|| format!("candle cannot load {}", tensor.kind))?;
    let storage = QStorage::from_data(file.read(tensor)?.into(), device, dtype)?;
    Ok(QTensor::new(storage, weight.dims.iter().rev().copied().collect::<Vec<_>>())?)
}

pub fn floats(file: &Gguf, weight: &Weight) -> Result<Vec<f32>> {
    Ok(quantized(file, weight, &Device::Cpu)?.dequantize(&Device::Cpu)?.flatten_all()?.to_vec1()?)
}

/// A convolution's kernel as `[taps, width]` in memory, so that each tap is one row.
pub fn taps(file: &Gguf, kernel: &Weight) -> Result<Vec<f32>> {
    let (by_channel, taps) = (floats(file, kernel)?, kernel.dims[0]);
    Ok((0..taps).flat_map(|tap| by_channel.iter().skip(tap).step_by(taps).copied()).collect())
}

/// Makes each distinct rope's tables once, in the form that a code path wants.
pub struct RopeTables<T>(Vec<(Rope, T)>);

impl<T: Clone> RopeTables<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn get(
        &mut self,
        file: &Gguf,
        rope: &Rope,
        positions: usize,
        store: impl FnOnce(Vec<f32>, Vec<f32>) -> Result<T>,
    ) -> Result<T> {
        if let Some((_, tables)) = self.0.iter().find(|(known, _)| known == rope) {
            return Ok(tables.clone());
        }
        let divisors = rope.divisors.as_ref().map(|weight| floats(file, weight)).transpose()?;
        let (cos, sin) = rope.tables(positions, divisors.as_deref());
        let tables = store(cos, sin)?;
        self.0.push((rope.clone(), tables.clone()));
        Ok(tables)
    }
}
