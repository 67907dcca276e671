//! `bench compare`

use super::Exit;
use crate::compare::{Comparison, Criteria, Field, Outcome, stored};
use crate::report::comparison;
use crate::results;
use crate::support::terminal;
use anyhow::{Result, bail};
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

    /// Judge even though cases differ in these
    #[arg(long, value_enum, value_name = "FIELD", value_delimiter = ',', ignore_case = true)]
    across: Vec<Field>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    criteria: Criteria,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Markdown,
    Json,
}

/// How verdicts are printed.
#[derive(clap::Args)]
pub struct Output {
    /// What to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.json || self.format == Format::Json
    }

    pub fn conclude(&self, verdicts: &Comparison, criteria: &Criteria) -> Result<Exit> {
        let format = if self.is_json() { Format::Json } else { self.format };
        terminal::print(match format {
            Format::Text => comparison::text(verdicts),
            Format::Markdown => comparison::markdown(verdicts),
            Format::Json => results::to_json(verdicts)?,
        })?;
        let exit = match verdicts.outcome {
            Outcome::Regression => Exit::Regression,
            Outcome::CaseFailed => Exit::CaseFailed,
            Outcome::NotComparable => Exit::BadInput,
            Outcome::Inconclusive if criteria.strict => Exit::Inconclusive,
            Outcome::Inconclusive | Outcome::Pass => Exit::Fine,
        };
        if matches!(exit, Exit::BadInput | Exit::CaseFailed) {
            terminal::note(format!("error: {}", comparison::first_obstacle(verdicts)));
        }
        Ok(exit)
    }
}

pub fn execute(options: &Options) -> Result<Exit> {
    let files = options.files.iter().map(|path| results::read(path)).collect::<Result<Vec<_>>>()?;
    let Some((new, bases)) = files.split_last() else {
        bail!("give a baseline file and a new one")
    };
    options.output.conclude(
        &stored::compare(bases, new, &options.across, &options.criteria),
        &options.criteria,
    )
}
