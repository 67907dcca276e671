//! The built-in engine as a backend.

use super::{Backend, Description, Setup, candle_device};
use crate::engine::profile::{Profiler, Spent, Step};
use crate::engine::{CacheLayout, Engine, Kernels, arch};
use crate::gguf::{Gguf, Keys};
use anyhow::Result;
use candle_core::Device;
use std::collections::BTreeMap;

struct BuiltIn {
    engine: Engine,
    device: Device,
}

pub fn load(setup: &Setup) -> Result<(Box<dyn Backend>, Description)> {
    let device = candle_device::open(setup)?;
    let mut description = candle_device::describe(&device);
    let file = Gguf::open_with(&setup.model, Keys::WithoutTokenizer)?;
    let blueprint = arch::check(&file)?;
    let mut kernels = Kernels::choose(setup.kernels.as_deref().unwrap_or("auto"), &setup.device)?;
    if let (None, Some(obstacle)) = (&setup.kernels, kernels.obstacle(&file, &blueprint)) {
        description
            .warnings
            .push(format!("{obstacle}, so this model runs on candle's own operations"));
        kernels = Kernels::Portable;
    }
    let mut engine = Engine::load(
        &file,
        &blueprint,
        &device,
        kernels,
        CacheLayout::new(setup.context, setup.kv_window),
    )?;
    if !device.is_cpu() {
        description.runtime.launches_per_token = Some(engine.launches_per_token()?);
    }
    device.synchronize()?;

    let (activation_type, kv_type) = kernels.number_types();
    description.runtime.kernels = Some(kernels.name().to_owned());
    description.runtime.activation_type = Some(activation_type.to_owned());
    description.runtime.kv_type = Some(kv_type.to_owned());
    Ok((Box::new(BuiltIn { engine, device }), description))
}

impl Backend for BuiltIn {
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.engine.reset(masked_ids)?;
        Ok(self.device.synchronize()?)
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        self.engine.feed(ids)
    }

    fn pick(&mut self) -> Result<u32> {
        self.engine.pick()
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        self.engine.logits()
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        candle_device::allocated_bytes(&self.device)
    }

    fn start_profile(&mut self) -> Result<()> {
        self.engine.profiler = Profiler::start(&self.device);
        Ok(())
    }

    fn finish_profile(&mut self) -> BTreeMap<Step, Spent> {
        std::mem::take(&mut self.engine.profiler).finish()
    }
}
