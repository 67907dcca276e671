//! The options that commands share. Each setting is declared here, once.

use crate::results::Order;
use crate::support::units::parse_duration;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use std::{path::PathBuf, time::Duration};

pub const MAX_TOKENS: usize = 1 << 20;
const MAX_RUNS: u64 = 100_000;

fn count(range: std::ops::RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

#[derive(Args, Clone, Debug)]
pub struct CatalogOptions {
    /// Use random weights in each model's exact shapes and tensor types, with no download
    #[arg(long)]
    pub synthetic: bool,

    /// Add the families of this TOML file to the catalog
    #[arg(long, value_name = "FILE")]
    pub catalog: Vec<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Cases (lists take commas or repeat, and form a matrix)")]
pub struct MatrixOptions {
    /// A name from `bench models`, a GGUF file, or hf:owner/repo/file.gguf [default: smollm2-135m-4bit]
    #[arg(long, short)]
    pub model: Vec<String>,

    /// [engine:]device, such as cpu, metal, cuda or candle-transformers:cpu [default: metal on a Mac, else cpu]
    #[arg(long, short)]
    pub backend: Vec<String>,

    /// short, medium, long, sweep, P:N (tokens in and out), or a text file
    #[arg(long, short)]
    pub prompt: Vec<String>,

    /// Counts or ranges, such as 1,2,4 or 1-6 [default: the usable performance cores]
    #[arg(long, short)]
    pub threads: Vec<String>,

    /// The built-in engine's code path: auto, portable, or an instruction set [default: auto]
    #[arg(long)]
    pub kernels: Vec<String>,

    /// Tokens to generate, for a prompt that is named or in a file [default: 128 for a file]
    #[arg(long, value_name = "N", value_parser = count(1..=MAX_TOKENS as u64))]
    pub output_tokens: Option<usize>,

    /// Leave out the chat template
    #[arg(long)]
    pub raw: bool,

    /// Positions to allocate [default: the larger of 2048 and P + N]
    #[arg(long, value_name = "TOKENS", value_parser = count(2..=MAX_TOKENS as u64))]
    pub context: Option<usize>,

    #[command(flatten)]
    pub catalog: CatalogOptions,

    /// Start this command as the worker, to measure an engine of your own
    #[arg(long, value_name = "COMMAND")]
    pub worker: Option<String>,

    /// Fail a case whose load or run takes longer than this
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Protocol")]
pub struct ProtocolOptions {
    /// Measured runs of each case [default: 10]
    #[arg(long, value_name = "N", value_parser = count(1..=MAX_RUNS))]
    pub runs: Option<usize>,

    /// Discarded runs before those [default: 2]
    #[arg(long, value_name = "N", value_parser = count(0..=MAX_RUNS))]
    pub warmup: Option<usize>,

    /// Pause between runs, such as 15s
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    pub cooldown: Duration,

    /// How cases share the machine
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub order: Order,

    /// Default to the short prompt, 1 warm-up and 3 runs
    #[arg(long)]
    pub quick: bool,
}

impl ProtocolOptions {
    pub fn runs(&self) -> usize {
        self.runs.unwrap_or(if self.quick { 3 } else { 10 })
    }

    pub fn warmup(&self) -> usize {
        self.warmup.unwrap_or(if self.quick { 1 } else { 2 })
    }

    pub fn default_prompts(&self) -> &'static str {
        if self.quick { "short" } else { "short,medium,long" }
    }
}
