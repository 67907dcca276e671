//! The messages between harness and worker, one JSON object a line. See docs/worker-protocol.md.
//!
//! An older `bench` must always be able to play either side: add optional fields and
//! capabilities, and never change the meaning of what is here.

use crate::backend::{Description, RunRequest, Setup};
use crate::device::{Memory, SurveyRequest};
use crate::results::{Device, Tool};
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, Read};

pub const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 64_000_000;

/// A line over the limit comes in pieces, none of which is JSON.
pub fn lines(mut pipe: impl BufRead) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        (pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0).then_some(line)
    })
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    Hello {
        protocol: u32,
    },
    Load(Setup),
    Run(RunRequest),
    /// Continues the last run by `count` tokens.
    Step {
        count: usize,
    },
    Score(ScoreRequest),
    Sense {
        /// Starts a new memory peak, after reading the old one.
        #[serde(default)]
        reset_peak: bool,
    },
    /// Like `run`, but timing each operation.
    Profile(RunRequest),
    /// The state of the worker's machine.
    Survey(SurveyRequest),
    /// Asks for a file in the worker's cache, or sends a part of it.
    Store(StoreRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreRequest {
    /// The files of one model share it.
    pub folder: String,
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
    #[serde(default)]
    pub offset: u64,
    /// Base64. Without it, this only asks whether the file is there.
    pub data: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    /// Null until the file is whole and its hash is right.
    pub path: Option<std::path::PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScoreRequest {
    pub ids: Vec<u32>,
    /// Logits are wanted after each of the last `rows` ids.
    pub rows: usize,
    /// Appends to the tokens already fed, instead of starting from empty state.
    #[serde(default)]
    pub append: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// The optional requests that the worker answers.
    #[serde(default)]
    pub capabilities: Vec<String>,
    pub tool: Option<Tool>,
    /// On the worker's own machine.
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub load_ms: Option<f64>,
    /// In place of those in `hello`, where they depend on the engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<String>>,
    #[serde(flatten)]
    pub description: Description,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scored {
    /// One string a row: little-endian f32 values in Base64.
    pub logits: Vec<String>,
}

impl Scored {
    pub fn encode_row(logits: &[f32]) -> String {
        BASE64_STANDARD
            .encode(logits.iter().flat_map(|logit| logit.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn decode_row(row: &str) -> Result<Vec<f32>> {
        let bytes = BASE64_STANDARD.decode(row)?;
        let (values, rest) = bytes.as_chunks();
        ensure!(
            rest.is_empty() && !values.is_empty(),
            "the worker's logits are not whole f32 values"
        );
        Ok(values.iter().map(|value| f32::from_le_bytes(*value)).collect())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sensed {
    pub device: Option<Device>,
    #[serde(flatten)]
    pub memory: Memory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}
