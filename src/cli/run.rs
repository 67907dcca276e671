//! `bench run`

use super::{Exit, progress};
use crate::device::{self, KeepAwake};
use crate::measure::{self, Job, Observer, Progress, Schedule};
use crate::plan::{MatrixOptions, Plan, ProtocolOptions};
use crate::report::summary;
use crate::results::{self, Destination, Order, Protocol, ResultFile, Status};
use crate::support::terminal;
use anyhow::Result;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench run --quick
  bench run --model lfm2.5-4bit --backend cpu,metal
  bench run --model lfm2.5-4bit --synthetic
  bench run --model ./my.gguf --prompt 512:128 --threads 1,2,4 --out r.json";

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

    #[command(flatten)]
    matrix: MatrixOptions,

    #[command(flatten)]
    protocol: ProtocolOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let plan = Plan::new(&options.matrix, options.protocol.default_prompts())?;
    let mut destination = Destination::check(options.out.as_deref(), &plan.input_paths())?;
    progress::announce(&plan.forecast()?);
    let mut results = empty_results(&options.protocol);
    let said_early = results.warnings.len();
    results.warnings.iter().for_each(terminal::warn);

    let jobs = plan.jobs()?;
    let schedule = schedule(&jobs, &options.protocol, &mut results);
    measure::catch_interrupts();
    let mut recorder = Recorder {
        destination: &mut destination,
        display: progress::Display::new(),
        has_complained: false,
    };
    let awake = KeepAwake::start();
    measure::measure(&jobs, &schedule, &mut results, &mut recorder);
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
    Ok(exit_status(&results))
}

pub fn empty_results(protocol: &ProtocolOptions) -> ResultFile {
    let tool = measure::this_tool();
    let debug_warning =
        "this is a debug build, whose timings mean nothing; build with --release".to_owned();
    ResultFile {
        schema_version: results::SCHEMA_VERSION,
        warnings: tool.debug_build.then_some(debug_warning).into_iter().collect(),
        tool,
        started_at: Some(
            humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        ),
        device: device::describe(),
        protocol: Protocol {
            warmup: protocol.warmup(),
            runs: protocol.runs(),
            order: protocol.order,
            cooldown_ms: 1e3 * protocol.cooldown.as_secs_f64(),
        },
        ..ResultFile::default()
    }
}

fn schedule(jobs: &[Job], protocol: &ProtocolOptions, results: &mut ResultFile) -> Schedule {
    let groups = measure::turn_groups(jobs, protocol.order, device::available_memory_bytes() / 2);
    if protocol.order == Order::Interleaved && groups.len() > 1 {
        let some_alone = groups.iter().any(|group| group.len() == 1);
        let fallback = if some_alone {
            "they ran one after another"
        } else {
            "only those with the same prompt took turns"
        };
        results
            .warnings
            .push(format!("the cases do not fit in half the free memory together, so {fallback}"));
        results.protocol.order = if some_alone { Order::Sequential } else { Order::Interleaved };
    }
    Schedule {
        warmup: protocol.warmup(),
        runs: protocol.runs(),
        cooldown: protocol.cooldown,
        groups,
    }
}

pub fn exit_status(results: &ResultFile) -> Exit {
    let any = |status| results.results.iter().any(|case| case.status == status);
    if any(Status::Incomplete) {
        Exit::Interrupted
    } else if any(Status::Failed) {
        Exit::CaseFailed
    } else {
        Exit::Fine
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
