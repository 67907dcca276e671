//! A file's tensors, in the forms that the paths take.

use super::blueprint::{LayerInputs, Norm, Rope, Weight};
use crate::gguf::{Gguf, TensorInfo, TensorReader};
use anyhow::Result;

/// Where a weight lies in the file, as a tensor of its own.
pub fn locate(file: &Gguf, weight: &Weight) -> Result<TensorInfo> {
    let whole = file.tensor(&weight.name)?;
    let offset = whole.offset + whole.kind.bytes_for(weight.skipped_values) as u64;
    Ok(TensorInfo { dims: weight.dims.clone(), offset, ..whole.clone() })
}

pub fn floats(file: &Gguf, weight: &Weight) -> Result<Vec<f32>> {
    let tensor = locate(file, weight)?;
    tensor.kind.dequantize(&file.read(&tensor)?)
}

/// A norm's weights, times its gain.
pub fn of_norm(file: &Gguf, norm: &Norm) -> Result<Vec<f32>> {
    Ok(floats(file, &norm.weight)?.iter().map(|weight| weight * norm.gain).collect())
}

/// A block's scale, which is 1 where it has none.
pub fn scale(file: &Gguf, weight: Option<&Weight>) -> Result<f32> {
    weight.map_or(Ok(1.0), |weight| Ok(floats(file, weight)?[0]))
}

/// The table of per-layer inputs. It is half of the model's size and a token needs only one row, so
/// it stays on disk.
pub struct LayerTable {
    reader: TensorReader,
    tensor: TensorInfo,
    scale: f32,
}

impl LayerTable {
    pub fn open(file: &Gguf, plan: &LayerInputs) -> Result<Self> {
        let tensor = file.tensor(&plan.table.name)?.clone();
        Ok(Self { reader: file.reader(&tensor), tensor, scale: (plan.size() as f32).sqrt() })
    }

    /// A row for each id, already scaled.
    pub fn rows(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let length = self.tensor.dims[0];
        let row_bytes = self.tensor.kind.bytes_for(length);
        let mut data = vec![0; ids.len() * row_bytes];
        for (id, row) in ids.iter().zip(data.chunks_exact_mut(row_bytes)) {
            self.reader.read(*id as usize * row_bytes, row)?;
        }
        let mut rows = self.tensor.kind.dequantize(&data)?;
        rows.iter_mut().for_each(|value| *value *= self.scale);
        Ok(rows)
    }
}

/// A convolution's kernel as `[taps, width]` in memory, so that each tap is one row.
pub fn taps(file: &Gguf, kernel: &Weight) -> Result<Vec<f32>> {
    let by_channel = floats(file, kernel)?;
    let taps = kernel.dims[0];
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
        let divisors =
            rope.divisors_for(positions).map(|weight| floats(file, weight)).transpose()?;
        let (cos, sin) = rope.tables(positions, divisors.as_deref());
        let tables = store(cos, sin)?;
        self.0.push((rope.clone(), tables.clone()));
        Ok(tables)
    }
}
