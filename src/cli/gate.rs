//! `bench gate`

use super::history_flags::HistoryFlags;
use super::study_flags::{BaselineSettings, ForGate, StudyFlags, SuiteFlags};
use super::verdict_flags::{CriteriaFlags, VerdictOutput};
use super::{Exit, forecast};
use anyhow::{Result, bail, ensure};
use ondevice_bench::commands;
use ondevice_bench::commands::gate::{Baseline, GateOptions};
use ondevice_bench::study::{Group, Suite};
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::units::parse_duration;
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  bench gate --baseline old/bench --threshold 5% --prompt short
  bench gate --backend llama.cpp:cpu --baseline-llama-cpp old/build
  bench gate --baseline-threads 4 --threads 2 --prompt short
  bench gate --baseline-model old.gguf --model new.gguf --format markdown

Here --runs is the fewest pairs, and --warmup (default 1) applies to each new worker.";

/// Measure a baseline and this build in turns, until it is clear whether one is slower
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// An older bench, any program that answers `PROGRAM worker`, or results from `bench run --keep-binary`
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,

    /// The model for the baseline's side, as --model takes it
    #[arg(long, value_name = "MODEL")]
    baseline_model: Option<String>,

    /// The llama.cpp for the baseline's side, as --llama-cpp takes it
    #[arg(long, value_name = "DIR")]
    baseline_llama_cpp: Option<PathBuf>,

    /// The llama-server for the baseline's side
    #[arg(long, value_name = "PROGRAM")]
    baseline_llama_server: Option<PathBuf>,

    /// The Python environment for the baseline's side
    #[arg(long, value_name = "PROGRAM")]
    baseline_python: Option<PathBuf>,

    /// Stop adding pairs to a case after this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    max_time: Duration,

    /// Tokens that one side decodes before the other's turn; 0 is the whole reply
    #[arg(long, value_name = "N", default_value_t = 4)]
    turn_tokens: usize,

    /// Also save the new side's runs, as a result file
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    #[arg(hide = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    suite: SuiteFlags,

    #[command(flatten)]
    output: VerdictOutput,

    #[command(flatten)]
    criteria: CriteriaFlags,

    #[command(flatten)]
    study: StudyFlags<ForGate>,

    #[command(flatten)]
    baseline_settings: BaselineSettings,

    #[command(flatten)]
    history: HistoryFlags,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    ensure!(
        options.files.is_empty(),
        "gate measures two programs live; to judge stored results, run `bench compare BASE.json NEW.json`, and to name a model, write --model NAME"
    );
    let study =
        options.study.study_over(options.suite.suite.as_deref().map(open_suite).transpose()?)?;
    let study = options.history.add_to(study)?;
    let baseline = Baseline {
        program: options.baseline.clone(),
        settings: options.baseline_settings.0.clone(),
        model: options.baseline_model.clone(),
        llama_cpp: options.baseline_llama_cpp.clone(),
        llama_server: options.baseline_llama_server.clone(),
        python: options.baseline_python.clone(),
    };
    if options.suite.dry_run {
        return forecast::list(
            &commands::gate::forecast(&study, &baseline, monitor)?,
            options.output.is_json(),
        );
    }
    let gate = GateOptions {
        baseline,
        criteria: options.criteria.criteria(),
        max_time: options.max_time,
        turn_tokens: options.turn_tokens,
        out: options.out.clone(),
    };
    let exit = options.output.conclude(&commands::gate::gate(&study, &gate, monitor)?)?;
    Ok(if monitor.is_cancelled() { Exit::Interrupted } else { exit })
}

fn open_suite(name: &str) -> Result<Suite> {
    let mut suite = Suite::open(name)?;
    if let Some(given) = suite.options.iter().find(|given| given.option.group == Group::RunOnly) {
        bail!(
            "cannot use the suite {name}: gate takes no --{}; give it a suite without that",
            given.option.name
        );
    }
    // A gate takes one case after another anyway.
    suite.options.retain(|given| given.option.name != "order");
    Ok(suite)
}
