//! The commands, one file each.

mod check_worker;
mod compare;
mod doctor;
mod exit;
mod forecast;
mod gate;
mod import;
mod invocation;
mod models;
mod profile;
mod progress;
mod pull;
mod quality;
mod report;
mod run;
mod self_test;
mod setup;
mod suite;
mod verify;

use crate::support::terminal;
use crate::{results, worker};
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
pub use exit::Exit;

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
    Report(report::Options),
    Quality(quality::Options),
    Verify(verify::Options),
    Import(import::Options),
    Profile(profile::Options),
    Models(models::Options),
    Pull(pull::Options),
    Setup(setup::Options),
    Doctor(doctor::Options),
    CheckWorker(check_worker::Options),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  bench completions zsh > _bench")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the JSON Schema of result files
    #[command(after_help = "Example:\n  bench schema > result.schema.json")]
    Schema,
    /// Answer the worker protocol on stdin and stdout
    #[command(hide = true)]
    Worker,
}

impl Cli {
    /// From this process's arguments, and the suite that they name.
    pub fn read() -> Result<Self> {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        let mut matches = Self::command().get_matches_from(&arguments);
        if let Some((command @ ("run" | "gate"), given)) = matches.subcommand()
            && let Some(suite) = given.get_one::<String>("suite")
        {
            arguments.extend(suite::arguments(suite, command, given)?);
            matches = Self::command()
                .try_get_matches_from(arguments)
                .map_err(|error| suite::refusal(suite, &error))?;
        }
        Ok(Self::from_arg_matches(&matches)?)
    }

    pub fn execute(self) -> Result<Exit> {
        match self.command {
            Command::Run(options) => run::execute(&options),
            Command::Gate(options) => gate::execute(&options),
            Command::Compare(options) => compare::execute(&options),
            Command::Report(options) => report::execute(&options),
            Command::Quality(options) => quality::execute(&options),
            Command::Verify(options) => verify::execute(&options),
            Command::Setup(options) => setup::execute(&options),
            Command::Doctor(options) => doctor::execute(&options),
            Command::CheckWorker(options) => check_worker::execute(&options),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "bench", &mut script);
                terminal::print(String::from_utf8_lossy(&script)).map(|()| Exit::Fine)
            }
            Command::Import(options) => import::execute(&options),
            Command::Schema => {
                terminal::print(results::to_json(&results::schema())?).map(|()| Exit::Fine)
            }
            Command::Profile(options) => profile::execute(&options),
            Command::Models(options) => models::execute(&options),
            Command::Pull(options) => pull::execute(&options),
            Command::Worker => worker::serve().map(|()| Exit::Fine),
        }
    }
}

/// Options as if `arguments` had been typed.
fn options_from<T: clap::Args + FromArgMatches>(arguments: &[&str]) -> Result<T> {
    let command = T::augment_args(clap::Command::new("bench").no_binary_name(true));
    Ok(T::from_arg_matches(&command.try_get_matches_from(arguments)?)?)
}
