//! The options that commands share. Each setting is declared here, once.

use crate::measure::Cooldown;
use crate::results::{Between, Order};
use crate::support::units::parse_duration;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use std::path::PathBuf;
use std::time::Duration;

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

    /// [engine:]device, such as cpu, metal, cuda, llama.cpp:cpu, mlx:metal, onnx:cpu, litert:gpu or server [default: metal on a Mac, else cpu]
    #[arg(long, short)]
    pub backend: Vec<String>,

    /// short, medium, long, sweep, chat, P:N (tokens in and out), or a text file
    #[arg(long, short)]
    pub prompt: Vec<String>,

    /// Counts or ranges, such as 1,2,4 or 1-6 [default: the usable performance cores]
    #[arg(long, short)]
    pub threads: Vec<String>,

    /// Tokens to generate, for a prompt that is named or in a file [default: 128 for a file]
    #[arg(long, value_name = "N", value_parser = count(1..=MAX_TOKENS as u64))]
    pub output_tokens: Option<usize>,

    /// Leave out the chat template
    #[arg(long)]
    pub raw: bool,

    /// Positions to allocate [default: the larger of 2048 and P + N]
    #[arg(long, value_name = "TOKENS", value_parser = count(2..=MAX_TOKENS as u64))]
    pub context: Option<usize>,

    /// Let replies end by themselves, and time them as a person sees them
    #[arg(long)]
    pub visible: bool,

    #[command(flatten)]
    pub catalog: CatalogOptions,

    #[command(flatten)]
    pub engine: EngineOptions,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Engines")]
pub struct EngineOptions {
    /// The built-in engine's code path: auto, portable, or an instruction set [default: auto]
    #[arg(long)]
    pub kernels: Vec<String>,

    /// Keep only the first four tokens and the latest, N in all (built-in engine and mlx)
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = count(crate::engine::SINKS as u64 + 1..=MAX_TOKENS as u64))]
    pub kv_window: Vec<usize>,

    /// Layers on the GPU (llama.cpp) [default: all]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = count(1..=9999))]
    pub gpu_layers: Vec<usize>,

    /// The cache's type (llama.cpp) [default: f16]
    #[arg(long, value_name = "TYPE", value_delimiter = ',', ignore_case = true,
        value_parser = ["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"])]
    pub kv_type: Vec<String>,

    /// The activations' type (litert)
    #[arg(long, value_name = "TYPE", value_delimiter = ',', ignore_case = true, value_parser = ["f32", "f16"])]
    pub activations: Vec<String>,

    /// The llama-server to start [default: the one on PATH]
    #[arg(long, value_name = "PROGRAM")]
    pub llama_server: Option<PathBuf>,

    /// Your own Python for mlx, onnx and litert, in place of what `bench setup` installs
    #[arg(long, value_name = "PROGRAM")]
    pub python: Option<PathBuf>,

    /// A running OpenAI-compatible server, for --backend server; any key goes in BENCH_API_KEY
    #[arg(long)]
    pub url: Option<String>,

    /// Start this command as the worker, to measure an engine of your own
    #[arg(long, value_name = "COMMAND")]
    pub worker: Option<String>,

    /// Measure on another device, through a command such as "ssh pi" or "adb shell"
    #[arg(long, value_name = "COMMAND", conflicts_with = "worker")]
    pub via: Option<String>,

    /// Where bench is on that device [default: bench, or /data/local/tmp/bench with adb]
    #[arg(long, value_name = "PATH", requires = "via")]
    pub via_program: Option<String>,

    /// Do not check a GPU's logits against the CPU's before timing
    #[arg(long)]
    pub no_verify: bool,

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

    /// A pause such as 15s, or auto to wait until the device has cooled
    #[arg(long, value_name = "TIME|auto", value_parser = parse_cooldown)]
    pub cooldown: Option<Cooldown>,

    /// Where the cooldown goes [default: run]
    #[arg(long, value_enum, value_name = "WHAT", ignore_case = true, requires = "cooldown")]
    pub cooldown_between: Option<Between>,

    /// The longest wait for the device to cool
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    pub cooldown_limit: Duration,

    /// Refuse to start on battery, in low-power mode, when hot, or beside other load
    #[arg(long)]
    pub require_quiet: bool,

    /// How cases share the machine
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub order: Order,

    /// Load a model even if it seems not to fit in the free memory
    #[arg(long)]
    pub ignore_memory: bool,

    /// Default to the short prompt, 1 warm-up and 3 runs
    #[arg(long)]
    pub quick: bool,
}

fn parse_cooldown(text: &str) -> Result<Cooldown, String> {
    if text.eq_ignore_ascii_case("auto") {
        Ok(Cooldown::Auto)
    } else {
        parse_duration(text).map(Cooldown::Fixed)
    }
}

impl ProtocolOptions {
    pub fn runs(&self) -> usize {
        self.runs.unwrap_or(if self.quick { 3 } else { 10 })
    }

    pub fn warmup(&self) -> usize {
        self.warmup.unwrap_or(if self.quick { 1 } else { 2 })
    }

    pub fn memory_limit_bytes(&self, free_bytes: Option<u64>) -> Option<u64> {
        free_bytes.filter(|_| !self.ignore_memory)
    }

    pub fn default_prompts(&self) -> &'static str {
        if self.quick { "short" } else { "short,medium,long" }
    }
}
