//! `bench compare`

use super::Exit;
use super::verdict_flags::{CriteriaFlags, VerdictOutput};
use anyhow::{Result, bail, ensure};
use ondevice_bench::judge::{Comparison, stored};
use ondevice_bench::results;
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
    /// One or more baseline files, then the new one. One file alone is checked against the limits
    #[arg(value_name = "FILE", required = true)]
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
    if bases.is_empty() {
        ensure!(
            criteria.limits.are_set(),
            "one file can only be checked against limits; give a baseline before it, or --min-tps, --max-ttft or --max-memory"
        );
        return options.output.conclude(&Comparison::of_budget(&new.results, &criteria));
    }
    options.output.conclude(&stored::compare(bases, new, &criteria))
}
