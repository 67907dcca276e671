//! Where the time goes, operation by operation. It costs one branch while it is off.

use anyhow::Result;
use candle_core::Device;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Embed,
    Norm,
    Query,
    Key,
    Value,
    Attention,
    AttentionOutput,
    ConvInput,
    Conv,
    ConvOutput,
    DeltaInput,
    Delta,
    DeltaOutput,
    ScanInput,
    Scan,
    ScanOutput,
    LayerInput,
    Route,
    Gate,
    Up,
    Activation,
    Down,
    Output,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embedding",
            Self::Norm => "norms",
            Self::Query => "attn_q",
            Self::Key => "attn_k",
            Self::Value => "attn_v",
            Self::Attention => "attention",
            Self::AttentionOutput => "attn_output",
            Self::ConvInput => "conv_in",
            Self::Conv => "convolution",
            Self::ConvOutput => "conv_out",
            Self::DeltaInput => "delta_in",
            Self::Delta => "delta_rule",
            Self::DeltaOutput => "delta_out",
            Self::ScanInput => "ssm_in",
            Self::Scan => "ssm_scan",
            Self::ScanOutput => "ssm_out",
            Self::Route => "routing",
            Self::LayerInput => "layer_inputs",
            Self::Gate => "ffn_gate",
            Self::Up => "ffn_up",
            Self::Activation => "activation",
            Self::Down => "ffn_down",
            Self::Output => "output",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub time: Duration,
    /// The bytes of weights and cache that were read.
    pub bytes: u64,
}

/// How fast a GPU does each kind of product alone.
#[derive(Debug, Serialize)]
pub struct ProductRates {
    /// The bandwidth of a kernel that only reads, which is the limit for decoding.
    pub memory_gbps: f64,
    pub prefill_tokens: usize,
    pub products: Vec<ProductRate>,
}

#[derive(Debug, Serialize)]
pub struct ProductRate {
    pub tensor_type: &'static str,
    pub rows: usize,
    pub columns: usize,
    pub decode_gbps: f64,
    pub prefill_gflops: f64,
}

#[derive(Default)]
pub struct Profiler(Option<Recording>);

struct Recording {
    device: Device,
    lap_start: Instant,
    spent: BTreeMap<Step, Spent>,
}

impl Profiler {
    pub fn start(device: &Device) -> Self {
        Self(Some(Recording {
            device: device.clone(),
            lap_start: Instant::now(),
            spent: BTreeMap::new(),
        }))
    }

    /// Whether profiling is on. Fused steps then run one by one.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Waits for the device, and charges the time since the last lap to `step`.
    pub fn lap(&mut self, step: Step, bytes: usize) -> Result<()> {
        let Some(recording) = &mut self.0 else { return Ok(()) };
        recording.device.synchronize()?;
        let now = Instant::now();
        let spent = recording.spent.entry(step).or_default();
        spent.time += now - std::mem::replace(&mut recording.lap_start, now);
        spent.bytes += bytes as u64;
        Ok(())
    }

    pub fn finish(self) -> BTreeMap<Step, Spent> {
        self.0.map(|recording| recording.spent).unwrap_or_default()
    }
}
