//! The state of the machine. Whatever the system does not give is null.

use super::{Device, ThermalState};
use crate::support::open_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The machine's own speed on two fixed workloads, over all usable cores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    pub memory_gbps: f64,
    /// Billions of 16-bit multiply-adds a second.
    pub arithmetic_gops: f64,
}

/// One reading of the machine's sensors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Conditions {
    /// `nominal`, `fair`, `serious` or `critical`.
    pub thermal_state: Option<ThermalState>,
    /// The hottest sensor of the processor. On a Mac, the average over its die.
    pub temperature_c: Option<f64>,
    /// The clock of the fastest core.
    pub cpu_mhz: Option<f64>,
    /// The lowest limit on any core's clock, as a share of that core's top clock. It is 1 where nothing caps them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_cap: Option<f64>,
    /// The number of cores that other programs kept busy since the previous reading.
    pub other_load: Option<f64>,
    /// macOS and iOS only: the number of efficiency cores, which the default thread count leaves to
    /// other programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spare_cores: Option<usize>,
    /// A counter of the processor's energy. Only the difference between two readings has a meaning.
    pub energy_j: Option<f64>,
    /// What `energy_j` covers, if that is not `cpu_package`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_scope: Option<EnergyScope>,
    pub gpu: Option<GpuConditions>,
    /// The battery's state, which is read now and then in a sustained run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub battery: Option<Battery>,
    /// Android only: whether the screen is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen_on: Option<bool>,
}

open_enum! {
    /// What a counter of energy covers. Figures of different scopes do not compare.
    pub enum EnergyScope {
        CpuPackage = "cpu_package",
        ProcessCpu = "process_cpu",
        GpuBoard = "gpu_board",
        GpuCores = "gpu_cores",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Battery {
    /// The battery's charge, in steps as coarse as the system reports them.
    pub percent: f64,
    pub plugged_in: bool,
}

impl Conditions {
    /// The processor's counter of joules, and what it covers.
    pub fn cpu_energy(&self) -> Option<(f64, EnergyScope)> {
        Some((self.energy_j?, self.energy_scope.clone().unwrap_or(EnergyScope::CpuPackage)))
    }

    /// The GPU's counter of joules, and what it covers.
    pub fn gpu_energy(&self) -> Option<(f64, EnergyScope)> {
        let gpu = self.gpu.as_ref()?;
        Some((gpu.energy_j?, gpu.energy_scope.clone().unwrap_or(EnergyScope::GpuBoard)))
    }

    /// The temperature of the processor or of the GPU, whichever is hotter.
    pub fn hottest_c(&self) -> Option<f64> {
        self.temperature_c
            .into_iter()
            .chain(self.gpu.as_ref().and_then(|gpu| gpu.temperature_c))
            .reduce(f64::max)
    }

    /// The thermal state as a number, from 0 for `nominal` to 3.
    pub fn thermal_level(&self) -> Option<usize> {
        ThermalState::KNOWN.iter().position(|state| Some(state) == self.thermal_state.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuConditions {
    /// The share of the driver's last sampling period in which the GPU was busy.
    pub utilization: Option<f64>,
    pub temperature_c: Option<f64>,
    /// Why the driver is holding the clocks down.
    pub throttle_reasons: Option<Vec<String>>,
    /// A counter of the GPU's energy. Only the difference between two readings has a meaning.
    pub energy_j: Option<f64>,
    /// What `energy_j` covers, if that is not `gpu_board`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_scope: Option<EnergyScope>,
}

/// The power source and mode at launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Power {
    pub on_battery: Option<bool>,
    pub low_power_mode: Option<bool>,
}

/// Which of the slower sensors a reading should include.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SensorRequest {
    pub probes: bool,
    /// If set, also measures how fast these threads can read memory.
    pub memory_readers: Option<MemoryReaders>,
    /// Whether to read the power source and the free memory too, and to wait until load can be read.
    #[serde(rename = "arrival")]
    pub is_first_reading: bool,
    pub gpu: bool,
    pub battery: bool,
    pub screen: bool,
    /// Whether to leave out Android's thermal state, which can be read only by starting a program.
    #[serde(rename = "brief")]
    pub is_brief: bool,
    /// The process whose energy to read, together with its descendants, where the system counts
    /// energy by process.
    pub engine_pid: Option<u32>,
    /// Processes whose load is not counted as other programs', besides the reader's own
    /// descendants.
    pub own_pids: Vec<u32>,
}

/// The threads of a case on the CPU, and the size of the weights that they read for each token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryReaders {
    pub threads: usize,
    pub cores: Option<String>,
    pub weight_bytes: u64,
    /// The GB/s at which the run that has just ended decoded.
    pub reached_gbps: Option<f64>,
}

/// The answer to a [`SensorRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SensorSnapshot {
    pub conditions: Conditions,
    pub probes: Option<Probes>,
    pub memory_limit_gbps: Option<f64>,
    pub power: Power,
    pub available_memory_bytes: Option<u64>,
}

/// A worker's use of memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub peak_memory_bytes: Option<u64>,
    pub peak_footprint_bytes: Option<u64>,
    pub gpu_memory_bytes: Option<u64>,
    /// The memory that is resident now and belongs to no file.
    pub private_memory_bytes: Option<u64>,
    /// The memory that is resident now and mapped from files, the program's own file included.
    pub mapped_memory_bytes: Option<u64>,
}

/// The answer to `sense`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemoryReading {
    pub device: Option<Device>,
    #[serde(flatten)]
    pub memory: Memory,
}
