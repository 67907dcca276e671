//! An engine that does nothing, so that the harness's own cost can be measured.
//! Only the worker protocol reaches it: it can never be a case in a result.

use super::SteppedEngine;
use crate::protocol::EngineDescription;
use anyhow::{Result, bail};

pub const NAME: &str = "idle";

struct Idle(u32);

pub fn load() -> (Box<dyn SteppedEngine>, EngineDescription) {
    (Box::new(Idle(0)), EngineDescription { device: "none".into(), ..EngineDescription::default() })
}

impl SteppedEngine for Idle {
    fn reset(&mut self, _masked_ids: &[u32]) -> Result<()> {
        Ok(())
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        self.0 = std::hint::black_box(ids).last().copied().unwrap_or(self.0);
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        Ok(self.0)
    }

    fn gives_logits(&self) -> bool {
        false
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        bail!("the idle engine has no logits")
    }
}
