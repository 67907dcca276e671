//! The built-in engine: our own model code on candle. It knows nothing of benchmarks.

pub mod arch;
pub mod blueprint;
mod cache;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod decoder;
mod device;
#[cfg(any(metal, feature = "cuda", test))]
#[cfg_attr(not(any(metal, feature = "cuda")), allow(unused, reason = "no GPU uses it here"))]
mod gpu;
mod launches;
#[cfg(metal)]
mod metal;
mod not_finite;
mod portable;
pub mod profile;
#[cfg(test)]
mod tests;
pub mod tuning;
mod weights;

pub use cache::{CacheLayout, SINKS};
pub use cpu::kernels::ask_for_performance_cores;
pub use device::{ComputeDevice, DeviceKind, Schedule, candle_runs_here};
#[cfg(feature = "metal-emulator")]
pub use metal::emulator;
pub use not_finite::NotFinite;
pub use portable::{Picker, candle_metal};

use crate::gguf::Gguf;
use anyhow::{Result, bail, ensure};
use blueprint::Blueprint;
use cache::CHUNK_TOKENS;
use cpu::kernels::{Isa, Pool};
use decoder::{Chunk, Decoder, Model};
use profile::{ProductRates, Profiler, Step};
use std::time::Duration;
use tuning::{Effort, Tuner, TuningKey};

/// Which implementation of the operations runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernels {
    Portable,
    Cpu(Isa),
    /// Our own kernels for a GPU.
    Fused,
}

impl Kernels {
    /// The kernels that work on this machine's CPU, or its GPU, best first.
    pub fn available(device: DeviceKind) -> Vec<Self> {
        match device {
            DeviceKind::Cpu => {
                let tuned = Isa::available().into_iter().map(Self::Cpu);
                tuned.chain(candle_runs_here().then_some(Self::Portable)).collect()
            }
            DeviceKind::Metal | DeviceKind::Cuda => vec![Self::Fused, Self::Portable],
        }
    }

