//! Which program answers, and on which machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    pub version: String,
    pub revision: Option<String>,
    pub binary_sha256: Option<String>,
    #[serde(default)]
    pub debug_build: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    pub cpu: Option<String>,
    /// The vector instruction sets that matter to inference.
    pub cpu_features: Vec<String>,
    /// Logical cores.
    pub cores: Option<usize>,
    /// Physical performance cores that affinity and the cgroup quota allow: the default thread count.
    pub usable_cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub os: Option<String>,
    pub arch: Option<String>,
}
