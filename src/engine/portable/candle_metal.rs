//! Workarounds for candle's Metal backend. On other devices they do nothing extra.

use anyhow::Result;
use candle_core::{Device, Tensor};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// Frees Metal's autoreleased objects while `work` runs: command buffers and their encoders.
/// Without a pool they would last as long as the thread, and memory would grow with each token.
pub fn in_autorelease_pool<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_vendor = "apple")]
    return objc2::rc::autoreleasepool(|_| work());
    #[cfg(not(target_vendor = "apple"))]
    work()
}

/// A value that is dropped inside an autorelease pool. Otherwise its buffers could outlive it, in a
/// process that goes on to another model.
pub struct DroppedInPool<T>(ManuallyDrop<T>);

impl<T> From<T> for DroppedInPool<T> {
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for DroppedInPool<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for DroppedInPool<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for DroppedInPool<T> {
    fn drop(&mut self) {
        // SAFETY: the value is dropped only here, and never used again.
        in_autorelease_pool(|| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}

/// Fails where candle's Metal kernels would not compile, or would silently skip work.
#[cfg(target_vendor = "apple")]
pub fn check_kernels(device: &Device) -> Result<()> {
    use candle_metal_kernels::source::Source;
    use objc2_metal::{MTLCompileOptions, MTLLanguageVersion};
    let Device::Metal(metal) = device else { return Ok(()) };
    // candle takes the default version, which follows the SDK that this program was linked with.
    anyhow::ensure!(
        MTLCompileOptions::new().languageVersion() >= MTLLanguageVersion::Version3_1,
        "candle's Metal kernels need version 3.1 of the shader language; build bench with Xcode 15 or later"
    );
    for source in [Source::Gemm, Source::Gemv] {
        if let Some(fault) = library_fault(metal, source) {
            anyhow::bail!(
                "candle's matrix kernels do not compile on this system ({fault}); use --backend cpu or llama.cpp:metal"
            );
        }
    }
    // candle caps a reduction's threadgroup at the pipeline's maximum, which must be a power of two.
    for name in ["fast_sum_f32", "fast_argmax_f32", "rmsnorm_f32", "softmax_f32"] {
        let pipeline = metal.kernels().load_pipeline(metal.device(), Source::Reduce, name)?;
        let threads = pipeline.max_total_threads_per_threadgroup();
        anyhow::ensure!(
            threads.is_power_of_two(),
            "candle's kernel {name} cannot work with the {threads} threads that this GPU allows it; use --backend cpu or llama.cpp:metal"
        );
    }
    Ok(())
}

#[cfg(not(target_vendor = "apple"))]
pub fn check_kernels(_device: &Device) -> Result<()> {
    Ok(())
}

/// Why candle's fused attention cannot run here, if it cannot. candle gives no way to choose the
/// language's version, and that library is not valid in Metal 4.1.
#[cfg(target_vendor = "apple")]
pub fn attention_fault(device: &Device) -> Option<&'static str> {
    use candle_metal_kernels::source::Source;
    // The outcome is cached here, since candle remembers only a success, and every layer asks.
    static FAULT: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    let Device::Metal(metal) = device else { return None };
    FAULT.get_or_init(|| library_fault(metal, Source::Sdpa)).as_deref()
}

#[cfg(not(target_vendor = "apple"))]
pub fn attention_fault(_device: &Device) -> Option<&'static str> {
    None
}

/// The compiler's error, if one of candle's libraries does not compile.
#[cfg(target_vendor = "apple")]
fn library_fault(
    metal: &candle_core::MetalDevice,
    source: candle_metal_kernels::source::Source,
) -> Option<String> {
    use crate::support::text;
    let said = metal.kernels().load_library(metal.device(), source).err()?.to_string();
    Some(text::first_error_line(&said).unwrap_or_else(|| text::excerpt(&said)))
}

/// Fails if a buffer is too large for the GPU. A phone's largest buffer may be smaller than a
/// model's embedding table.
#[cfg(target_vendor = "apple")]
pub fn check_buffer_size(device: &candle_metal_kernels::metal::Device, bytes: usize) -> Result<()> {
    use crate::support::units;
    let largest = objc2_metal::MTLDevice::maxBufferLength(device.as_ref());
    anyhow::ensure!(
        bytes <= largest,
        "a buffer of {} is more than this GPU's largest, {}; use a smaller model or --context, or --backend cpu",
        units::bytes(bytes as u64),
        units::bytes(largest as u64)
    );
    Ok(())
}

/// Waits for the device.
pub fn wait(device: &Device) -> Result<()> {
    keeping_scratch(device, || Ok(device.synchronize()?))
}

/// Waits for a vector of f32, and copies it to the host.
pub fn read(vector: &Tensor) -> Result<Vec<f32>> {
    let device = vector.device();
    keeping_scratch(device, || {
        let values = vector.to_vec1()?;
        // The copy checks only the last command buffer for errors, so this checks the earlier
        // buffers.
        if device.is_metal() {
            device.synchronize()?;
        }
        Ok(values)
    })
}

/// Each of candle's waits frees the buffers that no tensor holds, so the next prefill would
/// allocate its scratch again while being timed. Holding them meanwhile keeps them in its pool.
#[cfg(target_vendor = "apple")]
fn keeping_scratch<T>(device: &Device, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut held = Vec::new();
    if let Device::Metal(metal) = device {
        // A request for one byte gets any free buffer, and makes one of a single byte when none is left.
        loop {
            let buffer = metal.new_buffer(1, candle_core::DType::U8, "scratch")?;
            if buffer.length() == 1 {
                break;
            }
            held.push(buffer);
        }
    }
    wait()
}

#[cfg(not(target_vendor = "apple"))]
fn keeping_scratch<T>(_device: &Device, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    wait()
}
