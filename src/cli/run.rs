//! `bench run`

use super::history_flags::HistoryFlags;
use super::report::RunReport;
use super::study_flags::{ForRun, StudyFlags, SuiteFlags};
use super::verdict_flags::{CriteriaFlags, VerdictFormat};
use super::{Exit, forecast, terminal, verdict_flags, view};
use anyhow::{Result, ensure};
use ondevice_bench::commands::run::{BaselineOptions, Resume, RunFiles, RunOutcome, Save};
use ondevice_bench::judge::result_set::ResultSet;
use ondevice_bench::judge::{Criteria, recommendation};
use ondevice_bench::report::{Screen, advice, circumstances, comparison};
use ondevice_bench::results::{Limits, ResultFile, Status};
use ondevice_bench::study::Suite;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::units::parse_duration;
use ondevice_bench::{commands, results};
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  bench run --quick
  bench run --model lfm2.5-4bit --backend cpu,metal
  bench run --model lfm2.5-4bit --synthetic
  bench run --model ./my.gguf --prompt 512:128 --threads 1,2,4 --out r.json
  bench run --model lfm2.5-4bit,qwen3-0.6b-4bit --min-tps 20 --max-memory 1GB
  bench run --examples starter --model smollm2-135m-4bit,smollm2-360m-4bit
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

    /// Print every figure, and the findings for each prompt
    #[arg(long)]
    wide: bool,

    /// Also write a report: HTML, or Markdown, CSV or JSON by the name's ending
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

    #[command(flatten)]
    history: HistoryFlags,

    #[command(flatten)]
    baseline: BaselineFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Verdicts")]
struct BaselineFlags {
    /// End with a verdict against this result file, or against each case's newest good results in this folder
    #[arg(long, value_name = "FILE|DIR")]
    baseline: Vec<PathBuf>,

    /// Let this result serve as the baseline from now on, even if it does not pass
    #[arg(long)]
    accept: bool,

    /// While the verdict is open, go on measuring for about this long at most
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration, requires = "baseline")]
    max_time: Duration,

    /// Print only the verdict, in this form
    #[arg(long, value_enum, ignore_case = true, requires = "baseline", conflicts_with = "json")]
    format: Option<VerdictFormat>,

    #[command(flatten)]
    criteria: CriteriaFlags,
}

impl BaselineFlags {
    fn options(&self) -> Result<Option<BaselineOptions>> {
        let criteria = self.criteria.criteria();
        if self.baseline.is_empty() {
            ensure!(
                criteria == Criteria { limits: criteria.limits.clone(), ..Criteria::default() },
                "thresholds and the other options of a verdict need --baseline; add that, or give only limits"
            );
            return Ok(None);
        }
        Ok(Some(BaselineOptions { paths: self.baseline.clone(), max_time: self.max_time }))
    }
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let study =
        options.study.study_over(options.suite.suite.as_deref().map(Suite::open).transpose()?)?;
    let study = options.history.add_to(study)?;
    let report = options.report.as_deref().map(RunReport::named).transpose()?;
    let files = RunFiles {
        save: options.out.clone().map_or(Save::DefaultPlace, Save::To),
        resume: options.resume.clone().map(|file| file.map_or(Resume::Latest, Resume::From)),
        report: options.report.clone(),
        baseline: options.baseline.options()?,
        accepts: options.baseline.accept,
        criteria: options.baseline.criteria.criteria(),
    };
    let limits = &files.criteria.limits;
    if options.suite.dry_run {
        return forecast::list(&commands::run::forecast(&study, &files, monitor)?, options.json);
    }
    if options.keep_binary {
        commands::kept_binary::keep(&super::study_flags::this_program()?)?;
    }
    let RunOutcome { results, saved, comparison } = commands::run::run(&study, &files, monitor)?;
    let shows_table = !options.json && options.baseline.format.is_none();
    if shows_table {
        view::show(&results, options.wide, None, |warning| monitor.warn(warning))?;
    } else {
        circumstances::warnings(&results).iter().for_each(|warning| monitor.warn(warning));
    }
    if options.json {
        terminal::print(results::to_json(&results)?)?;
    }
    if let Some(path) = saved? {
        terminal::note_saved(&path);
        if shows_table && !limits.are_set() && comparison.is_none() && report.is_none() {
            view::suggest_next(&results, &path);
        }
    }
    let mut exit = exit_status(&results);
    if let Some(report) = report.filter(|_| results.has_any_outcome()) {
        report.write(&results, limits)?;
    }
    if files.baseline.is_none() && advice::can_choose(std::slice::from_ref(&results), limits, None)
    {
        exit = conclude_on_limits(&results, limits, options.json)?.unwrap_or(exit);
    }
    if let Some(comparison) = comparison {
        let verdicts = options.baseline.format.unwrap_or_default().render(&comparison)?;
        match options.baseline.format {
            Some(_) => terminal::print(verdicts)?,
            // Standard output is the result file, and nothing else.
            None if options.json => terminal::note(comparison::text(&comparison, Screen::PLAIN)),
            None => terminal::print(format!("\n{verdicts}"))?,
        }
        exit = verdict_flags::exit_status(&comparison);
    }
    Ok(if monitor.is_cancelled() { Exit::Interrupted } else { exit })
}

/// Ends with the recommendation. Gives an exit status if no case meets the limits.
fn conclude_on_limits(
    results: &ResultFile,
    limits: &Limits,
    is_json: bool,
) -> Result<Option<Exit>> {
    let finished: Vec<_> =
        results.results.iter().filter(|case| case.status == Status::Ok).collect();
    if finished.is_empty() {
        return Ok(None);
    }
    let files = std::slice::from_ref(results);
    recommendation::check_limits(&ResultSet::of(files), limits, None)?;
    match is_json {
        // Standard output is the result file, and nothing else.
        true => terminal::note(advice::text(files, limits, None, Screen::PLAIN)),
        false => {
            terminal::print(format!("\n{}", advice::text(files, limits, None, terminal::screen())))?
        }
    }
    Ok((!finished.iter().any(|case| limits.are_met_by(case))).then_some(Exit::Regression))
}

fn exit_status(results: &ResultFile) -> Exit {
    let any = |status| results.results.iter().any(|case| case.status == status);
    if any(Status::Incomplete) {
        Exit::Interrupted
    } else {
        Exit::failed_unless(!any(Status::Failed))
    }
}
