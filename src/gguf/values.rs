//! Floats to and from a tensor type's bytes.

use super::tensor::{Codec, Run};
use super::{TensorType, iq4, low_bit};
use anyhow::{Result, bail};
use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{Device, Tensor};
use half::f16;

impl TensorType {
    fn in_candle(self) -> Result<GgmlDType> {
        let Codec::Candle(dtype) = self.codec else { bail!("candle has no type {self}") };
        Ok(dtype)
    }

    /// Decodes `data` into runs of weights. `None` for a type that has no codec of ours.
    fn runs(self, data: &[u8]) -> Option<Box<dyn Iterator<Item = Run> + '_>> {
        match self.codec {
            Codec::Iq4 => Some(Box::new(iq4::runs(self, data))),
            Codec::LowBit => Some(Box::new(low_bit::runs(self, data))),
            Codec::Candle(_) | Codec::None => None,
        }
    }

    pub fn quantize(self, values: Vec<f32>) -> Result<Vec<u8>> {
        Ok(match self.codec {
            Codec::Iq4 => iq4::quantize(self, &values),
            Codec::LowBit => low_bit::quantize(self, &values),
            Codec::Candle(_) | Codec::None => {
                let values = Tensor::new(values, &Device::Cpu)?;
                QTensor::quantize(&values, self.in_candle()?)?.data()?.into_owned()
            }
        })
    }

    pub fn dequantize(self, data: &[u8]) -> Result<Vec<f32>> {
        if let Some(runs) = self.runs(data) {
            let weights = |(scale, levels): Run| levels.map(|level| scale * f32::from(level));
            return Ok(runs.flat_map(weights).collect());
        }
        let count = data.len() / self.block_bytes * self.block_values;
        Ok(self.load(data, vec![count], &Device::Cpu)?.dequantize(&Device::Cpu)?.to_vec1()?)
    }

    /// Loads `data` as a candle tensor. A type that candle lacks is widened to Q8_0, which is exact
    /// except that the scales of IQ4_XS are rounded to f16.
    pub fn load(self, data: &[u8], shape: Vec<usize>, device: &Device) -> Result<QTensor> {
        if let Some(runs) = self.runs(data) {
            let mut blocks = Vec::with_capacity(Self::Q8_0.bytes_for(shape.iter().product()));
            for (scale, levels) in runs {
                blocks.extend(f16::from_f32(scale).to_le_bytes());
                blocks.extend(levels.map(i8::cast_unsigned));
            }
            return Self::Q8_0.load(&blocks, shape, device);
        }
        Ok(QTensor::new(QStorage::from_data(data.into(), device, self.in_candle()?)?, shape)?)
    }
}