    /// The kernels called `name`, or the best kernels if there is no name.
    pub fn choose(name: Option<&str>, device: DeviceKind) -> Result<Self> {
        let available = Self::available(device);
        match available.iter().find(|kernels| name.is_none_or(|name| kernels.name() == name)) {
            Some(kernels) => Ok(*kernels),
            None => {
                let names: Vec<_> = available.iter().map(|kernels| kernels.name()).collect();
                let name = name.unwrap_or_default();
                let device = device.name();
                bail!(
                    "the kernels \"{name}\" cannot run on this machine's {device}; give --kernels one of auto, {}",
                    names.join(", ")
                )
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Cpu(isa) => isa.name(),
            Self::Fused => "fused",
        }
    }

    /// Whether the model's weights, cache and scratch are in mappings or buffers of their own. With
    /// candle they are on the heap, or in a pool that serves the whole process.
    pub fn allocates_own_memory(self) -> bool {
        self != Self::Portable
    }

    /// The types of activations between operations, and of the cache.
    pub fn number_types(self) -> (&'static str, &'static str) {
        match self {
            Self::Portable => ("f32", "f32"),
            _ => ("f32", "f16"),
        }
    }
}

/// Times each kind of product on Metal, which takes some seconds.
#[cfg_attr(not(metal), allow(unused_variables))]
pub fn time_metal_products(device: &ComputeDevice, is_brief: bool) -> Result<ProductRates> {
    #[cfg(metal)]
    {
        use metal::timing::{Workload, time_products};
        let workload = if is_brief { Workload::SMALL } else { Workload::FULL };
        time_products(metal::open_driver(&device.candle)?, workload)
    }
    #[cfg(not(metal))]
    bail!("this build has no Metal")
}

/// What a tuning of this model on this kind of GPU depends on.
#[cfg_attr(not(any(metal, feature = "cuda")), allow(unused_variables))]
pub fn tuning_key(file: &Gguf, blueprint: &Blueprint, device: DeviceKind) -> Result<TuningKey> {
    match device {
        #[cfg(feature = "cuda")]
        DeviceKind::Cuda => gpu::tuning_key::<cuda::Cuda>(file, blueprint),
        #[cfg(metal)]
        DeviceKind::Metal => gpu::tuning_key::<metal::Metal>(file, blueprint),
        other => bail!("this build has no fused kernels for {}", other.name()),
    }
}

/// Compiles the plain kernels and loads a sample of the model. It fails where the fused path would.
#[cfg_attr(not(any(metal, feature = "cuda")), allow(unused_variables))]
pub fn start_tuning(
    file: &Gguf,
    blueprint: &Blueprint,
    device: &ComputeDevice,
    effort: Effort,
) -> Result<Box<dyn Tuner>> {
    match device.kind {
        #[cfg(feature = "cuda")]
        DeviceKind::Cuda => Ok(Box::new(gpu::GpuTuner::start(file, blueprint, effort, |needs| {
            cuda::Cuda::open(&device.candle, needs)
        })?)),
        #[cfg(metal)]
        DeviceKind::Metal => {
            Ok(Box::new(gpu::GpuTuner::start(file, blueprint, effort, |needs| {
                metal::Metal::open(metal::open_driver(&device.candle)?, needs)
            })?))
        }
        other => bail!("this build has no fused kernels for {}", other.name()),
    }
}

/// Loads a model on the fused path, with the GPU that `open_gpu` sets up for its needs.
#[cfg(any(metal, feature = "cuda", test))]
fn load_fused<G: gpu::Gpu>(
    file: &Gguf,
    blueprint: &Blueprint,
    layout: CacheLayout,
    compile_time: &mut Option<Duration>,
    open_gpu: impl FnOnce(&gpu::Needs) -> Result<G>,
) -> Result<Box<dyn Model>> {
    Ok(Box::new(Decoder::load(file, blueprint, || {
        let needs = gpu::Needs::of(file, blueprint, layout)?;
        let start = std::time::Instant::now();
        let gpu = open_gpu(&needs)?;
        *compile_time = Some(start.elapsed());
        Ok(gpu::Loader::new(file, gpu, needs))
    })?))
}

/// A loaded model with one sequence of tokens, on any code path.
pub struct BuiltInEngine {
    model: Box<dyn Model>,
    vocabulary: usize,
    layout: CacheLayout,
    position: usize,
    chunk_tokens: usize,
    is_recurrent: bool,
    /// The tokens after which the model's state was last saved. A reset empties the list.
    saved_ids: Vec<u32>,
    /// How long the fused kernels took to compile.
    pub compile_time: Option<Duration>,
    pub profiler: Profiler,
}

impl BuiltInEngine {
    pub fn load(
        file: &Gguf,
        blueprint: &Blueprint,
        device: &ComputeDevice,
        kernels: Kernels,
        layout: CacheLayout,
    ) -> Result<Self> {
        let ComputeDevice { kind, candle, threads, schedule } = device;
        #[cfg_attr(not(any(metal, feature = "cuda")), allow(unused_mut))]
        let mut compile_time = None;
        let model: Box<dyn Model> = match (kernels, kind) {
            (Kernels::Portable, _) => Box::new(Decoder::load(file, blueprint, || {
                candle_metal::check_kernels(candle)?;
                Ok(portable::Loader::new(file, candle, layout, *kind == DeviceKind::Metal))
            })?),
            (Kernels::Cpu(isa), _) => Box::new(Decoder::load(file, blueprint, || {
                Ok(cpu::Loader::new(file, isa, Pool::new(*threads)?, *schedule, layout))
            })?),
            #[cfg(feature = "cuda")]
            (Kernels::Fused, DeviceKind::Cuda) => {
                load_fused(file, blueprint, layout, &mut compile_time, |needs| {
                    cuda::Cuda::open(candle, needs)
                })?
            }
            #[cfg(metal)]
            (Kernels::Fused, DeviceKind::Metal) => {
                load_fused(file, blueprint, layout, &mut compile_time, |needs| {
                    metal::Metal::open(metal::open_driver(candle)?, needs)
                })?
            }
            (Kernels::Fused, _) => bail!("this build has no fused kernels for {}", kind.name()),
        };
        Ok(Self { compile_time, ..Self::around(model, blueprint, layout) })
    }

