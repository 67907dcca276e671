//! Floats to and from a tensor type's bytes.

use super::{TensorType, iq4};
use anyhow::{Context, Result};
use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{Device, Tensor};

impl TensorType {
    fn in_candle(self) -> Result<GgmlDType> {
        self.candle.with_context(|| format!("candle has no type {self}"))
    }

    pub fn quantize(self, values: Vec<f32>) -> Result<Vec<u8>> {
        if self.is_iq4() {
            return Ok(iq4::quantize(self, &values));
        }
        let quantized = QTensor::quantize(&Tensor::new(values, &Device::Cpu)?, self.in_candle()?)?;
        Ok(quantized.data()?.into_owned())
    }

    pub fn dequantize(self, data: &[u8]) -> Result<Vec<f32>> {
        if self.is_iq4() {
            return Ok(iq4::dequantize(self, data));
        }
        let count = data.len() / self.block_bytes * self.block_values;
        Ok(self.load(data, vec![count], &Device::Cpu)?.dequantize(&Device::Cpu)?.to_vec1()?)
    }

    /// A type that candle lacks is widened to Q8_0.
    pub fn load(self, data: &[u8], shape: Vec<usize>, device: &Device) -> Result<QTensor> {
        if self.is_iq4() {
            return Self::Q8_0.load(&iq4::as_q8_0(self, data), shape, device);
        }
        Ok(QTensor::new(QStorage::from_data(data.into(), device, self.in_candle()?)?, shape)?)
    }
}
