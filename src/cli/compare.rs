//! `bench compare`

use super::verdict_flags::{CriteriaFlags, VerdictOutput};
use super::{Exit, terminal};
use anyhow::Result;
use ondevice_bench::commands;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench compare base.json new.json --threshold 5%
  bench compare monday.json tuesday.json new.json --format markdown
  bench compare new.json --min-tps 1 --max-memory 1GB
  bench compare base.json new.json --across threads --min-tps 30";

/// Judge stored results against a baseline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The baselines, then the new results. A file alone is checked against the limits, and a folder alone has its newest file judged against the rest
    #[arg(value_name = "FILE|DIR", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    output: VerdictOutput,

    #[command(flatten)]
    criteria: CriteriaFlags,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let criteria = options.criteria.criteria();
    options.output.conclude(&commands::compare::compare(&options.files, &criteria, terminal::warn)?)
}
