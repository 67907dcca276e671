//! `bench profile`

use super::study_flags::{ForCases, StudyFlags};
use super::{Exit, terminal};
use anyhow::Result;
use itertools::Itertools;
use ondevice_bench::report::profile;
use ondevice_bench::results::Status;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::{commands, results};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench profile --model lfm2.5-4bit --synthetic
  bench profile --prompt 2048:32 --kernels auto,portable";

/// Show where prefill and decode spend their time, in a separate untimed run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    /// Also save the profiles as a result file, for `bench report`
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    study: StudyFlags<ForCases>,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let (results, saved) =
        commands::profile::profile(&options.study.study()?, options.out.as_deref(), monitor)?;
    let mut tables =
        results.results.iter().filter_map(|case| profile::text(case, terminal::screen()));
    terminal::print(if options.json { results::to_json(&results)? } else { tables.join("\n") })?;
    saved
        .map(|()| Exit::failed_unless(results.results.iter().all(|case| case.status == Status::Ok)))
}
