//! `bench check-worker`

use super::Exit;
use crate::quality::conformance;
use crate::study::{MatrixOptions, Plan};
use crate::support::{terminal, text};
use anyhow::Result;

const EXAMPLES: &str = "\
Examples:
  bench check-worker --worker \"python3 my_worker.py\" --model ./my.gguf
  bench check-worker --backend llama.cpp:cpu";

/// Check that a worker keeps the protocol
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(flatten)]
    matrix: MatrixOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let mut keeps_all = true;
    for job in Plan::new(&options.matrix, "8:4")?.jobs()? {
        terminal::print(text::one_line(&job.record.label()))?;
        for (rule, outcome) in conformance::check(&job) {
            keeps_all &= !matches!(outcome, Some(Err(_)));
            terminal::print(match outcome {
                Some(Ok(())) => format!("  ok       {rule}"),
                Some(Err(error)) => {
                    format!("  FAILED   {rule}: {}", text::printable(&format!("{error:#}")))
                }
                None => format!("  skipped  {rule} (not offered)"),
            })?;
        }
    }
    Ok(Exit::failed_unless(keeps_all))
}
