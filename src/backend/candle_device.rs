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
        device_name: name(device),
        offloaded_share: (!device.is_cpu()).then_some(1.0),
        ..Runtime::default()
    };
    Description { device: kind.to_owned(), runtime, warnings: Vec::new() }
}

fn name(device: &Device) -> Option<String> {
    match device {
        #[cfg(target_os = "macos")]
        Device::Metal(metal) => {
            Some(objc2_metal::MTLDevice::name(metal.metal_device().as_ref()).to_string())
        }
        #[cfg(feature = "cuda")]
        Device::Cuda(cuda) => cuda.cuda_stream().context().name().ok(),
        _ => None,
    }
}

pub fn allocated_bytes(device: &Device) -> Option<u64> {
    match device {
        #[cfg(target_os = "macos")]
        Device::Metal(metal) => Some(metal.metal_device().current_allocated_size() as u64),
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
