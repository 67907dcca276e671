//! The command line: each command parses its flags, calls the library, and prints.

mod app;
mod cache;
mod check_worker;
mod compare;
mod doctor;
mod exit;
mod forecast;
mod gate;
mod history_flags;
mod import;
mod models;
#[cfg(test)]
mod options_page;
mod profile;
mod progress;
mod pull;
mod quality;
mod report;
mod run;
mod self_test;
mod setup;
mod shareable;
mod study_flags;
pub mod terminal;
#[cfg(target_os = "ios")]
mod uikit;
mod verdict_flags;
mod verify;
mod view;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
pub use exit::Exit;
use ondevice_bench::support::{system, text};
use ondevice_bench::{commands, results};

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
4 undecided or no baseline, 130 interrupted";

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
    Cache(cache::Options),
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
    /// Do the work of the iOS app
    #[command(hide = true)]
    App(app::Options),
}

/// A command with more options than this shows only the common ones in `-h`.
const MAX_OPTIONS_IN_SHORT_HELP: usize = 16;
const COMMON_OPTIONS: [&str; 14] = [
    "model",
    "backend",
    "prompt",
    "threads",
    "synthetic",
    "quick",
    "runs",
    "suite",
    "out",
    "json",
    "baseline",
    "threshold",
    "reference",
    "text",
];

impl Cli {
    pub fn from_arguments() -> Self {
        let shorten_help = |command: clap::Command| match command.get_arguments().count()
            > MAX_OPTIONS_IN_SHORT_HELP
        {
            true => command.mut_args(|option| {
                let is_common =
                    option.is_positional() || COMMON_OPTIONS.contains(&option.get_id().as_str());
                option.hide_short_help(!is_common)
            }),
            false => command,
        };
        let command =
            Self::command().term_width(terminal::screen().columns).mut_subcommands(shorten_help);
        let matches = command.try_get_matches().map_err(with_tip_for_bare_value);
        matches
            .and_then(|matches| Self::from_arg_matches(&matches))
            .unwrap_or_else(|error| error.exit())
    }

    pub fn execute(self) -> Result<Exit> {
        let monitor = &progress::monitor();
        match self.command {
            Command::Run(options) => run::execute(&options, monitor),
            Command::Gate(options) => gate::execute(&options, monitor),
            Command::Compare(options) => compare::execute(&options),
            Command::Report(options) => report::execute(&options),
            Command::Quality(options) => quality::execute(&options, monitor),
            Command::Verify(options) => verify::execute(&options, monitor),
            Command::Setup(options) => setup::execute(&options, monitor),
            Command::Doctor(options) => doctor::execute(&options, monitor),
            Command::CheckWorker(options) => check_worker::execute(&options, monitor),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "bench", &mut script);
                terminal::print(String::from_utf8_lossy(&script)).map(|()| Exit::Success)
            }
            Command::Import(options) => import::execute(&options),
            Command::Schema => {
                terminal::print(results::to_json(&results::schema())?).map(|()| Exit::Success)
            }
            Command::Profile(options) => profile::execute(&options, monitor),
            Command::Models(options) => models::execute(&options),
            Command::Pull(options) => pull::execute(&options, monitor),
            Command::Cache(options) => cache::execute(&options),
            Command::App(options) => app::execute(&options),
            Command::Worker => commands::serve_worker().map(|()| Exit::Success),
        }
    }
}

/// Points from `bench run NAME` to `--model`, in each command that has that option.
fn with_tip_for_bare_value(mut error: clap::Error) -> clap::Error {
    let takes_model = std::env::args_os().nth(1).is_some_and(|name| {
        let command = Cli::command();
        let options = command.find_subcommand(name).map(clap::Command::get_arguments);
        options.is_some_and(|mut options| options.any(|option| option.get_id() == "model"))
    });
    if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidArg)
        && error.kind() == ErrorKind::UnknownArgument
        && !value.starts_with('-')
        && takes_model
    {
        let value = system::shell_word(&text::one_line(&text::excerpt(value)));
        let tip = format!("if it is a model, write --model {value}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
