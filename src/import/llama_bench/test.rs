//! One whole test: its work and its rates.

use super::row::Row;
use crate::results::MeanOnly;
use anyhow::{Context, Result, ensure};
use regex::Regex;
use std::sync::LazyLock;

/// The range of rates within which every statistic is finite.
const POSSIBLE_TPS: std::ops::Range<f64> = 1e-9..1e19;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Work {
    pub prompt_tokens: usize,
    pub output_tokens: usize,
    pub depth: usize,
}

pub struct Test {
    pub row: Row,
    pub work: Work,
    pub threads: Option<usize>,
    /// The layers on the GPU. A negative number means all layers.
    pub gpu_layers: Option<i64>,
    /// The rates in tokens a second: one for each sample, or else the mean alone.
    pub rates: Vec<f64>,
    pub mean_only: Option<MeanOnly>,
}

impl Work {
    /// Reads `pp512`, `tg 128`, `pp512+tg128`, `tg128 @ d1024`, and ik_llama.cpp's `tg128@pp1024`.
    fn of_label(label: &str) -> Option<Self> {
        static LABEL: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"^(?:pp(\d{1,9}))?\+?(?:tg(\d{1,9}))?(?:@(?:d|pp)(\d{1,9}))?$";
            Regex::new(pattern).expect("a fixed pattern")
        });
        let label: String = label.split_whitespace().collect();
        let found = LABEL.captures(&label)?;
        let count = |part| found.get(part).map_or(Some(0), |digits| digits.as_str().parse().ok());
        Some(Self { prompt_tokens: count(1)?, output_tokens: count(2)?, depth: count(3)? })
    }

    fn of(row: &Row) -> Result<Self> {
        // The label is preferred to the fields, since ik_llama.cpp gives a depth as `n_prompt`.
        match row.text("test").and_then(Self::of_label) {
            Some(work) => Ok(work),
            None if row.is_markdown => Err(row.wrong("test", "one such as pp512 or tg128")),
            None => Ok(Self {
                prompt_tokens: row.count("n_prompt")?.unwrap_or(0),
                output_tokens: row.count("n_gen")?.unwrap_or(0),
                depth: row.count("n_depth")?.unwrap_or(0),
            }),
        }
    }
}

impl Test {
    /// Checks and parses a row. An error is worded to follow "the test".
    pub fn of(row: Row) -> Result<Self> {
        let work = Work::of(&row)?;
        let tokens = (work.prompt_tokens + work.output_tokens) as f64;
        ensure!(tokens > 0.0, "lacks n_prompt and n_gen");
        let (rates, mean_only) = match row.samples_ns.as_ref().filter(|all| !all.is_empty()) {
            Some(samples_ns) => {
                ensure!(
                    samples_ns.iter().all(|ns| *ns >= 1.0),
                    "has samples_ns that are not times"
                );
                // In llama-bench every generated token takes a whole step, so N tokens span N gaps.
                (samples_ns.iter().map(|time_ns| 1e9 * tokens / time_ns).collect(), None)
            }
            None => {
                let sd_tps = row.number("stddev_ts").ok().flatten();
                (vec![mean_tps(&row, tokens)?], Some(MeanOnly { sd_tps }))
            }
        };
        ensure!(rates.iter().all(|tps: &f64| POSSIBLE_TPS.contains(tps)), "has no possible rate");
        let gpu_layers = row.number("n_gpu_layers")?.map(|layers| layers as i64);
        // ik_llama.cpp's table has two numbers here, which are then kept as an engine option.
        let threads = row.count("n_threads").ok().flatten();
        Ok(Self { row, work, threads, gpu_layers, rates, mean_only })
    }

    pub fn is_blended(&self) -> bool {
        self.work.prompt_tokens > 0 && self.work.output_tokens > 0
    }

    /// The work and the rounded mean rate, by which the same measurement is recognized in two
    /// formats.
    pub fn fingerprint(&self) -> Option<(Work, String)> {
        Some((self.work, format!("{:.2}", self.row.number("avg_ts").ok()??)))
    }

    /// When the test began. `None` if a spreadsheet has rewritten the time, which loses the time
    /// zone.
    pub fn started_at(&self) -> Option<String> {
        let time = self.row.text("test_time")?;
        humantime::parse_rfc3339(time).is_ok().then(|| time.to_owned())
    }
}

fn mean_tps(row: &Row, tokens: f64) -> Result<f64> {
    /// The plausible ratios of `avg_ts` to the rate that `avg_ns` gives. A lost decimal mark falls
    /// far outside this range.
    const AGREEING: std::ops::Range<f64> = 0.5..20.0;
    let mean_tps = row.number("avg_ts")?.context("lacks samples_ns and avg_ts")?;
    let mean_ns = row.number("avg_ns").ok().flatten();
    if mean_ns.is_some_and(|mean_ns| !AGREEING.contains(&(mean_tps * mean_ns / 1e9 / tokens))) {
        return Err(row.wrong("avg_ts", "the rate that its avg_ns gives"));
    }
    Ok(mean_tps)
}
