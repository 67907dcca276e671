//! `bench run`

use super::{Exit, forecast, invocation, progress, report, suite};
use crate::device::KeepAwake;
use crate::measure::{
    Cooldown, Cooling, Job, Observer, Progress, Schedule, resume, {self},
};
use crate::protocol::Conditions;
use crate::report::summary;
use crate::results::{
    Between, Destination, Order, ResultFile, Status, {self},
};
use crate::study::{MatrixOptions, Plan, ProtocolOptions};
use crate::support::{files, terminal, units};
use crate::worker;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::time::Duration;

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

    /// Run each case without pause for this long, to see whether its speed lasts
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    duration: Option<Duration>,

    #[command(flatten)]
    study: suite::Options,

    #[command(flatten)]
    matrix: MatrixOptions,

    #[command(flatten)]
    protocol: ProtocolOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let default_prompts =
        if options.duration.is_some() { "short" } else { options.protocol.default_prompts() };
    let mut plan = Plan::new(&options.matrix, default_prompts)?;
    ensure!(
        options.duration.is_none() || !plan.has_visible_prompt(),
        "--duration repeats work of a fixed length; leave out --visible and --prompt chat"
    );
    if options.study.dry_run {
        return forecast::list(&plan.forecast()?, options.json);
    }
    let resumed = options
        .resume
        .as_ref()
        .map(|file| file.clone().or(options.out.clone()).map_or_else(resume::latest, Ok))
        .transpose()?;
    let earlier = resumed
        .as_ref()
        .filter(|path| path.exists() || options.out.as_ref() != Some(path))
        .map(|path| results::read(path))
        .transpose()?;
    let out = options.out.as_deref().or(resumed.as_deref());
    let mut inputs = plan.input_paths();
    inputs.extend(options.study.path());
    let mut destination = Destination::check(out, &inputs)?;
    ensure!(
        out.is_none() || out != options.report.as_deref(),
        "--report and --out name the same file; give each its own"
    );
    inputs.extend(out);
    let page =
        options.report.as_ref().map(|path| files::check_output(path, &inputs)).transpose()?;
    forecast::announce(&plan.forecast()?);
    let (mut results, at_launch, free_bytes) =
        invocation::begin(&mut plan.host, options.protocol.require_quiet)?;
    let said_early = results.warnings.len();

    let jobs = plan.jobs()?;
    let schedule = schedule(&jobs, options, at_launch, free_bytes, &mut results);
    results.results = jobs.iter().map(|job| job.record.clone()).collect();
    if let Some((earlier, path)) = earlier.zip(resumed.as_ref()) {
        resume::adopt(earlier, &jobs, &mut results)
            .with_context(|| format!("cannot resume {}", path.display()))?;
    }
    worker::catch_interrupts();
    let mut recorder = Recorder {
        destination: &mut destination,
        display: progress::Display::new(),
        has_complained: false,
    };
    let awake = KeepAwake::start();
    measure::measure(&jobs, &schedule, &mut plan.host, &mut results, &mut recorder);
    drop((awake, recorder));

    // An interrupt before the first run has nothing to put in place of an earlier file.
    let has_news = results
        .results
        .iter()
        .any(|case| case.status != Status::Incomplete || !case.runs.is_empty());
    let saved = if has_news { destination.save(&results) } else { Ok(()) };
    terminal::print(if options.json {
        results::to_json(&results)?
    } else {
        summary::text(&results)
    })?;
    summary::warnings(&results).iter().skip(said_early).for_each(terminal::warn);
    saved?;
    if let Some(path) = destination.path().filter(|_| has_news) {
        terminal::note(format!("Saved {}", path.display()));
    }
    let exit = exit_status(&results);
    if let Some(path) = page.filter(|_| has_news) {
        report::write_default(results, &path)?;
    }
    Ok(exit)
}

/// Also writes the protocol into `results`.
fn schedule(
    jobs: &[Job],
    options: &Options,
    at_launch: Conditions,
    free_bytes: Option<u64>,
    results: &mut ResultFile,
) -> Schedule {
    let protocol = &options.protocol;
    let mut order = if options.duration.is_some() { Order::Sequential } else { protocol.order };
    let groups = measure::turn_groups(jobs, order, free_bytes.unwrap_or(0) / 2);
    if order == Order::Interleaved && groups.len() > 1 {
        let some_alone = groups.iter().any(|group| group.len() == 1);
        let fallback = if some_alone {
            "they ran one after another"
        } else {
            "only those with the same prompt took turns"
        };
        results
            .warnings
            .push(format!("the cases do not fit in half the free memory together, so {fallback}"));
        order = if some_alone { Order::Sequential } else { Order::Interleaved };
    }

    let has_sensor = at_launch.hottest_c().is_some() || at_launch.thermal_state.is_some();
    let (cooldown, between) = match protocol.cooldown {
        Some(cooldown) => (cooldown, protocol.cooldown_between.unwrap_or_default()),
        None if has_sensor && options.duration.is_some() => (Cooldown::Auto, Between::Run),
        None if has_sensor && order == Order::Sequential => (Cooldown::Auto, Between::Model),
        None => (Cooldown::Fixed(Duration::ZERO), Between::Run),
    };
    if cooldown == Cooldown::Auto && !has_sensor {
        results.warnings.push("this device has no temperature sensor, so --cooldown auto did not wait; give it a time, such as 15s".to_owned());
    }
    let cooling = Cooling { cooldown, between, limit: protocol.cooldown_limit, at_launch };
    let schedule = Schedule {
        warmup: protocol.warmup(),
        runs: if options.duration.is_some() { protocol.runs.unwrap_or(1) } else { protocol.runs() },
        duration: options.duration,
        cooling,
        memory_limit_bytes: protocol.memory_limit_bytes(free_bytes),
        groups,
    };
    results.protocol = schedule.protocol(order);
    schedule
}

fn exit_status(results: &ResultFile) -> Exit {
    let any = |status| results.results.iter().any(|case| case.status == status);
    if any(Status::Incomplete) {
        Exit::Interrupted
    } else {
        Exit::failed_unless(!any(Status::Failed))
    }
}

struct Recorder<'a> {
    destination: &'a mut Destination,
    display: progress::Display,
    has_complained: bool,
}

impl Observer for Recorder<'_> {
    fn progress(&mut self, progress: Progress) {
        self.display.show_run(&progress);
        if let (Status::Failed, Some(error)) = (progress.case.status, &progress.case.error) {
            self.display.note(&format!("error: {} failed: {error}", progress.case.label()));
        }
    }

    /// The runs are still in memory, so a full disk is no reason to stop.
    fn save(&mut self, results: &ResultFile) {
        if let Err(error) = self.destination.save(results)
            && !std::mem::replace(&mut self.has_complained, true)
        {
            self.display.note(&format!(
                "warning: {error:#}; make room, and it is saved after the next run"
            ));
        }
    }
}
