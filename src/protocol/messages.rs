//! The requests, one JSON object a line, and the answers that need no model.

use super::{
    Capability, FillCacheRequest, LoadRequest, RunRequest, ScoreRequest, SensorRequest, Tool,
    TuneRequest,
};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, Read};

pub const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 64_000_000;

/// The lines of `pipe`. A line over the size limit comes in pieces, none of which is valid JSON.
pub fn lines(mut pipe: impl BufRead) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        (pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0).then_some(line)
    })
}

/// A request from the harness to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum Request {
    Hello {
        protocol: u32,
        /// Set while the launch is timed. The answer then leaves out `tool`, which takes time to
        /// find.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        brief: bool,
    },
    /// Finds the fastest variants of the built-in engine's kernels, in a worker that loads nothing.
    Tune(TuneRequest),
    Load(LoadRequest),
    /// Fills the KV cache for the next run, off the clock.
    #[serde(rename = "hold")]
    FillCache(FillCacheRequest),
    Run(RunRequest),
    /// Continues the last run by `count` tokens.
    Step {
        count: usize,
    },
    Score(ScoreRequest),
    /// Reads the worker's memory peak.
    #[serde(rename = "sense")]
    ReadMemory {
        /// Whether to start a new memory peak after reading the old one.
        #[serde(default)]
        reset_peak: bool,
    },
    /// Like `run`, but timing each operation.
    Profile(RunRequest),
    /// Reads the sensors of the worker's machine.
    #[serde(rename = "survey")]
    ReadSensors(SensorRequest),
    /// Asks for a file in the worker's cache, or sends a part of it.
    Store(StoreRequest),
    /// Drops a model's files from the page cache of the worker's machine.
    Evict {
        model: std::path::PathBuf,
    },
}

/// The answer to `evict`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evicted {
    /// The share of the files that is still in memory, from 0 to 1. Null if that cannot be checked.
    pub cached_share: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreRequest {
    /// A folder that the files of one model share.
    pub folder: String,
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
    #[serde(default)]
    pub offset: u64,
    /// A part of the file, in Base64. A request without `data` only asks whether the file is there.
    pub data: Option<String>,
}

/// The answer to `store`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stored {
    /// The file's path on the worker's machine. Null until the file is whole and its hash is right.
    pub path: Option<std::path::PathBuf>,
    /// How many bytes an earlier transfer left there. A new transfer may start from that offset.
    #[serde(default)]
    pub received_bytes: u64,
}

/// The answer to `hello`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// The optional requests that the worker answers.
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    pub tool: Option<Tool>,
    /// The worker's process id on its own machine.
    pub pid: Option<u32>,
}

/// The answer to any request that failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}
