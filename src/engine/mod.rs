//! The built-in engine: our own model code on candle. It knows nothing of benchmarks.

pub mod arch;
pub mod blueprint;
mod cache;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod decoder;
mod launches;
mod portable;
pub mod profile;
#[cfg(test)]
mod tests;
mod weights;

pub use cache::{CacheLayout, SINKS};
pub use portable::Picker;

use crate::gguf::Gguf;
use anyhow::{Result, bail, ensure};
use blueprint::Blueprint;
use candle_core::Device;
use cpu::kernels::Isa;
use decoder::{Chunk, Decoder, Model};
use profile::{Profiler, Step};

pub const NOT_FINITE: &str = "the model produced a logit that is not finite (NaN or infinity), so its timing would mean nothing; check the file, or try another backend";

/// A prompt goes in this many tokens at a time, which bounds the scratch memory.
const CHUNK_TOKENS: usize = 512;

/// On ARM, candle's quantized CPU products use `sdot` without asking whether the core has it.
pub fn candle_runs_here() -> bool {
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(target_arch = "aarch64"))]
    true
}

/// Which form of the operations runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernels {
    Portable,
    Cpu(Isa),
    /// Fused kernels, with a decode step as one graph.
    #[cfg(feature = "cuda")]
    Cuda,
}

impl Kernels {
    /// Those that work on this machine's CPU, or its GPU, best first.
    pub fn available(device: &str) -> Vec<Self> {
        let tuned = Isa::available().into_iter().filter(|_| device == "cpu").map(Self::Cpu);
        #[cfg(feature = "cuda")]
        let tuned = tuned.chain((device == "cuda").then_some(Self::Cuda));
        tuned.chain((device != "cpu" || candle_runs_here()).then_some(Self::Portable)).collect()
    }

    /// Reads `--kernels`.
    pub fn choose(name: &str, device: &str) -> Result<Self> {
        let available = Self::available(device);
        match available.iter().find(|kernels| name == "auto" || kernels.name() == name) {
            Some(kernels) => Ok(*kernels),
            None => {
                let names: Vec<_> = available.iter().map(|kernels| kernels.name()).collect();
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
            #[cfg(feature = "cuda")]
            Self::Cuda => "fused",
        }
    }

    /// The types of activations between operations, and of the cache.
    pub fn number_types(self) -> (&'static str, &'static str) {
        match self {
            Self::Portable => ("f32", "f32"),
            _ => ("f32", "f16"),
        }
    }

    /// Why these kernels cannot run a file that the portable ones can.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn obstacle(self, file: &Gguf, blueprint: &Blueprint) -> Option<String> {
        #[cfg(feature = "cuda")]
        if self == Self::Cuda {
            return cuda::obstacle(file, blueprint);
        }
        None
    }
}

pub struct Engine {
    model: Box<dyn Model>,
    vocabulary: usize,
    layout: CacheLayout,
    position: usize,
    chunk_tokens: usize,
    pub profiler: Profiler,
}

impl Engine {
    pub fn load(
        file: &Gguf,
        blueprint: &Blueprint,
        device: &Device,
        kernels: Kernels,
        layout: CacheLayout,
    ) -> Result<Self> {
        if let Some(obstacle) = kernels.obstacle(file, blueprint) {
            bail!("{obstacle}; pass --kernels portable");
        }
        let model: Box<dyn Model> = match kernels {
            Kernels::Portable => Box::new(Decoder::load(file, blueprint, || {
                Ok(portable::Loader::new(file, device, layout, device.is_metal()))
            })?),
            Kernels::Cpu(isa) => Box::new(Decoder::load(file, blueprint, || {
                Ok(cpu::Loader::new(file, isa, layout))
            })?),
            #[cfg(feature = "cuda")]
            Kernels::Cuda => Box::new(cuda::Fused::load(file, blueprint, layout, device)?),
        };
        Ok(Self::around(model, blueprint, layout))
    }

    fn around(model: Box<dyn Model>, blueprint: &Blueprint, layout: CacheLayout) -> Self {
        Self {
            model,
            vocabulary: blueprint.vocabulary(),
            layout,
            position: 0,
            chunk_tokens: CHUNK_TOKENS,
            profiler: Profiler::default(),
        }
    }

    /// Counts the kernels of one decode step, by taking one. The state is empty afterwards.
    pub fn launches_per_token(&mut self) -> Result<usize> {
        self.reset(&[])?;
        self.feed(&[0])?;
        let (outcome, launches) = launches::during(|| self.feed(&[0]).map(|()| self.pick().ok()));
        self.reset(&[])?;
        outcome.map(|_| launches)
    }

    /// Forgets every token. Until the next reset, `masked_ids` are never picked.
    pub fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.position = 0;
        self.model.set_mask(masked_ids)
    }

    /// On a GPU this only queues the work.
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

    /// The best token to follow those fed, once the device is done.
    pub fn pick(&mut self) -> Result<u32> {
        ensure!(self.position > 0, "no token has been fed");
        let id = self.model.pick()?;
        self.profiler.lap(Step::Output, 0)?;
        Ok(id)
    }

    /// For the token to follow those fed, without the mask.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        ensure!(self.position > 0, "no token has been fed");
        self.model.logits()
    }
}
