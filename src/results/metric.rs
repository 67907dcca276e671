//! The metrics by which cases are judged and ranked.

use super::{Case, Run};
use crate::stats::Summary;
use crate::support::units;
use crate::workload::Kind;
use serde::Serialize;

/// A memory peak is a single figure with no spread. It repeats to within about this share.
pub const MEMORY_RESOLUTION: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Metric {
    #[serde(rename = "ttft_ms")]
    Ttft,
    #[serde(rename = "decode_tps")]
    Decode,
    #[serde(rename = "peak_memory_bytes")]
    PeakMemory,
    #[serde(rename = "gpu_memory_bytes")]
    GpuMemory,
    /// Stands in for TTFT in results from tools that do not measure that.
    #[serde(rename = "prefill_tps")]
    Prefill,
    /// The time to the whole reply.
    #[serde(rename = "reply_ms")]
    ReplyTime,
    /// The share of examples that were answered right.
    #[serde(rename = "accuracy")]
    Accuracy,
}

impl Metric {
    pub const JUDGED: [Self; 4] = [Self::Ttft, Self::Decode, Self::PeakMemory, Self::GpuMemory];

    pub fn title(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT ms",
            Self::Decode => "decode tok/s",
            Self::PeakMemory => "peak memory",
            Self::GpuMemory => "GPU memory",
            Self::Prefill => "prefill tok/s",
            Self::ReplyTime => "reply ms",
            Self::Accuracy => "accuracy",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Decode | Self::Prefill | Self::Accuracy)
    }

    /// `change` with its sign set so that a positive value is worse.
    pub fn worsening(self, change: f64) -> f64 {
        if self.more_is_better() { -change } else { change }
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::PeakMemory | Self::GpuMemory)
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::PeakMemory | Self::GpuMemory => units::bytes(value as u64),
            Self::Accuracy => units::percent(value),
            _ => units::figure(value),
        }
    }

    /// The value with its unit, for a sentence.
    pub fn quantity(self, value: f64) -> String {
        let unit = match self {
            Self::Ttft | Self::ReplyTime => " ms",
            Self::Decode | Self::Prefill => " tok/s",
            Self::PeakMemory | Self::GpuMemory => "",
            Self::Accuracy => " right",
        };
        self.show(value) + unit
    }

    /// The figure of one run that stands for this metric in a workload of `kind`.
    pub fn of_run(self, kind: Kind, run: &Run) -> Option<f64> {
        let (ttft_ms, decode_tps) = match kind {
            Kind::Fixed | Kind::Cold | Kind::Sustained { .. } => (run.ttft_ms, run.decode_tps),
            Kind::Visible | Kind::Examples | Kind::FreshPrompts => {
                (run.reply.as_ref()?.first_text_ms, run.reply.as_ref()?.visible_tps)
            }
        };
        match self {
            Self::Ttft => ttft_ms,
            Self::Decode => decode_tps,
            Self::Prefill => run.prefill_tps,
            Self::ReplyTime => run.reply_ms(),
            Self::PeakMemory | Self::GpuMemory | Self::Accuracy => None,
        }
    }

    /// The statistics of this metric over the runs of `case`. `None` for memory and accuracy.
    pub fn summary(self, case: &Case) -> Option<Summary> {
        Summary::of(&case.samples(|run| self.of_run(case.workload.kind, run)))
    }

    /// The one figure by which cases are ranked: the median, or the rate at which a sustained run
    /// settled.
    pub fn typical(self, case: &Case) -> Option<f64> {
        match (self, &case.sustained) {
            (Self::PeakMemory | Self::GpuMemory | Self::Accuracy, _) => {
                self.samples(case).first().copied()
            }
            (Self::Decode, Some(sustained)) => Some(sustained.settled_tps),
            _ => self.summary(case).map(|summary| summary.p50),
        }
    }

    /// How many times better than the figure in `case` the engine's true figure may be.
    pub fn bias_factor(self, case: &Case) -> f64 {
        let bias = case.backend.bias.unwrap_or_default();
        match self {
            Self::Decode => bias.decode_factor(),
            Self::Ttft | Self::Prefill => bias.ttft_factor(),
            Self::ReplyTime => bias.ttft_factor().max(bias.decode_factor()),
            Self::PeakMemory | Self::GpuMemory | Self::Accuracy => 1.0,
        }
    }

    /// A value for each round, or for each example. Memory and accuracy have a single value.
    pub fn samples(self, case: &Case) -> Vec<f64> {
        self.samples_among(case, &[])
    }

    /// Like [`Self::samples`], but memory is read only from the counters that `others` have too.
    pub fn samples_among(self, case: &Case, others: &[&Case]) -> Vec<f64> {
        let mut samples = match self {
            Self::Accuracy => return case.accuracy.iter().map(|accuracy| accuracy.rate).collect(),
            Self::Ttft | Self::Decode | Self::Prefill | Self::ReplyTime => {
                case.round_samples(|run| self.of_run(case.workload.kind, run))
            }
            Self::GpuMemory => case.gpu_memory_bytes.iter().map(|bytes| *bytes as f64).collect(),
            Self::PeakMemory => {
                case.memory_bytes_among(others).iter().map(|bytes| *bytes as f64).collect()
            }
        };
        samples.retain(|value| *value > 0.0);
        samples
    }
}
