//! The messages between harness and worker, one JSON object a line. See docs/worker-protocol.md.
//!
//! An older `bench` must always be able to play either side: add optional fields and
//! capabilities, and never change the meaning of what is here.

use crate::backend::{Description, Setup};
use crate::device::Memory;
use crate::results::{Device, Tool};
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const MAX_LINE_BYTES: u64 = 64_000_000;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub ids: Vec<u32>,
    pub count: usize,
    #[serde(default)]
    pub mask: Vec<u32>,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub load_ms: Option<f64>,
    #[serde(flatten)]
    pub description: Description,
}

/// The answer to `run` and `step`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Generated {
    #[serde(default)]
    pub ids: Vec<u32>,
    pub token_ms: Vec<f64>,
    /// How many tokens the engine took in, and how many of those it did not compute.
    pub prompt_tokens: Option<usize>,
    pub cached_tokens: Option<usize>,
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
