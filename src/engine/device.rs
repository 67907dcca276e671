//! The device that the engine runs on.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceKind {
    Cpu,
    Metal,
    Cuda,
}

impl DeviceKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Metal => "metal",
            Self::Cuda => "cuda",
        }
    }
}

pub struct ComputeDevice {
    pub kind: DeviceKind,
    /// Where candle's own operations run. For emulated Metal, that is the CPU.
    pub candle: candle_core::Device,
    /// The threads of the tuned CPU path. candle sizes its own pools, once for the whole process.
    pub threads: usize,
    pub schedule: Schedule,
}

/// How the tuned CPU path runs matrices that share an input, such as those of queries, keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Schedule {
    /// All the matrices in one parallel step.
    #[default]
    Together,
    /// Each matrix in a step of its own.
    Serial,
}

impl ComputeDevice {
    #[cfg(test)]
    pub const CPU: Self = Self {
        kind: DeviceKind::Cpu,
        candle: candle_core::Device::Cpu,
        threads: 2,
        schedule: Schedule::Together,
    };

    pub fn is_emulated(&self) -> bool {
        self.kind != DeviceKind::Cpu && self.candle.is_cpu()
    }
}

/// Whether candle's quantized CPU products can run here. On ARM they use `sdot` without checking
/// that the core has it.
pub fn candle_runs_here() -> bool {
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(target_arch = "aarch64"))]
    true
}
