//! The build of `bench` that answers, and the machine that it runs on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A build of `bench`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    pub version: String,
    pub revision: Option<String>,
    pub binary_sha256: Option<String>,
    #[serde(default)]
    pub debug_build: bool,
}

/// The machine that was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    /// The product name of a phone or a tablet. Left out for other devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// An Android device's system on a chip, where `cpu` names only a kind of core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chip: Option<String>,
    pub cpu: Option<String>,
    /// The vector instruction sets that matter to inference.
    pub cpu_features: Vec<String>,
    /// The number of logical cores.
    pub cores: Option<usize>,
    /// Physical performance cores that affinity and the cgroup quota allow: the default thread count.
    pub usable_cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub os: Option<String>,
    pub arch: Option<String>,
    /// The processor's own architecture, where Windows emulates `arch` on it. Left out otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_arch: Option<String>,
}

impl Tool {
    /// Whether both builds come from the same source, perhaps for different systems.
    pub fn has_source_of(&self, other: &Self) -> bool {
        (&self.version, &self.revision) == (&other.version, &other.revision)
    }
}

impl Device {
    /// The device's everyday name: a phone's model, or a computer's processor.
    pub fn name(&self) -> Option<String> {
        self.model.clone().or(self.cpu.clone())
    }
}
