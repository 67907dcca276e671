//! `bench run`

use super::study_flags::{ForRun, StudyFlags, SuiteFlags};
use super::{Exit, forecast, terminal};
use anyhow::Result;
use ondevice_bench::commands::run::{Resume, RunFiles, RunOutcome, Save};
use ondevice_bench::report::summary;
use ondevice_bench::results::{ResultFile, Status};
use ondevice_bench::study::Suite;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::{commands, results};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench run --quick
  bench run --model lfm2.5-4bit --backend cpu,metal
  bench run --model lfm2.5-4bit --synthetic
  bench run --model ./my.gguf --prompt 512:128 --threads 1,2,4 --out r.json
  bench run --suite phone-models --dry-run";

/// Measure time to first token and decode rate
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Save the results here [default: a new file in results/]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Print the results as JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Also write a report: HTML, or Markdown or CSV by the name's ending
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// With the same options, finish this result file [default: --out, or the latest unfinished one]
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    resume: Option<Option<PathBuf>>,

    /// Keep a copy of this bench in the cache, so that `bench gate --baseline RESULTS.json` can run it
    #[arg(long)]
    keep_binary: bool,

    #[command(flatten)]
    suite: SuiteFlags,

    #[command(flatten)]
    study: StudyFlags<ForRun>,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let study =
        options.study.study_over(options.suite.suite.as_deref().map(Suite::open).transpose()?)?;
    if options.suite.dry_run {
        return forecast::list(&commands::run::forecast(&study, monitor)?, options.json);
    }
    if options.keep_binary {
        commands::kept_binary::keep(&super::study_flags::this_program()?)?;
    }
    let files = RunFiles {
        save: options.out.clone().map_or(Save::DefaultPlace, Save::To),
        resume: options.resume.clone().map(|file| file.map_or(Resume::Latest, Resume::From)),
        report: options.report.clone(),
    };
    let RunOutcome { results, saved, report_path } = commands::run::run(&study, &files, monitor)?;
    terminal::print(if options.json {
        results::to_json(&results)?
    } else {
        summary::text(&results)
    })?;
    summary::warnings(&results).iter().for_each(|warning| monitor.warn(warning));
    if let Some(path) = saved? {
        terminal::note(format!("Saved {}", path.display()));
    }
    let exit = if monitor.is_cancelled() { Exit::Interrupted } else { exit_status(&results) };
    if let Some(path) = report_path {
        super::report::write_default(results, &path)?;
    }
    Ok(exit)
}

fn exit_status(results: &ResultFile) -> Exit {
    let any = |status| results.results.iter().any(|case| case.status == status);
    if any(Status::Incomplete) {
        Exit::Interrupted
    } else {
        Exit::failed_unless(!any(Status::Failed))
    }
}
