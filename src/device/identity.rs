//! Describes the machine's hardware and system.

use super::{os, overview};
use crate::protocol::Device;

pub fn describe() -> Device {
    Device {
        cpu_features: cpu_features().into_iter().map(str::to_owned).collect(),
        usable_cores: Some(os::usable_cores()),
        arch: Some(std::env::consts::ARCH.to_owned()),
        #[cfg(windows)]
        native_arch: os::is_emulated_on_arm().then(|| "aarch64".to_owned()),
        ..overview::hardware()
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
