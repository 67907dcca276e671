//! candle's devices: opening one, and proving which it is.

use super::{Description, Setup};
use crate::results::Runtime;
use anyhow::{Result, bail, ensure};
use candle_core::Device;

pub const KINDS: [&str; 3] = ["cpu", "metal", "cuda"];
/// A test keeps this equal to the locked version.
pub const CANDLE_VERSION: &str = "0.11.1";

/// Whether the device exists, found without holding any of its memory.
pub fn check(kind: &str) -> Result<()> {
    match kind {
        "cpu" => {}
        #[cfg(target_os = "macos")]
        // candle panics on a device that is absent, as in some virtual machines.
        "metal" => ensure!(
            !candle_metal_kernels::metal::Device::all().is_empty(),
            "this Mac has no Metal device"
        ),
        #[cfg(not(target_os = "macos"))]
        "metal" => bail!("Metal needs macOS"),
        "cuda" => {
            ensure!(
                cfg!(feature = "cuda"),
                "this build has no CUDA (build with `--features cuda`)"
            );
            #[cfg(feature = "cuda")]
            ensure!(
                candle_core::cuda::cudarc::driver::CudaContext::device_count()
                    .is_ok_and(|count| count > 0),
                "no CUDA device was found"
            );
        }
        _ => bail!("candle has no device \"{kind}\""),
    }
    Ok(())
}

/// candle sizes its thread pools once, so a process can do this only once.
pub fn open(setup: &Setup) -> Result<Device> {
    check(&setup.device)?;
    let threads = setup.threads.unwrap_or_else(crate::device::usable_cores).to_string();
    for name in ["CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"] {
        // SAFETY: the worker's only other thread is reading stdin, and never the environment.
        unsafe { std::env::set_var(name, &threads) };
    }
    // Asks for performance cores, as candle does for the threads that it starts.
    #[cfg(target_os = "macos")]
    candle_core::utils::set_thread_affinity();
    Ok(match setup.device.as_str() {
        "metal" => Device::new_metal(0)?,
        "cuda" => Device::new_cuda(0)?,
        _ => Device::Cpu,
    })
}

/// Taken from the device itself, not from what was asked for.
pub fn describe(device: &Device) -> Description {
    let kind = match device {
        Device::Cpu => "cpu",
        Device::Metal(_) => "metal",
        Device::Cuda(_) => "cuda",
    };
    let runtime = Runtime {
        engine_version: Some(format!("candle {CANDLE_VERSION}")),
        offloaded_share: (!device.is_cpu()).then_some(1.0),
        ..hardware(device)
    };
    Description { device: kind.to_owned(), runtime, ..Description::default() }
}

fn hardware(device: &Device) -> Runtime {
    match device {
        #[cfg(target_os = "macos")]
        Device::Metal(metal) => Runtime {
            device_name: Some(
                objc2_metal::MTLDevice::name(metal.metal_device().as_ref()).to_string(),
            ),
            device_memory_bytes: Some(
                metal.metal_device().recommended_max_working_set_size() as u64
            ),
            ..Runtime::default()
        },
        #[cfg(feature = "cuda")]
        Device::Cuda(cuda) => {
            use candle_core::cuda::cudarc::driver::sys::CUdevice_attribute::*;
            let context = cuda.cuda_stream().context().clone();
            let attribute =
                |name| context.attribute(name).ok().filter(|value| *value > 0).map(f64::from);
            let memory = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)
                .zip(attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
            Runtime {
                device_name: context.name().ok(),
                device_memory_bytes: context.total_mem().ok().map(|bytes| bytes as u64),
                // Data moves on both edges of the clock.
                device_memory_gbps: memory.map(|(khz, bits)| (2.0 * khz * bits / 8e6).round()),
                ..Runtime::default()
            }
        }
        _ => Runtime::default(),
    }
}

pub fn allocated_bytes(device: &Device) -> Option<u64> {
    match device {
        #[cfg(target_os = "macos")]
        Device::Metal(metal) => Some(metal.metal_device().current_allocated_size() as u64),
        #[cfg(feature = "cuda")]
        Device::Cuda(cuda) => {
            use candle_core::cuda::cudarc::driver::{
                result, sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            };
            let mut bytes = 0u64;
            // SAFETY: the device is open, and this attribute is a 64-bit count. cudarc allocates from this pool.
            unsafe {
                let pool =
                    result::device::get_default_mem_pool(cuda.cuda_stream().context().cu_device())
                        .ok()?;
                result::mem_pool::get_attribute(
                    pool,
                    CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                    (&raw mut bytes).cast(),
                )
                .ok()?;
            }
            (bytes > 0).then_some(bytes)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reported_candle_version_is_the_locked_one() {
        let entry = format!("name = \"candle-core\"\nversion = \"{}\"", super::CANDLE_VERSION);
        assert!(include_str!("../../Cargo.lock").contains(&entry));
    }
}
