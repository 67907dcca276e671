//! What counts as too slow or too large.

use super::Metric;
use crate::results::Case;

const DEFAULT_THRESHOLD: f64 = 0.05;

/// How verdicts are reached. A threshold is the worsening that counts as a regression, as a share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Criteria {
    /// The threshold of each metric that has none of its own.
    pub threshold: Option<f64>,
    pub ttft_threshold: Option<f64>,
    pub decode_threshold: Option<f64>,
    pub memory_threshold: Option<f64>,
    pub limits: Limits,
    pub fail_on_output_change: bool,
    /// Whether an inconclusive verdict fails.
    pub strict: bool,
}

impl Criteria {
    pub fn threshold(&self, metric: Metric) -> f64 {
        let own = match metric {
            Metric::Ttft | Metric::Prefill => self.ttft_threshold,
            Metric::Decode => self.decode_threshold,
            Metric::PeakMemory | Metric::GpuMemory => self.memory_threshold,
        };
        own.or(self.threshold).unwrap_or(DEFAULT_THRESHOLD)
    }
}

/// Which figure of a case's runs a limit applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Statistic {
    #[default]
    Median,
    /// p10 of the decode rate, and p90 of TTFT.
    SlowTail,
}

/// Absolute limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub min_tps: Option<f64>,
    pub max_ttft_ms: Option<f64>,
    pub max_memory_bytes: Option<f64>,
    pub statistic: Statistic,
}

impl Limits {
    pub fn are_set(&self) -> bool {
        self.min_tps.or(self.max_ttft_ms).or(self.max_memory_bytes).is_some()
    }

    /// What was not measured cannot be shown to keep its limit.
    pub fn missed_by(&self, case: &Case) -> Vec<String> {
        let tail = self.statistic == Statistic::SlowTail;
        let rate = case.decode_tps.as_ref().map(|rate| if tail { rate.p10 } else { rate.p50 });
        let time = case.ttft_ms.as_ref().map(|time| if tail { time.p90 } else { time.p50 });
        let checks = [
            (Metric::Decode, if tail { " p10" } else { " p50" }, rate, "--min-tps", self.min_tps),
            (
                Metric::Ttft,
                if tail { " p90" } else { " p50" },
                time,
                "--max-ttft",
                self.max_ttft_ms,
            ),
            (
                Metric::PeakMemory,
                "",
                case.memory_bytes().map(|bytes| bytes as f64),
                "--max-memory",
                self.max_memory_bytes,
            ),
        ];
        let missed = checks.into_iter().filter_map(|(metric, statistic, value, flag, limit)| {
            let limit = limit?;
            let is_kept = value.is_some_and(|value| {
                if metric.more_is_better() { value >= limit } else { value <= limit }
            });
            let value = value.map_or("not measured".to_owned(), |value| metric.show(value));
            (!is_kept).then(|| {
                format!(
                    "{}{statistic} is {value}, which misses {flag} {}",
                    metric.title(),
                    metric.show(limit)
                )
            })
        });
        missed.collect()
    }
}
