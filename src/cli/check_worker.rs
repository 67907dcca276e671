//! `bench check-worker`

use super::study_flags::{ForCases, StudyFlags};
use super::{Exit, terminal};
use anyhow::Result;
use ondevice_bench::commands;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::text;

const EXAMPLES: &str = "\
Examples:
  bench check-worker --worker \"python3 my_worker.py\" --model ./my.gguf
  bench check-worker --backend llama.cpp:cpu";

/// Check that a worker follows the protocol
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(flatten)]
    study: StudyFlags<ForCases>,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let mut keeps_all = true;
    let screen = terminal::screen();
    for checked in commands::check_worker::check_worker(&options.study.study()?, monitor)? {
        terminal::print(screen.wrap(&text::one_line(&checked.label)))?;
        for (rule, outcome) in checked.rules {
            keeps_all &= !matches!(outcome, Some(Err(_)));
            terminal::print(match outcome {
                Some(Ok(())) => screen.wrap_after("  ok       ", rule),
                Some(Err(error)) => screen.wrap_after("  FAILED   ", &format!("{rule}: {error:#}")),
                None => screen.wrap_after("  skipped  ", &format!("{rule} (not offered)")),
            })?;
        }
    }
    Ok(Exit::failed_unless(keeps_all))
}
