//! What counts as too slow or too large.

use super::Metric;
use crate::results::Case;
use crate::support::units;

const DEFAULT_THRESHOLD: f64 = 0.05;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Verdicts")]
pub struct Criteria {
    /// The worsening that counts as a regression [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    threshold: Option<f64>,

    /// The same, for TTFT alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    ttft_threshold: Option<f64>,

    /// The same, for the decode rate alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    decode_threshold: Option<f64>,

    /// The same, for peak memory alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    memory_threshold: Option<f64>,

    #[command(flatten)]
    pub limits: Limits,

    /// Fail if the generated tokens differ
    #[arg(long)]
    pub fail_on_output_change: bool,

    /// Exit with 4, and not 0, if anything is inconclusive
    #[arg(long)]
    pub strict: bool,
}

impl Criteria {
    pub fn threshold(&self, metric: Metric) -> f64 {
        let own = match metric {
            Metric::Ttft | Metric::Prefill => self.ttft_threshold,
            Metric::Decode => self.decode_threshold,
            Metric::PeakMemory => self.memory_threshold,
        };
        own.or(self.threshold).unwrap_or(DEFAULT_THRESHOLD)
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
enum Statistic {
    #[default]
    P50,
    /// p10 of the decode rate, p90 of TTFT
    Tail,
}

/// Absolute limits.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Limits {
    /// The lowest decode rate that will do, in tokens a second
    #[arg(long, value_name = "RATE", value_parser = units::parse_positive)]
    min_tps: Option<f64>,

    /// The longest TTFT that will do, such as 300ms or 2s; a bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = units::parse_milliseconds)]
    max_ttft: Option<f64>,

    /// The most peak memory that will do, such as 800MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_bytes)]
    max_memory: Option<f64>,

    /// Which statistic those limits apply to
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    limits_on: Statistic,
}

impl Limits {
    pub fn are_set(&self) -> bool {
        self.min_tps.or(self.max_ttft).or(self.max_memory).is_some()
    }

    /// What was not measured cannot be shown to keep its limit.
    pub fn missed_by(&self, case: &Case) -> Vec<String> {
        let tail = self.limits_on == Statistic::Tail;
        let rate = case.decode_tps.as_ref().map(|rate| if tail { rate.p10 } else { rate.p50 });
        let time = case.ttft_ms.as_ref().map(|time| if tail { time.p90 } else { time.p50 });
        let checks = [
            (Metric::Decode, if tail { " p10" } else { " p50" }, rate, "--min-tps", self.min_tps),
            (Metric::Ttft, if tail { " p90" } else { " p50" }, time, "--max-ttft", self.max_ttft),
            (
                Metric::PeakMemory,
                "",
                case.memory_bytes().map(|bytes| bytes as f64),
                "--max-memory",
                self.max_memory,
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