    fn around(model: Box<dyn Model>, blueprint: &Blueprint, layout: CacheLayout) -> Self {
        Self {
            model,
            vocabulary: blueprint.vocabulary(),
            layout,
            position: 0,
            chunk_tokens: CHUNK_TOKENS,
            is_recurrent: blueprint.is_recurrent(),
            saved_ids: Vec::new(),
            compile_time: None,
            profiler: Profiler::default(),
        }
    }

    /// Switches the fused path to these kernel variants, and returns their full names. `None` on
    /// other paths, which have no variants.
    pub fn use_variants(&mut self, variants: &str) -> Result<Option<String>> {
        self.model.use_variants(variants)
    }

    /// The size of the fused path's buffers. `None` on the portable path, since candle keeps no
    /// count of its buffers.
    pub fn gpu_memory_bytes(&self) -> Option<u64> {
        self.model.gpu_memory_bytes()
    }

    /// Counts the kernels of one decode step, by taking such a step. The state is empty afterwards.
    pub fn launches_per_token(&mut self) -> Result<usize> {
        self.reset(&[])?;
        self.feed(&[0])?;
        let (outcome, launches) = launches::during(|| self.take_idle_step());
        self.reset(&[])?;
        outcome.map(|()| launches)
    }

    /// Feeds a dummy token, and waits for the device.
    pub fn take_idle_step(&mut self) -> Result<()> {
        self.feed(&[0])?;
        NotFinite::ignore(self.pick())
    }

    /// Forgets every token. Until the next reset, `masked_ids` are never picked.
    pub fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.position = 0;
        self.saved_ids.clear();
        self.model.set_mask(masked_ids)
    }

    /// Like a reset followed by feeding `ids`, except that there are no logits until more tokens
    /// are fed. If the last such call had the same ids, their state is restored and not computed
    /// again.
    pub fn reset_to(&mut self, ids: &[u32], masked_ids: &[u32]) -> Result<()> {
        if self.saved_ids == ids && self.layout.is_intact(ids.len(), self.position) {
            self.model.set_mask(masked_ids)?;
            return self.return_to_saved();
        }
        self.reset(masked_ids)?;
        self.feed(ids)?;
        NotFinite::ignore(self.pick())?;
        self.save_state(ids)
    }

    /// Saves the state for [`Self::return_to_saved`]. `ids` must be all the tokens fed since the
    /// reset.
    pub fn save_state(&mut self, ids: &[u32]) -> Result<()> {
        self.model.save_state()?;
        self.saved_ids = ids.to_vec();
        Ok(())
    }

    /// Forgets the tokens that were fed since the state was saved. With a rotating cache, that
    /// works only for a few tokens.
    pub fn return_to_saved(&mut self) -> Result<()> {
        self.position = self.saved_ids.len();
        self.model.restore_state()
    }

    /// Whether the state after `fed` tokens can be rewound to the state after the first `kept`,
    /// without a saved copy.
    pub fn can_rewind(&self, fed: usize, kept: usize) -> bool {
        !self.is_recurrent && self.layout.is_intact(kept, fed)
    }

    /// Appends tokens to the sequence. On a GPU this only queues the work.
    pub fn feed(&mut self, ids: &[u32]) -> Result<()> {
        let end = self.position + ids.len();
        ensure!(
            end <= self.layout.context,
            "{end} tokens do not fit the context of {}; raise --context",
            self.layout.context
        );
        if let Some(id) = ids.iter().find(|id| **id as usize >= self.vocabulary) {
            bail!(
                "token {id} is beyond the model's {} embeddings; convert the model again",
                self.vocabulary
            );
        }
        let mut rest = ids;
        while !rest.is_empty() {
            let ids;
            (ids, rest) = rest
                .split_at(rest.len().min(self.chunk_tokens).min(self.layout.room(self.position)));
            let chunk = Chunk { ids, position: self.position, wants_logits: rest.is_empty() };
            self.model.forward(chunk, &mut self.profiler)?;
            self.position += ids.len();
        }
        Ok(())
    }

    /// Waits for the device, and returns the likeliest next token that is not masked.
    pub fn pick(&mut self) -> Result<u32> {
        ensure!(self.position > 0, "no token has been fed");
        let id = self.model.pick()?;
        self.profiler.lap(Step::Output, 0)?;
        Ok(id)
    }

    /// The logits of the next token, without the mask.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        ensure!(self.position > 0, "no token has been fed");
        self.model.logits()
    }
}
