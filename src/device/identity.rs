//! What the machine is, and how much memory it has free.

use super::os;
use crate::protocol::Device;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub fn describe() -> Device {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let brand = system.cpus().last().map(|cpu| cpu.brand().trim().to_owned());
    let device = Device {
        cpu: brand.filter(|brand| !brand.is_empty()),
        cpu_features: cpu_features().into_iter().map(str::to_owned).collect(),
        cores: Some(system.cpus().len()).filter(|cores| *cores > 0),
        usable_cores: Some(os::usable_cores()),
        memory_bytes: Some(system.total_memory()).filter(|bytes| *bytes > 0),
        os: System::long_os_version(),
        arch: Some(std::env::consts::ARCH.to_owned()),
        ..Device::default()
    };
    os::complete_description(device)
}

/// What new processes could take without swapping or passing a container's limit.
pub fn available_memory_bytes() -> u64 {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let bytes = system.available_memory();
    // On Apple's systems, sysinfo calls every page available that is neither wired nor compressed.
    #[cfg(target_vendor = "apple")]
    let bytes =
        super::apple::available_memory_bytes(system.total_memory(), system.used_memory(), bytes);
    match os::memory_allowance_bytes() {
        // iOS ends other apps to give the one in front all that it is allowed.
        Some(allowed_bytes) if cfg!(target_os = "ios") => allowed_bytes,
        allowed_bytes => bytes.min(allowed_bytes.unwrap_or(u64::MAX)),
    }
}

pub fn cpu_features() -> Vec<&'static str> {
    #[allow(unused_macros, reason = "other processors have no list")]
    macro_rules! detected {
        ($test:ident: $($name:tt)*) => {
            [$(($name, std::arch::$test!($name))),*].into_iter().filter_map(|(name, found)| found.then_some(name)).collect()
        };
    }
    #[cfg(target_arch = "x86_64")]
    return detected!(is_x86_feature_detected: "sse4.2" "avx" "avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512bw" "avx512vnni" "avx512bf16");
    #[cfg(target_arch = "aarch64")]
    return detected!(is_aarch64_feature_detected: "neon" "fp16" "dotprod" "i8mm" "bf16" "sve" "sve2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}
