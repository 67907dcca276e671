//! Absolute limits, and how a case stands to them.

use super::{Case, MEMORY_RESOLUTION, Metric};
use crate::stats::Summary;
use serde::Serialize;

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

    /// One for each limit that is set.
    pub fn check(&self, case: &Case) -> Vec<LimitCheck> {
        let is_tail = self.statistic == Statistic::SlowTail;
        let timed = |summary: &Option<Summary>, tail: (&'static str, fn(&Summary) -> f64)| {
            let (statistic, pick) =
                if is_tail { tail } else { (" p50", (|summary: &Summary| summary.p50) as _) };
            let doubt = |summary: &Summary| {
                summary.median_interval.filter(|_| !is_tail).unwrap_or([summary.min, summary.max])
            };
            (statistic, summary.as_ref().map(|summary| (pick(summary), doubt(summary))))
        };
        let memory = case.memory_bytes().map(|bytes| bytes as f64);
        let memory = memory
            .map(|bytes| (bytes, [-1.0, 1.0].map(|sign| bytes * (1.0 + sign * MEMORY_RESOLUTION))));
        let all = [
            (
                Metric::Decode,
                "--min-tps",
                self.min_tps,
                timed(&case.decode_tps, (" p10", |rate| rate.p10)),
            ),
            (
                Metric::Ttft,
                "--max-ttft",
                self.max_ttft_ms,
                timed(&case.ttft_ms, (" p90", |time| time.p90)),
            ),
            (Metric::PeakMemory, "--max-memory", self.max_memory_bytes, ("", memory)),
        ];
        let checks = all.into_iter().filter_map(|(metric, flag, limit, (statistic, measured))| {
            let (limit, value) = (limit?, measured.map(|(value, _)| value));
            let headroom = value.map(|value| -metric.worsening(value / limit - 1.0));
            let is_close = measured.is_some_and(|(_, [low, high])| (low..=high).contains(&limit));
            let is_kept = headroom.is_some_and(|headroom| headroom >= 0.0);
            Some(LimitCheck { metric, statistic, flag, limit, value, headroom, is_kept, is_close })
        });
        checks.collect()
    }

    /// What was not measured cannot be shown to keep its limit.
    pub fn missed_by(&self, case: &Case) -> Vec<String> {
        let describe = |LimitCheck { metric, statistic, flag, limit, value, .. }| {
            let value = value.map_or("not measured".to_owned(), |value| metric.show(value));
            format!(
                "{}{statistic} is {value}, which misses {flag} {}",
                metric.title(),
                metric.show(limit)
            )
        };
        self.check(case).into_iter().filter(|check| !check.is_kept).map(describe).collect()
    }
}

/// How a case stands to one limit.
#[derive(Clone, Debug, Serialize)]
pub struct LimitCheck {
    pub metric: Metric,
    #[serde(skip)]
    statistic: &'static str,
    #[serde(skip)]
    flag: &'static str,
    pub limit: f64,
    pub value: Option<f64>,
    /// How far the value is on the right side, as a share of the limit. Below zero it is missed.
    pub headroom: Option<f64>,
    #[serde(rename = "kept")]
    pub is_kept: bool,
    /// Whether the limit lies within the value's interval.
    #[serde(rename = "close")]
    pub is_close: bool,
}
