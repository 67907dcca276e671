//! Absolute limits, and whether a case meets them.

use super::{Accuracy, Case, MEMORY_RESOLUTION, Metric};
use crate::protocol::EngineKind;
use crate::stats::{p90_interval, sorted};
use anyhow::{Result, bail};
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
    /// The lowest accuracy, from 0 to 1.
    pub min_accuracy: Option<f64>,
    /// The longest time to the whole reply. It applies to the p90, whatever `statistic` is.
    pub max_reply_ms: Option<f64>,
    pub statistic: Statistic,
}

/// How a case compares with one limit.
#[derive(Clone, Debug, Serialize)]
pub struct LimitCheck {
    pub metric: Metric,
    #[serde(skip)]
    figure: String,
    pub limit: f64,
    pub value: Option<f64>,
    /// Whether the true value may be higher, since some of the memory was not counted.
    #[serde(rename = "lower_bound")]
    pub is_lower_bound: bool,
    /// By how much the value meets the limit, as a share of the limit. Negative if the limit is
    /// missed.
    pub headroom: Option<f64>,
    #[serde(rename = "kept")]
    pub is_met: bool,
    /// Whether the limit lies within the value's interval.
    #[serde(rename = "close")]
    pub is_close: bool,
}

/// The figure of a case that a limit applies to.
struct Measured {
    name: String,
    value: f64,
    /// The worst that the true value may be. It equals `value`, unless `value` is a lower bound.
    worst: f64,
    interval: [f64; 2],
}

fn flag(metric: Metric) -> &'static str {
    match metric {
        Metric::Decode | Metric::Prefill => "--min-tps",
        Metric::Ttft => "--max-ttft",
        Metric::ReplyTime => "--max-reply-time",
        Metric::Accuracy => "--min-accuracy",
        Metric::PeakMemory | Metric::GpuMemory => "--max-memory",
    }
}

/// Why `case` has no figure for `metric`, or will have none once it has run.
fn why_unmeasured(metric: Metric, case: &Case) -> Option<&'static str> {
    match metric {
        Metric::Decode if case.workload.output_tokens < 2 => {
            Some("a decode rate needs two tokens out or more")
        }
        Metric::Accuracy if case.workload.examples().is_none() => {
            Some("only --examples gives an accuracy")
        }
        Metric::Ttft | Metric::ReplyTime | Metric::PeakMemory if case.is_imported() => {
            Some("llama-bench does not measure it")
        }
        Metric::PeakMemory if case.backend.engine == EngineKind::Server => {
            Some("a server's memory is not measured")
        }
        _ if case.runs.is_empty() || !metric.samples(case).is_empty() => None,
        _ => Some("its runs did not give that figure"),
    }
}

impl Limits {
    fn each(&self) -> impl Iterator<Item = (Metric, f64)> {
        let all = [
            (Metric::Accuracy, self.min_accuracy),
            (Metric::ReplyTime, self.max_reply_ms),
            (Metric::Decode, self.min_tps),
            (Metric::Ttft, self.max_ttft_ms),
            (Metric::PeakMemory, self.max_memory_bytes),
        ];
        all.into_iter().filter_map(|(metric, limit)| Some((metric, limit?)))
    }

    pub fn are_set(&self) -> bool {
        self.each().next().is_some()
    }

