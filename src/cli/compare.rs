//! `bench compare`

use super::Exit;
use super::verdict_flags::{CriteriaFlags, VerdictOutput};
use anyhow::{Result, bail};
use ondevice_bench::compare::stored;
use ondevice_bench::results;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench compare base.json new.json --threshold 5%
  bench compare monday.json tuesday.json new.json --format markdown
  bench compare base.json new.json --across threads --min-tps 30";

/// Judge stored results against a baseline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// One or more baseline files, then the new one
    #[arg(value_name = "FILE", required = true, num_args = 2..)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    output: VerdictOutput,

    #[command(flatten)]
    criteria: CriteriaFlags,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let files = options.files.iter().map(|path| results::read(path)).collect::<Result<Vec<_>>>()?;
    let Some((new, bases)) = files.split_last() else {
        bail!("give a baseline file and a new one")
    };
    let criteria = options.criteria.criteria();
    options
        .output
        .conclude(&stored::compare(bases, new, &options.criteria.across, &criteria), &criteria)
}
