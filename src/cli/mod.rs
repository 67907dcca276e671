//! The commands, one file each.

mod compare;
mod gate;
mod import;
mod models;
mod profile;
mod progress;
mod pull;
mod run;

use crate::results;
use crate::support::terminal;
use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Fine = 0,
    Regression = 1,
    BadInput = 2,
    CaseFailed = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

/// Measures small language models on the device they will run on
#[derive(Parser)]
#[command(name = "bench", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  bench run
  bench run --model lfm2.5-4bit --backend cpu,metal

Exit status: 0 fine, 1 regression, 2 bad usage or input, 3 a case failed,
4 inconclusive (with --strict), 130 interrupted";

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, made once")]
enum Command {
    Run(run::Options),
    Gate(gate::Options),
    Compare(compare::Options),
    Import(import::Options),
    Profile(profile::Options),
    Models(models::Options),
    Pull(pull::Options),
    /// Print the JSON Schema of result files
    #[command(after_help = "Example:\n  bench schema > result.schema.json")]
    Schema,
    /// Answer the worker protocol on stdin and stdout
    #[command(hide = true)]
    Worker,
}

impl Cli {
    pub fn execute(self) -> Result<Exit> {
        match self.command {
            Command::Run(options) => run::execute(&options),
            Command::Gate(options) => gate::execute(&options),
            Command::Compare(options) => compare::execute(&options),
            Command::Import(options) => import::execute(&options),
            Command::Schema => {
                terminal::print(results::to_json(&results::schema())?).map(|()| Exit::Fine)
            }
            Command::Profile(options) => profile::execute(&options),
            Command::Models(options) => models::execute(&options),
            Command::Pull(options) => pull::execute(&options),
            Command::Worker => crate::measure::serve().map(|()| Exit::Fine),
        }
    }
}
