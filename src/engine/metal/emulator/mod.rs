//! Runs the Metal kernels where there is no Metal. Only the driver differs from a Mac's.
//!
//! The emulator shows that the kernels compute the right thing, and that they have no race or bad
//! access. It cannot show that Apple's compiler accepts them, or how fast they are.

pub mod clang;
mod memory;
mod on_cpu;
#[cfg(feature = "cuda")]
mod on_cuda;
mod signature;
mod threads;

#[cfg(test)]
pub use on_cpu::Counts;
pub use on_cpu::OnCpu;
#[cfg(test)]
pub use signature::INCLUDE;

use super::driver::Driver;
use crate::support::env::variable;
use anyhow::{Result, bail};

#[cfg(not(target_os = "linux"))]
compile_error!("the feature `metal-emulator` is for Linux; a Mac has Metal itself");

/// The processor that runs the emulated kernels.
#[derive(Clone, Copy, PartialEq)]
pub enum Processor {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda,
}

impl Processor {
    /// Reads `BENCH_EMULATE_METAL_ON`.
    pub fn chosen() -> Result<Self> {
        match variable("BENCH_EMULATE_METAL_ON").as_deref() {
            None | Some("cpu") => Ok(Self::Cpu),
            #[cfg(feature = "cuda")]
            Some("cuda") => Ok(Self::Cuda),
            Some(other) => bail!(
                "BENCH_EMULATE_METAL_ON is \"{other}\"; set it to cpu, or to cuda in a build with that feature"
            ),
        }
    }

    pub fn device_name(self) -> &'static str {
        match self {
            Self::Cpu => "Metal, emulated on the CPU",
            #[cfg(feature = "cuda")]
            Self::Cuda => "Metal, emulated on a CUDA GPU",
        }
    }
}

/// Whether the emulator can work here.
pub fn check() -> Result<()> {
    match Processor::chosen()? {
        Processor::Cpu => clang::find().map(drop),
        #[cfg(feature = "cuda")]
        Processor::Cuda => Ok(()),
    }
}

/// Opens the emulator's driver, which makes no use of candle's device.
pub fn open_driver(_device: &candle_core::Device) -> Result<Box<dyn Driver>> {
    Ok(match Processor::chosen()? {
        Processor::Cpu => Box::new(OnCpu::new()?),
        #[cfg(feature = "cuda")]
        Processor::Cuda => Box::new(on_cuda::OnCuda::new()?),
    })
}