    /// Fails if a limit applies to none of `cases`, which need not have run yet.
    pub fn check_apply<'a>(&self, cases: impl IntoIterator<Item = &'a Case> + Clone) -> Result<()> {
        for (metric, _) in self.each() {
            let reasons: Option<Vec<_>> =
                cases.clone().into_iter().map(|case| why_unmeasured(metric, case)).collect();
            if let Some([reason, ..]) = reasons.as_deref() {
                bail!("{} cannot be applied, since {reason}; leave it out", flag(metric));
            }
        }
        Ok(())
    }

    /// Checks `case` against each limit that is set.
    pub fn check(&self, case: &Case) -> Vec<LimitCheck> {
        let check = |(metric, limit): (Metric, f64)| {
            let measured = self.measured(metric, case);
            let measured = measured.as_ref();
            // Rounded, so that 57 of 100 meets a limit of 57%, which floating point cannot hold
            // exactly.
            let headroom =
                |value: f64| (1e12 * -metric.worsening(value / limit - 1.0)).round() / 1e12 + 0.0;
            LimitCheck {
                metric,
                figure: measured.map(|measured| measured.name.clone()).unwrap_or_default(),
                limit,
                value: measured.map(|measured| measured.value),
                is_lower_bound: measured.is_some_and(|measured| measured.worst != measured.value),
                headroom: measured.map(|measured| headroom(measured.value)),
                is_met: measured.is_some_and(|measured| headroom(measured.worst) >= 0.0),
                is_close: measured.is_some_and(|Measured { interval: [low, high], .. }| {
                    (*low..=*high).contains(&limit)
                }),
            }
        };
        self.each().map(check).collect()
    }

    /// Whether the case is shown to meet every limit.
    pub fn are_met_by(&self, case: &Case) -> bool {
        case.is_rankable() && self.check(case).iter().all(|check| check.is_met)
    }

    fn measured(&self, metric: Metric, case: &Case) -> Option<Measured> {
        if metric.is_memory() {
            let total = case.total_memory()?;
            let value = total.bytes as f64;
            return Some(Measured {
                name: if case.gpu_memory_bytes.is_some() {
                    "memory with the GPU's"
                } else {
                    metric.title()
                }
                .to_owned(),
                value,
                worst: total.most_bytes.map_or(f64::INFINITY, |bytes| bytes as f64),
                interval: [-1.0, 1.0].map(|sign| value * (1.0 + sign * MEMORY_RESOLUTION)),
            });
        }
        if metric == Metric::Accuracy {
            let Accuracy { rate, interval, .. } = *case.accuracy.as_ref()?;
            return Some(Measured {
                name: metric.title().to_owned(),
                value: rate,
                worst: rate,
                interval,
            });
        }
        let summary = metric.summary(case)?;
        let range = [summary.min, summary.max];
        let (statistic, value, interval) = match (self.statistic, metric.more_is_better()) {
            _ if metric == Metric::ReplyTime => {
                let times_ms = sorted(&case.samples(|run| run.reply_ms()));
                ("p90", summary.p90, p90_interval(&times_ms).unwrap_or(range))
            }
            (Statistic::SlowTail, true) => ("p10", summary.p10, range),
            (Statistic::SlowTail, false) => ("p90", summary.p90, range),
            (Statistic::Median, true) if case.sustained.is_some() => {
                ("once settled", metric.typical(case)?, range)
            }
            (Statistic::Median, _) => {
                ("p50", summary.p50, summary.median_interval.unwrap_or(range))
            }
        };
        Some(Measured {
            name: format!("{} {statistic}", metric.title()),
            value,
            worst: value,
            interval,
        })
    }

    /// A sentence for each limit that `case` has a figure for, and is not shown to meet.
    pub fn missed_by(&self, case: &Case) -> Vec<String> {
        let describe = |check: LimitCheck| {
            let LimitCheck { metric, figure, .. } = &check;
            let value = metric.show(check.value?);
            let limit = metric.show(check.limit);
            let flag = flag(*metric);
            Some(match check.headroom? >= 0.0 {
                true => format!(
                    "{figure} is at least {value}, and may be over {flag} {limit}, since not all of it could be counted"
                ),
                false => format!("{figure} is {value}, which misses {flag} {limit}"),
            })
        };
        self.check(case).into_iter().filter(|check| !check.is_met).filter_map(describe).collect()
    }

    /// A sentence for each limit that `case` has no figure for.
    pub fn unapplied_to(&self, case: &Case) -> Vec<String> {
        let describe = |(metric, _)| {
            let reason = why_unmeasured(metric, case)?;
            Some(format!(
                "{} cannot be applied, since {reason}; leave out the limit or this case",
                flag(metric)
            ))
        };
        self.each().filter_map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Sustained;
    use crate::testing::measured_case;

    #[test]
    fn memory_counts_the_gpus_and_a_lower_bound_does_not_pass() {
        let limits = Limits { max_memory_bytes: Some(1000.0), ..Limits::default() };
        for (device, engine, [resident, footprint, gpu], is_met) in [
            ("cpu", "builtin", [900, 0, 0], true),
            ("cuda", "builtin", [400, 0, 500], true),
            ("cuda", "builtin", [400, 0, 700], false),
            ("cuda", "llama.cpp", [400, 0, 0], false),
            ("metal", "builtin", [300, 900, 800], true),
            ("metal", "llama.cpp", [700, 400, 0], false),
            ("metal", "llama.cpp", [500, 400, 0], true),
            ("metal", "worker", [100, 0, 0], false),
        ] {
            let mut case = measured_case("m", device, &[50.0]);
            case.backend.engine = engine.into();
            [case.peak_memory_bytes, case.peak_footprint_bytes, case.gpu_memory_bytes] =
                [resident, footprint, gpu].map(|bytes| (bytes > 0).then_some(bytes));
            assert_eq!(limits.are_met_by(&case), is_met, "{engine}:{device} {resident}");
            assert_eq!(limits.missed_by(&case).is_empty(), is_met);
        }
    }

    #[test]
    fn a_sustained_case_is_held_to_the_rate_at_which_it_settled() {
        let mut case = measured_case("m", "cpu", &[50.0, 50.0, 20.0]);
        let limits = Limits { min_tps: Some(30.0), ..Limits::default() };
        assert!(limits.are_met_by(&case));
        case.sustained = Some(Sustained {
            duration_s: 9.0,
            peak_tps: 50.0,
            settled_tps: 20.0,
            throttled_at_s: Some(6.0),
        });
        assert!(!limits.are_met_by(&case));
    }
}
