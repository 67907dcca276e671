//! The greedy choice, made on the device.

use super::{candle_metal, ops};
use crate::engine::NotFinite;
use anyhow::{Result, bail};
use candle_core::{DType, Device, Tensor};

pub struct Picker {
    /// Minus infinity at the masked ids, zero elsewhere.
    penalties: Tensor,
}

impl Picker {
    pub fn new(masked_ids: &[u32], vocabulary: usize, device: &Device) -> Result<Self> {
        let mut penalties = vec![0f32; vocabulary];
        for id in masked_ids {
            if let Some(penalty) = penalties.get_mut(*id as usize) {
                *penalty = f32::NEG_INFINITY;
            }
        }
        Ok(Self { penalties: Tensor::new(penalties, device)? })
    }

    pub fn vocabulary(&self) -> usize {
        self.penalties.elem_count()
    }

    /// Picks the next token, and waits for the device only once: the id and the sum of the logits
    /// are read together. The sum is finite only if every logit is, and an id is exact in f32.
    pub fn pick(&self, logits: &Tensor) -> Result<u32> {
        let best = ops::cast(&ops::argmax(&ops::add(logits, &self.penalties)?)?, DType::F32)?;
        match candle_metal::read(&ops::join(&[best, ops::sum(logits)?], 0)?)?[..] {
            [id, sum] if sum.is_finite() => Ok(id as u32),
            _ => bail!(NotFinite),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(logits: [f32; 3]) -> Result<u32> {
        Picker::new(&[1], 3, &Device::Cpu)?.pick(&Tensor::new(&logits, &Device::Cpu)?)
    }

    #[test]
    fn a_masked_argmax_gives_way() {
        assert_eq!(pick([0.0, 9.0, 1.0]).unwrap(), 2);
    }

    #[test]
    fn any_logit_that_is_not_finite_fails() {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(pick([0.0, bad, 1.0]).is_err() && pick([0.0, 1.0, bad]).is_err());
        }
    }
}
