//! Opens candle's devices, and reports which device was really opened.

use crate::engine::candle_metal::in_autorelease_pool;
use crate::engine::{ComputeDevice, DeviceKind};
use crate::protocol::{DeviceName, EngineDescription, LoadRequest, Runtime};
use anyhow::{Result, bail, ensure};
use candle_core::Device as CandleDevice;

pub const DEVICES: &[DeviceName] = &[DeviceName::Cpu, DeviceName::Metal, DeviceName::Cuda];
/// The version of candle. A test keeps it equal to the version in Cargo.lock.
pub const CANDLE_VERSION: &str = "0.11.1";

/// The built-in engine's device of this name.
pub fn kind_of(device: &DeviceName) -> Result<DeviceKind> {
    match device {
        DeviceName::Cpu => Ok(DeviceKind::Cpu),
        DeviceName::Metal => Ok(DeviceKind::Metal),
        DeviceName::Cuda => Ok(DeviceKind::Cuda),
        other => bail!("candle has no device \"{other}\""),
    }
}

/// Whether the built-in engine's device of this kind is this build's emulator, or a virtual GPU.
pub fn is_emulated(kind: DeviceKind) -> bool {
    kind == DeviceKind::Metal && (cfg!(feature = "metal-emulator") || metal_is_virtual())
}

fn metal_is_virtual() -> bool {
    #[cfg(target_vendor = "apple")]
    return in_autorelease_pool(|| {
        candle_metal_kernels::metal::Device::all().first().is_some_and(|device| {
            let name = objc2_metal::MTLDevice::name(device.as_ref()).to_string();
            crate::protocol::is_virtual_gpu(&name)
        })
    });
    #[cfg(not(target_vendor = "apple"))]
    false
}

/// Whether this build's emulator runs on the CPU, where only tiny models finish in seconds.
pub fn emulator_is_on_cpu() -> bool {
    #[cfg(feature = "metal-emulator")]
    {
        use crate::engine::emulator::Processor;
        Processor::chosen().is_ok_and(|processor| processor == Processor::Cpu)
    }
    #[cfg(not(feature = "metal-emulator"))]
    false
}

/// Fails unless the built-in engine can use the device. The check allocates none of the device's
/// memory.
pub fn check(device: &DeviceName) -> Result<DeviceKind> {
    let kind = kind_of(device)?;
    match kind {
        DeviceKind::Cpu => {}
        #[cfg(feature = "metal-emulator")]
        DeviceKind::Metal => crate::engine::emulator::check()?,
        #[cfg(not(feature = "metal-emulator"))]
        DeviceKind::Metal => {
            check_real_metal()?;
            // candle always creates a residency set, and panics on older systems, which have none.
            #[cfg(target_vendor = "apple")]
            ensure!(
                objc2::available!(macos = 15.0, ios = 18.0),
                "Metal needs macOS 15, iOS 18 or later; update the system, or use --backend cpu or llama.cpp:metal"
            );
        }
        DeviceKind::Cuda => {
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
    }
    Ok(kind)
}

/// Whether this machine has a Metal device at all, for any engine.
pub fn check_real_metal() -> Result<()> {
    ensure!(cfg!(target_vendor = "apple"), "Metal needs macOS");
    // candle panics on a device that is absent, as in some virtual machines.
    #[cfg(target_vendor = "apple")]
    ensure!(!candle_metal_kernels::metal::Device::all().is_empty(), "this Mac has no Metal device");
    Ok(())
}

fn thread_count(load_request: &LoadRequest) -> usize {
    load_request.settings.threads.unwrap_or_else(crate::device::usable_cores)
}

/// Sets the size of candle's thread pools, which candle reads from the environment at first use.
///
/// # Safety
/// No other thread may read or write the environment meanwhile.
pub unsafe fn size_candle_pools(load_request: &LoadRequest) {
    for name in ["CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"] {
        // SAFETY: the caller's promise.
        unsafe { std::env::set_var(name, thread_count(load_request).to_string()) };
    }
}

/// The number of threads that candle's own operations use, if they run on the CPU.
pub fn candle_threads(device: &ComputeDevice) -> Option<usize> {
    (device.kind == DeviceKind::Cpu).then(candle_core::utils::get_num_threads)
}

pub fn open(load_request: &LoadRequest) -> Result<ComputeDevice> {
    let kind = check(&load_request.device)?;
    crate::engine::ask_for_performance_cores();
    Ok(ComputeDevice { threads: thread_count(load_request), ..open_kind(kind)? })
}

/// Opens a device whose `kind` has passed [`check`].
pub fn open_kind(kind: DeviceKind) -> Result<ComputeDevice> {
    let candle = match kind {
        DeviceKind::Cpu => CandleDevice::Cpu,
        DeviceKind::Metal if cfg!(feature = "metal-emulator") => CandleDevice::Cpu,
        DeviceKind::Metal => in_autorelease_pool(|| CandleDevice::new_metal(0))?,
        DeviceKind::Cuda => CandleDevice::new_cuda(0)?,
    };
    Ok(ComputeDevice { kind, candle, threads: 1, schedule: Default::default() })
}

/// Describes the device as it reports itself, and not as it was asked for.
pub fn describe(device: &ComputeDevice) -> EngineDescription {
    #[cfg_attr(not(feature = "metal-emulator"), allow(unused_mut))]
    let mut runtime = Runtime {
        engine_version: Some(format!("candle {CANDLE_VERSION}")),
        offloaded_share: (device.kind != DeviceKind::Cpu).then_some(1.0),
        emulated: device.is_emulated(),
        ..hardware(&device.candle)
    };
    #[cfg(feature = "metal-emulator")]
    if device.is_emulated() {
        let processor = crate::engine::emulator::Processor::chosen().ok();
        runtime.device_name = processor.map(|processor| processor.device_name().to_owned());
    }
    EngineDescription { device: device.kind.name().into(), runtime, ..EngineDescription::default() }
}

/// The most memory that a GPU has held.
#[derive(Default)]
pub struct GpuPeak {
    sampled_bytes: Option<u64>,
}

impl GpuPeak {
    /// Samples the GPU's memory just after `ids` have been fed. Metal keeps no peak of its own, and
    /// holds the most memory when a prompt is queued but not yet waited for.
    pub fn sample_after(&mut self, ids: &[u32], device: &CandleDevice) {
        if ids.len() > 1 && device.is_metal() {
            self.sampled_bytes = self.bytes(device);
        }
    }

    pub fn bytes(&self, device: &CandleDevice) -> Option<u64> {
        self.sampled_bytes.max(allocated_bytes(device))
    }
}

fn hardware(device: &CandleDevice) -> Runtime {
    match device {
        #[cfg(target_vendor = "apple")]
        CandleDevice::Metal(metal) => Runtime {
            device_name: Some(
                objc2_metal::MTLDevice::name(metal.metal_device().as_ref()).to_string(),
            ),
            device_memory_bytes: Some(
                metal.metal_device().recommended_max_working_set_size() as u64
            ),
            ..Runtime::default()
        },
        #[cfg(feature = "cuda")]
        CandleDevice::Cuda(cuda) => {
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

/// The GPU memory in use: on Metal the present amount, and on CUDA the peak.
fn allocated_bytes(device: &CandleDevice) -> Option<u64> {
    match device {
        #[cfg(target_vendor = "apple")]
        CandleDevice::Metal(metal) => Some(metal.metal_device().current_allocated_size() as u64),
        #[cfg(feature = "cuda")]
        CandleDevice::Cuda(cuda) => {
            use candle_core::cuda::cudarc::driver::result;
            use candle_core::cuda::cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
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
